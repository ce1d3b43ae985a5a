"""The distributed planner: cuts a plan into fragments at its exchanges.

It is adaptive: the stages below an exchange run first, and their sizes decide the next step.
"""

from __future__ import annotations

import secrets
from dataclasses import replace

from tabular.cluster import distributed_join, distributed_sort, scans, shuffle_aggregate
from tabular.cluster.exchange import Exchange, coalesce, map_fragments, size_of
from tabular.cluster.fragments import Fragment
from tabular.devices.stack import recursive
from tabular.plan import nodes


class FragmentPlanner:
    """Steps that work row by row join the task that reads their input.

    A fragment must come out the same if a worker dies and it is computed again.
    """

    def __init__(self, exchange: Exchange, plan: nodes.Plan) -> None:
        self._exchange = exchange
        self._frames = scans.FrameSender(exchange, plan)
        self._shared: dict[nodes.Plan, list[Fragment]] = {}

    @recursive
    def fragments(self, node: nodes.Plan, ordered: bool = True) -> list[Fragment]:
        """At least one fragment. Restoring an order costs a shuffle, so only if `ordered`."""
        exchange = self._exchange
        match node:
            case nodes.Source():
                return self._frames.fragments(node)
            case nodes.Scan():
                return scans.scan_fragments(exchange, node)
            case nodes.Union():
                return [x for branch in node.inputs for x in self.fragments(branch, ordered)]
            case nodes.Project() | nodes.Filter() | nodes.Explode():
                return map_fragments(node, self.fragments(node.input, ordered))
            case nodes.MapBatches(streamable=True):
                return map_fragments(node, self.fragments(node.input))
            case nodes.Shared():
                if node not in self._shared:
                    held = exchange.materialise("shared", self.fragments(node.input))
                    # Or the fragments would multiply from one union to the next.
                    self._shared[node] = [*coalesce(held, exchange.partition_count(size_of(held)))]
                return self._shared[node]
            case nodes.Binary():
                return self._join(node, ordered)
            case nodes.Aggregate():
                ordered = ordered and node.maintain_order
                fragments = self.fragments(node.input, ordered or node.is_order_sensitive)
                return shuffle_aggregate.aggregate(exchange, node, fragments, ordered)
            case nodes.Distinct():
                picks = node.keep != "none" and len(node.keys) < len(node.schema)
                fragments = self.fragments(node.input, ordered or picks)
                return shuffle_aggregate.distinct(exchange, node, fragments, ordered)
            case nodes.Windows():
                fragments = self.fragments(node.input)
                return shuffle_aggregate.add_windows(exchange, node, fragments, ordered)
            case nodes.Sort():
                return distributed_sort.sort(exchange, node, self.fragments(node.input))
            case nodes.Slice():
                fragments = self.fragments(node.input)
                return distributed_sort.slice_rows(exchange, fragments, node.offset, node.length)
            case nodes.Sample(seed=None):
                node = replace(node, seed=secrets.randbits(63))
        return [node.map_inputs(lambda branch: self._gather_input(branch, node))]

    def _join(self, node: nodes.Binary, ordered: bool) -> list[Fragment]:
        if isinstance(node, nodes.Join) and node.kind == "inner" and node.left_keys:
            ordered = ordered and node.keeps_order
        # An as-of join picks among ties by their order.
        shows_right_order = not isinstance(node, nodes.Join) or (
            ordered and node.kind in ("inner", "left", "full")
        )
        right = self._exchange.materialise("right", self.fragments(node.right, shows_right_order))
        left = self.fragments(node.left, ordered)
        return distributed_join.join(self._exchange, node, left, right, ordered)

    def _gather_input(self, branch: nodes.Plan, parent: nodes.Plan) -> Fragment:
        if len(fragments := self.fragments(branch)) == 1:
            return fragments[0]
        purpose = "sample" if isinstance(parent, nodes.Sample) else "map_batches"
        return self._exchange.gather(self._exchange.materialise("rows", fragments), purpose)
