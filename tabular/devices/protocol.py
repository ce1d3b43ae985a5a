"""The `Device` protocol: what a backend must provide."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tabular.dtypes import DType
from tabular.errors import DeviceError
from tabular.jit import Array, Kernel

if TYPE_CHECKING:
    from tabular.ops.program import Program

ArrayT = TypeVar("ArrayT")


class Device(ABC, Generic[ArrayT]):
    """A place with its own memory, whose arrays are of type `ArrayT`.

    A package adds one through the entry point group `tabular.devices`.
    """

    name: str
    """The kind and the number, such as `"cuda:0"`."""

    @property
    def description(self) -> str:
        """A few words on the hardware, for `tabular devices`."""
        return ""

    @property
    @abstractmethod
    def namespace(self) -> Any:
        """The NumPy-like module that works on this device's arrays."""

    @abstractmethod
    def allocate(self, nbytes: int) -> ArrayT:
        """A flat array of bytes, with undefined contents."""

    @abstractmethod
    def copy_from_host(self, source: Array, target: ArrayT) -> None:
        """Fill a flat array of bytes from one on the host."""

    @abstractmethod
    def copy_to_host(self, source: ArrayT, target: Array) -> None:
        """Fill a flat array of bytes on the host."""

    @abstractmethod
    def view(
        self,
        buffer: ArrayT,
        dtype: DType,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        offset: int,
        writable: bool,
    ) -> ArrayT:
        """An array over a flat array of bytes. `strides` and `offset` count elements."""

    @abstractmethod
    def launch(self, kernel: Kernel[..., None], size: int, *arguments: Any, cost: int = 1) -> None:
        """Call `kernel(start, stop, *arguments)` so that its `grid` loop covers `range(size)`.

        `cost` is roughly how many elements one iteration touches. A kernel can be called so on
        NumPy arrays, from any thread; its other members are not public.
        """

    def active(self) -> AbstractContextManager[None]:
        """The block in which the namespace and the arrays' own methods are used.

        It selects this device among several, and turns the library's failures into `DeviceError`.
        """
        return nullcontext()

    def _borrow(self, source: Any) -> ArrayT:
        """An array over the memory of another library's array on this device."""
        raise DeviceError(f"{self.name} cannot share memory; move the array to the cpu first")

    def _bytes_under(self, array: ArrayT, start: int, nbytes: int) -> ArrayT:
        """The flat bytes of a borrowed array, from `start` bytes past its first element."""
        raise NotImplementedError

    def scipy(self, module: str) -> Any:
        """The module that stands in for SciPy's `"fft"` or `"signal"` on this device's arrays."""
        raise DeviceError(f"{self.name} has no counterpart of scipy.{module}; use .to('cpu') first")

    def run(
        self, program: Program, size: int, inputs: Sequence[ArrayT], outputs: Sequence[ArrayT]
    ) -> None:
        """Compute an op graph over contiguous arrays, each viewed as its `kernel_dtype`."""
        self.launch(program.kernel, size, tuple(inputs), tuple(outputs), program.literals)

    def __repr__(self) -> str:
        return self.name
