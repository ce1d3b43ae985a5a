"""A file descriptor that kernels read with `pread`, so that a scan need not wait for the GIL.

A kernel only reads what is there, from a file whose status is as it was. Anything else it leaves to
`File`, which can tell why. Windows has no such call, and a file in a store no descriptor.
"""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress
from functools import cache
from typing import Any
from weakref import WeakValueDictionary, finalize

import numpy as np

from tabular.formats.storage.file import File
from tabular.jit import Array, i32, i64, kernel
from tabular.jit.language import (
    address_of,
    array_at,
    bitmask,
    call_c,
    load_vector,
    local_array,
    splat,
    store,
)

# A `struct stat` fits in so many words. It is only compared, so its layout does not matter.
_STATUS_WORDS = 32
_NUMBER, _PREAD, _FSTAT, _STATUS = range(4)

_open: WeakValueDictionary[File, Descriptor] = WeakValueDictionary()


@cache
def _functions() -> tuple[Any, Any] | None:
    """`pread` and `fstat`, which glibc exports since 2.33."""
    library = ctypes.CDLL(None) if hasattr(os, "pread") else None
    return (library.pread, library.fstat) if library and hasattr(library, "fstat") else None


class Descriptor:
    """It is open, and `address` is good for `read_at`, for as long as this object lives."""

    def __init__(self, number: int, functions: tuple[Any, Any]) -> None:
        finalize(self, os.close, number)
        self._number, self._fstat = number, functions[1]
        addresses = (ctypes.cast(function, ctypes.c_void_p).value for function in functions)
        self._words = np.array([number, *addresses, *[0] * _STATUS_WORDS], np.int64)
        self.address: int = address_of(self._words)

    def note_status(self, file: File) -> None:
        """Take the file's status now as the one to expect, unless its bytes have changed."""
        self._fstat(self._number, status := (ctypes.c_int64 * _STATUS_WORDS)())
        file.check_opened(self._number)
        self._words[_STATUS:] = status


def open_descriptor(file: File) -> Descriptor | None:
    """The one that all threads share for a file, if it can have one."""
    if not file.is_on_disk or not (functions := _functions()):
        return None
    if (found := _open.get(file)) is None:
        with suppress(OSError):
            found = _open[file] = Descriptor(os.open(file.path, os.O_RDONLY), functions)
    if found:
        found.note_status(file)
    return found


@kernel
def read_at(descriptor: int, offset: int, out: Array) -> bool:
    """Fill `out` with bytes of the file, and say whether that went well."""
    words, status = (
        array_at(descriptor, _STATUS + _STATUS_WORDS, i64),
        local_array(_STATUS_WORDS, i64),
    )
    store(status, 0, splat(0, _STATUS_WORDS))
    count = call_c(words[_PREAD], words[_NUMBER], address_of(out), len(out), offset)
    failure = i32(call_c(words[_FSTAT], words[_NUMBER], address_of(status)))
    changes = load_vector(status, 0, _STATUS_WORDS) != load_vector(words, _STATUS, _STATUS_WORDS)
    return bool((count == len(out)) & (failure == 0) & (bitmask(changes) == 0))
