"""The memory manager of one query: its budget, each operator's quota, and spilling within that."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple
from weakref import ref

from tabular.column import Batch
from tabular.devices.pool import thread_count
from tabular.engine.partitioning import sort_by_partition
from tabular.engine.spill.buffering import (
    Rows,
    concat_and_release,
    footprint,
    rebuffer,
    split_batches,
)
from tabular.engine.spill.spill_files import SpilledPartition, SpillFile
from tabular.errors import TabularWarning
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import Morsel
from tabular.jit import Array
from tabular.thresholds import thresholds

# Each chunk costs some Python, which a smaller one would not repay.
_CHUNK_BYTES = 3 << 17
_MOST_PARTITIONS = 256
_LARGEST_MORSEL_BYTES = 1 << 26


class MemoryBudget:
    """An operator gets what those before it in its pipeline do not hold."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._held: list[int] = []
        self._files: list[ref[SpillFile]] = []

    def quota(self) -> Quota:
        room = max(self.limit - sum(self._held), self.limit // 8)
        # Work takes its input twice while that is put together, then its keys and its output.
        return Quota(self, max(room // 4, thresholds.spill_least_buffer_bytes))

    def reserve_during(self, nbytes: int, morsels: Iterator[Morsel]) -> Iterator[Morsel]:
        """The same morsels, with so much memory set aside from now until the last is taken."""
        self._held.append(nbytes)

        def released() -> Iterator[Morsel]:
            yield from morsels
            self._held.remove(nbytes)

        return released()

    @contextmanager
    def reserve(self, nbytes: int) -> Iterator[None]:
        """Set memory aside from the operators that start inside this block."""
        self._held.append(nbytes)
        try:
            yield
        finally:
            self._held.remove(nbytes)

    def reserve_for_query(self, nbytes: int) -> None:
        """Set memory aside for the rest of the query."""
        self._held.append(nbytes)

    def new_file(self) -> SpillFile:
        self._files.append(ref(file := SpillFile()))
        return file

    def close(self) -> None:
        for reference in self._files:
            if (file := reference()) is not None:
                file.close()

    def collect_whole(self, rows: Rows, need: str) -> Batch:
        """Rows that cannot be split, even if they are past the limit. `need` says who asks."""
        if isinstance(rows, Batch):
            return rows
        held: deque[Batch] = deque()
        total = 0
        for batch in rows:
            held.append(batch)
            total += footprint(batch)
            if total > self.limit:
                check_fits_memory(total, need)
        if total > max(self.limit, 4 * thresholds.spill_least_buffer_bytes):
            warnings.warn(
                f"{need} needs {total / 1e6:,.1f} MB of rows in memory at once, which is past the "
                f"memory limit of {self.limit / 1e6:,.1f} MB",
                TabularWarning,
                stacklevel=1,
            )
        return concat_and_release(held)


class Quota(NamedTuple):
    """One operator's memory. It may work on rows with a footprint of `buffer_bytes` at once."""

    budget: MemoryBudget
    buffer_bytes: int

    @property
    def morsel_bytes(self) -> int:
        """The footprint of the rows that one thread may work on while the others do the same."""
        return min(2 * self.buffer_bytes // min(5 * thread_count(), 64), _LARGEST_MORSEL_BYTES)

    @property
    def round_bytes(self) -> int:
        """The rows that a pipeline may gather before it hands them on."""
        return min(self.morsel_bytes, _LARGEST_MORSEL_BYTES // 4) * thread_count()

    @property
    def partition_count(self) -> int:
        chunks = self.buffer_bytes // _CHUNK_BYTES
        return min(max(chunks, thresholds.spill_least_partitions), _MOST_PARTITIONS)

    def spill_partitions(
        self, batches: Iterator[Batch], choose: Callable[[Batch], Array], count: int
    ) -> list[SpilledPartition]:
        """Write each row to the partition, of `count`, that is chosen for it."""
        file = self.budget.new_file()
        partitions = [SpilledPartition(file, self.morsel_bytes // 4) for _ in range(count)]

        def write(buffer: Batch) -> None:
            arranged, spans = sort_by_partition(buffer, choose(buffer), count)
            used = [k for k, (start, stop) in enumerate(spans) if start < stop]
            for k, chunk in zip(used, file.write(arranged, [spans[k] for k in used]), strict=True):
                partitions[k].add(chunk)

        # A loop's variable would hold one buffer while the next is made.
        deque(map(write, self.rebuffer(batches)), maxlen=0)
        return partitions

    def rebuffer(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        # Larger buffers than this gain nothing, and miss the cache more.
        return rebuffer(batches, min(self.buffer_bytes, 2 * _MOST_PARTITIONS * _CHUNK_BYTES))

    def spill(self, batches: Iterator[Batch]) -> SpilledPartition:
        partition = SpilledPartition(self.budget.new_file(), self.morsel_bytes)
        for batch in split_batches(batches, self.morsel_bytes):
            partition.append(batch)
        return partition

    def reserve_for_reading(self, morsels: Iterator[Morsel]) -> Iterator[Morsel]:
        """The morsels of a spilled operator, which need memory of their own as they run."""
        return self.budget.reserve_during(2 * self.buffer_bytes, morsels)
