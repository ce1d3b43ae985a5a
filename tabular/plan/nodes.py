"""The logical plan: an immutable tree of operators. Nodes compare by identity."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from operator import attrgetter, methodcaller
from typing import Any, ClassVar, Literal, Self, SupportsIndex, cast

from tabular import dtypes
from tabular.caching import cached_property
from tabular.column import Batch, Schema, types
from tabular.column.attrs_merge import join_attrs
from tabular.devices.stack import SHORT_CHAIN, Link, recursive
from tabular.dtypes import DataType
from tabular.errors import LimitError, SchemaError
from tabular.formats.limits import Limits
from tabular.formats.protocol import Request, Table
from tabular.functions.scalar import arguments
from tabular.plan.terms import MAX_DEPTH, Reduce, Ref, SortKey, Term, Window, inputs_first
from tabular.plan.units import attrs_of
from tabular.records import frozen

JoinKind = Literal["inner", "left", "full", "semi", "anti", "mark"]

#: Python can be left to recurse through a plan of this depth.
SHALLOW = 24

# Every pass asks for the same columns again.
_ref = lru_cache(maxsize=1 << 12)(Ref)


@frozen(eq=False)
class Plan:
    #: The number of nodes on the longest path from here to a source.
    depth: ClassVar[int]
    #: The classes of this node and of all below it, by which a pass skips what it cannot change.
    classes: ClassVar[frozenset[type[Plan]]]

    def __post_init__(self) -> None:
        depth, classes = 0, frozenset([type(self)])
        for each in self.inputs:
            if isinstance(each, Plan):  # in a pickle, an input is a number
                depth = each.depth if each.depth > depth else depth
                classes = each.classes if classes <= each.classes else classes | each.classes
        state = self.__dict__
        state["depth"], state["classes"] = depth + 1, classes
        if depth > SHORT_CHAIN:
            state["_link"] = Link(self.inputs)

    @cached_property
    def schema(self) -> Schema:
        return self._schema() if self.depth <= SHALLOW else _deep_schema(self)

    def _schema(self) -> Schema:
        raise NotImplementedError

    @property
    def inputs(self) -> tuple[Plan, ...]:
        return ()

    def with_inputs(self, *inputs: Plan) -> Self:
        return self

    def map_inputs(self, change: Callable[[Plan], Plan]) -> Self:
        if not (inputs := self.inputs):
            return self
        changed = tuple(map(change, inputs))
        return self if changed == inputs else self.with_inputs(*changed)

    def replace(self, **changes: Any) -> Self:
        """`dataclasses.replace`, in a fraction of its time."""
        node = object.__new__(type(self))
        state = node.__dict__
        state.update(self.__dict__, **changes)
        state.pop("schema", None)
        state.pop("_link", None)
        node.__post_init__()
        return node

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if not self.inputs or not isinstance(self.inputs[0], Plan):
            return super().__reduce_ex__(protocol)
        # As a list in which inputs are positions, since pickle would recurse through them.
        order = inputs_first(self, attrgetter("inputs"))
        positions: dict[Plan, Any] = {node: k for k, node in enumerate(order)}
        return _link_nodes, ([node.map_inputs(positions.__getitem__) for node in order],)

    def ref(self, name: str) -> Ref:
        """One of this node's columns as a term."""
        return _ref(self.schema.type_of(name), name)

    def refs(self, names: Iterable[str] | None = None) -> dict[str, Term]:
        """These columns, or all of them, as the terms of a `Project`."""
        if names is None:
            return {name: _ref(kind, name) for name, kind in self.schema.items()}
        return {name: self.ref(name) for name in names}


@frozen(eq=False)
class Source(Plan):
    """Rows in memory. `described` is their schema with its attrs."""

    batch: Batch
    described: Schema

    def _schema(self) -> Schema:
        return self.described


@frozen(eq=False)
class Scan(Plan):
    """Rows in files."""

    table: Table
    request: Request = Request()

    def _schema(self) -> Schema:
        wanted = self.request.columns
        return self.table.schema if wanted is None else self.table.schema.select(wanted)


@frozen(eq=False)
class WorkingTable(Scan):
    """In the step of the `RecursiveUnion` that has this `table`, the rows of the step before."""


@frozen(eq=False)
class Unary(Plan):
    input: Plan

    def _schema(self) -> Schema:
        return self.input.schema

    @property
    def inputs(self) -> tuple[Plan, ...]:
        return (self.input,)

    def with_inputs(self, *inputs: Plan) -> Self:
        return self.replace(input=inputs[0])

    def _schema_of(self, terms: Mapping[str, Term]) -> Schema:
        """A column that passes through keeps its attrs, even under another name."""
        known = self.input.schema
        kinds = {name: term.type for name, term in terms.items()}
        notes = known.column_attrs and {
            name: attrs for name, term in terms.items() if (attrs := attrs_of(term, known))
        }
        return Schema.unchecked(kinds, known.attrs, notes)


