"""The HDF5 writer: a frame, as `column_layout` describes, or named tensors, in a new file."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from itertools import pairwise, product
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5s, h5t

from tabular import dtypes
from tabular.column import Batch, Column, FixedColumn, ListColumn, Schema, StructColumn, types
from tabular.column.dictionary import decode
from tabular.dtypes import DataType
from tabular.errors import SchemaError, suggestion
from tabular.formats.protocol import WriteOptions, Writer
from tabular.formats.tensor_files import text_attrs
from tabular.jit import Array
from tabular.tensors.tensor import Tensor
from tabular.thresholds import thresholds
from tabular_io.hdf5 import column_layout
from tabular_io.hdf5.attributes import PLUMBING
from tabular_io.hdf5.new_file import NewFile
from tabular_io.names import check_name, check_names
from tabular_io.tensor_tables import metadata
from tabular_io.tensor_tables.arrays import approximate, blank_under_nulls
from tabular_io.tensor_tables.outgoing import check_nothing_left_out
from tabular_io.tensor_tables.small_floats import widen, widened_dtype

# The file's oldest layout, which every reader knows, keeps an object's attributes within 64 KiB.
_MOST_ATTRIBUTE_BYTES = 16 << 10
_FILTERS: dict[str, dict[str, Any]] = {
    "none": {},
    "gzip": {"compression": "gzip", "shuffle": True},
    "lzf": {"compression": "lzf", "shuffle": True},
    "zstd": {"compression": 32015, "shuffle": True},
}


def hdf5_writer(path: Path, schema: Schema, options: WriteOptions) -> Writer:
    return _FrameWriter(path, schema, options)


def save_hdf5(tensors: Mapping[str, Tensor], path: Path, options: WriteOptions) -> None:
    check_nothing_left_out(tensors, options)
    filters, links, written = _filters(options), _tensor_paths(list(tensors)), []
    with closing(NewFile(path)) as file:
        for name, link in links.items():
            tensor = tensors[name]
            array = tensor.numpy()
            with file.writing():
                write_array(file, link, array, filters)
            written.append([name, link, tensor.dtype.name])
            del tensor, array
        with file.writing():
            _set_attributes(file.root, text_attrs(tensors))
            file.root.attrs[metadata.KEY] = metadata.dump({"tensors": written})


class _FrameWriter(Writer):
    def __init__(self, path: Path, schema: Schema, options: WriteOptions) -> None:
        filters, key = _filters(options), (options.key or "").strip("/")
        check_names(schema)
        check_name(key)
        if "\0" in key:
            raise SchemaError(f"an HDF5 key cannot have a NUL in it, as {key!r:.80} does")
        self._schema = schema
        self._text_columns = sum(types.fixed_layout(kind) is None for kind in schema.values())
        self._held: list[Batch] = []
        self._held_bytes = self._rows = 0
        self._file = NewFile(path)
        with self._file.writing():
            self._group = self._file.root.require_group(key or "/")
            self._sinks = {
                name: Sink(self._group, column_layout.link_name(name), kind, filters)
                for name, kind in schema.items()
            }

    def write(self, encoded: Batch) -> None:
        # Text passes through a Python object for each row.
        size = encoded.nbytes + 64 * len(encoded) * self._text_columns
        step = max(len(encoded) * thresholds.hdf5_most_flush_bytes // max(size, 1), 1)
        for start in range(0, len(encoded), step):
            if self._held_bytes >= thresholds.hdf5_flush_bytes:
                self._flush(is_last=False)
            self._held.append(encoded.slice(start, start + step))
            self._held_bytes += size * len(self._held[-1]) // len(encoded)

    def close(self) -> None:
        with closing(self._file):
            self._flush(is_last=True)
            with self._file.writing():
                self._describe()

    def _flush(self, is_last: bool) -> None:
        batch = Batch.concat(self._held) if self._held else Batch.empty(self._schema)
        self._held, self._held_bytes = [], 0
        self._rows += len(batch)
        with self._file.writing():
            for name, sink in self._sinks.items():
                with self._file.step(f"column {name!r}"):
                    sink.append(batch[name], is_last)

    def _describe(self) -> None:
        schema, noted = self._schema, {}
        for name, kind in schema.items():
            holder, attrs = (
                self._group[column_layout.link_name(name)],
                schema.column_attrs.get(name, {}),
            )
            noted[name] = _set_attributes(holder, attrs)
            if units := column_layout.time_units(kind):
                holder.attrs["units"] = units
                noted[name] |= {"units": attrs["units"]} if "units" in attrs else {}
        rest = Schema(schema, _set_attributes(self._group, schema.attrs), noted)
        frame = {**metadata.schema_metadata(rest), "rows": self._rows}
        self._group.attrs[metadata.KEY] = metadata.dump({"frame": frame})


def _filters(options: WriteOptions) -> dict[str, Any]:
    name = options.settings.get("compression", "none")
    if name not in list(_FILTERS):
        raise SchemaError(f"no HDF5 compression {name!r}{suggestion(str(name), _FILTERS)}")
    if name == "zstd":
        import hdf5plugin  # noqa: F401  (registers its filters)
    return _FILTERS[name]


def _tensor_paths(names: list[str]) -> dict[str, str]:
    """A name with slashes is a path through groups, unless it cannot be one."""
    given, paths = set(names), {}
    for name in names:
        check_name(name)
        steps = name.split("/")
        is_path = all(step == column_layout.link_name(step) for step in steps) and len(steps) < 100
        is_blocked = any("/".join(steps[:count]) in given for count in range(1, len(steps)))
        paths[name] = name if is_path and not is_blocked else column_layout.link_name(name)
    return paths


def _set_attributes(holder: Any, attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Store what HDF5 attributes can hold; return those that only our metadata keeps exactly."""
    rest = {}
    for name, value in attrs.items():
        is_named = isinstance(name, str) and _is_plain_text(name) and 0 < len(name) < 1000
        native = _as_attribute(value) if is_named and name not in PLUMBING else None
        if native is not None:
            holder.attrs[name] = native
        is_exact = type(value) in (str, bool, int, float, complex) or (
            type(value) is np.ndarray and value.ndim > 0 and value.dtype.isnative
        )
        if native is None or not is_exact:
            rest[name] = value
    return rest


