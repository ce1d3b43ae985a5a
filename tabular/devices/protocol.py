"""What a device must provide."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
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

        `cost` is roughly how many elements one iteration touches.
        """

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
