"""How a window function is declared. Any aggregate also works over a window, with no more code."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from inspect import Parameter, signature
from typing import Any, Protocol, TypeVar

from tabular.dtypes import DType
from tabular.errors import SchemaError
from tabular.functions.catalog import Catalog, SqlNames
from tabular.jit import Array
from tabular.records import frozen

F = TypeVar("F", bound=Callable[..., Any])

WINDOW_FUNCTIONS: Catalog[WindowFunction] = Catalog(
    "window function",
    "tabular.functions.window",
    {"": ["ranks_and_offsets"], "seq": ["sequences"], "series": ["smoothing"]},
)


class SortedRows(Protocol):
    """Partitions, each in its order, end to end. A place is a row's position among them."""

    length: int
    partition_count: int

    @property
    def starts(self) -> Array:
        """Where each partition starts, and where the last ends."""

    @property
    def places(self) -> Array: ...

    @property
    def bounds(self) -> tuple[Array, Array]:
        """For each place, where its partition starts and ends."""

    @property
    def ties(self) -> tuple[Array, Array]:
        """Which peer group, of rows that tie in the order, each place is in; where those start."""

    def evaluate(self, formula: Any, columns: Any) -> Any:
        """For each partition, a lambda of aggregates of these columns, which go by place."""

    def require_sorted(self) -> None:
        """Raise unless the rows came in the order of the one key, with no null."""


@frozen()
class WindowFunction:
    """`compute(rows, *columns, **options)` gives the value at each place of `SortedRows`.

    An argument may be a single row that stands for all.
    """

    name: str
    compute: Callable[..., Any]
    #: The type of the array that `compute` gives. None: it gives a column like its first argument.
    dtype: DType | None = None
    #: Whether it sees only each row's frame. `compute` then gets `frame`, its pieces' bounds.
    uses_frame: bool = False
    #: Whether rows that tie in the order are treated alike, so that the order must not be refined.
    keeps_ties: bool = True
    #: Whether it counts the rows of a partition, from its option `first` or else from 1.
    numbers_rows: bool = False
    #: The option, if any, that must be a whole number from 1 up.
    count: str | None = None
    #: Whether the result has the `units` attr of the first argument; or a test of the options.
    keeps_units: bool | Callable[..., bool] = False

    def __call__(self, **options: Any) -> WindowFunction:
        """The function with its options checked and given."""
        if self.count and (not isinstance(n := options[self.count], int) or n < 1):
            raise SchemaError(f"{self.name} needs a whole number from 1 up, not {n!r}")
        keeps = self.keeps_units(**options) if callable(self.keeps_units) else self.keeps_units
        return replace(self, compute=partial(self.compute, **options), keeps_units=keeps)

    def parameters(self) -> list[Parameter]:
        """The arguments, then the options."""
        given = signature(self.compute).parameters
        return [x for name, x in given.items() if name not in ("rows", "frame")]


def window_function(name: str, *, sql: SqlNames = (), **properties: Any) -> Callable[[F], F]:
    """Declare a `WindowFunction`. In SQL, options follow the arguments."""

    def declare(compute: F) -> F:
        WINDOW_FUNCTIONS.add(name, WindowFunction(name, compute, **properties), sql)
        return compute

    return declare
