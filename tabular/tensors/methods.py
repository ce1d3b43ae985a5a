"""The operators and methods of `Tensor`, each of which hands over to a function.

Columns import tensors at start-up and need none of these, so each module loads on first use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from tabular.errors import SchemaError


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        found = vars(self)[attribute] = getattr(import_module(self._name), attribute)
        return found


if TYPE_CHECKING:
    from tabular.ops import catalog
    from tabular.tensors import (
        assignment,
        conversion,
        display,
        dlpack,
        elementwise,
        indexing,
        products,
        reductions,
        tracing,
        views,
    )
    from tabular.tensors.layout import Axes
    from tabular.tensors.tensor import DTypeLike, Tensor, TensorLike
else:
    catalog = _LazyModule("tabular.ops.catalog")
    assignment = _LazyModule("tabular.tensors.assignment")
    conversion = _LazyModule("tabular.tensors.conversion")
    display = _LazyModule("tabular.tensors.display")
    dlpack = _LazyModule("tabular.tensors.dlpack")
    elementwise = _LazyModule("tabular.tensors.elementwise")
    indexing = _LazyModule("tabular.tensors.indexing")
    products = _LazyModule("tabular.tensors.products")
    reductions = _LazyModule("tabular.tensors.reductions")
    tracing = _LazyModule("tabular.tensors.tracing")
    views = _LazyModule("tabular.tensors.views")


def _is_operand(other: object) -> bool:
    """Anything else, such as a frame's expression, gets its own turn at the operator."""
    return isinstance(other, _OPERANDS)


def _operator(name: str, reflected: bool = False) -> Callable[[Any, TensorLike], Tensor]:
    def method(self: Tensor, other: TensorLike) -> Any:
        if not _is_operand(other):
            return NotImplemented
        operands = (other, self) if reflected else (self, other)
        return elementwise.apply(catalog.OPS[name], *operands)

    return method


