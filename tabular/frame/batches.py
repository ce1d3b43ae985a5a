"""The data loader of `batches`: an iterator that prefetches, and that can save its position."""

from __future__ import annotations

import secrets
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import asdict
from functools import partial
from itertools import chain
from typing import Any, Self

from tabular.caching import cached_property
from tabular.column import Batch
from tabular.devices import CPU
from tabular.devices.pool import parallel_stream, prefetch
from tabular.engine import execute
from tabular.engine.device.residency import batch_device
from tabular.engine.physical import planner
from tabular.errors import ComputeError, SchemaError
from tabular.formats.protocol import run_morsels
from tabular.frame.loader.fingerprint import fingerprint
from tabular.frame.loader.row_ranges import index_tables
from tabular.frame.loader.sampler import Round, Sampler, rebatch
from tabular.frame.loader.stages import (
    POSITION,
    Stages,
    is_traceable,
    positions_of,
    split_late,
    with_numbers,
)
from tabular.jit import Array
from tabular.plan import nodes
from tabular.plan.expr.base import whole_number
from tabular.plan.optimiser.rewrite import calls_user
from tabular.plan.window_terms import DRAW_PREFIX

# Gathering rows costs some Python for each column, so small batches are gathered many at a time.
_GATHERED_BYTES = 1 << 22
# A user's function may be slow, and the first batch waits for it.
_ROWS_FOR_A_FUNCTION = 256
#: It rises with any change to the order that a seed gives.
_STATE_VERSION = 1


def stream_batches(plan: nodes.Plan) -> Iterator[Batch]:
    """A plan's rows in order. Nothing runs until the first batch is asked for."""
    yield from run_morsels(execute.stream(plan))
    execute.warn_of_rejects(plan)


class Batches:
    """One pass over some rows, from `batches`. It stops its work when it is closed or dropped."""

    def __init__(
        self,
        plan: nodes.Plan,
        collate: Callable[[Batch], dict[str, Any]],
        *,
        seed: int | None,
        shard: tuple[int, int],
        ahead: int,
        resume: Mapping[str, Any] | None,
        **settings: Any,
    ) -> None:
        """A request that cannot be met fails here, before the first batch."""
        for name, least in ("size", 1), ("buffer_rows", 1), ("epoch", 0):
            settings[name] = whole_number(name, settings[name], least)
        settings |= {name: bool(settings[name]) for name in ("shuffle", "drop_last", "even")}
        is_pair = isinstance(shard, tuple | list) and len(shard) == 2
        rank, world = map(whole_number, ("rank", "world"), shard) if is_pair else (0, 0)
        if rank >= world:
            raise SchemaError(f"shard must be (rank, world) with rank < world, not {shard!r}")
        self._plan = plan
        if world > 1:
            if isinstance(plan, nodes.Source) and settings["shuffle"] and seed is None:
                raise SchemaError("shards must shuffle alike, or rows would repeat; pass one seed=")
            self._require_fixed_order("shards would overlap")
        if resume is not None and not (
            isinstance(resume, Mapping) and resume.get("version") == _STATE_VERSION
        ):
            raise SchemaError("resume= takes what state() gave, in a release with the same order")
        if seed is None:
            seed = secrets.randbits(53) if resume is None else resume.get("seed")
        sampler = Sampler(seed=whole_number("seed", seed), rank=rank, world=world, **settings)
        self._settings = {k: x for k, x in asdict(sampler).items() if k != "total"}
        self._position = 0 if resume is None else self._restore(resume)
        # This holds no reference to the iterator, which can so be dropped while a thread runs it.
        batches = _load(plan, sampler, collate, self._position, whole_number("prefetch", ahead))
        self._batches = prefetch(batches, ahead) if ahead else batches

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> dict[str, Any]:
        arrays, self._position = next(self._batches)
        return arrays

    def close(self) -> None:
        """End the pass, and wait for its threads to stop."""
        self._batches.close()

    def state(self) -> dict[str, Any]:
        """The position after the last batch given, as numbers and text, for `resume=`."""
        self._require_fixed_order("a position in them cannot be saved")
        own = {"version": _STATE_VERSION, "data": self._fingerprint, "position": self._position}
        return own | self._settings

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self._plan)

    def _restore(self, state: Mapping[str, Any]) -> int:
        self._require_fixed_order("a pass cannot be resumed")
        for name, value in self._settings.items():
            if state.get(name) != value:
                raise SchemaError(
                    f"cannot resume: the state was saved with {name}={state.get(name)!r}, "
                    f"and this pass has {name}={value!r}"
                )
        if state.get("data") != self._fingerprint:
            raise SchemaError(
                "cannot resume: the data or the query has changed since the state was saved"
            )
        return whole_number("the state's position", state.get("position"))

    def _require_fixed_order(self, or_else: str) -> None:
        if any(map(_varies_between_runs, nodes.walk_plan(self._plan))):
            raise SchemaError(
                f"this query's rows may differ in order from run to run, so {or_else}; "
                "group with maintain_order=True, sample with a seed and use hash() for random(), "
                "or write the result first"
            )


