"""The one thread pool.

Whoever waits for tasks also runs them. So the pool needs one thread fewer than it has to use, and
parallel work inside parallel work neither deadlocks nor starts more threads.
"""

from __future__ import annotations

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, Generic, TypeVar, cast

from tabular.errors import LimitError, TabularError
from tabular.thresholds import thresholds

T = TypeVar("T")
R = TypeVar("R")

# A kernel cannot be interrupted, so Ctrl-C has to wait for this many elements.
_LARGEST_SHARE = 1 << 21
# Waking a thread costs more than a small batch, so `prefetch` makes items for this long at a time.
_TURN_SECONDS = 0.002


class _Nesting(threading.local):
    """How many tasks this thread is inside."""

    depth = 0


_nesting = _Nesting()


class _Abandoned(KeyboardInterrupt):
    """Ends a task whose result nobody wants, since Ctrl-C reaches only the main thread."""


#: Shared by the tasks of one outermost call, at any depth. Ctrl-C leaves a mark in it.
_interruptions: ContextVar[list[bool] | None] = ContextVar("interruptions", default=None)


def stop_if_interrupted() -> None:
    if _interruptions.get():
        raise _Abandoned


class _Task(Generic[R]):
    """A call that runs once, on the first thread to claim it."""

    def __init__(self, call: Callable[[], R]) -> None:
        self._unclaimed = [partial(copy_context().run, call)]
        self._outcome: R | None = None
        self._error: BaseException | None = None
        self._running = threading.Lock()
        self._running.acquire()

    def _claim(self) -> Callable[[], R] | None:
        try:
            return self._unclaimed.pop()
        except IndexError:
            return None

    def run(self) -> None:
        if call := self._claim():
            _nesting.depth += 1
            try:
                self._outcome = call()
            except BaseException as error:
                self._error = error
                if isinstance(error, KeyboardInterrupt) and not isinstance(error, _Abandoned):
                    raise
            finally:
                _nesting.depth -= 1
                self._running.release()

    def is_done(self) -> bool:
        return not self._running.locked()

    def result(self) -> R:
        with self._running:
            # The queue may hold this task for a while yet, and must not keep its result alive.
            outcome, error, self._outcome, self._error = self._outcome, self._error, None, None
        if error is not None:
            raise error
        return cast(R, outcome)

    def cancel(self) -> None:
        """Make sure that the call is not running, and never will."""
        if self._claim():
            self._running.release()
        with self._running:
            self._outcome = self._error = None


class _Pool:
    def __init__(self, size: int) -> None:
        self.size = size
        self._queue: SimpleQueue[_Task[Any] | None] = SimpleQueue()
        self._unstarted = list(range(1, size))
        self.idle = set(self._unstarted)

    def submit(self, call: Callable[[], R]) -> _Task[R]:
        task = _Task(call)
        self._queue.put(task)
        if self._unstarted:
            self._start_worker()
        return task

    def _start_worker(self) -> None:
        try:
            number = self._unstarted.pop()
        except IndexError:  # another thread started the last one
            return
        threading.Thread(
            target=self._work, args=[number], name=f"tabular-{number}", daemon=True
        ).start()

    def _work(self, number: int) -> None:
        while task := self._queue.get():
            self.idle.discard(number)
            task.run()
            self.idle.add(number)

    def close(self) -> None:
        for _ in range(self.size):
            self._queue.put(None)


_pools: list[_Pool] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)


def _pool() -> _Pool:
    if not _pools:
        _pools.append(_Pool(_configured_threads()))
    return _pools[-1]