def _operators(name: str) -> tuple[Callable[[Any, TensorLike], Tensor], ...]:
    """The plain, the reflected and the in-place form."""

    def in_place(self: Tensor, other: TensorLike) -> Tensor:
        return assignment.update(catalog.OPS[name], self, other)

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
        return elementwise.negative(self)

    def __pos__(self: Any) -> Tensor:
        return elementwise.positive(self)

    def __abs__(self: Any) -> Tensor:
        return elementwise.abs(self)

    def __invert__(self: Any) -> Tensor:
        return elementwise.bitwise_invert(self)

    def __matmul__(self: Any, other: Any) -> Tensor:
        return products.matmul(self, other) if _is_operand(other) else NotImplemented

    def __rmatmul__(self: Any, other: Any) -> Tensor:
        return products.matmul(other, self) if _is_operand(other) else NotImplemented

    def __imatmul__(self: Any, other: Any) -> Tensor:
        return assignment.replace(self, products.matmul(self, other))

    def __getitem__(self: Any, key: Any) -> Tensor:
        return indexing.get_item(self, key)

    def __setitem__(self: Any, key: Any, values: TensorLike) -> None:
        assignment.set_item(self, key, values)

    def __iter__(self: Any) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self: Any, value: TensorLike) -> bool:
        return bool(elementwise.equal(self, value).any())

    def __repr__(self: Any) -> str:
        return display.describe(self)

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
        """NumPy's functions see a tensor as its read-only array."""
        arguments, named = tracing.map_tensors(np.asanyarray, (arguments, named))
        return getattr(function, "_implementation", function)(*arguments, **named)

    def __dlpack__(self: Any, *, copy: bool | None = None, **options: Any) -> Any:
        return dlpack.export(self, copy, **options)

    def __dlpack_device__(self: Any) -> tuple[int, int]:
        return dlpack.device_of(self)

    @property
    def __cuda_array_interface__(self: Any) -> dict[str, Any]:
        return dlpack.cuda_array_interface(self)

    def copy(self: Any) -> Tensor:
        """The same values in new, writable memory."""
        return conversion.copy_of(self)

    def astype(self: Any, dtype: DTypeLike, /, *, copy: bool = True) -> Tensor:
        """The values in another dtype. One that is out of its range raises `ComputeError`."""
        return conversion.astype(self, dtype, copy=copy)

    def reshape(self: Any, *shape: int | Sequence[int]) -> Tensor:
        """The same elements in another shape, where one size may be -1; a view if strides allow."""
        sizes: Any = shape[0] if len(shape) == 1 else shape
        return views.reshape(self, sizes)

    def ravel(self: Any) -> Tensor:
        """The elements as a vector; a view if strides allow."""
        return views.reshape(self, -1)

    def flatten(self: Any) -> Tensor:
        """The elements as a vector, in new memory."""
        return views.reshape(self, -1, copy=True)

    def squeeze(self: Any, axis: Axes = None) -> Tensor:
        """A view without axes of size 1; see `tabular.squeeze`."""
        return views.squeeze(self, axis)

    def transpose(self: Any, *axes: int | Sequence[int]) -> Tensor:
        """A view with the axes in this order, or else reversed."""
        order: Any = axes[0] if len(axes) == 1 else axes
        return views.permute_dims(self, order if axes else range(self.ndim)[::-1])

    @property
    def T(self: Any) -> Tensor:
        """A view with the axes in reverse order."""
        return views.permute_dims(self, range(self.ndim)[::-1])

    @property
    def mT(self: Any) -> Tensor:
        """A view with the last two axes exchanged."""
        return views.matrix_transpose(self)

    @property
    def real(self: Any) -> Tensor:
        """The real parts, read-only."""
        return _read_only(elementwise.real(self))

    @property
    def imag(self: Any) -> Tensor:
        """The imaginary parts, read-only."""
        return _read_only(elementwise.imag(self))

    def clip(self: Any, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
        """The values brought within the bounds; see `tabular.clip`."""
        return elementwise.clip(self, min, max)

    def round(self: Any, decimals: int = 0) -> Tensor:
        """The values rounded, halves to even; see `tabular.round`."""
        return elementwise.round(self, decimals)

    def conj(self: Any) -> Tensor:
        """The complex conjugates."""
        return elementwise.conj(self)

    def cumsum(self: Any, axis: int | None = None, *, dtype: DTypeLike | None = None) -> Tensor:
        """The running total along an axis, or through all the elements."""
        return reductions.cumulative_sum(self.ravel() if axis is None else self, axis, dtype=dtype)

    def sum(
        self: Any, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> Tensor:
        """The total; see `tabular.sum`."""
        return reductions.sum(self, axis, dtype=dtype, keepdims=keepdims)

    def prod(
        self: Any, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> Tensor:
        """The product; see `tabular.prod`."""
        return reductions.prod(self, axis, dtype=dtype, keepdims=keepdims)

    def mean(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """The average; see `tabular.mean`."""
        return reductions.mean(self, axis, keepdims=keepdims)

    def var(
        self: Any,
        axis: Axes = None,
        *,
        correction: float = 0,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Tensor:
        """The variance; see `tabular.var`. `ddof` is NumPy's name for `correction`."""
        return reductions.var(self, axis, correction=_either(correction, ddof), keepdims=keepdims)

    def std(
        self: Any,
        axis: Axes = None,
        *,
        correction: float = 0,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Tensor:
        """The standard deviation; see `tabular.std`. `ddof` is NumPy's name for `correction`."""
        return reductions.std(self, axis, correction=_either(correction, ddof), keepdims=keepdims)

    def min(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """The least element; see `tabular.min`."""
        return reductions.min(self, axis, keepdims=keepdims)

    def max(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """The greatest element; see `tabular.max`."""
        return reductions.max(self, axis, keepdims=keepdims)

    def argmin(self: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """The first position of the least element; see `tabular.argmin`."""
        return reductions.argmin(self, axis, keepdims=keepdims)

    def argmax(self: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """The first position of the greatest element; see `tabular.argmax`."""
        return reductions.argmax(self, axis, keepdims=keepdims)

    def any(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Whether some element is not zero; see `tabular.any`."""
        return reductions.any(self, axis, keepdims=keepdims)

    def all(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Whether no element is zero; see `tabular.all`."""
        return reductions.all(self, axis, keepdims=keepdims)


_OPERANDS = (TensorMethods, int, float, complex, np.ndarray, np.generic, list, tuple)


def _either(correction: float, ddof: float) -> float:
    if correction and ddof:
        raise SchemaError("correction and ddof mean the same; give only one")
    return correction or ddof


def _read_only(copy: Tensor) -> Tensor:
    """In NumPy these are views, so a write that would be lost on a copy is refused."""
    copy.writable = False
    return copy
