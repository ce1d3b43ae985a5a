"""The distributed writer: workers write shards of equal length, or one file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from tabular.cluster.exchange import DaskExchange
from tabular.cluster.fragment_planner import FragmentPlanner
from tabular.cluster.fragments import (
    Fragment,
    check_same_count,
    make_task,
    map_fragments,
    slice_fragments,
    stream_fragment,
)
from tabular.cluster.scans import split_scan, stored_bytes, union_all
from tabular.column import Schema
from tabular.devices.stack import recursive
from tabular.errors import FormatError
from tabular.formats.commit.output import Output, SharedStaging
from tabular.formats.commit.verify import verify_rows
from tabular.formats.commit.write_rows import shard_lengths, write_file, write_morsels
from tabular.formats.protocol import Morsel, Request, Table, run_morsels
from tabular.formats.read import open_dataset
from tabular.formats.storage.stores import shown_url
from tabular.plan import nodes
from tabular.plan.terms import Ref

# Two shards both read the fragment in which they meet, so fragments are much smaller than shards.
_FRAGMENTS_PER_SHARD = 16


class WriteSpec(NamedTuple):
    """What a worker needs in order to write any one of the files."""

    output: Output
    staging: SharedStaging
    schema: Schema
    verify: bool


def write_files(
    exchange: DaskExchange, plan: nodes.Plan, names: Sequence[str], spec: WriteSpec
) -> int:
    """Stage the files, and give their number of rows.

    Rows that are only copied are read by the task that writes them. Others pass through Arrow
    files in the staging folder, which tell their number, and which a writer can stream.
    """
    job, is_one_file = exchange.job, len(names) == 1
    wanted = 1 if is_one_file else _FRAGMENTS_PER_SHARD * len(names)
    fragments = _copy_only_fragments(exchange, plan, wanted)
    counts = [_known_rows(x) for x in fragments]
    if not fragments or (None in counts and not is_one_file):
        fragments = FragmentPlanner(exchange, plan).fragments(plan)
        if len(fragments) > 1 or spec.verify or not is_one_file:
            fragments = _stage_rows(exchange, fragments, spec)
        counts = [_known_rows(x) for x in fragments]
    if is_one_file:
        call = make_task(union_all(fragments), partial(_write, spec, names[0], None))
        # It is the only task, and so may have all of its worker's threads.
        return sum(job.run("write", [call], job.threads_of_a_worker))
    known = [count or 0 for count in counts]
    edges = pairwise(accumulate(shard_lengths(sum(known), len(names)), initial=0))
    calls = []
    for name, (start, stop) in zip(names, edges, strict=True):
        shard = union_all(
            slice_fragments(fragments, known, start, stop) or [nodes.empty_source(plan.schema)]
        )
        calls.append(make_task(shard, partial(_write, spec, name, stop - start)))
    return sum(job.run("write", calls))


@recursive
def _copy_only_fragments(exchange: DaskExchange, plan: nodes.Plan, count: int) -> list[Fragment]:
    """The fragments of a plan that only picks columns from files; none for any other."""
    if isinstance(plan, nodes.Scan):
        about_bytes = max(stored_bytes(plan) // count, exchange.sizes.least_partition // 4, 1)
        return split_scan(exchange.job, plan, about_bytes)
    if isinstance(plan, nodes.Project) and all(isinstance(x, Ref) for x in plan.terms.values()):
        return map_fragments(plan, _copy_only_fragments(exchange, plan.input, count))
    return []


@recursive
def _known_rows(fragment: Fragment) -> int | None:
    if isinstance(fragment, nodes.Project):
        return _known_rows(fragment.input)
    return fragment.table.row_count if isinstance(fragment, nodes.Scan) else None


def _stage_rows(
    exchange: DaskExchange, fragments: Sequence[Fragment], spec: WriteSpec
) -> list[Fragment]:
    places = [spec.staging.scratch(f"rows-{k}.arrow") for k in range(len(fragments))]
    options = spec.output.storage_options
    calls = [
        make_task(x, partial(_write_scratch, spec.output, place))
        for x, place in zip(fragments, places, strict=True)
    ]
    counts = exchange.job.run("rows", calls)
    return [
        nodes.Scan(_Scratch(place, options, Schema(spec.schema), count))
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
    schema, options = Schema(plan.schema), output.storage_options
    try:
        return write_morsels(stream_fragment(plan), schema, place, storage_options=options)
    except FormatError as error:
        if error.path != shown_url(place):
            raise
        raise FormatError(output.name, f"on a worker, {error.reason}") from error


def _write(spec: WriteSpec, name: str, expected: int | None, plan: nodes.Plan) -> int:
    output, staging, schema, verify = spec
    with staging.attempt(name) as path:
        rows = write_file(stream_fragment(plan), schema, path, output.format, output.options)
        if expected is not None:
            check_same_count(rows, expected)
        if verify:
            verify_rows(run_morsels(stream_fragment(plan)), schema, [path], output)
    return rows
