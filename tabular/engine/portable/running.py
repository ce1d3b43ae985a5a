"""The ways to run a plan that involves a device."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tabular.column import Batch
from tabular.devices import CPU, Device
from tabular.engine.portable.executor import DeviceExecutor
from tabular.engine.portable.placement import Placement, optimised_unseen
from tabular.formats.protocol import Piece
from tabular.plan import nodes
from tabular.plan.explain import explain as plan_text


def collect(plan: nodes.Plan, device: Device[Any], optimise: bool) -> Batch:
    """The rows, left on the device."""
    placement = Placement(optimised_unseen(plan) if optimise else plan, device, device)
    return DeviceExecutor(placement).collect(placement.plan)


def stream(plan: nodes.Plan, device: Device[Any]) -> Iterator[Piece]:
    """The rows, brought to the host."""
    placement = Placement(optimised_unseen(plan), device, CPU)
    return DeviceExecutor(placement).stream(placement.plan)


def explain(plan: nodes.Plan, device: Device[Any], analyze: bool, optimise: bool) -> str:
    placement = Placement(optimised_unseen(plan) if optimise else plan, device, device)
    remarks = {node: placement.remark(node) for node in nodes.walk_plan(placement.plan)}
    if analyze:
        executor = DeviceExecutor(placement, measures=True)
        executor.collect(placement.plan)
        for node, (rows, seconds) in executor.measures().items():
            remarks[node] += f"; {rows:,} rows, {1000 * seconds:.1f} ms"
    return plan_text(placement.plan, remarks)
