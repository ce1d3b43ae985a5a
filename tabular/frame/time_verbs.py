"""The time-series verbs: `group_by_dynamic`, `rolling`, `upsample` and `interpolate`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from tabular.column import types
from tabular.frame.base import FrameBase
from tabular.functions.scalar.arguments import is_number
from tabular.plan.expr.base import bind_named
from tabular.plan.expr.constructors import col

if TYPE_CHECKING:
    from tabular.frame.group_by import GroupBy
    from tabular.functions.scalar.temporal.periods import PeriodLike


class TimeVerbs(FrameBase):
    def group_by_dynamic(
        self,
        index_column: Any,
        *,
        every: PeriodLike,
        period: PeriodLike | None = None,
        offset: PeriodLike | None = None,
        include_boundaries: bool = False,
        closed: str = "left",
        label: str = "left",
        group_by: Any = None,
        start_by: str = "window",
    ) -> GroupBy[Self]:
        """Group the rows into windows of time that start `every` so often; follow it with `agg`.

        `index_column` is a time or an integer, and must be sorted within each `group_by`. A window
        lasts for `period`, by default until the next, and one with no rows is left out. The first
        starts at the first time truncated to `every`, plus `offset`; `start_by` can instead be
        "datapoint" or a day such as "sunday". `closed` says which edges a window holds: "left",
        "right", "both" or "none". Its `label` is its "left" or "right" edge, or first "datapoint".

        >>> import tabular as tb
        >>> log = tb.Frame({"t": [1, 4, 5, 17], "x": [1, 2, 4, 8]})
        >>> log.group_by_dynamic("t", every="5i").agg(tb.col("x").sum()).rows()
        [(0, 3), (5, 4), (15, 8)]
        """
        from tabular.frame.time_groups import DynamicGroupBy

        windows = every, period, offset, closed, start_by
        return DynamicGroupBy(self, index_column, group_by, label, include_boundaries, *windows)

    def rolling(
        self,
        index_column: Any,
        *,
        period: PeriodLike,
        offset: PeriodLike | None = None,
        closed: str = "right",
        group_by: Any = None,
    ) -> GroupBy[Self]:
        """Give each row the group of the rows in the `period` up to it; follow it with `agg`.

        With `offset`, a window starts that far from its row. The rest is as in `group_by_dynamic`.

        >>> import tabular as tb
        >>> log = tb.Frame({"t": [1, 4, 5, 17], "x": [1, 2, 4, 8]})
        >>> log.rolling("t", period="4i").agg("x").rows()
        [(1, [1]), (4, [1, 2]), (5, [2, 4]), (17, [8])]
        """
        from tabular.frame.time_groups import RollingGroupBy

        return RollingGroupBy(self, index_column, group_by, period, offset, closed)

    def upsample(
        self,
        time_column: str,
        *,
        every: PeriodLike,
        group_by: Any = None,
        maintain_order: bool = False,
    ) -> Self:
        """A row `every` so often from the first time to the last, with nulls where there was none.

        A row between two steps is left out; `group_by_dynamic` first brings such rows onto them.
        The times must be sorted within each `group_by`. Groups always keep their order.

        >>> import tabular as tb
        >>> tb.Frame({"t": [0, 4], "x": [1, 3]}).upsample("t", every="2i").rows()
        [(0, 1), (2, None), (4, 3)]
        """
        from tabular.frame.time_groups import upsample

        groups = [] if group_by is None else self._names(group_by)
        return self._then(upsample(self._plan, time_column, every, groups))

    def interpolate(self) -> Self:
        """`Expr.interpolate` on each column of numbers or times."""
        names = [x for x, kind in self.schema.items() if is_number(kind) or types.is_temporal(kind)]
        return self._replacing(bind_named(self.schema, [col(names).interpolate()], {}))
