"""The cluster's entry points: collect or write a plan's rows."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from tabular.cluster.exchange import DaskExchange
from tabular.cluster.fragment_planner import FragmentPlanner
from tabular.cluster.fragments import Fragment, make_task
from tabular.cluster.job import Job
from tabular.cluster.shard_writer import WriteSpec, write_files
from tabular.column import Batch
from tabular.engine.physical import planner
from tabular.formats.commit.output import Output
from tabular.formats.commit.targets import Files
from tabular.formats.commit.verify import verify_rows
from tabular.formats.commit.write_rows import checked_names, write_output
from tabular.formats.protocol import given_morsel
from tabular.formats.storage.file import File
from tabular.plan import nodes


def collect(job: Job, plan: nodes.Plan, optimise: bool = True) -> Batch:
    plan = planner.optimise(plan) if optimise else plan
    fragments = FragmentPlanner(DaskExchange(job), plan).fragments(plan)
    results = job.run("result", [make_task(x) for x in fragments])
    return Batch.concat([result.batch() for result in results])


def write(
    job: Job,
    plan: nodes.Plan,
    output: Output,
    *,
    shards: int | None = None,
    sources: Sequence[File] = (),
    verify: bool = False,
) -> int:
    """Write all the rows or none, and give their number."""
    names = checked_names(output, shards, sources)
    schema, plan, exchange = plan.schema, planner.optimise(plan), DaskExchange(job)
    if not isinstance(output.destination, Files):  # only the client has this pipe or file object
        fragments = FragmentPlanner(exchange, plan).fragments(plan)
        morsels = map(given_morsel, _stream_results(job, fragments))
        check = partial(verify_rows, _stream_results(job, fragments), schema, output=output)
        return write_output(morsels, schema, output, before_publishing=check if verify else None)
    # The tasks end before their folder is removed.
    with output.shared_staging(names) as staging, job.cancelled_on_failure():
        rows = write_files(exchange, plan, names, WriteSpec(output, staging, schema, verify))
    return rows


def _stream_results(job: Job, fragments: Sequence[Fragment]) -> Iterator[Batch]:
    """The fragments in order. The workers run only a little ahead of the reader."""
    waiting, started = iter(fragments), deque[Any]()
    while True:
        more = islice(waiting, 2 * job.threads - len(started))
        started += job.start("result", [make_task(x) for x in more])
        if not started:
            return
        yield job.values([started.popleft()])[0].batch()
