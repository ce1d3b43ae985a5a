"""Writes a frame, or named tensors, as a new HDF5 file."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tabular import dtypes
from tabular.column import Batch, Schema, types
from tabular.errors import SchemaError, suggestion
from tabular.formats.protocol import WriteOptions, Writer
from tabular.tensors.tensor import Tensor
from tabular.thresholds import thresholds
from tabular_io.hdf5 import column_layout
from tabular_io.hdf5.attributes import PLUMBING
from tabular_io.hdf5.new_file import NewFile
from tabular_io.hdf5.sinks import Sink, write_array
from tabular_io.names import check_name, check_names
from tabular_io.tensor_tables import metadata
from tabular_io.tensor_tables.outgoing import check_nothing_left_out, text_attrs
from tabular_io.tensor_tables.small_floats import widen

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