@frozen(eq=False)
class Project(Unary):
    """A column for each term. The terms work row by row.

    `labels` has the result's attrs, where they are not simply those of the input.
    """

    terms: Mapping[str, Term]
    labels: Schema | None = None

    def _schema(self) -> Schema:
        return _with_attrs(self._schema_of(self.terms), self.labels)


@frozen(eq=False)
class Filter(Unary):
    """The rows for which the condition is true. Its parts are tried in order.

    `keep` names the columns to pass on, if not all.
    """

    condition: Term
    keep: tuple[str, ...] | None = None

    def _schema(self) -> Schema:
        return self.input.schema if self.keep is None else self.input.schema.select(self.keep)


@frozen(eq=False)
class Aggregate(Unary):
    """A row for each distinct key; with no keys, exactly one row."""

    keys: Mapping[str, Term]
    aggregates: Mapping[str, Reduce]
    maintain_order: bool = False

    def _schema(self) -> Schema:
        return self._schema_of({**self.keys, **self.aggregates})

    @property
    def is_order_sensitive(self) -> bool:
        """Whether the aggregates' values may depend on the order of the input."""
        return any(x.declaration.order_sensitive for x in self.aggregates.values())


@frozen(eq=False)
class Windows(Unary):
    """The input with a new column for each window. No window has another inside it."""

    windows: Mapping[str, Window]

    def _schema(self) -> Schema:
        return self._schema_of({**self.input.refs(), **self.windows})

    @property
    def only_counts_rows(self) -> bool:
        """Whether each window is the row's number in the whole input, which needs no rows held."""
        return len(self.row_counters) == len(self.windows)

    @property
    def row_counters(self) -> dict[str, int]:
        """The windows that number the rows of the whole input, and the number of the first."""
        return {
            name: dict(x.options).get("first", 1)
            for name, x in self.windows.items()
            if x.declaration and x.declaration.numbers_rows and not x.children
        }


@frozen(eq=False)
class Sort(Unary):
    """The rows in a stable order; only the first `limit` of them if there is one."""

    keys: tuple[SortKey, ...]
    limit: int | None = None


@frozen(eq=False)
class Slice(Unary):
    """`length` rows, or all, from `offset`, which counts from the end if it is negative."""

    offset: int
    length: int | None

    def bounds(self, rows: int) -> tuple[int, int]:
        """The start and the stop in an input of so many rows."""
        start = self.offset if self.offset >= 0 else rows + self.offset
        return max(start, 0), rows if self.length is None else max(start + self.length, 0)


@frozen(eq=False)
class Distinct(Unary):
    """The first or the last row of each key, or with `"none"` those whose key occurs once."""

    keys: tuple[str, ...]
    keep: Literal["first", "last", "none"] = "first"


@frozen(eq=False)
class Sample(Unary):
    """`count` random rows, or that `fraction` of them; in their order unless `shuffle`.

    SQL's `method`s: a "reservoir" rounds its size and takes all of a smaller input, and
    "bernoulli" keeps each row by chance.
    """

    count: int | None
    fraction: float | None
    with_replacement: bool
    shuffle: bool
    seed: int | None
    method: Literal["exact", "reservoir", "bernoulli"] = "exact"


@frozen(eq=False)
class Pivot(Unary):
    """A row for each distinct key; with no keys, exactly one row.

    The integer column `slot` says where in its key's row an input row belongs, and a null nowhere.
    Each of `cells` is an input column's value in one slot, or null if no row has that slot.
    """

    keys: tuple[str, ...]
    slot: str
    cells: Mapping[str, tuple[str, int]]

    def _schema(self) -> Schema:
        cells = {name: self.input.ref(source) for name, (source, _) in self.cells.items()}
        return self._schema_of(self.input.refs(self.keys) | cells)


@frozen(eq=False)
class Explode(Unary):
    """A row for each item of the lists, or of the tensors' first axis, in these columns.

    An empty or null list gives one null if `keep_empty`, else no row. Lists of one row must be
    equally long, unless `pad` fills the shorter with nulls.
    """

    columns: tuple[str, ...]
    keep_empty: bool = True
    pad: bool = False

    def _schema(self) -> Schema:
        items = {name: Ref(item_type(self.input.ref(name)), name) for name in self.columns}
        return self._schema_of(self.input.refs() | items)


@frozen(eq=False)
class MapBatches(Unary):
    """A Python function of the whole input or, if `streamable`, of each batch."""

    function: Callable[[Batch], Batch]
    result: Schema
    streamable: bool
    #: Keeps those of some first rows, in order, that can matter to the function whatever follows.
    shrink: Callable[[Batch], Batch] | None = None
    #: Gives the function's rows bit by bit, from the input's batches in their order.
    in_order: Callable[[Iterator[Batch]], Iterator[Batch]] | None = None

    def _schema(self) -> Schema:
        return self.result


@frozen(eq=False)
class Shared(Unary):
    """An input that is computed once, however many nodes have this very node as their input."""


