"""The ways to run a plan that involves a device."""

from __future__ import annotations

from typing import Any

from tabular.column import Batch
from tabular.devices import CPU, Device
from tabular.engine.device.device_executor import DeviceExecutor
from tabular.engine.device.placement import Placement, optimised_unseen
from tabular.engine.spill import Size
from tabular.plan import nodes
from tabular.plan.explain import explain as plan_text


def collect(plan: nodes.Plan, device: Device[Any], optimise: bool, memory_limit: Size) -> Batch:
    """The rows, left on the device."""
    placement = Placement(optimised_unseen(plan) if optimise else plan, device, device)
    return DeviceExecutor(placement, memory_limit).collect(placement.plan)


def rest_on_host(plan: nodes.Plan, device: Device[Any], memory_limit: Size) -> nodes.Plan:
    """Run the device's part of a plan, and give what is left for the CPU to do with its rows."""
    placement = Placement(optimised_unseen(plan), device, CPU)
    return DeviceExecutor(placement, memory_limit).handed_over(placement.plan)


def explain(plan: nodes.Plan, device: Device[Any], analyze: bool, optimise: bool) -> str:
    placement = Placement(optimised_unseen(plan) if optimise else plan, device, device)
    remarks = {node: placement.remark(node) for node in nodes.walk_plan(placement.plan)}
    if analyze:
        executor = DeviceExecutor(placement, measures=True)
        executor.collect(placement.plan)
        for node, (rows, seconds) in executor.measures().items():
            remarks[node] += f"; {rows:,} rows, {1000 * seconds:.1f} ms"
    return plan_text(placement.plan, remarks)
