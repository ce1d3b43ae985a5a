"""The host allocator. Large arrays are pooled, since fresh pages cost more than a pass over them.

The pool holds little more than was in use at once, and gives a block back to the system after it
has lain idle for a moment.
"""

from __future__ import annotations

import os
import threading
import time
from collections import defaultdict, deque
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from tabular.devices.pool import parallel_ranges
from tabular.errors import LimitError
from tabular.jit import Array
from tabular.jit.language import address_of
from tabular.thresholds import thresholds

_WIDEST_NUMBER = 16
_IDLE_SECONDS = 5.0
_SPARE_BYTES = 1 << 26

# By size: the blocks that nothing uses, oldest first, each with the time it was given up.
# A lease can end inside any allocation, so all changes are single calls that need no lock.
_idle: defaultdict[int, deque[tuple[float, Array]]] = defaultdict(deque)
# The bytes of new blocks for which no idle ones have been dropped yet.
_owed = [0]
_sweepers: list[threading.Thread] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_sweepers.clear)


class _Lease:
    """The base of every view of a pooled block. When the last view goes, the block is idle."""

    __slots__ = ("__array_interface__", "_block", "_home")
    _now = staticmethod(time.monotonic)  # at exit, the module's own names may be gone

    def __init__(self, block: Array, nbytes: int) -> None:
        self._block, self._home = block, _idle[len(block)]
        data = address_of(block), False
        self.__array_interface__ = {"data": data, "shape": (nbytes,), "typestr": "|u1"}

    def __del__(self) -> None:
        self._home.append((self._now(), self._block))


def empty(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """A host array with undefined contents. Every array that grows with the data starts here."""
    if type(shape) is int and _WIDEST_NUMBER * shape < thresholds.least_pooled_bytes:
        return np.empty(shape, dtype)
    dtype = np.dtype(dtype)
    nbytes = (prod(map(int, shape)) if isinstance(shape, tuple) else int(shape)) * dtype.itemsize
    # Raw bytes cannot be viewed as Python objects, nor as a dtype that has a shape of its own.
    if nbytes < thresholds.least_pooled_bytes or dtype.hasobject or dtype.shape:
        return np.empty(shape, dtype)
    array: Array = np.asarray(_Lease(_block(nbytes), nbytes)).view(dtype).reshape(shape)
    return array


def zeros(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """As `empty`, but filled with zeros."""
    array = empty(shape, dtype)
    if array.nbytes < thresholds.least_pooled_bytes:
        return np.zeros(shape, dtype)
    raw = array.reshape(-1).view(np.uint8)
    parallel_ranges(lambda start, stop: raw[64 * start : 64 * stop].fill(0), -(-len(raw) // 64))
    return array


def release(idle_seconds: float = 0.0) -> None:
    """Give back to the system the blocks that have been idle for this long."""
    deadline = time.monotonic() - idle_seconds
    for blocks in list(_idle.values()):
        try:
            while blocks[0][0] <= deadline:
                blocks.popleft()
        except IndexError:
            pass


def _rounded_up(nbytes: int) -> int:
    """Four sizes for each power of two; the pages that are rounded up are never touched."""
    step = 1 << nbytes.bit_length() - 3
    return -(-nbytes // step) * step


def _block(nbytes: int) -> Array:
    size = larger = _rounded_up(nbytes)
    # A block up to twice too large is better than pages that must be faulted in and cleared.
    while larger <= 2 * size:
        if blocks := _idle.get(larger):
            try:
                return blocks.pop()[1]
            except IndexError:  # another thread has just taken it
                pass
        larger = _rounded_up(larger + 1)
    _make_room(size)
    if not _sweepers:
        _sweepers.append(threading.Thread(target=_sweep, name="tabular-memory", daemon=True))
        _sweepers[-1].start()
    try:
        return np.empty(size, np.uint8)
    except (MemoryError, ValueError, OverflowError):
        release()
        raise LimitError(f"out of memory: cannot allocate {nbytes / 1e9:,.2f} GB") from None


def _make_room(nbytes: int) -> None:
    """Drop idle blocks of other sizes, oldest first, so that new ones add nothing to the peak."""
    idle = sum(size * len(blocks) for size, blocks in list(_idle.items()))
    _owed[0] = max(min(_owed[0] + nbytes, idle - max(_SPARE_BYTES, 4 * nbytes)), 0)
    with suppress(IndexError, ValueError):
        while True:
            oldest = min((x for x in list(_idle.values()) if x), key=lambda x: x[0][0])
            # A large block is not given up for a small one, or the two would take turns for ever.
            if len(oldest[0][1]) > 2 * _owed[0]:
                return
            _owed[0] -= len(oldest.popleft()[1])


def _sweep() -> None:
    while True:
        time.sleep(_IDLE_SECONDS / 2)
        release(_IDLE_SECONDS)
