"""What an op is: a scalar kernel, a dtype rule, a gradient, and its names in SQL and ONNX."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from tabular import dtypes
from tabular.dtypes import DType
from tabular.errors import SchemaError
from tabular.jit import Kernel, kernel
from tabular.jit.source import KernelSource
from tabular.ops.graph import Apply, Cast, Node, Operand, fits_number, literal
from tabular.records import frozen

#: From the operands' dtypes: those to convert them to, and the result's.
Rule = Callable[..., tuple[Sequence[DType], DType]]
#: From the result's gradient, the result and the operands: each operand's gradient, or None.
Gradient = Callable[..., Sequence[Node | None]]

BOOLS = frozenset({"bool"})
INTEGERS = frozenset({"signed", "unsigned"})
FLOATS = frozenset({"float"})
REALS = INTEGERS | FLOATS
NUMBERS = REALS | {"complex"}


class Shortcut(NamedTuple):
    """A quicker kernel that gives the op's very result, except where `fails` says so."""

    scalar: Kernel[..., Any]
    fails: Kernel[..., Any]


@frozen(eq=False)
class Op:
    """An elementwise operation. Called on nodes it builds a node; a kernel may call it as well."""

    name: str
    rule: Rule
    accepts: frozenset[str]
    scalar: Kernel[..., Any]
    complex: Kernel[..., Any] | None
    gradient: Gradient | None
    sql: tuple[str, ...]
    onnx: str | None
    summary: str = ""
    #: Roughly how many machine instructions an element takes.
    cost: int = 1
    #: From the converted operands: a cheaper node for the same result, or None.
    simpler: Callable[..., Node | None] | None = None
    shortcut: Shortcut | None = None
    #: The less accurate kernel that `fuse(fast=True)` uses.
    fast: Kernel[..., Any] | None = None

    @property
    def source(self) -> KernelSource:
        return self.scalar.source

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __call__(self, *operands: Any) -> Any:
        given = [operand.dtype for operand in operands if isinstance(operand, Node)]
        if not given:
            return self.scalar(*operands)
        if len(given) < len(operands):
            return self(*self._with_literals(operands))
        wanted, result = _signature(self, *given)
        if wanted != given:
            pairs = zip(operands, wanted, strict=True)
            operands = tuple([n if n.dtype is to else Cast(to, n, False) for n, to in pairs])
        return (self.simpler and self.simpler(*operands)) or Apply(result, self, operands)

    def signature(self, *given: DType) -> tuple[Sequence[DType], DType]:
        """The dtypes that operands of these dtypes are converted to, and the result's."""
        return _signature(self, *given)

    def _with_literals(self, operands: Sequence[Operand]) -> list[Node]:
        """Python numbers take the dtype of the nodes beside them, as in NumPy."""
        values = operands[1:] if self.rule is choice else operands
        beside = dtypes.promote(dtypes.bool_, *(x.dtype for x in values if isinstance(x, Node)))

        def typed(value: complex) -> Node:
            dtype = dtypes.promote_scalar(beside, value)
            outside = not fits_number(value, dtype)
            return literal(value, None if outside and self.rule is comparison else dtype)

        return [operand if isinstance(operand, Node) else typed(operand) for operand in operands]


@lru_cache(maxsize=4096)
def _signature(op: Op, *given: DType) -> tuple[Sequence[DType], DType]:
    wanted, result = op.rule(*given)
    if any(dtype.kind not in op.accepts for dtype in wanted):
        raise SchemaError(f"{op.name} does not apply to {' and '.join(map(str, given))}")
    return list(wanted), result


def elementwise(
    rule: Rule,
    accepts: frozenset[str],
    *,
    name: str | None = None,
    complex: Kernel[..., Any] | None = None,
    gradient: Gradient | None = None,
    sql: tuple[str, ...] = (),
    onnx: str | None = None,
    cost: int = 1,
    simpler: Callable[..., Node | None] | None = None,
) -> Callable[[Callable[..., Any]], Op]:
    """Define an op by its kernel on one element. Small floats reach it as float32.

    `complex` is the kernel for complex operands, each a pair of real and imaginary part.
    """

    def define(function: Callable[..., Any]) -> Op:
        kernels, summary = (kernel(function), complex), function.__doc__ or ""
        label = name or function.__name__
        return Op(label, rule, accepts, *kernels, gradient, sql, onnx, summary, cost, simpler)

    return define


# The dtype rules


def common(*given: DType) -> DType:
    """The promoted dtype, refusing the one promotion that would round integers."""
    dtype = dtypes.promote(*given)
    if dtype.is_float and all(each.is_integer or each.is_bool for each in given):
        signed = next(each for each in given if each.is_signed)
        raise SchemaError(f"no integer dtype holds both uint64 and {signed}; cast one of them")
    return dtype


def same(*given: DType) -> tuple[Sequence[DType], DType]:
    """Operands and result all take the promoted dtype."""
    dtype = common(*given)
    return [dtype] * len(given), dtype


def inexact(*given: DType) -> tuple[Sequence[DType], DType]:
    """As `same`, but integers and booleans become float64."""
    dtype = dtypes.promote_scalar(dtypes.promote(*given), 1.0)
    return [dtype] * len(given), dtype


def magnitude(given: DType) -> tuple[Sequence[DType], DType]:
    """As `same`, but a complex operand gives a real result."""
    dtype = dtypes.promote(given)
    return [dtype], real_dtype(dtype)


def inexact_magnitude(given: DType) -> tuple[Sequence[DType], DType]:
    """As `inexact`, but a complex operand gives a real result."""
    return magnitude(inexact(given)[1])


def comparison(*given: DType) -> tuple[Sequence[DType], DType]:
    """A boolean result. Integers keep their own dtypes, since kernels compare across signs."""
    if all(dtype.is_integer for dtype in given):
        return given, dtypes.bool_
    return [dtypes.promote(*given)] * len(given), dtypes.bool_


def logical(*given: DType) -> tuple[Sequence[DType], DType]:
    """Operands count as true unless they are zero."""
    return [dtypes.bool_] * len(given), dtypes.bool_


def choice(condition: DType, *sides: DType) -> tuple[Sequence[DType], DType]:
    """A condition, and values that meet in one dtype. Choosing does not widen a float8."""
    dtype = sides[0] if len(set(sides)) == 1 else common(*sides)
    return [dtypes.bool_, *[dtype] * len(sides)], dtype


def real_dtype(dtype: DType) -> DType:
    """The dtype of a complex dtype's parts; any other dtype as it is."""
    return {dtypes.complex64: dtypes.float32, dtypes.complex128: dtypes.float64}.get(dtype, dtype)
