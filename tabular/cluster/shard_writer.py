"""Writing a plan's rows from the workers, as shards of equal length or as one file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from tabular.cluster.distributed_sort import cut
from tabular.cluster.exchange import Exchange, each
from tabular.cluster.fragment_planner import Divider
from tabular.cluster.fragments import Fragment, call_on, check_same_count, morsels_of
from tabular.cluster.scans import end_to_end, no_rows, split_scan, stored_bytes
from tabular.column import Schema
from tabular.devices.stack import recursive
from tabular.errors import FormatError
from tabular.formats.commit.output import Output
from tabular.formats.commit.staging import SharedStaging
from tabular.formats.commit.verify import verify_rows
from tabular.formats.commit.write_rows import shard_lengths, write_file, write_morsels
from tabular.formats.protocol import Morsel, Request, Table, run_morsels
from tabular.formats.read import open_dataset
from tabular.formats.storage.stores import shown_url
from tabular.plan import nodes
from tabular.plan.terms import Ref

# Two shards both read the part in which they meet, so parts are much smaller than shards.
_PARTS_IN_A_SHARD = 16


class Writing(NamedTuple):
    """What a worker needs in order to write any one of the files."""

    output: Output
    staging: SharedStaging
    schema: Schema
    verify: bool


def write_files(
    exchange: Exchange, plan: nodes.Plan, names: Sequence[str], writing: Writing
) -> int:
    """Stage the files, and give their number of rows.

    Rows that are only copied are read by the task that writes them. Others pass through Arrow
    files in the staging folder, which tell their number, and which a writer can stream.
    """
    job, is_one_file = exchange.job, len(names) == 1
    parts = _copied_parts(exchange, plan, 1 if is_one_file else _PARTS_IN_A_SHARD * len(names))
    counts = [_known_rows(part) for part in parts]
    if not parts or (None in counts and not is_one_file):
        parts = Divider(exchange, plan).parts(plan)
        if len(parts) > 1 or writing.verify or not is_one_file:
            parts = _set_down(exchange, parts, writing)
        counts = [_known_rows(part) for part in parts]
    if is_one_file:
        call = call_on(end_to_end(parts), partial(_write, writing, names[0], None))
        # It is the only task, and so may have all of its worker's threads.
        return sum(job.run("write", [call], job.threads_of_a_worker))
    known = [count or 0 for count in counts]
    edges = pairwise(accumulate(shard_lengths(sum(known), len(names)), initial=0))
    calls = []
    for name, (start, stop) in zip(names, edges, strict=True):
        shard = end_to_end(cut(parts, known, start, stop) or [no_rows(plan)])
        calls.append(call_on(shard, partial(_write, writing, name, stop - start)))
    return sum(job.run("write", calls))


@recursive
def _copied_parts(exchange: Exchange, plan: nodes.Plan, count: int) -> list[Fragment]:
    """The parts of a plan that only picks columns from files; none for any other."""
    if isinstance(plan, nodes.Scan):
        about_bytes = max(stored_bytes(plan) // count, exchange.sizes.least_part // 4, 1)
        return split_scan(exchange.job, plan, about_bytes)
    if isinstance(plan, nodes.Project) and all(isinstance(x, Ref) for x in plan.terms.values()):
        return each(plan, _copied_parts(exchange, plan.input, count))
    return []


@recursive
def _known_rows(part: Fragment) -> int | None:
    if isinstance(part, nodes.Project):
        return _known_rows(part.input)
    return part.table.row_count if isinstance(part, nodes.Scan) else None


def _set_down(exchange: Exchange, parts: Sequence[Fragment], writing: Writing) -> list[Fragment]:
    places = [writing.staging.scratch(f"rows-{k}.arrow") for k in range(len(parts))]
    options = writing.output.storage_options
    calls = [
        call_on(part, partial(_write_scratch, writing.output, place))
        for part, place in zip(parts, places, strict=True)
    ]
    counts = exchange.job.run("rows", calls)
    return [
        nodes.Scan(_Scratch(place, options, Schema(writing.schema), count))
        for place, count in zip(places, counts, strict=True)
    ]


class _Scratch(Table):
    """A file that only the workers open."""

    def __init__(
        self, place: str, options: Mapping[str, Any] | None, schema: Schema, rows: int
    ) -> None:
        self._place, self._options, self._schema, self._rows = place, options, schema, rows

    @property
    def schema(self) -> Schema:
        return self._schema

    @property
    def row_count(self) -> int:
        return self._rows

    def morsels(self, request: Request) -> Iterator[Morsel]:
        table = open_dataset(self._place, format="arrow", storage_options=self._options)
        check_same_count(table.row_count or 0, self._rows)
        yield from table.morsels(request)


def _write_scratch(output: Output, place: str, plan: nodes.Plan) -> int:
    options = output.storage_options
    try:
        return write_morsels(morsels_of(plan), Schema(plan.schema), place, storage_options=options)
    except FormatError as error:
        if error.path != shown_url(place):
            raise
        raise FormatError(output.name, f"on a worker, {error.reason}") from error


def _write(writing: Writing, name: str, expected: int | None, plan: nodes.Plan) -> int:
    output, staging, schema, verify = writing
    with staging.attempt(name) as path:
        rows = write_file(morsels_of(plan), schema, path, output.format, output.options)
        if expected is not None:
            check_same_count(rows, expected)
        if verify:
            verify_rows(run_morsels(morsels_of(plan)), schema, [path], output)
    return rows
