"""The device executor: runs a device's nodes on whole batches, and hands the rest to the CPU's."""

from __future__ import annotations

import time
from typing import Any

from tabular.column import Batch
from tabular.devices import CPU, Device
from tabular.devices.stack import recursive
from tabular.engine.device.device_aggregate import aggregate
from tabular.engine.device.device_arrays import Arrays
from tabular.engine.device.device_expressions import DeviceEvaluator, passing_rows
from tabular.engine.device.device_join import join
from tabular.engine.device.device_keys import equality_words, number_groups, sort_order
from tabular.engine.device.placement import Placement, Transfer, optimise_without_sampling
from tabular.engine.device.residency import slice_batch, transfer_batch
from tabular.engine.pipeline.executor import Executor, Size
from tabular.engine.pipeline.scheduler import Profile
from tabular.plan import nodes
from tabular.plan.explain import explain as plan_text


def collect(plan: nodes.Plan, device: Device[Any], optimise: bool, memory_limit: Size) -> Batch:
    """The rows, left on the device."""
    placement = Placement(optimise_without_sampling(plan) if optimise else plan, device, device)
    return DeviceExecutor(placement, memory_limit).collect(placement.plan)


def run_device_nodes(plan: nodes.Plan, device: Device[Any], memory_limit: Size) -> nodes.Plan:
    """Run the device's part of a plan, and give what is left for the CPU to do with its rows."""
    placement = Placement(optimise_without_sampling(plan), device, CPU)
    return DeviceExecutor(placement, memory_limit).host_plan(placement.plan)


def explain(plan: nodes.Plan, device: Device[Any], analyze: bool, optimise: bool) -> str:
    placement = Placement(optimise_without_sampling(plan) if optimise else plan, device, device)
    remarks = {node: placement.remark(node) for node in nodes.walk_plan(placement.plan)}
    if analyze:
        executor = DeviceExecutor(placement, measures=True)
        executor.collect(placement.plan)
        for node, (rows, seconds) in executor.measures().items():
            remarks[node] += f"; {rows:,} rows, {1000 * seconds:.1f} ms"
    return plan_text(placement.plan, remarks)


class DeviceExecutor:
    def __init__(
        self, placement: Placement, memory_limit: Size = None, measures: bool = False
    ) -> None:
        self._placement = placement
        self._profile = Profile()
        self._cpu = Executor(placement.plan, memory_limit, self._profile if measures else None)
        self._for_cpu: dict[nodes.Plan, nodes.Plan] = {}
        self._shared: dict[nodes.Plan, Batch] = {}
        self._measured: dict[nodes.Plan, tuple[int, float]] = {}

    @recursive
    def collect(self, plan: nodes.Plan) -> Batch:
        device = self._placement.devices[plan]
        if device is CPU and not isinstance(plan, Transfer):
            return self._cpu.collect(self.host_plan(plan))
        if plan in self._shared:
            return self._shared[plan]
        inputs = [self.collect(each) for each in plan.inputs]
        started = time.perf_counter()
        with device.active():
            batch = _apply(Arrays(device), plan, *inputs)
        self._measured[plan] = len(batch), time.perf_counter() - started
        if isinstance(plan, nodes.Shared):
            self._shared[plan] = batch
        return batch

    def measures(self) -> dict[nodes.Plan, tuple[int, float]]:
        """Each node's rows and seconds."""
        on_cpu = {
            plan: (self._profile.rows[twin], self._profile.seconds.get(twin, 0))
            for plan, twin in self._for_cpu.items()
            if twin in self._profile.rows
        }
        return on_cpu | self._measured

    @recursive
    def host_plan(self, plan: nodes.Plan) -> nodes.Plan:
        """A plan on the CPU, with the rows that come from a device as its sources."""
        if plan not in self._for_cpu:
            if isinstance(plan, Transfer):
                self._for_cpu[plan] = nodes.Source(self.collect(plan), plan.schema)
            else:
                self._for_cpu[plan] = plan.map_inputs(self.host_plan)
        return self._for_cpu[plan]


def _apply(arrays: Arrays, plan: nodes.Plan, *inputs: Batch) -> Batch:
    if isinstance(plan, nodes.Source):
        return plan.batch
    batch = inputs[0]
    terms = DeviceEvaluator(arrays, batch)
    match plan:
        case Transfer():
            return transfer_batch(batch, arrays.device)
        case nodes.Shared():
            return batch
        case nodes.Project():
            return Batch({name: terms.column(x) for name, x in plan.terms.items()}, len(batch))
        case nodes.Filter():
            rows = passing_rows(arrays, batch, plan.condition)
            return arrays.take_rows(batch.select(plan.schema), rows)
        case nodes.Sort():
            order = sort_order(arrays, [terms.column(key.term) for key in plan.keys], plan.keys)
            return arrays.take_rows(batch, order[: plan.limit])
        case nodes.Slice():
            return slice_batch(batch, *plan.bounds(len(batch)))
        case nodes.Distinct():
            words = equality_words(arrays, [batch[name] for name in plan.keys])
            return arrays.take_rows(batch, number_groups(arrays, words).first_rows)
        case nodes.Aggregate():
            return aggregate(arrays, batch, plan)
        case nodes.Join():
            return join(arrays, batch, inputs[1], plan)
    raise TypeError(f"no device runs {plan}")
