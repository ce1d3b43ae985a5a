"""Writing tensors or a frame to a format that needs each array whole, and its size in advance."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Column, FixedColumn, Schema, types
from tabular.column.to_python import to_python
from tabular.dtypes import DataType
from tabular.errors import SchemaError, TabularWarning
from tabular.formats.protocol import WriteOptions, Writer
from tabular.formats.tensor_files import mappings_behind, tensor_forms
from tabular.jit import Array
from tabular.tensors.tensor import Tensor
from tabular.thresholds import thresholds
from tabular_io.names import check_name
from tabular_io.tensor_tables.arrays import approximate, blank_under_nulls
from tabular_io.tensor_tables.metadata import schema_metadata
from tabular_io.tensor_tables.stored import StoredTensors

_NAT = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Outgoing:
    """`chunks()` gives the elements in row-major order, as arrays of `dtype` and any shape."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    chunks: Callable[[], Iterable[Array]]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


def outgoing_tensors(tensors: Mapping[str, Tensor], options: WriteOptions) -> dict[str, Outgoing]:
    """These tensors, none of which is held: a lazy mapping loads each when its turn comes."""
    check_nothing_left_out(tensors, options)
    forms = tensor_forms(tensors)
    for name in forms:
        check_name(name)
    return {name: Outgoing(*form, partial(_chunks, tensors, name)) for name, form in forms.items()}


def as_bytes(chunk: Array) -> memoryview:
    """The elements in row-major order, ready to be written."""
    return np.ascontiguousarray(chunk).reshape(-1).view(np.uint8).data


def check_nothing_left_out(tensors: Mapping[str, Tensor], options: WriteOptions) -> None:
    """Refuse to copy a file whose mapping passes over some of its arrays."""
    for origin in () if options.lossy else _origins(tensors):
        for name, array in origin.arrays.items():
            if not array.is_tensor:
                raise SchemaError(
                    f"{name!r} in {origin.file.name} holds {array.type_name} values, which are no "
                    "tensor and would be left out; pass lossy=True to write the rest"
                )


def _origins(tensors: Mapping[str, Any]) -> list[StoredTensors]:
    """The files whose tensors these are, if they come straight from `load_tensors`."""
    return [x for x in mappings_behind(tensors) if isinstance(x, StoredTensors)]