def _as_attribute(value: Any) -> Any:
    """The value in a form that HDF5 holds, or None."""
    if isinstance(value, str):
        return str(value) if _is_plain_text(value) else None
    if isinstance(value, list | tuple) and 0 < len(value) <= _MOST_ATTRIBUTE_BYTES // 16:
        if all(type(item) is str and _is_plain_text(item) for item in value):
            return np.array(value, h5py.string_dtype())
        is_uniform = {type(item) for item in value} in ({int}, {float}, {bool})
        value = np.array(value) if is_uniform else None
    if not isinstance(value, int | float | complex | np.generic | np.ndarray):
        return None
    array = np.asarray(value)
    is_number = array.dtype.name in dtypes.BY_NAME and widen(array) is array
    return array if is_number and 0 < array.nbytes <= _MOST_ATTRIBUTE_BYTES else None


def _is_plain_text(text: str) -> bool:
    return "\0" not in text and text.encode(errors="replace").decode() == text


class Growing:
    """A dataset that is appended to. It is made at the first flush, with chunks to suit its size.

    With a `default`, it is made only if some value differs from that.
    """

    def __init__(
        self, group: Any, name: str, filters: dict[str, Any], default: bool | None = None
    ) -> None:
        self._group, self._name, self._filters, self._default = group, name, filters, default
        self._dataset: Any = None
        self._length = 0

    def skip(self, rows: int) -> None:
        """Append this many of the default."""
        self._length += rows
        if self._dataset is not None:
            self._dataset.resize(self._length, axis=0)

    def append(self, array: Array, is_last: bool) -> None:
        if self._default is not None and (array == self._default).all():
            return self.skip(len(array))
        start, self._length = self._length, self._length + len(array)
        if self._dataset is None:
            shape, is_whole = (self._length, *array.shape[1:]), is_last and not start
            self._dataset = _create(
                self._group, self._name, shape, array.dtype, self._filters, is_whole, self._default
            )
        if self._dataset.shape[0] != self._length:
            self._dataset.resize(self._length, axis=0)
        if array.size:
            _write_block(self._dataset, (start, *[0] * (array.ndim - 1)), array)


def write_array(file: NewFile, link: str, array: Array, filters: dict[str, Any]) -> None:
    """Write a whole dataset a chunk at a time, so that a failure or Ctrl-C soon stops it."""
    if not array.ndim:
        file.root.create_dataset(link, data=widen(array), track_times=False)
        return
    dtype = widened_dtype(array.dtype)
    dataset = _create(file.root, link, array.shape, dtype, filters, is_whole=True)
    block = _chunk_shape(array.shape, dtype)
    for corner in product(*map(range, [0] * array.ndim, array.shape, block)):
        with file.step(repr(link)):
            part = tuple(slice(at, at + size) for at, size in zip(corner, block, strict=True))
            _write_block(dataset, corner, widen(array[part]))


