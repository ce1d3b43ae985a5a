"""Arrays on their way into a file, a few megabytes at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tabular.errors import SchemaError
from tabular.formats.protocol import WriteOptions
from tabular.formats.tensor_files import mappings_behind
from tabular.jit import Array
from tabular.tensors.tensor import Tensor
from tabular.thresholds import thresholds
from tabular_io.names import check_name
from tabular_io.tensor_tables.stored import StoredTensors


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
    described = {name: x for origin in _origins(tensors) for name, x in origin.tensors.items()}
    forms = {}
    for name in tensors:
        if name in described:
            forms[name] = described[name].dtype.newbyteorder("="), described[name].shape
        else:
            tensor = tensors[name]
            forms[name] = tensor.dtype.numpy, tensor.shape
            del tensor
    for name in forms:
        check_name(name)
    return {name: Outgoing(*form, partial(_chunks, tensors, name)) for name, form in forms.items()}


def text_attrs(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """The notes of the file that the tensors come from, which go with them to the next."""
    notes = (note for origin in _origins(tensors) for note in origin.attrs.items())
    return {name: value for name, value in notes if isinstance(value, str)}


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
