"""`Storage`: a block of bytes with a copy on each device that has used it, synchronised lazily."""

from __future__ import annotations

import os
import threading
from typing import Any, TypeVar

from tabular.devices import CPU, Device
from tabular.errors import ComputeError
from tabular.memory.accounting import note_allocation

ArrayT = TypeVar("ArrayT")

# Threads that read one stale storage must not each give it a buffer.
_transferring = threading.RLock()


def _renew_lock() -> None:
    """A child forked during a transfer would wait for a thread that it does not have."""
    global _transferring
    _transferring = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class Storage:
    """Knows which of its copies are current, and transfers only to one that is stale.

    `shared_on` is the device whose copy someone else can write. Each transfer copies it afresh.
    """

    __slots__ = ("__weakref__", "_copies", "current", "nbytes", "shared_on")

    def __init__(
        self, device: Device[ArrayT], buffer: ArrayT, nbytes: int, shared: bool = False
    ) -> None:
        self._copies: dict[Device[Any], Any] = {device: buffer}
        self.current: set[Device[Any]] = {device}
        self.nbytes = nbytes
        self.shared_on: Device[Any] | None = device if shared else None

    @classmethod
    def allocate(cls, nbytes: int, device: Device[Any]) -> Storage:
        note_allocation("result", nbytes)
        return cls(device, device.allocate(nbytes), nbytes)

    def read(self, device: Device[ArrayT]) -> ArrayT:
        """The flat bytes on `device`, brought up to date."""
        if device not in self.current:
            with _transferring:
                if device not in self.current:
                    self._refresh(device)
        buffer: ArrayT = self._copies[device]
        return buffer

    def write(self, device: Device[ArrayT]) -> ArrayT:
        """As `read`, and every other copy becomes stale."""
        buffer = self.read(device)
        self.current = {device}
        return buffer

    def expire(self) -> None:
        """Give up memory that was only on loan. Any later use is an error."""
        self._copies, self.current = {}, set()

    def _refresh(self, device: Device[Any]) -> None:
        if not self.current:
            raise ComputeError(
                "a workspace's buffer was used after its scope ended; "
                "whatever outlives the scope must be allocated as a result"
            )
        if device not in self._copies:
            self._copies[device] = device.allocate(self.nbytes)
        if device is CPU:
            holder = next(iter(self.current))
            holder.copy_to_host(self._copies[holder], self._copies[CPU])
        else:
            device.copy_from_host(self.read(CPU), self._copies[device])
        if self.shared_on is None:
            self.current = {device, *self.current}
        elif self.shared_on is device:
            self.current = {device}
