"""Buffers that one thread reuses from batch to batch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any, Literal

import numpy as np

from tabular.devices.cpu import empty
from tabular.errors import ComputeError
from tabular.jit import Array

Role = Literal["input", "working"]


class Workspace:
    """Lends buffers by role: an `input` is filled from a file, a `working` one by a kernel.

    Both come back when the innermost `scope` ends. A `result` is new memory that outlives it.
    """

    def __init__(self) -> None:
        self.allocations = 0
        self._free: dict[Role, list[Array]] = {"input": [], "working": []}
        self._scopes: list[list[tuple[Role, Array]]] = []

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._scopes.append([])
        try:
            yield
        finally:
            for role, block in self._scopes.pop():
                self._free[role].append(block)

    def input(self, nbytes: int) -> Array:
        return self._lend("input", nbytes)

    def working(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        count = shape if isinstance(shape, int) else prod(shape)
        return np.ndarray(shape, dtype, self._lend("working", count * np.dtype(dtype).itemsize))

    def result(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return empty(shape, dtype)

    def _lend(self, role: Role, nbytes: int) -> Array:
        if not self._scopes:
            raise ComputeError(f"a {role} buffer was asked for outside a workspace scope")
        free = self._free[role]
        fitting = [position for position, block in enumerate(free) if len(block) >= nbytes]
        if fitting:
            block = free.pop(min(fitting, key=lambda position: len(free[position])))
        else:
            # Rounding up lets the next, slightly larger batch reuse the block.
            block = empty(1 << max(nbytes - 1, 63).bit_length(), np.uint8)
            self.allocations += 1
        self._scopes[-1].append((role, block))
        return block[:nbytes]
