"""How a window function is declared. Any aggregate also works over a window, with no more code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Protocol, TypeVar

from tabular.column import Column
from tabular.errors import SchemaError
from tabular.functions.catalog import Catalog, Declaration, SqlNames
from tabular.jit import Array

W = TypeVar("W", bound="type[WindowFunction]")

WINDOW_FUNCTIONS: Catalog[type[WindowFunction]] = Catalog(
    "window function", "tabular.functions.window", {"": ("ranking", "offsets")}
)


class SortedRows(Protocol):
    """Partitions, each in its order, end to end. A place is a row's position among them."""

    length: int
    partition_count: int

    @property
    def places(self) -> Array: ...

    @property
    def bounds(self) -> tuple[Array, Array]:
        """For each place, where its partition starts and ends."""

    @property
    def ties(self) -> tuple[Array, Array]:
        """Which peer group, of rows that tie in the order, each place is in; where those start."""


class WindowFunction(Declaration):
    """A window function. It needs `result_type` and `evaluate`."""

    #: Whether it sees only each row's frame. `evaluate` then gets those bounds as `frame`.
    uses_frame: ClassVar[bool] = False
    #: Whether rows that tie in the order are treated alike, so that the order must not be refined.
    keeps_ties: ClassVar[bool] = True

    def evaluate(self, rows: SortedRows, *columns: Any, **frame: Any) -> Column:
        """The value at each place. An argument may be a single row that stands for all."""
        raise NotImplementedError

    def require_count(self, value: int) -> int:
        if not isinstance(value, int) or value < 1:
            raise SchemaError(f"{self.name} needs a whole number from 1 up, not {value!r}")
        return value


def window_function(name: str, *, sql: SqlNames = ()) -> Callable[[W], W]:
    """Declare a subclass of `WindowFunction`. In SQL, options follow the arguments."""

    def declare(declared: W) -> W:
        needed = "result_type", "evaluate"
        if any(getattr(declared, method) is getattr(WindowFunction, method) for method in needed):
            raise TypeError(f"the window function {name!r} needs {' and '.join(needed)}")
        declared.name = name
        WINDOW_FUNCTIONS.add(name, declared, sql)
        return declared

    return declare
