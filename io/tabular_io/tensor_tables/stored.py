"""Named arrays in a file, each read when it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_map
from tabular.errors import FormatError, SchemaError, TabularError, suggestion
from tabular.formats.limits import check_fits_memory
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular.tensors.tensor import Tensor, adopt
from tabular.thresholds import thresholds
from tabular_io.tensor_tables.arrays import numbers


@dataclass(frozen=True)
class Stored:
    """An array that `read` loads. `rows` loads a range of its first axis, if that is cheaper."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    read: Callable[[], Array]
    rows: Callable[[int, int], Array] | None = None

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_tensor(self) -> bool:
        return self.dtype.name in dtypes.BY_NAME

    @property
    def type_name(self) -> str:
        if self.dtype.names is not None:
            return "struct"
        return "string" if self.dtype.kind in "OSU" else self.dtype.name

    def converted(self, dtype: np.dtype[Any], convert: Callable[[Array], Array]) -> Stored:
        """The same array with `convert`, which gives `dtype`, applied to whatever is read."""
        rows = self.rows
        return replace(
            self,
            dtype=dtype,
            read=lambda: convert(self.read()),
            rows=rows and (lambda start, stop: convert(rows(start, stop))),
        )


@dataclass(eq=False, repr=False)
class StoredTensors(Mapping[str, Tensor]):
    """Name to tensor. Each look-up reads the file afresh, so the mapping itself stays small.

    `arrays` also has those that are no tensors, such as text; the mapping leaves them out.
    `frame` is our metadata if the file was written from a frame.
    """

    file: File
    arrays: dict[str, Stored]
    attrs: dict[str, Any] = field(default_factory=dict)
    frame: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.tensors = {name: array for name, array in self.arrays.items() if array.is_tensor}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.arrays:
            raise MissingTensorError(f"no tensor {name!r}{suggestion(str(name), self.tensors)}")
        if name not in self.tensors:
            raise MissingTensorError(
                f"{name!r} holds {self.arrays[name].type_name} values, which a tensor cannot; "
                f"read it as a table with key={name!r}"
            )
        return adopt(self.load(name))

    def __contains__(self, name: object) -> bool:
        return name in self.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)

    def __repr__(self) -> str:
        shown = [f"{name!r}: {x.type_name}{list(x.shape)}" for name, x in self.tensors.items()]
        listed = ", ".join(shown[:6] + ["..."] * (len(shown) > 6))
        return f"<{len(self)} tensors in {self.file.name}: {listed}>"

    def load(self, name: str) -> Array:
        stored = self.tensors[name]
        with blaming(self.file, f"tensor {name!r}"):
            return numbers(stored.read())


class MissingTensorError(SchemaError, KeyError):
    """A `KeyError` too, as a mapping's must be."""

    def __str__(self) -> str:
        return str(self.args[0])


@contextmanager
def blaming(file: File, what: str) -> Iterator[None]:
    """Turn the complaints of NumPy and of our conversions into a `FormatError` about `what`."""
    try:
        yield
    except (ValueError, OverflowError, SchemaError) as error:
        raise FormatError(file.name, f"cannot read {what}: {error}") from error


def check_shape(shape: Any, itemsize: int = 16) -> tuple[int, ...]:
    """A shape from a file, as a tuple. Raises `ValueError` unless NumPy could have it."""
    if not isinstance(shape, list | tuple) or any(type(n) is not int or n < 0 for n in shape):
        raise ValueError(f"its shape is {shape!r:.80}, not a list of sizes")
    if len(shape) > 64 or prod(filter(None, shape)) * max(itemsize, 1) >= 1 << 63:
        raise ValueError(f"its shape, {shape!r:.80}, is impossibly large")
    return tuple(shape)


@dataclass(frozen=True)
class Region:
    """An array whose bytes lie together in a file, at any alignment."""

    file: File
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    column_major: bool = False

    def stored(self, mmap: bool = False) -> Stored:
        return Stored(self.dtype, self.shape, self.mapped if mmap else self.read, self.rows)

    def read(self) -> Array:
        order = self.shape[::-1] if self.column_major else self.shape
        array = self._run(0, order)
        return array.T if self.column_major else array

    def rows(self, start: int, stop: int) -> Array:
        width = prod(self.shape[1:])
        if stop - start == self.shape[0]:
            return self.read()
        if not self.column_major or start == stop or not width:
            return self._run(start * width, (stop - start, *self.shape[1:]))
        runs = [self._run(k * self.shape[0] + start, (stop - start,)) for k in range(width)]
        return np.stack(runs).reshape(*self.shape[:0:-1], stop - start).T

    def mapped(self) -> Array:
        if not prod(self.shape) * self.dtype.itemsize:
            return self.read()
        self.file.check_unchanged()
        size = prod(self.shape) * self.dtype.itemsize
        try:
            data = np.asarray(np.memmap(self.file.path, np.uint8, "r", self.offset, size))
        except OSError as error:
            raise FormatError(self.file.name, f"cannot map it: {error.strerror}") from error
        return data.view(self.dtype).reshape(self.shape, order="F" if self.column_major else "C")

    def _run(self, first: int, shape: tuple[int, ...]) -> Array:
        size = prod(shape) * self.dtype.itemsize
        if not size:
            return np.zeros(shape, self.dtype)
        check_fits_memory(size, self.file.name)
        data, offset = empty(size, np.uint8), self.offset + first * self.dtype.itemsize
        try:
            parallel_map(
                lambda at: self.file.read_into(
                    offset + at, data[at : at + thresholds.tensor_read_bytes]
                ),
                range(0, size, thresholds.tensor_read_bytes),
            )
        except TabularError:
            self.file.check_unchanged()
            raise
        self.file.check_unchanged()
        return data.view(self.dtype).reshape(shape)
