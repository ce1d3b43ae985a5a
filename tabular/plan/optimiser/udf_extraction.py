"""UDF extraction: each call of a user's function or a model becomes a column, computed once.

Columns are compared by value numbering, so a call is recognised across renames, filters and sorts.
No later pass inlines such a column, or moves a condition on it.
"""

from __future__ import annotations

from collections.abc import Hashable
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from tabular import dtypes
from tabular.column import Batch, FixedColumn, Schema
from tabular.column.take import row_numbers
from tabular.plan import calls, nodes, terms
from tabular.plan.node_builder import unused_name
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.rewrite import (
    add_filter,
    bottom_up,
    calls_user,
    inputs_first,
    map_terms,
    project_columns,
    terms_of,
)
from tabular.plan.terms import Call, Const, Ref, Term, rewrite
from tabular.plan.user_calls import find_user_calls, function_of, is_user_call, user_call

if TYPE_CHECKING:
    from tabular.functions.scalar.user_functions import UserFunction

#: The nodes that give, with each row, the other columns that their first input had for it.
_CARRYING = (nodes.Sort, nodes.Slice, nodes.Sample, nodes.Distinct, nodes.Windows, nodes.Explode)
#: Stands among the value numbers for a row's place in its frame, which errors quote.
_ROW = Ref(dtypes.int64, "row")


def extract(plan: Plan, found: list[Call]) -> Plan:
    """`found` has the plan's calls."""
    return _Extraction(plan).run(_merge_outputs(plan, found))


def _merge_outputs(plan: Plan, found: list[Call]) -> Plan:
    """Calls that ask one model for different outputs all ask for all of those, and so are equal."""
    merged: dict[Hashable, UserFunction] = {}
    for function in map(function_of, found):
        merged[function.family] = merged.get(function.family, function).merge(function)

    def widen(term: Term) -> Term | None:
        if not is_user_call(term):
            return None if term.can_fail else term
        own = function_of(term)
        if (wider := merged[own.family]) == own:
            return None
        arguments = (rewrite(x, widen) for x in term.arguments)
        whole = calls.function("user.call", *arguments, function=wider)
        fields = [calls.function("struct.field", whole, field=name) for name in own.outputs]
        if len(fields) == 1:
            return fields[0]
        packed = calls.function("struct.pack", *fields, names=own.outputs)
        return calls.only_if(packed, calls.is_not_null(whole))

    return bottom_up(plan, lambda node: map_terms(node, lambda term: rewrite(term, widen)))


class _Rows(NamedTuple):
    """A node's rows, with hidden columns after its own."""

    plan: Plan
    #: For each column its value number, which is the same for columns of the same values.
    numbers: dict[str, Term]
    #: The hidden columns, by their value numbers.
    hidden: dict[Term, str]


