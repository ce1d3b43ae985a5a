"""A pipeline's stages: filters, projections and probes, and the runtime filters of their joins."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

import numpy as np

from tabular.engine.operators.sort.top_n import TopN
from tabular.engine.pipeline.filter_passing import Filters, column_below, filters_below
from tabular.engine.pipeline.scheduler import Pipeline
from tabular.engine.pipeline.selection import add_filter
from tabular.engine.pipeline.sources import Source, scan_source
from tabular.formats.scan.block_source import BlockSource
from tabular.plan import nodes

if TYPE_CHECKING:
    from tabular.engine.operators.hash_join.hash_join import HashJoin

# A runtime filter that keeps fewer of the rows than this goes before the source's own filter.
_EARLY_SELECTIVITY = 0.25


class Stages:
    """Gathered from the sink down to the source, and then compiled from the source up."""

    def __init__(self, filters: Filters, top_n: TopN | None, fan_out: float = 1) -> None:
        #: The runtime filters on the input of the lowest stage so far.
        self.filters = filters
        #: About how many rows each row of that input becomes.
        self.fan_out = fan_out
        self._top_n = top_n
        self._stages: list[tuple[nodes.Plan, HashJoin | None]] = []

    def descend(self, node: nodes.Plan, join: HashJoin | None) -> None:
        self._stages.append((node, join))
        self.filters = filters_below(node, self.filters)
        if join:
            self.filters = [*self.filters, *join.runtime_filters]
            self.fan_out *= join.fan_out
        if self._top_n and self._top_n.column is not None:
            self._top_n.column = column_below(node, self._top_n.column)

    def scan(self, node: nodes.Scan, blocks: BlockSource) -> Source:
        """A source for the morsels whose statistics do not rule them out."""
        wanted = blocks.morsel_rows > 0
        for each in self.filters:
            if bounds := blocks.bounds(each.column):
                wanted &= each.keys.overlaps(*bounds)
        return (self._top_n.scan if self._top_n else scan_source)(
            node, blocks, np.flatnonzero(wanted)
        )

    def add_steps(self, pipeline: Pipeline) -> None:
        builder, source = pipeline.builder, pipeline.builder.scope
        if self._top_n and self._top_n.column is not None:
            self._top_n.apply(builder, source[self._top_n.column])
        pending = sorted(self.filters, key=lambda each: -each.selectivity)
        pipeline.rows *= prod(each.selectivity for each in pending)

        def apply_filters(most_selectivity: float) -> None:
            while pending and pending[-1].selectivity <= most_selectivity:
                each = pending.pop()
                each.keys.apply(builder, source[each.column])

        apply_filters(_EARLY_SELECTIVITY)
        for node, join in reversed(self._stages):
            builder.program.owner = node
            if join:
                apply_filters(1)
                join.add_probe(builder)
            elif isinstance(node, nodes.Filter):
                add_filter(builder, node.condition)
            else:
                assert isinstance(node, nodes.Project)
                builder.scope = {name: builder.value(term) for name, term in node.terms.items()}
            pipeline.count_rows(node)
        apply_filters(1)