@frozen(eq=False)
class Union(Plan):
    """Inputs of one schema, end to end. `labels` has their merged attrs."""

    parts: tuple[Plan, ...]
    labels: Schema | None = None

    def _schema(self) -> Schema:
        return _with_attrs(self.parts[0].schema, self.labels)

    @property
    def inputs(self) -> tuple[Plan, ...]:
        return self.parts

    def with_inputs(self, *inputs: Plan) -> Self:
        return self.replace(parts=inputs)


@frozen(eq=False)
class RecursiveUnion(Plan):
    """The rows of `anchor`, then those of `step` again and again, until it gives none.

    Both have the schema of `table`. If `is_distinct`, a row that came before is dropped.
    """

    anchor: Plan
    step: Plan
    table: Table
    is_distinct: bool
    limits: Limits

    def _schema(self) -> Schema:
        return self.table.schema

    @property
    def inputs(self) -> tuple[Plan, ...]:
        return self.anchor, self.step

    def with_inputs(self, *inputs: Plan) -> Self:
        return self.replace(anchor=inputs[0], step=inputs[1])

    def varying_nodes(self) -> set[Plan]:
        """The nodes of the step that read the working table, however indirectly."""
        found: set[Plan] = set()
        for node in inputs_first(self.step, attrgetter("inputs")):
            is_ours = isinstance(node, WorkingTable) and node.table is self.table
            if is_ours or not found.isdisjoint(node.inputs):
                found.add(node)
        return found


@frozen(eq=False)
class Binary(Plan):
    """Two inputs with no column name in common. Their keys are paired, and each pair comparable."""

    left: Plan
    right: Plan
    left_keys: tuple[Term, ...]
    right_keys: tuple[Term, ...]

    def _schema(self) -> Schema:
        left, right = self.left.schema, self.right.schema
        attrs = join_attrs(left.attrs, right.attrs) if left.attrs or right.attrs else {}
        return left.beside(right, attrs)

    @property
    def inputs(self) -> tuple[Plan, ...]:
        return self.left, self.right

    def with_inputs(self, *inputs: Plan) -> Self:
        return self.replace(left=inputs[0], right=inputs[1])


@frozen(eq=False)
class Join(Binary):
    """Pairs of rows with equal keys for which `condition` holds.

    The right input is the build side, and the left one probes it, keeping its order. A semi or an
    anti join gives the left columns; a mark join adds the column `mark`, true where a row has a
    match, or if it `counts` their number. A null key matches only where `nulls_equal` has its
    position. An inner join may give its rows in any order, unless it `was_left`. `keep` is as in
    `Filter`.
    """

    kind: JoinKind = "inner"
    condition: Term | None = None
    nulls_equal: frozenset[int] = frozenset()
    mark: str = ""
    keep: tuple[str, ...] | None = None
    was_left: bool = False
    counts: bool = False

    @property
    def keeps_order(self) -> bool:
        """Whether its rows must come in the order of the left input, and then of the right."""
        return self.was_left or self.kind != "inner"

    def _schema(self) -> Schema:
        schema = super()._schema() if self.kind in ("inner", "left", "full") else self.left.schema
        if self.kind == "mark":
            mark = dtypes.int64 if self.counts else dtypes.bool_
            schema = Schema({**schema, self.mark: mark}, schema.attrs, schema.column_attrs)
        return schema if self.keep is None else schema.select(self.keep)


@frozen(eq=False)
class AsofJoin(Binary):
    """Each left row with the right row of equal keys whose `right_on` is next to its `left_on`.

    `tolerance` is in the ticks of those two, which have one type. Neither input need be sorted.
    """

    left_on: Term
    right_on: Term
    strategy: Literal["backward", "forward", "nearest"] = "backward"
    allow_equal: bool = True
    tolerance: float | None = None


_deep_schema = recursive(methodcaller("_schema"))


def empty_source(schema: Schema) -> Source:
    """No rows, to stand for an input of which only the columns matter."""
    return Source(Batch.empty(schema), schema)


def _with_attrs(schema: Schema, labels: Schema | None) -> Schema:
    if labels is None:
        return schema
    return Schema.unchecked(dict(schema.items()), labels.attrs, labels.column_attrs)


def _link_nodes(unlinked: list[Plan]) -> Plan:
    linked: list[Any] = []
    for node in unlinked:
        linked.append(node.map_inputs(cast(Any, linked.__getitem__)))
    return cast(Plan, linked[-1])


def check_depth(plan: Plan) -> None:
    if plan.depth > MAX_DEPTH:
        raise LimitError(
            f"this query is more than {MAX_DEPTH:,} operators deep; collect() part of it first"
        )


def item_type(column: Ref) -> DataType:
    """The type of the items of a list, a map, or a tensor along its first axis."""
    if not isinstance(column.type, types.List | types.Map | types.TensorType):
        raise SchemaError(f"cannot explode column {column.name!r}: it is {column.type}, not a list")
    return arguments.item_type(column.type)


def walk_plan(plan: Plan) -> Iterator[Plan]:
    """Each distinct node, parents first."""
    seen: set[Plan] = set()
    pending = [plan]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            yield node
            pending += reversed(node.inputs)
