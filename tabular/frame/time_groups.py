"""Plans for grouping by hopping and by sliding windows of time, and for upsampling.

Aggregates become window terms, so that a group spills and is shuffled as any partition is.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from tabular.column import Schema, types
from tabular.errors import SchemaError
from tabular.frame.group_by import F, GroupBy
from tabular.functions.scalar.arguments import is_integer, require_choice
from tabular.functions.scalar.temporal.periods import (
    CLOSED,
    Hopping,
    PeriodLike,
    Step,
    parse_period,
)
from tabular.functions.scalar.temporal.ticks import is_moment
from tabular.plan import calls, node_builder, nodes, time_terms
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.expr.base import GroupedSchema, bind_each, bind_named
from tabular.plan.literals import constant
from tabular.plan.node_builder import as_list, varies_by_row
from tabular.plan.nodes import Plan
from tabular.plan.terms import Extent, SortKey, Term, Window, columns_of
from tabular.plan.window_terms import along, over, window, within

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


class _TimeGroupBy(GroupBy[F]):
    """Groups that may share rows."""

    def __init__(self, frame: F, index: Any, group_by: Any) -> None:
        keys = bind_named(frame.schema, [() if group_by is None else group_by], {})
        super().__init__(frame, keys, True)
        if len(bound := bind_each(frame.schema, [index])) != 1:
            raise SchemaError(f"index_column must be one column, not {len(bound)}")
        self._name, self._index, _ = bound[0]
        self._time = time_terms.time_key(self._index)
        if self._name in keys:
            raise SchemaError(f"{self._name!r} cannot be both the index_column and in group_by")

    def _labels(self) -> dict[str, Term]:
        """The window terms, by name, that follow the keys in the result."""
        raise NotImplementedError

    def _window_rows(self, labels: Mapping[str, Term], reduces: Mapping[str, Term]) -> Plan:
        """A row for each window. `labels` has the keys, then the terms of `_labels`."""
        raise NotImplementedError

    def _filter_by_rank(self, n: int, order: list[SortKey]) -> NoReturn:
        raise SchemaError("windows of time have no head or tail; use agg(tb.all().head(n))")

    def __iter__(self) -> NoReturn:
        raise SchemaError("cannot loop over windows of time; agg(tb.all()) gives each one's rows")

    def _partitioned(self, term: Term) -> Term:
        """A window term in each group. Its keys and its order are those of the whole frame."""
        assert isinstance(term, Window)
        return replace(term, partition_by=tuple(self._keys.values()))

    def _by_keys(self, rows: Plan) -> Plan:
        """Sorted by the keys, which are the first columns."""
        keys = [*rows.refs().values()][: len(self._keys)]
        return node_builder.sort(rows, [*map(SortKey, keys)])

    def agg(self, *exprs: Any, **named: Any) -> F:
        plan = self._frame._plan
        terms = bind_named(GroupedSchema(plan.schema, [*self._keys, self._name]), exprs, named)
        own = self._labels()
        Schema((name, types.null) for name in (*self._keys, *own, *terms))  # refuses a repeat
        labels = {**self._keys, **own}
        hidden = {x: node_builder.unused_name(f"{x}_", plan.schema, terms) for x in labels}
        labels = {hidden[name]: term for name, term in labels.items()}
        whole = node_builder.summarise(plan, {}, terms)
        assert isinstance(whole, nodes.Project)
        if isinstance(whole.input, nodes.Aggregate) and whole.input.input is plan:
            rows = self._window_rows(labels, whole.input.aggregates)
            results = whole.terms
        else:
            rows = self._from_copies(labels, terms)
            results = rows.refs(terms)
        shown: dict[str, Term] = {name: rows.ref(other) for name, other in hidden.items()}
        for name in own:
            shown[name] = calls.cast(shown[name], self._type_of(name))
        return self._frame._then(nodes.Project(rows, {**shown, **results}))

    def _type_of(self, label: str) -> Any:
        is_edge = label != self._name and self._index.type is types.date
        return types.Timestamp() if is_edge else self._index.type

    def _from_copies(self, labels: Mapping[str, Term], terms: Mapping[str, Term]) -> Plan:
        """For terms that are more than aggregates of rows: each window's rows become a group."""
        source = self._frame._plan
        size, number = (node_builder.unused_name(x, source.schema, terms) for x in ("size", "id"))
        read = columns_of(as_list(x) if varies_by_row(x) else x for x in terms.values())
        lists = {name: aggregate("list", source.ref(name)) for name in sorted(read)}
        lists[size] = aggregate("list", constant(True))
        rows = self._window_rows(labels, lists)
        rows = nodes.Shared(
            node_builder.project(rows, rows.refs() | {number: window("row_number")})
        )
        copies = nodes.Explode(rows, tuple(lists), keep_empty=False)
        filled = node_builder.summarise(copies, copies.refs([number, *labels]), terms)
        is_empty = calls.compare("==", calls.function("list.len", rows.ref(size)), constant(0))
        empty = nodes.Project(nodes.Filter(rows, is_empty), rows.refs([number, *labels]))
        nothing = node_builder.summarise(nodes.empty_source(source.schema), {}, terms)
        both = node_builder.union([filled, nodes.Join(empty, nothing, (), ())], [*filled.schema])
        return node_builder.sort(both, [SortKey(both.ref(number))])


