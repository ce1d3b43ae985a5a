"""`Workspace`: the scratch buffers that one thread reuses from batch to batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from math import prod
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from tabular.devices.cpu import empty
from tabular.errors import ComputeError
from tabular.jit import Array
from tabular.jit.kernels import CHECKED
from tabular.memory.accounting import note_allocation
from tabular.memory.storage import Storage

T = TypeVar("T")
Role = Literal["input", "working"]

# As a float this is a huge number, and as an offset or an index it is out of range.
_POISON = 0xFB

# By the id of each block that is on loan: the storages that have been laid over it.
_borrowers: dict[int, list[Storage]] = {}


class _Loan(NamedTuple):
    role: Role
    block: Array
    lent: Array


class Workspace:
    """Lends buffers by role: an `input` is filled from a file, a `working` one by a kernel.

    Both come back when the innermost `scope` ends. A `result` is new memory that outlives it.
    After the scope a lent array refuses writes, and a tensor or a column made from it raises
    `ComputeError` at any use. In checked mode its contents are also overwritten with junk.
    """

    def __init__(self) -> None:
        self.allocations = 0
        self._free: dict[Role, list[Array]] = {"input": [], "working": []}
        self._scopes: list[list[_Loan]] = []

    def scope(self) -> AbstractContextManager[None]:
        return self

    def __enter__(self) -> None:
        self._scopes.append([])

    def __exit__(self, *_: object) -> None:
        for loan in self._scopes.pop():
            self._take_back(loan)

    def attempt(self, work: Callable[[], T | None]) -> T | None:
        """Run work that may give None. If it does, its buffers come back at once."""
        with self.scope():
            if (result := work()) is not None:
                self._scopes[-2] += self._scopes[-1]
                self._scopes[-1] = []
        return result

    def input(self, nbytes: int) -> Array:
        return self._lend("input", nbytes, np.dtype(np.uint8))

    def working(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self._lend("working", shape, np.dtype(dtype))

    def result(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        array = empty(shape, dtype)
        note_allocation("result", array.nbytes)
        return array

    def trim(self, nbytes: int) -> None:
        """Free the largest idle buffers until those of each role take at most `nbytes`."""
        for free in self._free.values():
            free.sort(key=len)
            while sum(map(len, free)) > nbytes:
                free.pop()

    def _lend(self, role: Role, shape: int | tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        if not self._scopes:
            raise ComputeError(f"a {role} buffer was asked for outside a workspace scope")
        nbytes = int(prod(shape) if isinstance(shape, tuple) else shape) * dtype.itemsize
        free = self._free[role]
        fitting = [position for position, block in enumerate(free) if len(block) >= nbytes]
        if fitting:
            block = free.pop(min(fitting, key=lambda position: len(free[position])))
        else:
            # Rounding up lets the next, slightly larger batch reuse the block.
            block = empty(1 << max(nbytes - 1, 63).bit_length(), np.uint8)
            self.allocations += 1
            note_allocation(role, len(block))
        lent: Array = np.ndarray(shape, dtype, block)
        _borrowers[id(lent.base)] = []
        self._scopes[-1].append(_Loan(role, block, lent))
        return lent

    def _take_back(self, loan: _Loan) -> None:
        for storage in _borrowers.pop(id(loan.lent.base)):
            storage.expire()
        loan.lent.flags.writeable = False
        if CHECKED:
            loan.block[: loan.lent.nbytes] = _POISON
        self._free[loan.role].append(loan.block)


class WorkspacePool:
    """A workspace for each of the tasks that run at once, whichever threads they are on."""

    def __init__(self) -> None:
        self._idle: list[Workspace] = []

    @contextmanager
    def borrow(self) -> Iterator[Workspace]:
        """A workspace inside a scope."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace()
        with workspace.scope():
            yield workspace
        self._idle.append(workspace)


def expire_with_loan(storage: Storage, array: Array) -> None:
    """If `array` is on loan from a workspace, make the storage over it end with the loan."""
    borrowers = _borrowers.get(id(array.base))
    if borrowers is not None:
        borrowers.append(storage)