def _configured_threads() -> int:
    if setting := os.environ.get("TABULAR_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise TabularError(f"TABULAR_THREADS must be a positive whole number, not {setting!r}")
        return int(setting)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_count() -> int:
    """How many threads work at once: `TABULAR_THREADS`, or the CPUs this process may use."""
    return _pool().size


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Run the whole process on a pool of another size for a while, to test or to measure."""
    _pools.append(pool := _Pool(count))
    try:
        yield
    finally:
        _pools.remove(pool)
        pool.close()


def parallel_stream(
    function: Callable[[T], R], items: Iterable[T], ahead: int | None = None
) -> Generator[R, None, None]:
    """`map(function, items)` in order, computing at most `ahead` results before they are taken.

    The first error in order is raised. Once the generator ends or is closed, no call is running.
    """
    pool, waiting = _pool(), iter(items)
    if pool.size == 1:
        yield from map(function, waiting)
        return
    tasks: deque[_Task[R]] = deque()
    if (interruptions := _interruptions.get()) is None:
        interruptions = []

    def call(item: T) -> R:
        _interruptions.set(interruptions)
        return function(item)

    try:
        while True:
            stop_if_interrupted()
            for item in islice(waiting, (ahead or 2 * pool.size) - len(tasks)):
                tasks.append(pool.submit(partial(call, item)))
            if not tasks:
                return
            for task in tasks:
                if tasks[0].is_done():
                    break
                task.run()
            yield tasks[0].result()
            tasks.popleft()
    except KeyboardInterrupt:
        interruptions.append(True)
        raise
    finally:
        for task in reversed(tasks):
            task.cancel()


def call_on_new_thread(call: Callable[[], R], name: str) -> R:
    """Wait for a call that has a stack of its own, and that Ctrl-C reaches as it does a task."""
    if (interruptions := _interruptions.get()) is None:
        interruptions = []

    def run() -> R:
        _interruptions.set(interruptions)
        return call()

    task = _Task(run)
    thread = threading.Thread(target=task.run, name=name, daemon=True)
    try:
        try:
            thread.start()
        except RuntimeError as error:
            raise LimitError(f"this query is nested too deeply: {error}") from None
        # On Windows, Ctrl-C does not end a wait.
        while threading.current_thread() is threading.main_thread() and not task.is_done():
            thread.join(0.1)
        return task.result()
    except KeyboardInterrupt:
        interruptions.append(True)
        raise
    finally:
        task.cancel()


def prefetch(items: Generator[T], depth: int) -> Generator[T]:
    """The items, which a thread of their own makes at most `depth` turns before they are taken.

    A turn makes one item, or several if they are quick. Once the generator ends or is closed, or
    the program exits, that thread has stopped.
    """
    # An item comes in a list, to be popped so that nothing here keeps it alive. None ends a turn.
    ready: SimpleQueue[list[T] | BaseException | None] = SimpleQueue()
    room, stopping = threading.Semaphore(depth), list[bool]()
    consumer = threading.current_thread()

    def produce() -> None:
        _interruptions.set(stopping)
        try:
            with closing(items):
                while room.acquire() and not stopping:
                    end = monotonic() + _TURN_SECONDS
                    while (made := list(islice(items, 1))) and monotonic() < end:
                        ready.put(made)
                    ready.put(None)
                    ready.put(made)
        except BaseException as error:
            ready.put(error)

    def stop() -> None:
        stopping.append(True)
        if thread.is_alive():
            room.release()
            # The garbage collector may call this on a thread that the producer is waiting for.
            here = threading.current_thread()
            if here is consumer or not here.name.startswith("tabular-"):
                thread.join()

    thread = threading.Thread(
        target=copy_context().run, args=[produce], name="tabular-prefetch", daemon=True
    )
    atexit.register(stop)
    try:
        thread.start()
        while True:
            stop_if_interrupted()
            try:
                made = ready.get(timeout=0.1)  # on Windows, Ctrl-C does not end a wait
            except Empty:
                if thread.is_alive() or not ready.empty():
                    continue
                raise TabularError(
                    "this iterator was started before a fork; make it after"
                ) from None
            if made is None:
                room.release()
            elif isinstance(made, BaseException):
                raise made
            elif made:
                yield made.pop()
            else:
                return
    finally:
        atexit.unregister(stop)
        stop()


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`list(map(function, items))`, on all threads."""
    listed = list(items)
    if len(listed) < 2:
        return list(map(function, listed))
    return list(parallel_stream(function, listed, ahead=16 * thread_count()))


def parallel_fold(
    start: Callable[[], R], step: Callable[[R, T], object], items: Iterable[T]
) -> list[R]:
    """Feed the items to one state per thread, and return the states; none if there are no items.

    Each state sees its items in their order. Of several errors, the earliest item's is raised.
    """
    if isinstance(items, list) and len(items) == 1:
        step(state := start(), items[0])
        return [state]
    numbered, taking = enumerate(items), threading.Lock()
    errors: dict[int, BaseException] = {}

    def take() -> tuple[int, T] | None:
        with taking:
            return None if errors else next(numbered, None)

    def fold(_: int) -> list[R]:
        states: list[R] = []
        number = -1
        try:
            while taken := take():
                number, item = taken
                states = states or [start()]
                step(states[0], item)
        except BaseException as error:
            errors[number] = error
            if isinstance(error, KeyboardInterrupt):
                raise
        return states

    states = [state for lane in parallel_map(fold, range(thread_count())) for state in lane]
    if errors:
        raise errors[min(errors)]
    return states


def split_range(size: int, cost: int = 1) -> list[tuple[int, int]]:
    """`range(size)` cut into shares for the pool, where an item touches `cost` elements."""
    work = size * cost
    if work < 2 * thresholds.least_task_work:
        return [(0, size)]
    pool = _pool()
    # Inside a task, small shares are of use only if there is a thread to take them.
    takers = len(pool.idle) if _nesting.depth else pool.size
    share = min(max(work // (4 * takers or 1), thresholds.least_task_work), _LARGEST_SHARE)
    step = max(share // cost, 1)
    return [(start, min(start + step, size)) for start in range(0, size, step)]


def parallel_ranges(function: Callable[[int, int], R], size: int, cost: int = 1) -> list[R]:
    """`function(start, stop)` for each share of `range(size)`, in order."""
    stop_if_interrupted()
    if size * cost < 2 * thresholds.least_task_work:
        return [function(0, size)]
    return parallel_map(lambda share: function(*share), split_range(size, cost))
