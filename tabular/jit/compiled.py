"""A kernel after compiling: how to call it, and the loaded machine code."""

from __future__ import annotations

import ctypes
import struct
from typing import TYPE_CHECKING, Any, NamedTuple

from tabular.jit.errors import KernelCompileError, KernelFault, SourceLine
from tabular.jit.scalars import Array

if TYPE_CHECKING:
    from tabular.jit.backend import Library

#: A report starts with the number of the failed check, or 0, and some numbers about it.
FAULT_WORDS = 8

#: Every NumPy array object keeps its data pointer just after the object header.
DATA_POINTER_OFFSET = object.__basicsize__

# ctypes releases the GIL around a call through CFUNCTYPE.
_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)


class Interface(NamedTuple):
    """What a caller needs to know about compiled code. Plain data, so that JSON can cache it."""

    argument_codes: str
    result_codes: str
    returns_tuple: bool
    written_arrays: list[int]
    faults: list[tuple[str, SourceLine]]

    def fault(self, number: int, *details: int) -> KernelFault:
        """The error for the first words of a report."""
        message, place = self.faults[number - 1]
        reason = message.format(*details) if "{}" in message else message
        return KernelFault(reason, SourceLine(*place), details)


class Ptx(NamedTuple):
    """A kernel for an NVIDIA GPU. Its last parameter is a zeroed report of `FAULT_WORDS` words."""

    text: str
    symbol: str
    interface: Interface


class MachineCode:
    """A kernel loaded into this process. Whoever keeps its `address` must keep it too."""

    def __init__(self, name: str, interface: Interface, library: Library) -> None:
        self._name, self._library = name, library
        #: The draft that this replaced, whose address stays good for as long as this one's.
        self.replaced: MachineCode | None = None
        self.interface, self.address = interface, library.address
        self._function = _PROTOTYPE(self.address)
        self.pack = struct.Struct(interface.argument_codes).pack
        result = struct.Struct(f"{8 * FAULT_WORDS}x{interface.result_codes}")
        self._unpack = result.unpack
        self._report = ctypes.c_int64 * (result.size // 8)
        self._written, self._has_result = interface.written_arrays, bool(interface.result_codes)

    def check_writable(self, arrays: list[Array]) -> None:
        for position in self._written:
            if not arrays[position].flags.writeable:
                raise KernelCompileError(f"{self._name} writes to its read-only array {position}")

    def run(self, words: list[Any], arrays: list[Array]) -> Any:
        self.check_writable(arrays)
        report = self._report()
        self._function(self.pack(*words), report)
        if report[0]:
            raise self.interface.fault(*report[:FAULT_WORDS])
        if not self._has_result:
            return None
        results = self._unpack(report)
        return results if self.interface.returns_tuple else results[0]
