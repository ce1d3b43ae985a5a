"""The batch sampler of `Frame.batches`: sharding, shuffling and batch size."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tabular.column import Batch
from tabular.engine import execute
from tabular.errors import SchemaError
from tabular.formats.protocol import run_morsels
from tabular.plan import nodes
from tabular.plan.expr.base import whole_number

# Gathering rows costs some Python for each column, so small batches are gathered many at a time.
_GATHERED_BYTES = 1 << 22


def stream_batches(plan: nodes.Plan) -> Iterator[Batch]:
    """A plan's rows in order. Nothing runs until the first batch is asked for."""
    yield from run_morsels(execute.stream(plan))
    execute.warn_of_rejects(plan)


@dataclass(frozen=True)
class BatchSampler:
    """Deals rows round the shards as cards are dealt, so that their counts differ by one at most.

    With `drop_last` an incomplete round is left out, and every shard has as many batches.
    """

    size: int
    shuffle: bool
    seed: int | None
    shard: tuple[int, int]
    drop_last: bool
    buffer_rows: int

    def __post_init__(self) -> None:
        for name in ("size", "buffer_rows"):
            if not whole_number(name, getattr(self, name)):
                raise SchemaError(f"{name} must be at least 1")
        if self.seed is not None:
            whole_number("seed", self.seed)
        is_pair = isinstance(self.shard, tuple | list) and len(self.shard) == 2
        rank, world = map(whole_number, ("rank", "world"), self.shard) if is_pair else (0, 0)
        if rank >= world:
            raise SchemaError(f"shard must be (rank, world) with rank < world, not {self.shard!r}")

    def batches(self, plan: nodes.Plan) -> Iterator[Batch]:
        """This shard's batches. A request that cannot be met fails here, before the first."""
        if self.shard[1] > 1:
            self._check_shards_agree(plan)
        if isinstance(plan, nodes.Source):
            rows = self._of_memory(plan.batch)
        else:
            rows = self._of_stream(stream_batches(plan))
            rows = self._through_buffer(rows) if self.shuffle else rows
        batches = rebatch(self.size, rows)
        return (batch for batch in batches if len(batch) == self.size or not self.drop_last)

    def _check_shards_agree(self, plan: nodes.Plan) -> None:
        """Each shard runs the plan for itself, and all must see the rows in one order."""
        if isinstance(plan, nodes.Source) and self.shuffle and self.seed is None:
            raise SchemaError("shards must shuffle alike, or rows would repeat; pass one seed=")
        if any(map(_varies_between_runs, nodes.walk_plan(plan))):
            raise SchemaError(
                "this query's rows may differ in order from run to run, so shards would overlap; "
                "group with maintain_order=True and sample with a seed, or write the result first"
            )

    def _of_memory(self, batch: Batch) -> Iterator[Batch]:
        (rank, world), length = self.shard, len(batch)
        if world == 1 and not self.shuffle:
            yield batch
            return
        order = np.arange(length)
        if self.shuffle:
            np.random.default_rng(self.seed).shuffle(order)
        mine = order[rank : length - length % world * self.drop_last : world].copy()
        step = self.size * (1 + _GATHERED_BYTES * length // (self.size * batch.nbytes + 1))
        for start in range(0, len(mine), step):
            yield batch.take(mine[start : start + step])

    def _of_stream(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        rank, world = self.shard
        if world == 1:
            yield from batches
            return
        for batch in rebatch(self.size * world, batches):
            if len(batch) == self.size * world or not self.drop_last:
                yield batch.take(np.arange(rank, len(batch), world))

    def _through_buffer(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Fills the buffer, gives a random half of it, and fills it again."""
        random = np.random.default_rng(None if self.seed is None else [self.seed, self.shard[0]])
        half = -(-self.buffer_rows // 2)
        held: Batch | None = None
        for batch in rebatch(half, batches):
            if held is None:
                held = batch
                continue
            both = Batch.concat([held, batch])
            order = random.permutation(len(both))
            held = both.take(order[:half])
            yield both.take(order[half:])
        if held is not None:
            yield held.take(random.permutation(len(held)))


def _varies_between_runs(node: nodes.Plan) -> bool:
    if isinstance(node, nodes.Aggregate):
        return bool(node.keys) and not node.maintain_order
    return isinstance(node, nodes.Sample) and node.seed is None


def rebatch(size: int, batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same rows in batches of `size`, of which the last may be short."""
    waiting: list[Batch] = []
    count = 0
    for batch in batches:
        start = 0
        while start < len(batch):
            waiting.append(part := batch.slice(start, start + size - count))
            start, count = start + len(part), count + len(part)
            if count == size:
                yield Batch.concat(waiting)
                waiting, count = [], 0
    if waiting:
        yield Batch.concat(waiting)