class RollingGroupBy(_TimeGroupBy[F]):
    def __init__(
        self,
        frame: F,
        index: Any,
        group_by: Any,
        period: PeriodLike,
        offset: PeriodLike | None,
        closed: str,
    ) -> None:
        super().__init__(frame, index, group_by)
        self._extent = time_terms.period_extent(self._time.type, period, offset, closed)

    def _labels(self) -> dict[str, Term]:
        return {self._name: self._partitioned(along(self._time, "series.sorted_key", self._time))}

    def _window_rows(self, labels: Mapping[str, Term], reduces: Mapping[str, Term]) -> Plan:
        moving = {
            name: self._partitioned(within(term, self._extent, self._time))
            for name, term in reduces.items()
        }
        return self._by_keys(node_builder.project(self._frame._plan, {**labels, **moving}))


class DynamicGroupBy(_TimeGroupBy[F]):
    def __init__(
        self, frame: F, index: Any, group_by: Any, label: str, has_edges: bool, *windows: Any
    ) -> None:
        super().__init__(frame, index, group_by)
        require_choice("label", label, ("left", "right", "datapoint"))
        self._label, self._has_edges = label, has_edges
        self._extent = Extent("rows", None, None, hopping=self._hopping(*windows))

    def _hopping(
        self,
        every: PeriodLike,
        period: PeriodLike | None,
        offset: PeriodLike | None,
        closed: str,
        start_by: str,
    ) -> Hopping:
        require_choice("closed", closed, CLOSED)
        require_choice("start_by", start_by, ("window", "datapoint", *_DAYS))
        kind = self._time.type
        step = Step.of(every, kind, "every")
        if sum(map(bool, step)) > 1:
            raise SchemaError(
                f"every cannot be {every!r}; give months, days or shorter units alone"
            )
        length = step if period is None else Step.of(period, kind, "period")
        shift = Step() if offset is None else Step.of(offset, kind, "offset", positive=False)
        if start_by == "datapoint":
            return Hopping(step, length, Step(), closed, None)
        in_weeks = is_moment(kind) and parse_period(every).in_weeks
        if start_by == "window" or not in_weeks:
            return Hopping(step, length, shift, closed, step, in_weeks)
        days = Step.of(f"{_DAYS.index(start_by)}d", kind, "start_by", positive=False)
        shift = Step(*map(sum, zip(shift, days, strict=True)))
        return Hopping(step, length, shift, closed, Step.of("1w", kind, "every"), True)

    def _listed(self, term: Term) -> Term:
        """An aggregate or an edge, for each window of a group, in the group's first row."""
        moving = self._partitioned(within(term, self._extent, self._time))
        assert isinstance(moving, Window)
        return replace(moving, type=types.List(term.type), extent=self._extent)

    def _labels(self) -> dict[str, Term]:
        lower, upper = (
            along(self._time, "series.window_edge", self._time, upper=x) for x in (False, True)
        )
        label = {"left": lower, "right": upper, "datapoint": aggregate("first", self._time)}
        edges = {"_lower_boundary": lower, "_upper_boundary": upper} if self._has_edges else {}
        labels = {**edges, self._name: label[self._label]}
        return {name: self._listed(term) for name, term in labels.items()}

    def _window_rows(self, labels: Mapping[str, Term], reduces: Mapping[str, Term]) -> Plan:
        lists = {name: self._listed(term) for name, term in reduces.items()}
        rows = node_builder.project(self._frame._plan, {**labels, **lists})
        names = tuple(rows.schema)[len(self._keys) :]
        firsts = nodes.Filter(rows, calls.is_not_null(rows.ref(names[0])))
        return nodes.Explode(self._by_keys(firsts), names, keep_empty=False)


def upsample(plan: Plan, time: str, every: PeriodLike, groups: Sequence[str]) -> Plan:
    """Each group's range of times, joined to its rows."""
    if time in groups:
        raise SchemaError(f"{time!r} cannot be both the time_column and in group_by")
    kind, key = plan.ref(time).type, time_terms.time_key(plan.ref(time))
    checked = over(along(key, "series.sorted_key", key), [*plan.refs(groups).values()])
    rows = nodes.Shared(node_builder.project(plan, plan.refs() | {time: checked}))
    hidden = {x: node_builder.unused_name(f"{x}_", plan.schema) for x in (*groups, time)}
    first, last = (aggregate(end, rows.ref(time)) for end in ("min", "max"))
    steps = {hidden[time]: time_terms.time_range(first, last, every, "both", "every")}
    ranges = node_builder.summarise(rows, {hidden[x]: rows.ref(x) for x in groups}, steps, True)
    grid = nodes.Explode(ranges, (hidden[time],), keep_empty=False)
    keys = tuple(grid.refs(hidden.values()).values()), tuple(rows.refs(hidden).values())
    joined = nodes.Join(grid, rows, *keys, "left", None, frozenset(range(len(groups))))
    names = plan.schema if groups else (time, *plan.schema)  # as in Polars
    terms: dict[str, Term] = {x: joined.ref(hidden.get(x, x)) for x in names}
    if is_integer(kind):
        terms[time] = calls.cast(terms[time], kind)
    return nodes.Project(joined, terms, plan.schema)
