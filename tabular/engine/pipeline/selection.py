"""The filter operator: tests a predicate conjunct by conjunct, each on the rows that are left."""

from __future__ import annotations

from tabular.column import types
from tabular.devices.stack import recursive
from tabular.engine.pipeline.blocks import is_true
from tabular.engine.pipeline.builder import PipelineBuilder
from tabular.engine.pipeline.op_lowering import leaves_of
from tabular.engine.pipeline.values import StoredValue, Value
from tabular.plan import calls
from tabular.plan.terms import Call, Const, Ref, Term


@recursive
def is_cheap(term: Term) -> bool:
    """Whether computing a term for every row costs less than first picking out the rows."""
    if term.depth == 1:
        return isinstance(term, (Ref, Const))
    return not term.can_fail and all(
        isinstance(leaf, Ref | Const)
        or (
            isinstance(leaf, Call)
            and leaf.declaration is not None
            and leaf.declaration.is_cheap
            and all(map(is_cheap, leaf.arguments))
        )
        for leaf in leaves_of([term])
    )


def split_conjuncts(condition: Term) -> tuple[list[Term], list[Term]]:
    """The cheap parts of a condition, which are tested first, and then the others in order."""
    parts = calls.parts_of(condition)
    cheap = list(filter(is_cheap, parts))
    return cheap, [calls.as_test(part) for part in parts if part not in cheap]


def is_at_hand(builder: PipelineBuilder, value: Value) -> bool:
    """Whether a value's vector costs next to nothing for the current rows."""
    level, latest = builder.levels.current, value.latest()
    is_window = isinstance(value, StoredValue) and value.table.home is level
    return is_window or (latest is not None and latest[0] is level)


def first_stage(builder: PipelineBuilder, parts: list[Term]) -> list[Term]:
    """The cheap conjuncts that share the first one's loop: those that load nothing dear for it."""

    def is_free(value: Value) -> bool:
        return is_at_hand(builder, value) and not isinstance(value.type, types.Decimal)

    scope, first = builder.scope, parts[0].columns
    return [x for x in parts if all(is_free(scope[name]) for name in x.columns - first)]


def add_filter(builder: PipelineBuilder, condition: Term, drops_empty: bool = True) -> None:
    cheap, others = split_conjuncts(condition)
    count = len(cheap) + len(others)
    while cheap:
        together = first_stage(builder, cheap)
        cheap = [part for part in cheap if part not in together]
        is_whole = len(together) == count and not condition.is_large
        test = condition if is_whole else calls.all_of(together)
        builder.levels.select(is_true, builder.holds(test), drops_empty)
    for part in others:
        builder.levels.select(is_true, builder.holds(part), drops_empty)
