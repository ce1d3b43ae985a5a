"""The operators and methods of `Tensor`, each of which delegates to a function."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from tabular import tensors
from tabular.devices import CPU
from tabular.errors import SchemaError

if TYPE_CHECKING:
    from tabular.tensors.layout import Axes
    from tabular.tensors.tensor import DTypeLike, Tensor, TensorLike


def _operator(name: str, reflected: bool = False) -> Callable[[Any, TensorLike], Tensor]:
    def method(self: Tensor, other: TensorLike) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        function = getattr(tensors.elementwise, name)
        return function(other, self) if reflected else function(self, other)

    return method


def _operators(name: str) -> tuple[Callable[[Any, TensorLike], Tensor], ...]:
    """The plain, the reflected and the in-place form."""

    def in_place(self: Tensor, other: TensorLike) -> Tensor:
        return tensors.assignment.update(name, self, other)

    return _operator(name), _operator(name, reflected=True), in_place


class TensorMethods:
    __slots__ = ()

    # With this, NumPy leaves `array + tensor` to the tensor.
    __array_priority__ = 100

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self: Any) -> Tensor:
        return tensors.elementwise.negative(self)

    def __pos__(self: Any) -> Tensor:
        return tensors.elementwise.positive(self)

    def __abs__(self: Any) -> Tensor:
        return tensors.elementwise.abs(self)

    def __invert__(self: Any) -> Tensor:
        return tensors.elementwise.bitwise_invert(self)

    def __matmul__(self: Any, other: Any) -> Tensor:
        return (
            tensors.products.matmul(self, other) if isinstance(other, _OPERANDS) else NotImplemented
        )

    def __rmatmul__(self: Any, other: Any) -> Tensor:
        return (
            tensors.products.matmul(other, self) if isinstance(other, _OPERANDS) else NotImplemented
        )

    def __imatmul__(self: Any, other: Any) -> Tensor:
        return tensors.assignment.replace(self, tensors.products.matmul(self, other))

    def __getitem__(self: Any, key: Any) -> Tensor:
        return tensors.indexing.get_item(self, key)

    def __setitem__(self: Any, key: Any, values: TensorLike) -> None:
        tensors.assignment.set_item(self, key, values)

    def __iter__(self: Any) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self: Any, value: TensorLike) -> bool:
        return bool(tensors.elementwise.equal(self, value).any())

    def __repr__(self: Any) -> str:
        shown = self.numpy().astype(np.float32) if self.dtype.is_small_float else self.numpy()
        is_cut = self.size > np.get_printoptions()["threshold"]
        details = [f"shape={self.shape}"] if is_cut or (not self.size and self.ndim > 1) else []
        details += [f"dtype={self.dtype}"]
        details += [] if self.device is CPU else [f"device={self.device.name!r}"]
        elements = np.array2string(shown, separator=", ", prefix="tensor(")
        return f"tensor({elements}, {', '.join(details)})"

    def __format__(self: Any, specification: str) -> str:
        return format(self.item(), specification) if specification else repr(self)

    def item(self: Any) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise SchemaError(
                f"a tensor of shape {self.shape} is not one number; reduce it first, "
                "as with .any(), .all() or .sum()"
            )
        return self.numpy().item()

    def tolist(self: Any) -> Any:
        """The elements as nested lists of Python numbers."""
        return self.numpy().tolist()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self: Any) -> int:
        if self.ndim or not self.dtype.is_integer:
            raise TypeError(f"a {self.dtype} tensor of shape {self.shape} is not an integer")
        return int(self)

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.numpy(), dtype, copy=copy)

    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        return call_on_arrays(function, arguments, named)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        """`tabular` itself, for code that is written to the array API standard."""
        if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12"):
            raise ValueError(f"tabular follows the array API up to 2024.12, not {api_version!r}")
        return import_module("tabular")

    def to_device(self: Any, device: Any, /, *, stream: None = None) -> Tensor:
        """The array API standard's name for `to`."""
        if stream is not None:
            raise SchemaError("to_device takes no stream")
        moved: Tensor = self.to(device)
        return moved

    def __dlpack__(self: Any, *, copy: bool | None = None, **options: Any) -> Any:
        return tensors.dlpack.export(self, copy, **options)

    def __dlpack_device__(self: Any) -> tuple[int, int]:
        return tensors.dlpack.device_of(self)

    @property
    def __cuda_array_interface__(self: Any) -> dict[str, Any]:
        return tensors.dlpack.cuda_array_interface(self)

    def copy(self: Any) -> Tensor:
        """The same values in new, writable memory."""
        return tensors.conversion.copy_of(self)

    def astype(self: Any, dtype: DTypeLike, /, *, copy: bool = True) -> Tensor:
        """The values in another dtype. One that is out of its range raises `ComputeError`."""
        return tensors.conversion.astype(self, dtype, copy=copy)

    def reshape(self: Any, *shape: int | Sequence[int]) -> Tensor:
        """The same elements in another shape, where one size may be -1; a view if strides allow."""
        sizes: Any = shape[0] if len(shape) == 1 else shape
        return tensors.views.reshape(self, sizes)

    def ravel(self: Any) -> Tensor:
        """The elements as a vector; a view if strides allow."""
        return tensors.views.reshape(self, -1)

    def flatten(self: Any) -> Tensor:
        """The elements as a vector, in new memory."""
        return tensors.views.reshape(self, -1, copy=True)

    def squeeze(self: Any, axis: Axes = None) -> Tensor:
        """A view without axes of size 1; see `tabular.squeeze`."""
        return tensors.views.squeeze(self, axis)

    def transpose(self: Any, *axes: int | Sequence[int]) -> Tensor:
        """A view with the axes in this order, or else reversed."""
        order: Any = axes[0] if len(axes) == 1 else axes
        return tensors.views.permute_dims(self, order if axes else range(self.ndim)[::-1])

    @property
    def T(self: Any) -> Tensor:
        """A view with the axes in reverse order."""
        return tensors.views.permute_dims(self, range(self.ndim)[::-1])

    @property
    def mT(self: Any) -> Tensor:
        """A view with the last two axes exchanged."""
        return tensors.views.matrix_transpose(self)

    @property
    def real(self: Any) -> Tensor:
        """The real parts, read-only."""
        return _read_only(tensors.elementwise.real(self))

    @property
    def imag(self: Any) -> Tensor:
        """The imaginary parts, read-only."""
        return _read_only(tensors.elementwise.imag(self))

    def clip(self: Any, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
        """The values brought within the bounds; see `tabular.clip`."""
        return tensors.elementwise.clip(self, min, max)

    def round(self: Any, decimals: int = 0) -> Tensor:
        """The values rounded, halves to even; see `tabular.round`."""
        return tensors.elementwise.round(self, decimals)

    def conj(self: Any) -> Tensor:
        """The complex conjugates."""
        return tensors.elementwise.conj(self)

    def cumsum(self: Any, axis: int | None = None, *, dtype: DTypeLike | None = None) -> Tensor:
        """The running total along an axis, or through all the elements."""
        return tensors.reductions.cumulative_sum(
            self.ravel() if axis is None else self, axis, dtype=dtype
        )

    def sum(
        self: Any, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> Tensor:
        """The total; see `tabular.sum`."""
        return tensors.reductions.sum(self, axis, dtype=dtype, keepdims=keepdims)

    def prod(
        self: Any, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> Tensor:
        """The product; see `tabular.prod`."""
        return tensors.reductions.prod(self, axis, dtype=dtype, keepdims=keepdims)

    def mean(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """The average; see `tabular.mean`."""
        return tensors.reductions.mean(self, axis, keepdims=keepdims)

    def var(
        self: Any,
        axis: Axes = None,
        *,
        correction: float = 0,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Tensor:
        """The variance; see `tabular.var`. `ddof` is NumPy's name for `correction`."""
        return tensors.reductions.var(
            self, axis, correction=_either(correction, ddof), keepdims=keepdims
        )

    def std(
        self: Any,
        axis: Axes = None,
        *,
        correction: float = 0,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Tensor:
        """The standard deviation; see `tabular.std`. `ddof` is NumPy's name for `correction`."""
        return tensors.reductions.std(
            self, axis, correction=_either(correction, ddof), keepdims=keepdims
        )

    def min(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """The least element; see `tabular.min`."""
        return tensors.reductions.min(self, axis, keepdims=keepdims)

    def max(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """The greatest element; see `tabular.max`."""
        return tensors.reductions.max(self, axis, keepdims=keepdims)

    def argmin(self: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """The first position of the least element; see `tabular.argmin`."""
        return tensors.reductions.argmin(self, axis, keepdims=keepdims)

    def argmax(self: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """The first position of the greatest element; see `tabular.argmax`."""
        return tensors.reductions.argmax(self, axis, keepdims=keepdims)

    def any(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Whether some element is not zero; see `tabular.any`."""
        return tensors.reductions.any(self, axis, keepdims=keepdims)

    def all(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Whether no element is zero; see `tabular.all`."""
        return tensors.reductions.all(self, axis, keepdims=keepdims)


# Anything else, such as a frame's expression, gets its own turn at an operator.
_OPERANDS: tuple[Any, ...] = (
    TensorMethods,
    int,
    float,
    complex,
    np.ndarray,
    np.generic,
    list,
    tuple,
)


def call_on_arrays(function: Any, arguments: Any, named: Any) -> Any:
    """One of NumPy's functions, which sees each tensor, series and frame as its array."""
    if function is not np.shape:  # which reads no values
        arguments, named = tensors.tracing.map_tensors(np.asanyarray, (arguments, named))
    return getattr(function, "_implementation", function)(*arguments, **named)


def _either(correction: float, ddof: float) -> float:
    if correction and ddof:
        raise SchemaError("correction and ddof mean the same; give only one")
    return correction or ddof


def _read_only(copy: Tensor) -> Tensor:
    """In NumPy these are views, so a write that would be lost on a copy is refused."""
    copy.writable = False
    return copy
