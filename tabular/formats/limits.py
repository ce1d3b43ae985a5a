"""Resource limits on what a file may ask for, and the check against free memory."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from math import isfinite
from numbers import Real
from pathlib import Path

from tabular.devices.system_memory import available_memory, installed_memory
from tabular.errors import LimitError, SchemaError

_UNITS = {"nesting": "levels of nesting", "columns": "columns", "record_bytes": "bytes in a record"}
_UNITS |= {"recursion_steps": "steps", "recursion_rows": "rows", "partitions": "partitions or more"}
# Asking the system takes longer than allocating this much.
_ALWAYS_FITS = 32 << 20
_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
_SIZE = re.compile(
    r"(?P<number>\d+(?:\.\d*)?|\.\d+) *(?P<prefix>[kmgt]?)(?P<binary>(?<=[kmgt])i)?b?", re.I | re.A
)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Input past one of these gets a `LimitError`. Pass `limits=tb.Limits(...)` to raise them."""

    nesting: int = 128
    columns: int = 100_000
    record_bytes: int = 2 << 30
    #: Of one recursive CTE.
    recursion_steps: int = 50_000
    recursion_rows: int = 20_000_000
    #: The folders of one partitioned write.
    partitions: int = 10_000

    def check(self, limit: str, found: int, where: str) -> None:
        """Raise if `found` is past the limit of that name. `where` names the file and the place."""
        if found > (allowed := getattr(self, limit)):
            raise LimitError(
                f"{where}: {found:,} {_UNITS[limit]}, but the limit is {allowed:,}; "
                f"raise it with limits=tb.Limits({limit}=...)"
            )


def check_fits_memory(nbytes: int, where: str) -> None:
    """Raise before a size that a file declares is allocated. `where` names the file and place."""
    if nbytes > _ALWAYS_FITS and nbytes > (free := free_memory()):
        raise LimitError(
            f"{where}: this needs {nbytes / 1e9:,.2f} GB of memory, but {free / 1e9:,.2f} GB is "
            "free; read fewer columns or rows, or stream it with scan()"
        )


def parse_size(size: int | str) -> int:
    """The bytes of a memory limit.

    >>> parse_size("1.5GB"), parse_size("64 MiB"), parse_size(4096)
    (1500000000, 67108864, 4096)
    """
    nbytes = 0
    if isinstance(size, str) and (found := _SIZE.fullmatch(size.strip())):
        base = 1024 if found["binary"] else 1000
        nbytes = int(float(found["number"]) * base ** " kmgt".index(found["prefix"].lower() or " "))
    elif isinstance(size, Real) and not isinstance(size, bool) and isfinite(size):
        nbytes = int(size)
    if nbytes < 1:
        raise SchemaError(f"a memory limit is a size such as '500MB' or '2GiB', not {size!r}")
    return nbytes


def default_memory_limit() -> int:
    """Half of what this process may use, which leaves room for results and for other programs."""
    return min(_ceilings()) // 2


def free_memory() -> int:
    """The bytes that this process can still get, within its container."""
    free = [available_memory()]
    # Cached file pages count as used but are given back, so only the rest is taken off.
    for allowed, folder in _control_groups():
        used = _number_in(folder / "memory.stat", "(?:anon|total_rss)")
        free.append(max(allowed - (used or 0), 0))
    return min(free)


def _ceilings() -> Iterator[int]:
    yield installed_memory()
    yield from (allowed for allowed, _ in _control_groups())
    if sys.platform != "win32":
        import resource

        caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        yield from (cap for cap in caps if cap > 0)


@cache
def _control_groups() -> list[tuple[int, Path]]:
    """The limit and the folder of this process's cgroup and of each above it that has a limit."""
    own = dict(re.findall(r"^\d+:([^:]*):/(.*)$", _text_of(_PROC / "self/cgroup"), re.MULTILINE))
    found = []
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        group = Path(own.get(controller, ""))
        for folder in (_CGROUPS / controller / each for each in (group, *group.parents)):
            if (allowed := _number_in(folder / name)) is not None:
                found.append((allowed, folder))
    return found


def _number_in(path: Path, label: str = "") -> int | None:
    found = re.search(rf"^{label}\s*(\d+)", _text_of(path), re.MULTILINE)
    return int(found[1]) if found else None


def _text_of(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
