"""`Tensor`: a dtype, shape, strides and offset over a `Storage`."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from tabular.devices import CPU, Device, get_device
from tabular.dtypes import DType, from_numpy_dtype
from tabular.errors import ComputeError, SchemaError
from tabular.jit import Array
from tabular.memory.storage import Storage
from tabular.memory.workspace import expire_with_loan
from tabular.tensors.methods import TensorMethods

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

ArrayT = TypeVar("ArrayT")
#: A tensor, a number, nested lists of numbers, or another library's array.
TensorLike: TypeAlias = "Tensor | ArrayLike"
DTypeLike: TypeAlias = DType | str | type | np.dtype[Any]

_BYTE = np.dtype(np.uint8)


class Tensor(TensorMethods):
    """An N-dimensional array whose dtype is a run-time value. Make one with `tabular.tensor`.

    `strides` count elements. The constructor is not public.
    """

    __slots__ = (
        "_host",
        "_offset",
        "_storage",
        "device",
        "dtype",
        "shape",
        "strides",
        "writable",
    )

    def __init__(
        self,
        storage: Storage,
        dtype: DType,
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None = None,
        offset: int = 0,
        device: Device[Any] = CPU,
        writable: bool = True,
    ) -> None:
        self._storage = storage
        self.dtype = dtype
        self.shape = shape
        self.strides = contiguous_strides(shape) if strides is None else strides
        self._offset = offset
        self.device = device
        self.writable = writable
        self._host: Array | None = None

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the elements would take with no gaps."""
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise _NoLength("a tensor of shape () has no length; .item() gives its number")
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        from tabular.tensors.pickling import reduce_tensor

        return reduce_tensor(self)

    def read(self, device: Device[ArrayT]) -> ArrayT:
        """A read-only array on `device`, copying there only if that copy is stale."""
        if device is CPU:
            return self.numpy()  # type: ignore[return-value]
        return self._over(device, self._storage.read(device), False)

    def write(self, device: Device[ArrayT]) -> ArrayT:
        """A writable array on `device`. The copies on other devices become stale."""
        if not self.writable:
            raise ComputeError("this tensor is read-only; write to a copy of it")
        return self._over(device, self._storage.write(device), True)

    def _over(self, device: Device[ArrayT], buffer: ArrayT, writable: bool) -> ArrayT:
        return device.view(buffer, self.dtype, self.shape, self.strides, self._offset, writable)

    def numpy(self) -> Array:
        """A read-only NumPy view."""
        if self._host is None or CPU not in self._storage.current:
            self._host = self._over(CPU, self._storage.read(CPU), False)
        return self._host

    def to(self, device: str | Device[Any]) -> Tensor:
        """The same tensor with another home device. Its data moves when it is first used there."""
        layout = self.dtype, self.shape, self.strides, self._offset
        return Tensor(self._storage, *layout, get_device(device), self.writable)


class _NoLength(SchemaError, TypeError):
    """Python and NumPy expect a `TypeError` from `len` of a scalar."""


def contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of a row-major tensor with no gaps."""
    return (1,) if len(shape) == 1 else tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def adopt(array: Array, writable: bool = True) -> Tensor:
    """A tensor that takes over a host array which nobody else will write.

    It is copied only if it is not row-major or not in this machine's byte order.
    """
    dtype = from_numpy_dtype(array.dtype)
    array = np.asarray(array, dtype.numpy, "C")
    is_flat = array.ndim == 1
    storage = Storage(CPU, (array if is_flat else array.reshape(-1)).view(_BYTE), array.nbytes)
    expire_with_loan(storage, array)
    strides = (1,) if is_flat else None
    tensor = Tensor(
        storage, dtype, array.shape, strides, 0, CPU, writable and array.flags.writeable
    )
    if is_flat:  # as most columns are, and each is soon read
        tensor._host = array.view()
        tensor._host.setflags(write=False)
    return tensor


def row_slice(tensor: Tensor, start: int, stop: int) -> Tensor:
    """`tensor[start:stop]` for bounds that are known to be in range."""
    shape, offset = (stop - start, *tensor.shape[1:]), tensor._offset + start * tensor.strides[0]
    rows = Tensor(
        tensor._storage, tensor.dtype, shape, tensor.strides, offset, tensor.device, tensor.writable
    )
    if tensor._host is not None:
        rows._host = tensor._host[start:stop]
    return rows
