"""The distributed planner: cuts a plan into fragments at its exchanges.

It is adaptive: the stages below an exchange run first, and their sizes decide the next step.
"""

from __future__ import annotations

from tabular.cluster import scans
from tabular.cluster.exchange import DaskExchange, coalesce, size_of
from tabular.cluster.fragments import Fragment, map_fragments
from tabular.devices.stack import recursive
from tabular.engine.physical.distribution import split_global_windows
from tabular.engine.physical.properties import unordered_nodes
from tabular.errors import SchemaError
from tabular.plan import nodes


class FragmentPlanner:
    """Steps that work row by row join the task that reads their input.

    A fragment must come out the same if a worker dies and it is computed again.
    """

    def __init__(self, exchange: DaskExchange, plan: nodes.Plan) -> None:
        self._exchange, self._unordered = exchange, unordered_nodes(plan)
        self._frames = scans.FrameSender(exchange, plan)
        self._shared: dict[nodes.Plan, list[Fragment]] = {}

    @recursive
    def fragments(self, node: nodes.Plan) -> list[Fragment]:
        """At least one fragment."""
        exchange = self._exchange
        match node:
            case nodes.Source():
                return self._frames.fragments(node)
            case nodes.Scan():
                return scans.scan_fragments(exchange, node)
            case nodes.RecursiveUnion():
                raise SchemaError("a recursive CTE cannot run on a cluster; collect it first")
            case nodes.Union():
                return [x for branch in node.inputs for x in self.fragments(branch)]
            case nodes.Project() | nodes.Filter() | nodes.Explode():
                return map_fragments(node, self.fragments(node.input))
            case nodes.MapBatches(streamable=True):
                return map_fragments(node, self.fragments(node.input))
            case nodes.Shared():
                if node not in self._shared:
                    held = exchange.materialise("shared", self.fragments(node.input))
                    # Or the fragments would multiply from one union to the next.
                    self._shared[node] = [*coalesce(held, exchange.partition_count(size_of(held)))]
                return self._shared[node]
            case nodes.Slice():
                return exchange.slice(self.fragments(node.input), node.offset, node.length)
            case nodes.Windows() if node.only_counts_rows:
                return exchange.number_rows(self.fragments(node.input), node.row_counters)
            case nodes.Windows() if split := split_global_windows(node):
                self._unordered.update(split.inputs if node in self._unordered else ())
                return self.fragments(split)
        inputs = [self.fragments(branch) for branch in node.inputs]
        return exchange.run(node, inputs, node not in self._unordered)