def _varies_between_runs(node: nodes.Plan) -> bool:
    if isinstance(node, nodes.Aggregate):
        return bool(node.keys) and not node.maintain_order
    if isinstance(node, nodes.Windows):
        return any(name.startswith(DRAW_PREFIX) for name in node.windows)
    return isinstance(node, nodes.Sample) and node.seed is None


def _load(
    plan: nodes.Plan,
    sampler: Sampler,
    collate: Callable[[Batch], dict[str, Any]],
    start: int,
    ahead: int,
) -> Generator[tuple[dict[str, Any], int]]:
    """Each batch from a position on, with the position after it."""
    rounds, late = _plan_rounds(plan, sampler, start)
    if ahead and sampler.shuffle and not isinstance(plan, nodes.Source):
        rounds = prefetch(rounds, 1)
    jobs = chain.from_iterable(map(partial(_gathers, late, sampler.size, start), rounds))
    rows = parallel_stream(lambda job: job(), jobs) if late.nodes else (job() for job in jobs)
    # The positions are kept aside, since cutting a column costs more than copying a small batch.
    positions, used = deque[Array](), 0

    def set_positions_aside(batch: Batch) -> Batch:
        positions.append(positions_of(batch))
        return batch.select(plan.schema)

    with execute.locating_errors(plan), closing(rounds), closing(rows):
        batches = rebatch(sampler.size, map(set_positions_aside, rows))
        if sampler.even and not sampler.drop_last:
            batches = _even_out(batches, sampler)
        for batch in batches:
            used += batch.length
            while used > len(positions[0]):
                used -= len(positions.popleft())
            if batch.length == sampler.size or not sampler.drop_last:
                yield collate(batch), positions[0].item(used - 1) + 1
    execute.warn_of_rejects(plan)


def _plan_rounds(plan: nodes.Plan, sampler: Sampler, start: int) -> tuple[Generator[Round], Stages]:
    """The rank's rows, and what is still to be done to them."""
    if isinstance(plan, nodes.Source):
        return sampler.of_frame(plan.batch), Stages([])
    frames = (node.batch for node in nodes.walk_plan(plan) if isinstance(node, nodes.Source))
    if any(batch_device(batch) not in (CPU, None) for batch in frames):
        return sampler.of_stream(plan, optimise=True), Stages([])
    plan = planner.optimise(plan)
    early, late = split_late(plan, with_filters=True)
    if tables := index_tables(early):
        stages = [node for table in tables for node in table.stages.nodes]
        if sampler.shuffle or sampler.world > 1:
            # Balancing has to trace each row that is given to one that is read.
            is_indexed = not sampler.is_balanced or all(map(is_traceable, stages))
        else:  # a position is then a row's number, and only resuming has use for an index
            is_indexed = bool(start) and all(table.stages.keeps_rows for table in tables)
        if is_indexed:
            return sampler.of_tables(tables, Stages(late), start), Stages(late)
    early, late = split_late(plan, with_filters=sampler.world == 1)
    return sampler.of_stream(early, optimise=False), Stages(late)


def _gathers(late: Stages, size: int, start: int, round: Round) -> Iterator[Callable[[], Batch]]:
    """Calls that each gather and finish some rows of a round, from the position `start` on."""
    batch, order, position = round
    step = max(_GATHERED_BYTES // max(late.row_bytes, batch.nbytes // max(len(batch), 1), 8), 1)
    if any(map(calls_user, late.nodes)):
        step = min(step, max(size, _ROWS_FOR_A_FUNCTION))
    if step > size or not late.nodes:
        step = max(step - step % size, size)

    def gather(at: int) -> Batch:
        rows = batch.slice(at, at + step) if order is None else batch.take(order[at : at + step])
        return late.run(with_numbers(rows, POSITION, position + at))

    length = len(batch if order is None else order)
    return (partial(gather, at) for at in range(max(start - position, 0), length, step))


def _even_out(batches: Iterator[Batch], sampler: Sampler) -> Iterator[Batch]:
    """A rank that is a row short, and so would be a batch short, gives its last batch as two."""
    last = next(batches, None)
    for batch in batches:
        assert last is not None
        yield last
        last = batch
    each, rest = divmod(sampler.total, sampler.world)
    if rest and (not each or sampler.size == 1):
        raise ComputeError(
            f"{sampler.total:,} rows cannot make as many batches of {sampler.size:,} or fewer for "
            f"each of {sampler.world} ranks; pass drop_last=True"
        )
    if last is not None and rest and sampler.rank >= rest and len(last) == sampler.size:
        yield last.slice(0, len(last) // 2)
        last = last.slice(len(last) // 2, len(last))
    if last is not None:
        yield last
