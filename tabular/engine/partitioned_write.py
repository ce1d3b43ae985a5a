"""The partitioned file sink: a file for each distinct key, in Hive's `key=value` folders.

Rows that outgrow a buffer wait in a spill file, so one output file is open at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import TypeAlias

from tabular.column import Batch, Schema, types
from tabular.column.to_python import to_python
from tabular.engine.keys.group_ids import arrange, number_groups
from tabular.engine.keys.normalisation import numeric_key
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.engine.pipeline.morsels import map_morsels, morsels_of
from tabular.engine.spill.buffering import footprint
from tabular.engine.spill.spill_files import SpilledPartition, SpillFile
from tabular.formats.commit.partitioned_output import PartitionedOutput
from tabular.formats.commit.write_rows import write_file
from tabular.formats.limits import parse_size
from tabular.formats.protocol import Morsel, run_morsels
from tabular.formats.scan.hive_partitions import Labels
from tabular.formats.storage.file import File
from tabular.plan import calls
from tabular.plan.terms import Ref
from tabular.progress import Progress

Rows: TypeAlias = Callable[[], Iterator[Morsel]]

_BUFFER_BYTES = 64 << 20
# The buffer is joined, then put in order, and then encoded; the query needs room too.
_BUFFERS_IN_A_LIMIT = 8


def write_partitions(
    morsels: Iterator[Morsel],
    schema: Schema,
    output: PartitionedOutput,
    sources: Sequence[File] = (),
    memory_limit: int | str | None = None,
    verify: bool = False,
) -> int:
    """Write all the rows or none, and give their number."""
    output.check(schema, sources)
    most = _BUFFER_BYTES
    if memory_limit is not None:
        most = min(most, parse_size(memory_limit) // _BUFFERS_IN_A_LIMIT)
    rows = 0
    with Progress(f"Writing {output.name}"), output.tree() as tree, closing(SpillFile()) as spill:
        parts = _partition(morsels, output, spill, most)
        stored = output.stored_schema(schema, list(parts))
        # With no rows, one file still says what the columns are.
        for labels, read in (parts or {(): lambda: iter(())}).items():
            own = partial(_select, read, stored)
            with output.partition_file(tree, labels) as path:
                rows += write_file(own(), stored, path, output.format, output.options)
                if verify:
                    from tabular.formats.commit.verify import verify_rows

                    verify_rows(run_morsels(own()), stored, [path], output)
    return rows


def _select(read: Rows, schema: Schema) -> Iterator[Morsel]:
    return map_morsels(read(), lambda batch: batch.select(schema))


def _partition(
    morsels: Iterator[Morsel], output: PartitionedOutput, spill: SpillFile, most: int
) -> dict[Labels, Rows]:
    spilled: dict[Labels, SpilledPartition] = {}
    for batch, is_last in _fill_buffers(morsels, most):
        groups, firsts = number_groups([numeric_key(batch[x]) for x in output.keys], len(batch))
        output.limits.check("partitions", groups.size, output.name)
        texts = [calls.cast(Ref(batch[x].type, x), types.string) for x in output.keys]
        keys = batch.select(output.keys).take(firsts)
        labels = list(zip(*map(to_python, evaluate(texts, keys)), strict=True))
        starts, order = arrange(groups)
        batch, spans = batch.take(order), list(pairwise(starts.tolist()))
        if is_last and not spilled:
            pairs = zip(labels, spans, strict=True)
            return {label: partial(morsels_of, batch.slice(*span)) for label, span in pairs}
        output.limits.check("partitions", len(spilled.keys() | labels), output.name)
        for label, chunk in zip(labels, spill.write(batch, spans), strict=True):
            spilled.setdefault(label, SpilledPartition(spill, most)).add(chunk)
    return {label: partial(part.morsels, most // 8) for label, part in spilled.items()}


def _fill_buffers(morsels: Iterator[Morsel], most: int) -> Iterator[tuple[Batch, bool]]:
    """The rows in batches of about so many bytes, and whether each is the last."""
    held: list[Batch] = []
    size = 0
    with closing(run_morsels(morsels)) as batches:
        for batch in filter(len, batches):
            if size >= most:
                held, size = [Batch.concat(held)], 0
                yield held.pop(), False
            held.append(batch)
            size += footprint(batch)
    if held:
        held = [Batch.concat(held)]
        yield held.pop(), True
