"""What surrounds every task on a worker: its threads, its warnings, and the means to stop it."""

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
class Remarks:
    """What a task has to tell the client, whoever gets its value."""

    warnings: list[str] = field(default_factory=list)
    #: The skipped records, by the number that the client gave their table.
    rejects: list[tuple[int, list[Reject]]] = field(default_factory=list)


class TaskOutcome:
    __slots__ = ("remarks", "value")

    def __init__(self, value: Any, remarks: Remarks) -> None:
        self.value, self.remarks = value, remarks

    def __sizeof__(self) -> int:
        """Dask places and spills results by their size."""
        values = self.value if isinstance(self.value, list) else [self.value]
        return sum(getattr(value, "nbytes", 64) for value in values)


class _Task(NamedTuple):
    terms: JobSettings
    remarks: Remarks
    inputs: Sequence[TaskOutcome]


_task: ContextVar[_Task] = ContextVar("task")
_running: list[str] = []
_abandoned: deque[str] = deque(maxlen=256)


def perform(call: bytes, inputs: Sequence[TaskOutcome]) -> TaskOutcome:
    """Run a pickled call on the values of its inputs."""
    try:
        terms, threads, function = pickle.loads(call)
    except ImportError as error:
        raise TabularError(f"a worker cannot import what this query uses: {error}") from error
    if terms.client != THIS_PROCESS:
        _pass_on_warnings()
    remarks = Remarks()
    outer = _task.set(_Task(terms, remarks, inputs))
    _running.append(terms.job)
    try:
        _stop_if_abandoned()
        with using_threads(threads):
            return TaskOutcome(function(*(each.value for each in inputs)), remarks)
    finally:
        _running.remove(terms.job)
        _task.reset(outer)


def terms() -> JobSettings:
    return _task.get().terms


def remarks() -> Remarks:
    return _task.get().remarks


def repeat_remarks() -> None:
    """Tell the client what the inputs had to say, since it will not fetch them."""
    task = _task.get()
    for each in task.inputs:
        task.remarks.warnings += each.remarks.warnings
        task.remarks.rejects += each.remarks.rejects


def until_abandoned(items: Iterable[T]) -> Iterator[T]:
    """Dask cannot interrupt a task, so a long one looks up between its items."""
    for item in items:
        _stop_if_abandoned()
        yield item


def _stop_if_abandoned() -> None:
    if terms().job in _abandoned:
        raise TabularError("the query was cancelled")


async def abandon(job: str) -> None:
    """Stop a job's tasks here, and return once they touch its files no more."""
    _abandoned.append(job)
    deadline = time.monotonic() + _STOPPING_SECONDS
    while job in _running and time.monotonic() < deadline:
        await asyncio.sleep(0.01)


@cache
def _pass_on_warnings() -> None:
    """`catch_warnings` would mix up the tasks of a worker's threads."""
    show: Callable[..., None] = warnings.showwarning

    def note(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, TabularWarning) and (task := _task.get(None)):
            task.remarks.warnings.append(str(message))
        else:
            show(message, category, *place, **more)

    warnings.simplefilter("always", TabularWarning)
    warnings.showwarning = note
