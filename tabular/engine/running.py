"""The ways to run a plan: into memory, into a file, or to see how it goes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tabular.column import Batch
from tabular.engine.executor import Executor
from tabular.engine.sampling import Sampler
from tabular.formats.rejects import Reject
from tabular.plan import nodes, optimiser
from tabular.plan.explain import explain as plan_text


def collect(plan: nodes.Plan, optimise: bool = True) -> Batch:
    batch = Executor().collect(_optimised(plan) if optimise else plan)
    _warn_of_rejects(plan)
    return batch


def write(plan: nodes.Plan, target: Any, **options: Any) -> None:
    from tabular.formats.writing import write_pieces

    sources = [file for dataset in _datasets(plan) for file in dataset.files]
    pieces = Executor().stream(_optimised(plan))
    write_pieces(pieces, plan.schema, target, sources=sources, **options)
    _warn_of_rejects(plan)


def explain(plan: nodes.Plan, analyze: bool, optimise: bool) -> str:
    plan = _optimised(plan) if optimise else plan
    if not analyze:
        return plan_text(plan)
    executor = Executor(measures=True)
    executor.collect(plan)
    remarks = {
        node: f"{rows:,} rows, {1000 * executor.seconds.get(node, 0):.1f} ms"
        for node, rows in executor.rows.items()
    }
    return plan_text(plan, remarks)


def _optimised(plan: nodes.Plan) -> nodes.Plan:
    return optimiser.optimise(plan, Sampler())


def rejects_of(plan: nodes.Plan) -> list[Reject]:
    """The records that the plan's scans have skipped."""
    return [reject for dataset in _datasets(plan) for reject in dataset.rejects.listed()]


def _warn_of_rejects(plan: nodes.Plan) -> None:
    for dataset in _datasets(plan):
        dataset.warn_of_rejects()


def _datasets(plan: nodes.Plan) -> Iterator[Any]:
    tables = {node.table: None for node in nodes.walk_plan(plan) if isinstance(node, nodes.Scan)}
    return (table for table in tables if hasattr(table, "warn_of_rejects"))
