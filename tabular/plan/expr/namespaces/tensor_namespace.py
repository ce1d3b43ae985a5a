"""`Expr.tensor`: working inside the tensor that each row holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tabular.errors import SchemaError
from tabular.plan.expr.base import as_expr
from tabular.plan.expr.namespaces.namespace import Namespace
from tabular.tensors.from_host import as_tensor
from tabular.tensors.layout import Axes, as_integer, as_integers

if TYPE_CHECKING:
    from tabular.plan.expr.expression import Expr


class TensorNamespace(Namespace):
    """Each method does to a row's cell what the `tabular` function of its name does to a tensor.

    Axes are the cell's own, so axis 0 is not the rows. A null row gives a null.

    >>> import numpy as np, tabular as tb
    >>> frame = tb.Frame({"v": np.array([[3.0, 4.0], [1.0, 0.0]])})
    >>> frame.select(size=tb.col("v").tensor.norm(), last=tb.col("v").tensor[-1]).to_dict()
    {'size': [5.0, 1.0], 'last': [4.0, 0.0]}
    """

    def __getitem__(self, key: Any) -> Expr:
        """Part of each cell, by integers, slices, `None` and `...`; for a list, see `take`."""
        items = key if isinstance(key, tuple) else (key,)
        return self._call("tensor.index", key=tuple(map(_hashable_item, items)))

    def __iter__(self) -> Any:
        raise SchemaError("an expression has no length to iterate over; index it, as in .tensor[0]")

    def take(self, indices: Sequence[int], axis: int = 0) -> Expr:
        """The elements at these positions along an axis."""
        positions = as_integers(indices, "a position")
        return self._call("tensor.take", indices=positions, axis=as_integer(axis, "an axis"))

    def reshape(self, *shape: int | Sequence[int]) -> Expr:
        """Each cell in another shape, where one size may be -1."""
        sizes = as_integers(shape[0] if len(shape) == 1 else shape, "a size")
        return self._call("tensor.reshape", shape=sizes)

    def to_bytes(self, *, endianness: str = "little") -> Expr:
        """The bytes of each cell, or of a number, in C order. `bin.to_tensor` undoes this."""
        return self._call("bin.from_tensor", endianness=endianness)

    def flatten(self) -> Expr:
        """Each cell as a vector."""
        return self.reshape(-1)

    def transpose(self, axes: Sequence[int] | None = None) -> Expr:
        """Each cell with its axes in this order, or else reversed."""
        return self._call("tensor.transpose", axes=_axes(axes))

    def flip(self, axis: Axes = None) -> Expr:
        """Each cell reversed along these axes, or all."""
        return self._call("tensor.flip", axis=_axes(axis))

    def sum(
        self,
        axis: Axes = None,
        *,
        keepdims: bool = False,
        skip_nan: bool = False,
        weights: Any = None,
    ) -> Expr:
        """The total over these axes of each cell, or all; see `mean`."""
        return self._reduce("sum", axis, skip_nan, weights, keepdims=keepdims)

    def prod(self, axis: Axes = None, *, keepdims: bool = False) -> Expr:
        """The product over these axes of each cell, or all."""
        return self._call("tensor.prod", axis=_axes(axis), keepdims=keepdims)

    def mean(
        self,
        axis: Axes = None,
        *,
        keepdims: bool = False,
        skip_nan: bool = False,
        weights: Any = None,
    ) -> Expr:
        """The average over these axes of each cell, or all.

        With `skip_nan`, a NaN and its weight are left out. `weights` is an array or an expression
        that broadcasts against the cell; a vector lies along the one reduced axis of its length.

        >>> import numpy as np, tabular as tb
        >>> frame = tb.Frame({"v": np.array([[1.0, np.nan, 4.0]])})
        >>> frame["v"].tensor.mean(skip_nan=True, weights=[2, 5, 1]).to_list()
        [2.0]
        """
        return self._reduce("mean", axis, skip_nan, weights, keepdims=keepdims)

    def var(
        self,
        axis: Axes = None,
        *,
        correction: float = 0,
        keepdims: bool = False,
        skip_nan: bool = False,
        weights: Any = None,
    ) -> Expr:
        """The variance over these axes of each cell, or all; see `mean`."""
        return self._reduce(
            "var", axis, skip_nan, weights, keepdims=keepdims, correction=correction
        )

    def std(
        self,
        axis: Axes = None,
        *,
        correction: float = 0,
        keepdims: bool = False,
        skip_nan: bool = False,
        weights: Any = None,
    ) -> Expr:
        """The standard deviation over these axes of each cell, or all; see `mean`."""
        return self._reduce(
            "std", axis, skip_nan, weights, keepdims=keepdims, correction=correction
        )

    def min(self, axis: Axes = None, *, keepdims: bool = False, skip_nan: bool = False) -> Expr:
        """The least element over these axes of each cell, or all."""
        return self._reduce("min", axis, skip_nan, None, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False, skip_nan: bool = False) -> Expr:
        """The greatest element over these axes of each cell, or all."""
        return self._reduce("max", axis, skip_nan, None, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Expr:
        """Whether some element is not zero, over these axes of each cell, or all."""
        return self._call("tensor.any", axis=_axes(axis), keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Expr:
        """Whether no element is zero, over these axes of each cell, or all."""
        return self._call("tensor.all", axis=_axes(axis), keepdims=keepdims)

    def norm(self, axis: Axes = None, *, ord: float = 2, keepdims: bool = False) -> Expr:
        """The vector norm over these axes of each cell, or all."""
        return self._call("tensor.norm", axis=_axes(axis), ord=ord, keepdims=keepdims)

    def logsumexp(self, axis: Axes = None, *, keepdims: bool = False) -> Expr:
        """`log(sum(exp(cell)))` over these axes of each cell, or all."""
        return self._call("tensor.logsumexp", axis=_axes(axis), keepdims=keepdims)

    def argmin(self, axis: int | None = None) -> Expr:
        """The first position of the least element along an axis, or in the flat cell."""
        return self._call("tensor.argmin", axis=_axis(axis))

    def argmax(self, axis: int | None = None) -> Expr:
        """The first position of the greatest element along an axis, or in the flat cell."""
        return self._call("tensor.argmax", axis=_axis(axis))

    def softmax(self, axis: Axes = -1) -> Expr:
        """`exp(cell)` scaled to add up to 1 along an axis."""
        return self._call("tensor.softmax", axis=_axes(axis))

    def log_softmax(self, axis: Axes = -1) -> Expr:
        """The logarithm of `softmax`, computed without it."""
        return self._call("tensor.log_softmax", axis=_axes(axis))

    def cumulative_sum(self, axis: int = -1) -> Expr:
        """The running total along an axis."""
        return self._along("cumulative_sum", axis)

    def sort(self, axis: int = -1, *, descending: bool = False) -> Expr:
        """Each cell sorted along an axis, with NaN highest."""
        return self._along("sort", axis, descending=descending)

    def argsort(self, axis: int = -1, *, descending: bool = False) -> Expr:
        """The positions that sort each cell along an axis."""
        return self._along("argsort", axis, descending=descending)

    def fft(self, n: int | None = None, axis: int = -1, norm: str = "backward") -> Expr:
        """The discrete Fourier transform along an axis, cut or padded to `n` points."""
        return self._along("fft", axis, n=n, norm=norm)

    def ifft(self, n: int | None = None, axis: int = -1, norm: str = "backward") -> Expr:
        """The inverse of `fft`."""
        return self._along("ifft", axis, n=n, norm=norm)

    def rfft(self, n: int | None = None, axis: int = -1, norm: str = "backward") -> Expr:
        """The first `n // 2 + 1` terms of the `fft` of real cells."""
        return self._along("rfft", axis, n=n, norm=norm)

    def irfft(self, n: int | None = None, axis: int = -1, norm: str = "backward") -> Expr:
        """The inverse of `rfft`."""
        return self._along("irfft", axis, n=n, norm=norm)

    def convolve(self, other: Any, mode: str = "full", axis: int = -1) -> Expr:
        """The convolution along an axis with an array, or with the cell of another expression."""
        return self._along("convolve", axis, _operand(other), mode=mode)

    def correlate(self, other: Any, mode: str = "valid", axis: int = -1) -> Expr:
        """As `convolve`, but with `other` reversed and conjugated."""
        return self._along("correlate", axis, _operand(other), mode=mode)

    def lfilter(self, b: Any, a: Any, axis: int = -1) -> Expr:
        """Each cell through the recursive filter with numerator `b` and denominator `a`."""
        return self._along("lfilter", axis, b=_coefficients(b), a=_coefficients(a))

    def dot(self, other: Any) -> Expr:
        """`sum(conj(cell) * other)` along the last axis, for an array or another expression."""
        return self._call("tensor.dot", _operand(other))

    def cosine(self, other: Any) -> Expr:
        """The cosine of the angle to `other` along the last axis; NaN if either is all zeros."""
        return self._call("tensor.cosine", _operand(other))

    def _reduce(self, name: str, axis: Axes, skip_nan: bool, weights: Any, **options: Any) -> Expr:
        options["axis"] = _axes(axis)
        if weights is None and not skip_nan:
            return self._call(f"tensor.{name}", **options)
        if hasattr(type(weights), "dims"):
            weights = np.asarray(weights)  # one of xarray's
        others = [] if weights is None else [_operand(weights)]
        options |= {"op": f"tensor.{name}", "skip_nan": bool(skip_nan)}
        return self._call("tensor.statistic", *others, **options)

    def _along(self, name: str, axis: int, *others: Any, **options: Any) -> Expr:
        return self._call(f"tensor.{name}", *others, axis=as_integer(axis, "an axis"), **options)


def _axis(axis: int | None) -> int | None:
    return None if axis is None else as_integer(axis, "an axis")


def _axes(axes: Axes) -> tuple[int, ...] | None:
    return None if axes is None else as_integers(axes, "an axis")


def _hashable_item(item: Any) -> Any:
    if item is None or item is ...:
        return item
    if not isinstance(item, slice):
        return as_integer(item, "an index of a cell (see .tensor.take for several)")
    bounds = item.start, item.stop, item.step
    return tuple(None if bound is None else as_integer(bound, "a bound") for bound in bounds)


def _operand(other: Any) -> Any:
    """A list is an array here, not a value of list type; and a string names a column."""
    return as_tensor(other).numpy() if isinstance(other, list | tuple) else as_expr(other)


def _coefficients(values: Any) -> tuple[complex, ...]:
    vector = np.atleast_1d(as_tensor(values).numpy())
    if vector.ndim > 1:
        raise SchemaError(f"a filter's coefficients are a vector, not of shape {vector.shape}")
    return tuple(vector.tolist())
