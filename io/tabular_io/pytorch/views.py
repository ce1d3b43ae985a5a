"""A PyTorch tensor as it is saved: an offset, a shape and strides over a storage."""

from __future__ import annotations

import re
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tabular import dtypes
from tabular.formats.limits import check_fits_memory
from tabular.jit import Array
from tabular_io.pickles import PickledCall, as_text, class_of
from tabular_io.tensor_tables.stored import Stored, check_shape

# float32 holds every value of the small floats that a tensor lacks.
_WIDENED = ("float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu")
DTYPES: dict[str, np.dtype[Any]] = {
    **{f"torch.{dtype.name}": dtype.numpy for dtype in dtypes.DTYPES},
    **{f"torch.{name}": np.dtype(getattr(ml_dtypes, name)) for name in _WIDENED},
}
_STORAGES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexDouble": "complex128",
    "ComplexFloat": "complex64",
    "Untyped": "uint8",
    "QInt8": "int8",
    "QUInt8": "uint8",
    "QInt32": "int32",
}


class StorageId(NamedTuple):
    """A storage of `count` elements. The oldest files can name only its part from `first` on."""

    key: str
    dtype: np.dtype[Any]
    count: int  # type: ignore[assignment]
    first: int = 0

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.itemsize


class Storage(NamedTuple):
    """`read(start, stop)` gives those of its bytes."""

    read: Callable[[int, int], Array]
    is_big_endian: bool = False


def storage_dtype(name: str) -> np.dtype[Any] | None:
    """The dtype of a class such as `torch.FloatStorage`."""
    found = re.fullmatch(r"torch\.(?:cuda\.|storage\.)?(\w+)Storage", name)
    return DTYPES.get(f"torch.{_STORAGES.get(found[1])}") if found else None


def storage_id(persistent_id: Any) -> StorageId | None:
    match persistent_id:
        case ("storage" | b"storage", PickledCall(name), str() | bytes() as key, _, count, *view):
            first = view[0][1] if view and isinstance(view[0], tuple) and len(view[0]) == 3 else 0
            if (dtype := storage_dtype(name)) is not None:
                return StorageId(as_text(key[:200]), dtype, *_counts((count, first), "storage"))
    return None


def _counts(values: Any, what: str) -> tuple[int, ...]:
    is_short = isinstance(values, list | tuple) and len(values) <= 64
    if not is_short or not all(type(n) is int and 0 <= n < 1 << 63 for n in values):
        raise ValueError(f"its {what} is not given by sizes")
    return tuple(values)


def saved_view(call: PickledCall, storage_of: Callable[[StorageId], Storage], where: str) -> Stored:
    """The tensor that one of torch's `_rebuild_tensor` functions would make."""
    match call.arguments:
        case (PickledCall(arguments=(pointer,)), offset, shape, strides, *rest) if (
            stored := storage_id(pointer)
        ):
            dtype, flags = stored.dtype, rest[2:]
        case _:
            raise ValueError("it is no view of a storage")
    if call.name.endswith("_v3"):
        if (name := class_of(flags.pop(0) if flags else None)) not in DTYPES:
            raise ValueError(f"its dtype is {name}")
        dtype = DTYPES[name]
    pending = flags[0] if flags and isinstance(flags[0], dict) else {}
    shape, strides = check_shape(_counts(shape, "shape")), _counts(strides, "strides")
    first = stored.first + _counts([offset], "offset")[0]
    if len(strides) != len(shape):
        raise ValueError(f"it has {len(shape)} axes, but {len(strides)} strides")
    view = _View(storage_of(stored), dtype, first, shape, strides, where)
    if prod(shape) and (end := first + view.span) * dtype.itemsize > stored.nbytes:
        size = stored.nbytes // dtype.itemsize
        raise ValueError(f"it reaches element {end:,} of a storage that has {size:,}")
    array = Stored(dtype, shape, view.read, view.rows if view.has_separate_rows else None)
    if dtype.name in _WIDENED:
        array = array.converted(np.dtype(np.float32), lambda x: x.astype(np.float32))
    # torch only marks a tensor as conjugated or negated, and leaves its storage as it was.
    for flag, apply in ("conj", np.conjugate), ("neg", np.negative):
        if pending.get(flag) is True and dtype.kind != "b":
            array = array.converted(array.dtype, lambda x, apply=apply: np.asarray(apply(x)))  # type: ignore[misc]
    return array


class _View(NamedTuple):
    storage: Storage
    dtype: np.dtype[Any]
    first: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    where: str

    @property
    def span(self) -> int:
        return 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))

    @property
    def has_separate_rows(self) -> bool:
        """Not so if it is transposed, when a few rows span all its bytes, or expanded."""
        row = self._replace(shape=self.shape[1:], strides=self.strides[1:])
        return bool(self.shape) and prod(row.shape) <= row.span <= self.strides[0]

    def rows(self, start: int, stop: int) -> Array:
        first = self.first + start * self.strides[0]
        return self._replace(first=first, shape=(stop - start, *self.shape[1:])).read()

    def read(self) -> Array:
        if not prod(self.shape):
            return np.zeros(self.shape, self.dtype)
        width = self.dtype.itemsize
        check_fits_memory(prod(self.shape) * width, self.where)
        data = self.storage.read(self.first * width, (self.first + self.span) * width)
        if self.storage.is_big_endian:
            data = data.view(f"u{width // 2 if self.dtype.kind == 'c' else width}").byteswap()
        steps = [x * width * (n > 1) for n, x in zip(self.shape, self.strides, strict=True)]
        array: Array = np.ndarray(self.shape, self.dtype, data, strides=steps)
        return array if array.flags.c_contiguous else array.copy()
