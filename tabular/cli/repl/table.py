"""`Table`: the REPL's query, which runs when it is asked what only a frame could answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Self

from tabular.frame.eager import Frame
from tabular.frame.lazy import LazyFrame
from tabular.frame.series import Series
from tabular.frame.summaries import describe, glimpse
from tabular.plan.expr.base import flattened
from tabular.plan.expr.constructors import all_columns, row_count


class Table(LazyFrame):
    """A file or a view. Its verbs stay lazy, and the rest of `Frame` reads what it needs."""

    def __len__(self) -> int:
        rows: int = self.select(row_count()).collect().item()
        return rows

    def __bool__(self) -> bool:
        return True

    def __contains__(self, name: object) -> bool:
        return name in self.schema

    def __iter__(self) -> Iterator[Series]:
        return (self[name] for name in self.schema)

    @property
    def height(self) -> int:
        return len(self)

    @property
    def width(self) -> int:
        return len(self.schema)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    def __getitem__(self, key: Any) -> Any:
        """As for a frame. It reads only the columns named, and no row after the last one asked."""
        rows, columns = key if isinstance(key, tuple) and len(key) == 2 else (key, None)
        if _are_names(key):
            rows, columns = None, key
        needed = self.select(columns) if _are_names(columns) else self
        if isinstance(rows, int):
            rows = slice(rows, rows + 1)
        if isinstance(rows, slice) and isinstance(rows.stop, int) and rows.step is None:
            is_from_start = (
                isinstance(rows.start or 0, int) and min(rows.start or 0, rows.stop) >= 0
            )
            needed = needed.head(rows.stop) if is_from_start else needed
        return needed.collect()[key]

    def get_column(self, name: str) -> Series:
        return self.select(name).collect().get_column(name)

    def row(self, index: int, *, named: bool = False) -> Any:
        return self[index].row(0, named=named)

    def is_empty(self) -> bool:
        return not len(self.head(1))

    def null_count(self) -> Frame:
        return self.select(all_columns().null_count()).collect()

    def describe(self) -> Frame:
        return describe(self)

    def glimpse(self, *, max_items_per_column: int = 10) -> None:
        print(glimpse(self.head(max_items_per_column).collect(), len(self)))

    def filter(self, *conditions: Any, **equalities: Any) -> Self:
        return self._with_series(LazyFrame.filter, conditions, equalities)

    def with_columns(self, *exprs: Any, **named: Any) -> Self:
        return self._with_series(LazyFrame.with_columns, exprs, named)

    def _with_series(self, verb: Callable[..., Any], exprs: Any, named: Any) -> Self:
        """A series goes with the rows by position, so they are read first."""
        exprs = [list(x) if isinstance(x, Iterator) else x for x in exprs]
        result: Self
        if any(isinstance(x, Series) for x in [*flattened(exprs), *named.values()]):
            result = self._then(getattr(self.collect(), verb.__name__)(*exprs, **named)._plan)
        else:
            result = verb(self, *exprs, **named)
        return result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Frame, name):
            if not name.startswith("_") and name in self.schema:
                raise AttributeError(f"{name!r} is a column; write [{name!r}] or col({name!r})")
            return super().__getattr__(name)  # type: ignore[misc]
        if not callable(getattr(Frame, name)):
            return getattr(self.collect(), name)
        return lambda *args, **kwargs: getattr(self.collect(), name)(*args, **kwargs)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(x for x in dir(Frame) if not x.startswith("_"))})


def _are_names(key: Any) -> bool:
    listed = key if isinstance(key, list | tuple) else [key]
    return bool(listed) and all(isinstance(name, str) for name in listed)
