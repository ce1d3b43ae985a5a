"""Segmented stacks: recursion that continues on a new thread when its stack is part full.

Python counts frames for each thread, and gives each thread a C stack of its own. So a deep plan
needs neither a higher recursion limit nor a large stack. Only one of the threads runs at a time,
and shallow recursion never starts one.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Generic, ParamSpec, TypeVar

from tabular.devices.pool import call_on_new_thread, stop_if_interrupted
from tabular.errors import LimitError

P = ParamSpec("P")
T = TypeVar("T")

# Counting frames takes a walk over them, so it is done only at every few levels.
_LEVELS_PER_CHECK = 4
_UNCHECKED_LEVELS = 8
# The rest of Python's 1,000 is for what runs at the bottom, such as the compiler or an import.
_FRAMES_PER_SEGMENT = 250
_MOST_SEGMENTS = 1500
#: A chain up to this long needs no `Link`.
SHORT_CHAIN = 100


class _Segment(threading.local):
    def __init__(self) -> None:
        #: The `recursive` calls in progress on this thread. A list is quicker to update.
        self.levels = [0]
        self.number = 0
        self.to_free: list[object] = []


_segment = _Segment()


def recursive(function: Callable[P, T]) -> Callable[P, T]:
    """Let a function recurse to any depth. It must not rely on thread-local state or an RLock."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        levels = _segment.levels
        level = levels[0]
        try:
            levels[0] = level + 1
            if level >= _UNCHECKED_LEVELS and not level % _LEVELS_PER_CHECK and _is_full():
                return _call_on_new_segment(partial(function, *args, **kwargs))
            return function(*args, **kwargs)
        finally:
            levels[0] = level

    return guarded


def is_deep() -> bool:
    """Whether this call is inside more than a few `recursive` ones."""
    return _segment.levels[0] >= _UNCHECKED_LEVELS or _segment.number > 0


def _is_full() -> bool:
    stop_if_interrupted()
    try:
        sys._getframe(min(_FRAMES_PER_SEGMENT, sys.getrecursionlimit() // 4))
    except ValueError:
        return False
    return True


def _call_on_new_segment(call: Callable[[], T]) -> T:
    if (number := _segment.number + 1) > _MOST_SEGMENTS:
        raise LimitError("this query is nested too deeply")

    def run() -> T:
        _segment.number = number
        return call()

    return call_on_new_thread(run, f"tabular-stack-{number}")


class Link(Generic[T]):
    """A reference to the rest of a long chain, which frees it in a loop and not by recursion.

    Python would close a chain of generators one inside another, and 3.13 frees any chain with more
    C stack than a small thread has. An object's link must be its last attribute to be set.
    """

    def __init__(self, target: T) -> None:
        self.target = target

    def __del__(self, segment: _Segment = _segment) -> None:
        to_free = segment.to_free
        to_free.append(vars(self).pop("target"))
        if len(to_free) == 1:  # the outermost link frees what the others add
            try:
                for index, _ in enumerate(map(id, to_free)):
                    to_free[index] = None
            finally:
                to_free.clear()


class LinkedIterator(Link[Iterator[T]]):
    """One of any number of iterators, each of which pulls from the next."""

    def __iter__(self) -> Iterator[T]:
        return self

    @recursive
    def __next__(self) -> T:
        return next(self.target)
