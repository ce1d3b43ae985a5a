"""The worker's side of a task: its threads, the warnings that it reports, and cancellation."""

from __future__ import annotations

import asyncio
import os
import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, TypeVar

from tabular.devices.pool import using_threads
from tabular.errors import TabularError, TabularWarning
from tabular.formats.rejects import Reject

T = TypeVar("T")

#: Tells a worker that is a thread of the client from one in a process of its own.
THIS_PROCESS = os.urandom(8)
_STOPPING_SECONDS = 10


class JobSettings(NamedTuple):
    """What all the tasks of a job run under. `memory_limit` is for one task."""

    job: str
    client: bytes
    memory_limit: int | None
    device: str | None


@dataclass
class Diagnostics:
    """What a task has to tell the client, whoever gets its value."""

    warnings: list[str] = field(default_factory=list)
    #: The skipped records, by the number that the client gave their table.
    rejects: list[tuple[int, list[Reject]]] = field(default_factory=list)


class TaskOutcome:
    __slots__ = ("diagnostics", "value")

    def __init__(self, value: Any, diagnostics: Diagnostics) -> None:
        self.value, self.diagnostics = value, diagnostics

    def __sizeof__(self) -> int:
        """Dask places and spills results by their size."""
        values = self.value if isinstance(self.value, list) else [self.value]
        return sum(getattr(value, "nbytes", 64) for value in values)


class _Task(NamedTuple):
    settings: JobSettings
    diagnostics: Diagnostics
    inputs: Sequence[TaskOutcome]


_task: ContextVar[_Task] = ContextVar("task")
_running: list[str] = []
_cancelled: deque[str] = deque(maxlen=256)


def perform(call: bytes, inputs: Sequence[TaskOutcome]) -> TaskOutcome:
    """Run a pickled call on the values of its inputs."""
    try:
        settings, threads, function = pickle.loads(call)
    except ImportError as error:
        raise TabularError(f"a worker cannot import what this query uses: {error}") from error
    if settings.client != THIS_PROCESS:
        _pass_on_warnings()
    diagnostics = Diagnostics()
    outer = _task.set(_Task(settings, diagnostics, inputs))
    _running.append(settings.job)
    try:
        _stop_if_cancelled()
        with using_threads(threads):
            return TaskOutcome(function(*(each.value for each in inputs)), diagnostics)
    finally:
        _running.remove(settings.job)
        _task.reset(outer)


def settings() -> JobSettings:
    return _task.get().settings


def diagnostics() -> Diagnostics:
    return _task.get().diagnostics


def forward_diagnostics() -> None:
    """Tell the client what the inputs had to say, since it will not fetch them."""
    task = _task.get()
    for each in task.inputs:
        task.diagnostics.warnings += each.diagnostics.warnings
        task.diagnostics.rejects += each.diagnostics.rejects


def until_cancelled(items: Iterable[T]) -> Iterator[T]:
    """Dask cannot interrupt a task, so a long one looks up between its items."""
    for item in items:
        _stop_if_cancelled()
        yield item


def _stop_if_cancelled() -> None:
    if settings().job in _cancelled:
        raise TabularError("the query was cancelled")


async def cancel_job(job: str) -> None:
    """Stop a job's tasks here, and return once they touch its files no more."""
    _cancelled.append(job)
    deadline = time.monotonic() + _STOPPING_SECONDS
    while job in _running and time.monotonic() < deadline:
        await asyncio.sleep(0.01)


@cache
def _pass_on_warnings() -> None:
    """`catch_warnings` would mix up the tasks of a worker's threads."""
    show: Callable[..., None] = warnings.showwarning

    def note(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, TabularWarning) and (task := _task.get(None)):
            task.diagnostics.warnings.append(str(message))
        else:
            show(message, category, *place, **more)

    warnings.simplefilter("always", TabularWarning)
    warnings.showwarning = note
