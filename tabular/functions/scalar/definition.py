"""How a scalar function is declared. These take whole columns; the ops of `tabular.ops` fuse."""

from __future__ import annotations

from collections.abc import Callable
from inspect import Parameter, signature
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tabular.column import Column
from tabular.dtypes import DataType
from tabular.functions.catalog import Catalog, SqlNames

if TYPE_CHECKING:
    from tabular.column.vectors import Vector

F = TypeVar("F", bound=Callable[..., Column])


class Function(NamedTuple):
    """A scalar function.

    `result_type(*types, **options)` raises `SchemaError` for arguments that do not fit.
    `apply(*columns, **options)` takes columns of one length, any of which may instead be a single
    row that stands for all. It deals with their nulls itself.
    """

    result_type: Callable[..., DataType]
    apply: Callable[..., Column]
    #: Whether a null first argument gives a null. The engine then calls the function on the
    #: dictionary of an encoded first argument whose companions are all single rows.
    keeps_nulls: bool = True
    #: Whether a null in any argument gives a null, so that a filter on it makes a join inner.
    propagates_nulls: bool = False
    #: Whether some value can make it raise, so that it must see no row that a condition drops.
    #: That also holds for any call with the option `strict=True`. It may be a test of the types.
    can_fail: bool | Callable[..., bool] = False
    #: Whether computing it for every row costs less than first selecting the rows.
    is_cheap: bool = False
    #: Whether `apply` spreads its own work over the threads, so that its rows are not divided.
    is_parallel: bool = False
    #: Whether its tensor cells may dwarf its arguments, so that it is given few rows at a time.
    inflates: bool = False
    #: Whether `apply` also takes columns that are on a device.
    runs_on_device: bool = False
    #: `add_steps(program, count, *arguments, **options)` adds the function to a compiled pipeline.
    #: `count` is a record of the block's rows, which may be 0. An argument is a vector, or for a
    #: constant a column of one row. It returns None, having added nothing, if `apply` must serve.
    add_steps: Callable[..., Vector | None] | None = None
    #: `lower(*operands, **options)` is the function as op graph nodes, for the fused loop; see
    #: `fused.py`. It returns None for types that `apply` must serve. It settles `can_fail` too.
    lower: Callable[..., Any] | None = None

    def parameters(self) -> list[Parameter]:
        """The arguments, then the options."""
        return list(signature(self.apply).parameters.values())


#: A name in SQL is looked for in this order, so the families that have such names come first.
FUNCTIONS: Catalog[Function] = Catalog(
    "function",
    "tabular.functions.scalar",
    {
        "str": ["strings"],
        "list": ["lists"],
        "dt": ["temporal"],
        "calendar": ["temporal.time_ranges", "temporal.business_days"],
        "struct": ["structs"],
        "json": ["json"],
        "bins": ["binning"],
        "any": ["generic"],
        "decimal": ["decimal_arithmetic"],
        "codec": ["strings.encodings"],
        "hash": ["hashes"],
        "digest": ["strings.digests"],
        "fuzzy": ["strings.distances"],
        "unicode": ["strings.unicode"],
        "format": ["strings.printf"],
        "utility": ["utilities"],
        "number": ["special_functions"],
        "tensor": ["tensor_functions"],
        "user": ["user_functions"],
        "bin": ["binary"],
        "image": ["images"],
    },
)


def function(
    name: str, result_type: Callable[..., DataType], *, sql: SqlNames = (), **properties: Any
) -> Callable[[F], F]:
    """Declare a `Function` with a name such as `"str.contains"`."""

    def declare(apply: F) -> F:
        FUNCTIONS.add(name, Function(result_type, apply, **properties), sql)
        return apply

    return declare
