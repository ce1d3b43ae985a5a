"""Limits on what a file may ask of us."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from tabular.errors import LimitError

_UNITS = {"nesting": "levels of nesting", "columns": "columns", "record_bytes": "bytes in a record"}
# Asking the system takes longer than allocating this much.
_ALWAYS_FITS = 32 << 20


@dataclass(frozen=True)
class Limits:
    """Input past one of these gets a `LimitError`. Pass `limits=tb.Limits(...)` to raise them."""

    nesting: int = 128
    columns: int = 100_000
    record_bytes: int = 2 << 30

    def check(self, limit: str, found: int, where: str) -> None:
        """Raise if `found` is past the limit of that name. `where` names the file and the place."""
        if found > (allowed := getattr(self, limit)):
            raise LimitError(
                f"{where}: {found:,} {_UNITS[limit]}, but the limit is {allowed:,}; "
                f"raise it with limits=tb.Limits({limit}=...)"
            )


def check_fits_memory(nbytes: int, where: str) -> None:
    """Raise before a size that a file declares is allocated. `where` names the file and place."""
    if nbytes > _ALWAYS_FITS and (free := free_memory()) is not None and nbytes > free:
        raise LimitError(
            f"{where}: this needs {nbytes / 1e9:,.2f} GB of memory, but {free / 1e9:,.2f} GB is "
            "free; read fewer columns or rows, or stream it with scan()"
        )


def free_memory() -> int | None:
    """The bytes that this process can still get, within its container; None if unknown."""
    known = [free for free in (_free_in_system(), _free_in_container()) if free is not None]
    return min(known, default=None)


def _free_in_system() -> int | None:
    if (kilobytes := _number_in("/proc/meminfo", "MemAvailable:")) is not None:
        return kilobytes * 1024
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return None


def _free_in_container() -> int | None:
    # Cached file pages count as used but are given back, so only the rest is taken off.
    for limit, usage, label in (
        ("memory.max", "memory.stat", "anon"),
        ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
    ):
        if (allowed := _number_in(f"/sys/fs/cgroup/{limit}")) is not None:
            return max(allowed - (_number_in(f"/sys/fs/cgroup/{usage}", label) or 0), 0)
    return None


def _number_in(path: str, label: str = "") -> int | None:
    try:
        found = re.search(rf"^{label}\s*(\d+)", Path(path).read_text(), re.MULTILINE)
    except OSError:
        return None
    return int(found[1]) if found else None
