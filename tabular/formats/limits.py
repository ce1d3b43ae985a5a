"""Limits on what a file may ask of us."""

from __future__ import annotations

from dataclasses import dataclass

from tabular.errors import LimitError

_UNITS = {"nesting": "levels of nesting", "columns": "columns", "record_bytes": "bytes in a record"}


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
