"""A fork-safe lock, for what outlives one query."""

from __future__ import annotations

import os
import threading


class ProcessLock:
    """Free in a forked child, where the thread that held it does not exist.

    So what it guards must be usable at every moment: compute first, and assign last.
    """

    def __init__(self) -> None:
        self._by_process: dict[int, threading.Lock] = {}

    def __enter__(self) -> None:
        self._by_process.setdefault(os.getpid(), threading.Lock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._by_process[os.getpid()].release()
