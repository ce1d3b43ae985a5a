"""Operator placement: which device runs each node, and where transfers go, decided in advance."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tabular.column import Schema
from tabular.devices import CPU, Device
from tabular.devices.stack import recursive
from tabular.engine.device.device_aggregate import can_aggregate
from tabular.engine.device.device_expressions import can_evaluate
from tabular.engine.device.device_join import can_join
from tabular.engine.device.residency import batch_device, is_transferable
from tabular.engine.physical.planner import optimise
from tabular.engine.pipeline.op_lowering import is_fused_on_devices
from tabular.formats.protocol import Morsel, Request, Table
from tabular.functions.aggregate.definition import is_simple_key
from tabular.plan import nodes
from tabular.plan.optimiser.rewrite import bottom_up, terms_of
from tabular.plan.terms import Call, Ref, Term, walk
from tabular.records import frozen

_MOST_NESTED_KERNELS = 64


@frozen(eq=False)
class Transfer(nodes.Unary):
    """The same rows on another device."""


class Placement:
    """`plan` has a `Transfer` wherever a node and its input are on different devices."""

    def __init__(self, plan: nodes.Plan, device: Device[Any], destination: Device[Any]) -> None:
        self.device = device
        self.devices: dict[nodes.Plan, Device[Any]] = {}
        self._placed: dict[nodes.Plan, nodes.Plan] = {}
        self.plan = self._transfer_to(self._place(plan), destination)

    def remark(self, node: nodes.Plan) -> str:
        if not isinstance(node, Transfer):
            return self.devices[node].name
        names = ", ".join(repr(name) for name, kind in node.schema.items() if is_transferable(kind))
        return f"{self.devices[node.input]} to {self.devices[node]}: {names or 'no columns'}"

    @recursive
    def _place(self, node: nodes.Plan) -> nodes.Plan:
        if node not in self._placed:
            placed = node.map_inputs(self._place)
            device = self._device_for(placed)
            placed = placed.map_inputs(lambda each: self._transfer_to(each, device))
            self._placed[node], self.devices[placed] = placed, device
        return self._placed[node]

    def _device_for(self, node: nodes.Plan) -> Device[Any]:
        if isinstance(node, nodes.Source):
            return batch_device(node.batch) or self.device
        if nodes.WorkingTable in node.classes:
            return CPU
        if _only_passes_rows_on(node) and self.devices[node.inputs[0]] is CPU:
            return CPU
        return self.device if _has_device_form(node) else CPU

    def _transfer_to(self, node: nodes.Plan, device: Device[Any]) -> nodes.Plan:
        if self.devices[node] is device:
            return node
        self.devices[transfer := Transfer(node)] = device
        return transfer


def _only_passes_rows_on(node: nodes.Plan) -> bool:
    if isinstance(node, nodes.Project):
        return all(isinstance(term, Ref) for term in node.terms.values())
    return isinstance(node, nodes.Slice | nodes.Shared)


def _is_too_deep(term: Term) -> bool:
    """A device evaluates a term by plain recursion, with a level for each kernel."""
    if term.depth <= _MOST_NESTED_KERNELS:
        return False
    calls = (part for part in walk(term) if isinstance(part, Call))
    return (
        sum(call.is_large or not is_fused_on_devices(call) for call in calls) > _MOST_NESTED_KERNELS
    )


def _has_device_form(node: nodes.Plan) -> bool:
    if any(map(_is_too_deep, terms_of(node))):
        return False
    carries = all(map(is_transferable, node.schema.values()))
    match node:
        case nodes.Project():
            return all(isinstance(x, Ref) or can_evaluate(x) for x in node.terms.values())
        case nodes.Filter():
            return carries and can_evaluate(node.condition)
        case nodes.Sort():
            return carries and all(
                is_simple_key(x.term.type) and can_evaluate(x.term) for x in node.keys
            )
        case nodes.Distinct(keep="first"):
            return (
                carries
                and bool(node.keys)
                and all(is_simple_key(node.schema[x]) for x in node.keys)
            )
        case nodes.Aggregate():
            return can_aggregate(node)
        case nodes.Join():
            return can_join(node)
    return _only_passes_rows_on(node)


class _OpaqueTable(Table):
    """Rows in memory that pass for a file, of which only the schema and the length are known."""

    def __init__(self, source: nodes.Source) -> None:
        self.source = source

    @property
    def schema(self) -> Schema:
        return self.source.schema

    @property
    def row_count(self) -> int:
        return len(self.source.batch)

    def morsels(self, request: Request) -> Iterator[Morsel]:
        yield lambda _: self.source.batch.select(nodes.Scan(self, request).schema)


def optimise_without_sampling(plan: nodes.Plan) -> nodes.Plan:
    """The optimiser samples rows in memory, which would copy them from their device."""

    def hidden(node: nodes.Plan) -> nodes.Plan:
        return nodes.Scan(_OpaqueTable(node)) if isinstance(node, nodes.Source) else node

    def shown(node: nodes.Plan) -> nodes.Plan:
        if isinstance(node, nodes.Scan) and isinstance(node.table, _OpaqueTable):
            return nodes.Source(node.table.source.batch.select(node.schema), node.schema)
        return node

    return bottom_up(optimise(bottom_up(plan, hidden)), shown)
