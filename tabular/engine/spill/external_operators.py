"""Chooses the external form of a blocking operator whose input does not fit in memory."""

from __future__ import annotations

from collections.abc import Iterator

from tabular.column import Batch
from tabular.engine.spill.external_aggregate import aggregate_rows, external_distinct
from tabular.engine.spill.external_sample import external_sample
from tabular.engine.spill.external_sort import external_sort
from tabular.engine.spill.external_window import external_window
from tabular.engine.spill.memory_budget import Quota
from tabular.formats.protocol import Morsel
from tabular.plan import nodes


def run_external(
    quota: Quota, node: nodes.Plan, rows: Iterator[Batch], ordered: bool
) -> Iterator[Morsel] | Batch:
    """The node's result; or if it has no such form, its whole input after all."""
    match node:
        case nodes.Sort():
            return external_sort(quota, node, rows)
        case nodes.Windows():
            return external_window(quota, node, rows, ordered)
        case nodes.Distinct():
            return external_distinct(quota, node, rows, ordered)
        case nodes.Sample():
            return external_sample(quota, node, rows)
        case nodes.Aggregate() if node.keys:
            return aggregate_rows(quota, node, rows)
        case nodes.Aggregate():
            return quota.budget.collect_whole(rows, "an aggregate of all the rows")
    return quota.budget.collect_whole(rows, "a function of the whole frame")
