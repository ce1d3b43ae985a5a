"""Counting allocations, so that tests can hold the engine to its promises about memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

Role = Literal["input", "working", "result"]


class Allocation(NamedTuple):
    role: Role
    nbytes: int


_records: list[list[Allocation]] = []


def note_allocation(role: Role, nbytes: int) -> None:
    for record in _records:
        record.append(Allocation(role, nbytes))


@contextmanager
def counting_allocations() -> Iterator[list[Allocation]]:
    """The new memory that storages and workspaces take, on any thread, while the block runs."""
    record: list[Allocation] = []
    _records.append(record)
    try:
        yield record
    finally:
        _records[:] = [other for other in _records if other is not record]
