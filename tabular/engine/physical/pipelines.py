"""The physical plan: an optimised plan cut into pipelines, each a source, stages and a sink.

A stage works on each block of rows by itself. Any other node breaks the pipeline: it is the sink of
those below it, and the source of the one above.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tabular.engine.keys.normalisation import is_word_key
from tabular.engine.operators.hash_aggregate.partial_states import has_partial_states
from tabular.plan import nodes
from tabular.plan.inequalities import inequalities_of
from tabular.plan.user_calls import find_user_calls


class PipelinePlan(NamedTuple):
    source: nodes.Plan
    #: From the last to the first, the order in which their joins are built.
    stages: list[nodes.Plan]


def has_word_keys(node: nodes.Join) -> bool:
    """Whether the left keys can be looked up without first seeing all of them."""
    return all(is_word_key(key.type) for key in node.left_keys)


def is_stage(node: nodes.Plan) -> bool:
    if isinstance(node, nodes.Join):
        return node.kind != "full" and has_word_keys(node)
    if isinstance(node, nodes.Project):
        # A stage computes a column at each late use, and again for each match of a join.
        return not find_user_calls(node.terms.values())
    return isinstance(node, nodes.Filter)


def pipeline_of(node: nodes.Plan) -> PipelinePlan:
    """The pipeline that gives a node's rows."""
    stages = []
    while is_stage(node):
        stages.append(node)
        node = node.inputs[0]
    return PipelinePlan(node, stages)


def describe_pipelines(root: nodes.Plan) -> str:
    """For EXPLAIN: a line for each pipeline, after the lines of those that it waits for."""
    numbers: dict[nodes.Plan, int] = {}
    lines: list[str] = []
    for node, sink in _in_running_order(root):
        source, stages = pipeline_of(node)
        numbers[node] = len(lines) + 1
        steps = [_stage(stage, numbers) for stage in reversed(stages)]
        lines.append(
            f"\n  {numbers[node]}. {' -> '.join([_source(source, numbers), *steps, sink])}"
        )
    return "\nPipelines" + "".join(lines)


def _in_running_order(root: nodes.Plan) -> Iterator[tuple[nodes.Plan, str]]:
    def waited_for(node: nodes.Plan) -> Iterator[tuple[nodes.Plan, str]]:
        source, stages = pipeline_of(node)
        yield from ((x.right, "build") for x in stages if isinstance(x, nodes.Join))
        yield from ((x, _sink(source)) for x in source.inputs)

    seen, pending = {root}, [(root, "result", waited_for(root))]
    while pending:
        for node, sink in pending[-1][2]:
            if node not in seen:
                seen.add(node)
                pending.append((node, sink, waited_for(node)))
                break
        else:
            yield pending.pop()[:2]


def _source(node: nodes.Plan, numbers: dict[nodes.Plan, int]) -> str:
    if isinstance(node, nodes.Scan):
        return f"scan {getattr(node.table, 'name', 'table')!r}"
    if isinstance(node, nodes.Source):
        return f"{len(node.batch):,} in memory"
    return f"output of {', '.join(str(numbers[x]) for x in node.inputs)}"


def _stage(node: nodes.Plan, numbers: dict[nodes.Plan, int]) -> str:
    if isinstance(node, nodes.Join):
        return f"probe {numbers[node.right]}{' by range' if inequalities_of(node) else ''}"
    return type(node).__name__.lower()


def _sink(node: nodes.Plan) -> str:
    if isinstance(node, nodes.Aggregate):
        return "hash aggregate" if has_partial_states(node) else "collect and aggregate"
    if isinstance(node, nodes.Sort) and node.limit is not None:
        return "top-N"
    names = {nodes.Slice: "limit", nodes.MapBatches: "function", nodes.AsofJoin: "as-of join"}
    names[nodes.Project] = "function"
    return names.get(type(node), type(node).__name__.lower())
