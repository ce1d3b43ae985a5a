"""How much physical memory the machine has, and how much of it is available."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from contextlib import suppress
from pathlib import Path


def installed_memory() -> int:
    if sys.platform == "win32":
        return _windows_memory()[0]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def available_memory() -> int:
    """What can be had without swapping. macOS makes room by compressing, so there it is all."""
    if sys.platform == "win32":
        return _windows_memory()[1]
    with suppress(OSError):
        if found := re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text()):
            return 1024 * int(found[1])
    return installed_memory()


if sys.platform == "win32":

    def _windows_memory() -> tuple[int, int]:
        # A MEMORYSTATUSEX is eight words: its own size, the total, what is available, and more.
        status = (ctypes.c_uint64 * 8)(64)
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            raise ctypes.WinError()
        return status[1], status[2]