class _Extraction:
    def __init__(self, plan: Plan) -> None:
        self._taken = {name for node in nodes.walk_plan(plan) for name in node.schema}
        self._numbers: dict[Term, Term] = {}
        self._counter = count()

    def run(self, plan: Plan) -> Plan:
        done: dict[Plan, _Rows] = {}
        plain: dict[Plan, Plan] = {}
        for node in inputs_first(plan):
            first = done[node.inputs[0]] if node.inputs else None
            done[node] = self._visit(node, first, [plain[each] for each in node.inputs])
            plain[node] = project_columns(done[node].plan, node.schema)
        return plain[plan]

    def _visit(self, node: Plan, rows: _Rows | None, inputs: list[Plan]) -> _Rows:
        if isinstance(node, nodes.Source):
            return self._number_rows(node)
        if rows is None:
            return self._start(node)
        if isinstance(node, nodes.Filter):
            return self._filter(node, rows)
        if isinstance(node, nodes.Join) and node.kind != "full":
            # A call above may read either side, so a row's number would mislead.
            hidden = {number: name for number, name in rows.hidden.items() if number != _ROW}
            joined = node.with_inputs(rows.plan, inputs[1])
            return self._start(joined, rows.numbers, hidden if node.keep is None else {})
        if not isinstance(node, (nodes.Project, nodes.Aggregate, *_CARRYING)):
            return self._start(node.with_inputs(*inputs))
        rows = self._extract(rows, list(terms_of(node)))
        new = map_terms(node, lambda term: self._reuse(term, rows)).with_inputs(rows.plan)
        if isinstance(new, nodes.Aggregate):
            return self._start(new)
        if isinstance(new, nodes.Project):
            new = new.replace(terms={**new.terms, **rows.plan.refs(rows.hidden.values())})
            numbers = {name: self._number(term, rows) for name, term in new.terms.items()}
            return _Rows(new, numbers, rows.hidden)
        changed = node.columns if isinstance(node, nodes.Explode) else ()
        kept = {name: number for name, number in rows.numbers.items() if name not in changed}
        return self._start(new, kept, rows.hidden)

    def _start(
        self,
        plan: Plan,
        known: dict[str, Term] | None = None,
        hidden: dict[Term, str] | None = None,
    ) -> _Rows:
        """Each column that is not `known` gets a new number."""
        numbers = {
            name: (known or {}).get(name) or self._new_number(kind)
            for name, kind in plan.schema.items()
        }
        return _Rows(plan, numbers, hidden or {})

    def _number_rows(self, node: nodes.Source) -> _Rows:
        name, length = self._new_name("row"), len(node.batch)
        column = FixedColumn(dtypes.int64, row_numbers(length, 0))
        schema = node.schema.beside(Schema({name: dtypes.int64}), node.schema.attrs)
        source = nodes.Source(Batch({**node.batch.columns, name: column}, length), schema)
        return self._start(source, {name: _ROW}, {_ROW: name})

    def _filter(self, node: nodes.Filter, rows: _Rows) -> _Rows:
        """A call in one part of a condition comes after a filter by the parts before it."""
        parts = calls.parts_of(node.condition)
        waiting = [part for part in parts if not part.can_fail] if calls_user(node) else parts
        for part in [part for part in parts if part not in waiting]:
            if find_user_calls([self._reuse(part, rows)]):
                rows = self._extract(rows._replace(plan=add_filter(rows.plan, waiting)), [part])
                waiting = []
            waiting.append(self._reuse(part, rows))
        return rows._replace(plan=add_filter(rows.plan, waiting))

    def _extract(self, rows: _Rows, wanted: list[Term]) -> _Rows:
        """The rows with a column for each call that these terms make whatever the row."""
        parts = (x for term in wanted if term.can_fail for x in calls.unconditional_parts(term))
        found = [x for x in parts if is_user_call(x) and x.reads_columns]
        # A call in a branch of `when` can use the same call for all the rows, if there is one.
        for call in sorted(found, key=lambda x: not isinstance(x.arguments[0], Const)):
            if is_user_call(new := self._reuse(call, rows)):
                name, number = self._new_name("call"), self._number(new, rows)
                if _ROW in rows.hidden:
                    new = _with_row_number(new, rows.plan.ref(rows.hidden[_ROW]))
                plan = nodes.Project(rows.plan, rows.plan.refs() | {name: new})
                rows = _Rows(plan, rows.numbers | {name: number}, rows.hidden | {number: name})
        return rows

    def _reuse(self, term: Term, rows: _Rows) -> Term:
        """The term with columns in the place of the calls that have been made."""

        def column(part: Term) -> Term | None:
            if not is_user_call(part):
                return None if part.can_fail else part
            if name := rows.hidden.get(self._number(part, rows)):
                return Ref(part.type, name)
            unguarded, conditions = _without_guards(part)
            if conditions and (name := rows.hidden.get(self._number(unguarded, rows))):
                return calls.only_if(
                    Ref(part.type, name), rewrite(calls.all_of(conditions), column)
                )
            return None

        return rewrite(term, column)

    def _number(self, term: Term, rows: _Rows) -> Term:
        done: dict[Term, Term] = {}
        for part in terms.inputs_first(term, lambda x: x.children):
            if isinstance(part, Ref):
                done[part] = rows.numbers[part.name]
            else:
                form = part.map_children(done.__getitem__)
                done[part] = self._numbers.setdefault(form, self._new_number(part.type))
        return done[term]

    def _new_number(self, kind: dtypes.DataType) -> Term:
        return Ref(kind, str(next(self._counter)))

    def _new_name(self, stem: str) -> str:
        self._taken.add(name := unused_name(stem, self._taken))
        return name


def _guards(call: Call) -> tuple[Term, list[Term]]:
    """A call's first argument, and the conditions of the branches of `when` that it is in."""
    first, conditions = call.arguments[0], []
    while isinstance(first, Call) and first.function == "only_if":
        first, condition = first.arguments
        conditions.append(condition)
    return first, conditions


def _without_guards(call: Call) -> tuple[Term, list[Term]]:
    _, conditions = _guards(call)

    def unguard(part: Term) -> Term | None:
        is_guard = isinstance(part, Call) and part.function == "only_if"
        return (
            rewrite(part.children[0], unguard)
            if is_guard and part.children[1] in conditions
            else None
        )

    arguments = (rewrite(x, unguard) for x in call.arguments[1:])
    return user_call(function_of(call), *arguments), conditions


def _with_row_number(call: Call, number: Term) -> Term:
    first, conditions = _guards(call)
    if not isinstance(first, Const):
        return call
    wanted = calls.only_if(number, calls.all_of(conditions[::-1])) if conditions else number
    return Call(call.type, call.function, (wanted, *call.arguments[1:]), call.options)
