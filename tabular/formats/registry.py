"""The known formats: the built-in ones, imported when asked for, and those of other packages."""

from __future__ import annotations

import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any

from tabular.errors import SchemaError, TabularWarning, suggestion
from tabular.formats.protocol import Format
from tabular.formats.storage.compression import without_compression_suffix

#: Format name to module in `tabular_io`. Detection asks in this order: the surest marks first.
BUILT_IN = {
    "parquet": "parquet",
    "arrow": "arrow",
    "webdataset": "unstructured",
    "pytorch": "pytorch",
    "gguf": "gguf",
    "keras": "keras",
    "netcdf": "labelled",
    "zarr": "labelled.zarr_format",
    "hdf5": "hdf5",
    "netcdf4": "labelled",
    "npy": "numpy",
    "npz": "numpy",
    "mat": "matlab",
    "excel": "excel",
    "tfrecord": "tfrecord",
    "safetensors": "safetensors",
    "arrows": "arrow",
    "onnx": "onnx",
    "json": "json",
    "jsonl": "json",
    "csv": "csv",
    "lines": "unstructured",
    "files": "unstructured",
}
_SHARD_NUMBER = re.compile(r"[-_.]\d+(-of-\d+)?$")


class Plugin(ABC):
    """What an entry point names. `tb.Format` is one, and lives with the frames that it gives."""

    @abstractmethod
    def _for_engine(self) -> Format: ...


def get_format(name: str) -> Format:
    """The format of that name, or the one that has that name as a suffix, such as `ndjson`."""
    found = built_in_format(name) or format_by_suffix(f"file.{name}")
    if found := found or next((known for known in plugin_formats() if known.name == name), None):
        return found
    names = [*BUILT_IN, *(known.name for known in plugin_formats())]
    raise SchemaError(f"no format {name!r}{suggestion(name, names)}")


@cache
def built_in_format(name: str) -> Format | None:
    if name not in BUILT_IN:
        return None
    formats: Iterable[Format] = import_module(f"tabular_io.{BUILT_IN[name]}").FORMATS
    return next(known for known in formats if known.name == name)


def built_in_formats() -> Iterator[Format]:
    return filter(None, map(built_in_format, BUILT_IN))


@cache
def plugin_formats() -> list[Format]:
    """The formats in the entry point group `tabular.formats`. Looking them up is slow."""
    from importlib.metadata import entry_points

    formats: list[Format] = []
    for entry in entry_points(group="tabular.formats"):
        try:
            loaded = entry.load()
            if not isinstance(loaded, Plugin):
                raise TypeError("it is not an instance of a subclass of tb.Format")
            formats.append(loaded._for_engine())
        except Exception as error:
            message = f"the format plug-in {entry.name!r} did not load: {error}"
            warnings.warn(message, TabularWarning, stacklevel=2)
    return formats


def format_by_suffix(file_name: str, plugins: bool = True) -> Format | None:
    """The format that a name suggests, past any compression suffix and shard number."""
    name = _SHARD_NUMBER.sub("", without_compression_suffix(file_name).lower())
    # Most suffixes are a format's name, which spares importing the others.
    _, dot, suffix = name.rpartition(".")
    if suffix in BUILT_IN and (found := built_in_format(suffix)) and dot + suffix in found.suffixes:
        return found

    def first(formats: Iterable[Format]) -> Format | None:
        return next((f for f in formats if name.endswith(tuple(f.suffixes))), None)

    found = first(built_in_formats())
    return found or (first(plugin_formats()) if plugins else None)


def family(format: Format) -> str:
    """One name for formats that are forms of each other, such as `json` and `jsonl`."""
    return BUILT_IN.get(format.name, format.name)


def takes_key(format: Format) -> bool:
    """Whether `key` can mean anything. Another package's format is taken to know for itself."""
    return family(format) not in ("csv", "parquet", "arrow", "tfrecord", "unstructured")


def check_settings(settings: Mapping[str, Any], known: Iterable[str], action: str) -> None:
    """Refuse a setting that would have no effect. `action` is such as "reading csv"."""
    names = list(known)
    for name in settings:
        if name not in names:
            raise SchemaError(f"{action} takes no setting {name!r}{suggestion(name, names)}")
