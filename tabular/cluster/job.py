"""The client's side of one query: it submits tasks, waits for them, and explains what fails."""

from __future__ import annotations

import asyncio
import os
import pickle
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakSet

import tabular
from tabular.cluster import ClusterChoice, worker
from tabular.cluster.connection import (
    CONNECT_SECONDS,
    connected,
    dask_distributed,
    lost_scheduler,
    wait_for_workers,
    workers_of,
)
from tabular.devices.pool import stop_if_interrupted
from tabular.errors import LimitError, SchemaError, TabularError, TabularWarning
from tabular.formats.limits import parse_size
from tabular.formats.rejects import Rejects

#: A `distributed.Future` of a `TaskOutcome`, which stays on the workers while it is referred to.
Future: TypeAlias = Any

#: How long a running query waits for a worker when all have gone.
DESERTED_SECONDS = 60.0
# The rest of a worker's memory holds the results of its tasks; Dask spills them from 60%.
_WORKING_SHARE = 0.4


class TaskCall(NamedTuple):
    """A task: `function(*values of inputs)`."""

    function: Callable[..., Any]
    inputs: Sequence[Future] = ()


@contextmanager
def job_on(
    cluster: ClusterChoice, memory_limit: int | str | None = None, device: str | None = None
) -> Iterator[Job]:
    limit = None if memory_limit is None else parse_size(memory_limit)
    with connected(cluster) as client:
        job = Job(client, limit, device)
        with job.cancelled_on_failure():
            yield job
        job.release()


class Job:
    def __init__(self, client: Any, memory_limit: int | None, device: str | None) -> None:
        self._client = client
        workers = wait_for_workers(client)
        self._check_versions()
        self.threads = sum(each.threads for each in workers)
        self.threads_of_a_worker = min(each.threads for each in workers)
        #: The most that one task can be given; 0 if the workers have no limit.
        self.worker_memory = min(each.memory for each in workers)
        shares = [(memory_limit or x.memory * _WORKING_SHARE) / x.threads for x in workers]
        self.task_memory = int(min(filter(None, shares), default=0)) or None
        self._settings = worker.JobSettings(
            os.urandom(6).hex(), worker.THIS_PROCESS, self.task_memory, device
        )
        #: Where skipped records go, by the numbers that tasks know their tables by.
        self.rejects: list[Rejects] = []
        self._stages = 0
        self._futures: WeakSet[Future] = WeakSet()
        self._warned: set[str] = set()

    def release(self) -> None:
        """Let the workers drop what they hold, which a reference cycle here would delay."""
        for future in list(self._futures):
            future.release()

    def start(self, label: str, calls: Sequence[TaskCall], threads: int = 1) -> list[Future]:
        """Submit tasks. Dask runs as many at once as a worker has threads, so each gets one."""
        if not calls:
            return []
        self._stages += 1
        # Keys are never reused, or Dask would give an old result for a file that has changed.
        keys = [(f"{label}-{self._settings.job}{self._stages:04x}", k) for k in range(len(calls))]
        pickled = [self._pickle_call(call.function, threads) for call in calls]
        with warnings.catch_warnings():
            # A frame travels in the graph so that the scheduler can give it to a second worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            inputs = [list(call.inputs) for call in calls]
            started: list[Future] = self._client.map(
                _entry(tabular.__version__), pickled, inputs, key=keys, pure=False
            )
        self._futures.update(started)
        return started

    def run(self, label: str, calls: Sequence[TaskCall], threads: int = 1) -> list[Any]:
        return self.values(self.start(label, calls, threads))

    def values(self, started: Sequence[Future]) -> list[Any]:
        """Wait for tasks, and bring their values and their diagnostics to the client."""
        outcomes = self._gather_outcomes(started) if started else []
        for outcome in outcomes:
            self._report(outcome.diagnostics)
        return [outcome.value for outcome in outcomes]

    @contextmanager
    def cancelled_on_failure(self) -> Iterator[None]:
        """After an error or Ctrl-C, none of the job's tasks is left running."""
        try:
            yield
        except BaseException:
            if pending := list(self._futures):
                self._futures.clear()
                with suppress(Exception):  # the first error is the one that explains
                    self._client.cancel(pending)
                    self._on_every_worker(worker.cancel_job, self._settings.job, on_error="ignore")
            raise

    def _pickle_call(self, function: Callable[..., Any], threads: int) -> bytes:
        import cloudpickle

        try:
            return bytes(cloudpickle.dumps((self._settings, threads, function)))
        except RecursionError:
            raise LimitError("this query has too many steps to send to a cluster") from None
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise SchemaError(
                f"cannot send this query to a cluster: {error}; "
                "a function for map_batches, and all that it refers to, must pickle"
            ) from error

    def _gather_outcomes(self, started: Sequence[Future]) -> list[worker.TaskOutcome]:
        client, distributed = self._client, dask_distributed()

        async def gather() -> list[worker.TaskOutcome]:
            outcomes: list[worker.TaskOutcome] = await client.gather(
                list(started), asynchronous=True
            )
            return outcomes

        gathering = asyncio.run_coroutine_threadsafe(gather(), client.loop.asyncio_loop)
        last_seen = time.monotonic()
        try:
            while not futures.wait([gathering], timeout=min(DESERTED_SECONDS, 2)).done:
                stop_if_interrupted()  # deep in a plan, this is not the main thread
                if workers_of(client):
                    last_seen = time.monotonic()
                elif time.monotonic() - last_seen > DESERTED_SECONDS:
                    raise TabularError("all the workers of the cluster left before the query ended")
            return gathering.result()
        except distributed.KilledWorker as error:
            raise LimitError(
                "one task ended every worker that tried it, most likely for lack of memory; "
                "give the workers more, or pass a lower memory_limit="
            ) from error
        except (futures.CancelledError, distributed.comm.CommClosedError) as error:
            raise lost_scheduler() from error

    def _report(self, diagnostics: worker.Diagnostics) -> None:
        for number, rejects in diagnostics.rejects:
            self.rejects[number].extend(rejects)
        for message in diagnostics.warnings:
            if message not in self._warned:
                self._warned.add(message)
                warnings.warn(message, TabularWarning, stacklevel=2)

    def _check_versions(self) -> None:
        found = self._on_every_worker(_entry(tabular.__version__), on_error="return")
        for answer in found.values():
            if isinstance(answer, str):
                raise TabularError(answer)

    def _on_every_worker(self, function: Callable[..., Any], *args: Any, on_error: str) -> Any:
        """A worker that is dying may not answer, which is no reason to fail or to wait long."""
        client = self._client

        async def ask() -> Any:
            return await client.run(function, *args, on_error=on_error)

        try:
            return client.sync(ask, callback_timeout=3 * CONNECT_SECONDS)
        except TimeoutError:
            return {}


def _entry(version: str) -> Callable[..., Any]:
    """The function of every task. With no call, it only says what is wrong with the worker.

    It is local, and so is pickled whole: it runs where another `tabular` is installed, or none,
    and the scheduler needs none.
    """

    def run(call: bytes | None = None, inputs: Sequence[Any] = ()) -> Any:
        import socket

        try:
            from tabular import __version__ as found
        except ImportError:
            found = ""
        if found == version:
            from tabular.cluster.worker import perform

            return call and perform(call, inputs)
        installed = f"tabular {found}" if found else "no tabular"
        fault = (
            f"a worker on {socket.gethostname()} has {installed}, but this is {version}; "
            "install the same version everywhere"
        )
        if call is None:
            return fault
        from tabular.errors import TabularError

        raise TabularError(fault)

    return run
