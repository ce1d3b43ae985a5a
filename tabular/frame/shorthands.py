"""`tb.sum`, `tb.max` and their kin: NumPy's reductions for tensors, Polars' for column names."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, overload

from tabular.tensors import reductions
from tabular.tensors.tensor import Tensor

if TYPE_CHECKING:
    from tabular.plan.expr.expression import Expr

P = ParamSpec("P")


class Reduction(Protocol[P]):
    @overload
    def __call__(self, *columns: str) -> Expr: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Tensor: ...


def _also_of_columns(reduction: Callable[P, Tensor]) -> Reduction[P]:
    name = reduction.__name__

    @wraps(reduction)
    def either(*args: Any, **kwargs: Any) -> Any:
        if (kwargs and not args) or not builtins.all(isinstance(arg, str) for arg in args):
            return reduction(*args, **kwargs)
        from tabular.plan.expr.constructors import all_columns, col

        if name == "all" and not args:
            return all_columns()
        return getattr(col(*args) if args else all_columns(), name)(**kwargs)

    either.__doc__ = f"{reduction.__doc__}\n\nOf column names it is `tb.col(...).{name}()`."
    return either


all = _also_of_columns(reductions.all)
any = _also_of_columns(reductions.any)
max = _also_of_columns(reductions.max)
mean = _also_of_columns(reductions.mean)
min = _also_of_columns(reductions.min)
std = _also_of_columns(reductions.std)
sum = _also_of_columns(reductions.sum)
var = _also_of_columns(reductions.var)
