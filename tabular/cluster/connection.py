"""Connecting to a Dask cluster, or starting a local one."""

from __future__ import annotations

import asyncio
import logging
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from tabular.cluster import ClusterChoice
from tabular.devices.pool import thread_count
from tabular.errors import SchemaError, TabularError

CONNECT_SECONDS = 5.0
#: How long a cluster may take to get its first worker.
STARTING_SECONDS = 10.0


class Worker(NamedTuple):
    threads: int
    #: In bytes; 0 if it has no limit.
    memory: int


def dask_distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise TabularError(
            "running on a cluster needs Dask; in a clone of tabular, run pip install '.[cluster]'"
        ) from None
    return distributed


@contextmanager
def connected(cluster: ClusterChoice) -> Iterator[Any]:
    """A client. The caller's own is left open."""
    distributed = dask_distributed()
    if isinstance(cluster, distributed.Client):
        if cluster.asynchronous:
            raise SchemaError("cluster= needs a blocking Client, not an asynchronous one")
        if cluster.status != "running":
            raise TabularError(f"the Dask client is {cluster.status}; connect a new one")
        yield cluster
        return
    address = getattr(cluster, "scheduler_address", cluster)
    if not isinstance(address, str) or ":" not in address:
        raise SchemaError(
            "cluster= takes a distributed.Client, or a scheduler's address such as "
            f"'tcp://host:8786', not {cluster!r}"
        )
    try:
        if isinstance(cluster, str):
            _check_handshake(address)
        client = distributed.Client(
            cluster, timeout=CONNECT_SECONDS, set_as_default=False, name="tabular"
        )
    except ValueError as error:
        raise SchemaError(f"{address!r} is not the address of a scheduler: {error}") from None
    except (OSError, RuntimeError) as error:
        raise TabularError(
            f"cannot reach a Dask scheduler at {address} within {CONNECT_SECONDS:g} s; "
            "check the address, and that `dask scheduler` runs there"
        ) from error
    try:
        yield client
    finally:
        client.close()


def _check_handshake(address: str) -> None:
    """A client would wait for ever at a port that accepts a connection and says nothing."""
    distributed = dask_distributed()
    security = distributed.Security().get_connection_args("client")

    async def greet() -> None:
        greeting = distributed.comm.connect(address, CONNECT_SECONDS, **security)
        await (await asyncio.wait_for(greeting, CONNECT_SECONDS)).close()

    with ThreadPoolExecutor(1) as thread:  # this one may have an event loop, as in a notebook
        if error := thread.submit(asyncio.run, greet()).exception():
            if type(error) is ValueError:  # the address does not parse
                raise error
            raise ConnectionError(address) from error


def workers_of(client: Any) -> list[Worker]:
    """The workers at this moment."""
    try:
        if client.status == "running":
            known = client.sync(client.scheduler.identity, n_workers=-1)["workers"].values()
            return [Worker(each["nthreads"], each["memory_limit"] or 0) for each in known]
    except (OSError, RuntimeError, AttributeError) as error:
        raise lost_scheduler() from error
    raise lost_scheduler()


def wait_for_workers(client: Any) -> list[Worker]:
    """At least one worker."""
    deadline = time.monotonic() + STARTING_SECONDS
    while not (workers := workers_of(client)):
        if time.monotonic() > deadline:
            address = client.scheduler.address
            raise TabularError(
                f"the cluster at {address} has no workers; start one with: dask worker {address}"
            )
        time.sleep(0.1)
    return workers


def lost_scheduler() -> TabularError:
    return TabularError("the connection to the Dask scheduler was lost, or it cancelled the work")


@contextmanager
def local_cluster(workers: int | None = None) -> Iterator[Any]:
    """The client of a quiet cluster on loopback: by default, a one-thread process for each CPU."""
    distributed = dask_distributed()
    import dask

    with ExitStack() as started:
        # Dask's profiler wakes a hundred times a second, and only its dashboard would show it.
        with (
            _block_interrupts(),
            dask.config.set({"distributed.worker.profile.enabled": False}),
        ):
            cluster = distributed.LocalCluster(
                n_workers=workers or thread_count(),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                # Even with no dashboard a scheduler serves HTTP, by default on every interface.
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL + 1,
            )
            started.enter_context(cluster)
        yield started.enter_context(distributed.Client(cluster, set_as_default=False))


@contextmanager
def _block_interrupts() -> Iterator[None]:
    """A terminal sends Ctrl-C to the workers too. Those started in here never see it."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # starting it later would let the signal through again
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
