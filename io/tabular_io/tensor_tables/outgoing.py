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
from tabular.jit import Array
from tabular.tensors.tensor import Tensor
from tabular_io.tensor_tables.stored import StoredTensors

CHUNK_BYTES = 8 << 20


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
    if isinstance(tensors, StoredTensors):
        forms = {name: (x.dtype.newbyteorder("="), x.shape) for name, x in tensors.tensors.items()}
    else:
        forms = {name: (x.dtype.numpy, x.shape) for name, x in tensors.items()}
    for name in forms:
        check_name(name)
    return {name: Outgoing(*form, partial(_chunks, tensors, name)) for name, form in forms.items()}


def text_attrs(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """The notes of the file that the tensors come from, which go with them to the next."""
    attrs = tensors.attrs if isinstance(tensors, StoredTensors) else {}
    return {name: value for name, value in attrs.items() if isinstance(value, str)}


def check_name(name: str) -> None:
    try:
        str.encode(name)
    except (TypeError, UnicodeEncodeError):
        raise SchemaError(f"the name {name!r} is not text that UTF-8 can hold") from None


def as_bytes(chunk: Array) -> memoryview:
    """The elements in row-major order, ready to be written."""
    return np.ascontiguousarray(chunk).reshape(-1).view(np.uint8).data


def check_nothing_left_out(tensors: Mapping[str, Tensor], options: WriteOptions) -> None:
    """Refuse to copy a file whose mapping passes over some of its arrays."""
    if not isinstance(tensors, StoredTensors):
        return
    for name, array in tensors.arrays.items():
        if not array.is_tensor and not options.lossy:
            raise SchemaError(
                f"{name!r} in {tensors.file.name} holds {array.type_name} values, which are no "
                "tensor and would be left out; pass lossy=True to write the rest"
            )


def _chunks(tensors: Mapping[str, Tensor], name: str) -> Iterator[Array]:
    array = np.atleast_1d(tensors[name].numpy())
    if array.size:
        step = max(CHUNK_BYTES // (array.nbytes // len(array)), 1)
        yield from (array[start : start + step] for start in range(0, len(array), step))
