"""Unoptimised code for small work. It compiles about 25 times as fast, and gives the same bits."""

from __future__ import annotations

import os
from collections.abc import Callable
from time import perf_counter
from typing import Any

from tabular.jit.compiled import MachineCode
from tabular.jit.scalars import Array

#: Whether there are drafts at all. The tests run both ways.
ENABLED = os.environ.get("TABULAR_DRAFTS") != "0"
#: A call with an array of more elements is worth optimising for.
LARGEST_ARRAY = 1 << 18
#: So is a kernel whose draft has run for this long in all.
MOST_SECONDS = 0.005
# What any call costs, however good its code.
_CALL_SECONDS = 1e-5


def suits(arrays: list[Array]) -> bool:
    for array in arrays:
        if array.size > LARGEST_ARRAY:
            return False
    return ENABLED


class Draft:
    """Stands in for a kernel until optimising it would pay."""

    def __init__(self, code: MachineCode, optimise: Callable[[], MachineCode]) -> None:
        self._code, self._optimise = code, optimise
        self.interface = code.interface
        self.is_replaced = False
        self._seconds = 0.0

    def code_after(self, seconds: float, is_small: bool = True) -> MachineCode:
        """The code to run from now on, once the draft has run for this much longer."""
        self._seconds += seconds
        if not (self.is_replaced or (is_small and self._seconds <= MOST_SECONDS)):
            self._code, self.is_replaced = self._optimise(), True
        return self._code

    def run(self, words: list[Any], arrays: list[Array]) -> Any:
        if self.is_replaced or self._seconds > MOST_SECONDS or not suits(arrays):
            return self.code_after(0, is_small=False).run(words, arrays)
        started = perf_counter()
        result = self._code.run(words, arrays)
        if (seconds := perf_counter() - started) > _CALL_SECONDS:
            self._seconds += seconds - _CALL_SECONDS
        return result
