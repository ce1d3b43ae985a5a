"""One real cluster of two processes. Each test process starts its own, so the tests are few."""

import os
import signal
import time
from collections import Counter

import pytest

from tabular.cluster import exchange
from tabular.cluster.connection import local_cluster
from tabular.cluster.fragments import IpcBatch
from tabular.cluster.job import Job
from tests.thresholds import set_thresholds


@pytest.fixture(scope="session")
def started_cluster():
    with local_cluster(2) as client:
        yield client


@pytest.fixture
def client(started_cluster):
    started_cluster.wait_for_workers(2, timeout=120)
    return started_cluster


@pytest.fixture
def sizes(monkeypatch):
    """Makes small inputs divide as large ones do."""
    set_thresholds(csv_split_bytes=4000, json_split_bytes=4000, tfrecord_split_bytes=4000)
    return lambda **given: monkeypatch.setattr(
        exchange, "SIZES", exchange.Sizes(least_partition=1, **given)
    )


class Watch:
    """The tasks that were submitted, by label, and the rows that came back to the client."""

    def __init__(self, client):
        self.client = client
        self.tasks = Counter()
        self.rows_received = 0
        self.kill_after = None
        self.killed = []

    def started(self, label, futures):
        self.tasks[label] += len(futures)
        if label == self.kill_after:
            self.kill_after = None
            while not all(future.done() for future in futures):
                time.sleep(0.01)
            holder, *_ = self.client.who_has(futures[:1])[futures[0].key]
            self.killed.append(pid := self.client.run(os.getpid, workers=[holder])[holder])
            os.kill(pid, signal.SIGKILL)

    def received(self, value):
        for each in value if isinstance(value, list) else [value]:
            self.rows_received += each.rows if isinstance(each, IpcBatch) else 0


@pytest.fixture
def watch(client, monkeypatch):
    watch, start, gather = Watch(client), Job.start, client.gather

    def watched_start(job, label, *arguments):
        watch.started(label, futures := start(job, label, *arguments))
        return futures

    async def watched_gather(*arguments, **named):
        outcomes = await gather(*arguments, **named)
        for outcome in outcomes:
            watch.received(outcome.value)
        return outcomes

    monkeypatch.setattr(Job, "start", watched_start)
    monkeypatch.setattr(client, "gather", watched_gather)
    return watch
