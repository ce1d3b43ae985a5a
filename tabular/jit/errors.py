"""What can go wrong in compiling or running a kernel."""

from __future__ import annotations

import linecache
from typing import NamedTuple

from tabular.errors import ComputeError, TabularError


class SourceLine(NamedTuple):
    """A line of a kernel's source."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        return f'  File "{self.file}", line {self.line}, in {self.function}\n    {text}'


class KernelCompileError(TabularError):
    """A kernel steps outside the subset, or its types do not fit. Shows each inlined call."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.places: list[SourceLine] = []

    def __str__(self) -> str:
        return "\n".join([self.reason, *map(str, reversed(self.places))])


class KernelFault(ComputeError):
    """A running kernel failed an `assert` or a bounds check.

    `details` start with the int64s that the `assert` gave after its text.
    """

    def __init__(self, reason: str, place: SourceLine, details: tuple[int, ...] = ()) -> None:
        super().__init__(reason, place, details)
        self.details = details
        self.reason = reason
        self.place = place

    def __str__(self) -> str:
        return f"{self.reason}\n{self.place}"