def _create(
    group: Any,
    name: str,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    filters: dict[str, Any],
    is_whole: bool,
    default: bool | None = None,
) -> Any:
    settings: dict[str, Any] = {"fillvalue": default, "track_times": False}
    if not is_whole or (filters and prod(shape)):
        rows, *cell = shape
        chunks = _chunk_shape((rows if is_whole else max(rows, 4096), *cell), dtype)
        maxshape = (None, *(size or None for size in cell))
        settings |= {"chunks": chunks, "maxshape": maxshape, "rdcc_nbytes": 0, **filters}
        if dtype.hasobject:  # the library lists that filter but skips it, which bars direct reads
            settings.pop("shuffle", None)
    return group.create_dataset(name, shape, dtype, **settings)


def _write_block(dataset: Any, corner: tuple[int, ...], array: Array) -> None:
    # Not by assignment, which takes sequences of equal lengths for a further axis.
    space = dataset.id.get_space()
    space.select_hyperslab(corner, array.shape)
    source, kind = h5s.create_simple(array.shape), h5t.py_create(array.dtype)
    dataset.id.write(source, space, np.ascontiguousarray(array), kind)


class Sink:
    """Where one column, or a field or the items of one, goes."""

    def __init__(self, group: Any, link: str, kind: DataType, filters: dict[str, Any]) -> None:
        self._valid = Growing(group, link + column_layout.VALID, filters, default=True)
        self._escaped = Growing(group, link + column_layout.ESCAPED, filters, default=False)
        self._exact = Growing(group, link + column_layout.EXACT, filters)
        self._values = Growing(group, link, filters)
        self._inner: dict[str, Sink] = {}
        self._item_count: int | None = None
        if isinstance(kind, types.Struct):
            inner = group.create_group(link)
            self._inner = {
                x: Sink(inner, column_layout.link_name(x), y, filters) for x, y in kind.fields
            }
        elif isinstance(kind, types.List | types.Map):
            inner = group.create_group(link)
            self._values = Growing(inner, column_layout.OFFSETS, filters)
            self._inner = {
                column_layout.ITEMS: Sink(inner, column_layout.ITEMS, kind.item, filters)
            }

    def append(self, column: Column, is_last: bool) -> None:
        if column.valid is None:
            self._valid.skip(len(column))
        else:
            self._valid.append(column.valid, is_last)
        if isinstance(column, StructColumn):
            for name, sink in self._inner.items():
                sink.append(column.fields[name], is_last)
        elif isinstance(column, ListColumn):
            self._append_lists(column, is_last)
        else:
            self._values.append(self._plain(column, is_last), is_last)

    def _append_lists(self, column: ListColumn, is_last: bool) -> None:
        first, last = column.span
        offsets = column.offsets.numpy() + ((self._item_count or 0) - first)
        self._values.append(offsets if self._item_count is None else offsets[1:], is_last)
        self._item_count = int(offsets[-1])
        self._inner[column_layout.ITEMS].append(column.items.slice(first, last), is_last)

    def _plain(self, column: Column, is_last: bool) -> Array:
        """The values as other programs are to see them."""
        if types.is_text(column.type):
            return self._text(column, is_last)
        if not isinstance(column, FixedColumn):
            return np.full(len(column), np.nan, np.float32)
        values = column.values.numpy()
        if isinstance(column.type, types.Decimal):
            self._exact.append(values := blank_under_nulls(values, column.valid), is_last)
            values = approximate(values, column.type)
        return widen(blank_under_nulls(values, column.valid))

    def _text(self, column: Column, is_last: bool) -> Array:
        plain = decode(column)
        data = plain.data.numpy()[slice(*plain.span)]
        spans = pairwise((plain.offsets.numpy() - plain.span[0]).tolist())
        is_binary = column.type is types.binary
        whole: Any = data if is_binary else data.tobytes()
        dtype = h5py.vlen_dtype(np.uint8) if is_binary else h5py.string_dtype()
        cells: Array = np.fromiter(
            (whole[start:stop] for start, stop in spans), object, len(column)
        )
        if column.valid is not None:
            for row in np.flatnonzero(~column.valid):
                cells[row] = whole[:0]
        if is_binary or data.all():
            self._escaped.skip(len(cells))
        else:
            flags = np.array([b"\0" in cell for cell in cells], np.bool_)
            self._escaped.append(flags, is_last)
            cells[flags] = [column_layout.escape(cell) for cell in cells[flags]]
        return np.asarray(cells.view(dtype))


def _chunk_shape(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[int, ...]:
    """As much of `shape` as makes about a megabyte, cutting the first axes first."""
    chunk = [max(size, 1) for size in shape]
    elements = thresholds.hdf5_chunk_bytes // (16 if dtype.hasobject else dtype.itemsize)
    for axis in range(len(chunk)):
        chunk[axis] = min(chunk[axis], max(elements // prod(chunk[axis + 1 :]), 1))
    return tuple(chunk)