def _chunks(tensors: Mapping[str, Tensor], name: str) -> Iterator[Array]:
    array = np.atleast_1d(tensors[name].numpy())
    if array.size:
        step = max(thresholds.tensor_write_bytes // (array.nbytes // len(array)), 1)
        yield from (array[start : start + step] for start in range(0, len(array), step))


@dataclass(frozen=True)
class Target:
    """A format's abilities beyond numbers, and `finish(columns, metadata)`, which writes them.

    With `padded_text`, text comes as NumPy's `U` and `S`; with `text`, as `bytes` objects.
    With `datetimes`, temporal columns come as NumPy's own, and else as their ticks.
    """

    name: str
    finish: Callable[[dict[str, Outgoing], dict[str, Any]], None]
    text: bool = False
    padded_text: bool = False
    datetimes: bool = False


class SpoolingWriter(Writer):
    """Keeps the batches in a scratch file beside the result until the last has come."""

    def __init__(self, path: Path, schema: Schema, options: WriteOptions, target: Target) -> None:
        self._target = target
        self._lossy = options.lossy
        kept = {name: self._kept_type(name, kind) for name, kind in schema.items()}
        held = {name: kind for name, kind in kept.items() if kind is not None}
        self._schema = Schema(held, schema.attrs, schema.column_attrs)
        self._metadata = schema_metadata(self._schema)
        self._spool = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
        # For each column, where its chunks start, with their dtypes and shapes.
        self._chunks: dict[str, list[tuple[int, np.dtype[Any], tuple[int, ...]]]] = {}
        self.write(self.encode(Batch.empty(schema)))

    def encode(self, batch: Batch) -> dict[str, Array | list[bytes]]:
        if len(batch) and not self._schema:
            raise SchemaError(f"{self._target.name} cannot hold rows that have no columns")
        return {name: self._values(name, batch[name]) for name in self._schema}

    def write(self, encoded: dict[str, Array | list[bytes]]) -> None:
        for name, values in encoded.items():
            chunks = self._chunks.setdefault(name, [])
            if isinstance(values, list):
                chunks.append((self._spool.tell(), np.dtype(object), (len(values),)))
                self._spool.write(as_bytes(np.array([*map(len, values)], np.int64)))
                self._spool.writelines(values)
            else:
                chunks.append((self._spool.tell(), values.dtype, values.shape))
                self._spool.write(as_bytes(values))

    def close(self) -> None:
        with self._spool:
            columns = {name: self._outgoing(name) for name in self._schema}
            self._target.finish(columns, self._metadata)

    def _kept_type(self, name: str, kind: DataType) -> DataType | None:
        check_name(name)
        if isinstance(kind, types.Decimal):
            self._allow(f"column {name!r}, of {kind}", "round it to float64")
            return dtypes.float64
        has_text = self._target.text or self._target.padded_text
        if types.fixed_layout(kind) or (has_text and types.is_text(kind)):
            return kind
        self._allow(f"column {name!r}, of {kind}", "leave it out")
        message = f"{self._target.name} cannot hold column {name!r}, of {kind}; it is left out"
        warnings.warn(message, TabularWarning, stacklevel=2)
        return None

    def _allow(self, what: str, remedy: str) -> None:
        if not self._lossy:
            raise SchemaError(
                f"{self._target.name} cannot hold {what}; write Parquet or HDF5 instead, "
                f"or pass lossy=True to {remedy}"
            )

    def _values(self, name: str, column: Column) -> Array | list[bytes]:
        if self._target.datetimes and types.is_temporal(column.type):
            assert isinstance(column, FixedColumn)
            return self._datetimes(name, column)
        if column.null_count:
            self._allow(f"the nulls of column {name!r}", "write NaN, zero or empty text for them")
        if not isinstance(column, FixedColumn):
            return self._text(name, column)
        values = column.values.numpy()
        if isinstance(column.type, types.Decimal):
            values = approximate(values, column.type)
        return blank_under_nulls(values, column.valid)

    def _datetimes(self, name: str, column: FixedColumn) -> Array:
        ticks = column.values.numpy().astype(np.int64)
        valid = np.ones(len(ticks), np.bool_) if column.valid is None else column.valid
        if (ticks[valid] == _NAT).any():
            self._allow(f"the lowest value of column {name!r}, which is NumPy's NaT", "write that")
        ticks[~valid] = _NAT
        if column.type is types.date:
            return ticks.view("M8[D]")
        code = "M8" if isinstance(column.type, types.Timestamp) else "m8"
        return ticks.view(f"{code}[{getattr(column.type, 'unit', 'ns')}]")

    def _text(self, name: str, column: Column) -> list[bytes]:
        values = [value or b"" for value in to_python(column)]
        cells = [value.encode() if isinstance(value, str) else value for value in values]
        if self._target.padded_text and any(cell.endswith(b"\0") for cell in cells):
            self._allow(f"the NUL that ends a value of column {name!r}", "drop it")
        return cells

    def _outgoing(self, name: str) -> Outgoing:
        chunks = self._chunks[name]
        _, dtype, shape = chunks[0]
        shape = (sum(chunk[2][0] for chunk in chunks), *shape[1:])
        if not dtype.hasobject or not self._target.padded_text:
            return Outgoing(dtype, shape, partial(self._read_back, name))
        is_string = self._schema[name] is types.string

        def cells() -> Iterator[list[Any]]:
            for chunk in self._read_back(name):
                yield [cell.decode() for cell in chunk] if is_string else chunk.tolist()

        width = max((max(map(len, chunk), default=1) for chunk in cells()), default=1)
        padded = np.dtype(f"{'U' if is_string else 'S'}{max(width, 1)}")
        step = max(thresholds.tensor_write_bytes // padded.itemsize, 1)

        def padded_chunks() -> Iterator[Array]:
            for chunk in cells():
                for start in range(0, len(chunk), step):
                    yield np.array(chunk[start : start + step], padded)

        return Outgoing(padded, shape, padded_chunks)

    def _read_back(self, name: str) -> Iterator[Array]:
        for offset, dtype, shape in self._chunks[name]:
            if not prod(shape):
                continue
            self._spool.seek(offset)
            if dtype.hasobject:
                sizes = np.frombuffer(self._spool.read(8 * shape[0]), np.int64).tolist()
                yield np.array([self._spool.read(size) for size in sizes], object)
            else:
                data = self._spool.read(prod(shape) * dtype.itemsize)
                yield np.frombuffer(data, dtype).reshape(shape)
