"""Makes standard output and error behave on Windows as they do elsewhere."""

from __future__ import annotations

import ctypes
import errno
import io
import os
import sys
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_VIRTUAL_TERMINAL_PROCESSING = 4


class _Pipe(io.FileIO):
    def write(self, data: ReadableBuffer, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno == errno.EINVAL:  # how Windows says that the reader has gone
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
            raise


def prepare_streams() -> None:
    """A console gets to understand colours. A pipe or a file gets UTF-8, as data does."""
    if sys.__stdout__ and sys.stdout is sys.__stdout__:
        sys.stdout = _prepare_stream(sys.__stdout__)
    if sys.__stderr__ and sys.stderr is sys.__stderr__:
        sys.stderr = _prepare_stream(sys.__stderr__)


def _prepare_stream(stream: TextIO) -> TextIO:
    if stream.isatty():
        _enable_colours(stream.fileno())
        return stream
    stream.flush()
    pipe = _Pipe(stream.fileno(), "wb", closefd=False)
    pipe.name = stream.name
    return io.TextIOWrapper(
        io.BufferedWriter(pipe),
        encoding=stream.encoding if os.environ.get("PYTHONIOENCODING") else "utf-8",
        errors=stream.errors,
        line_buffering=bool(stream.line_buffering),
    )


def _enable_colours(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        system = ctypes.windll.kernel32
        console, mode = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor)), ctypes.c_uint32()
        if system.GetConsoleMode(console, ctypes.byref(mode)):
            system.SetConsoleMode(console, mode.value | _VIRTUAL_TERMINAL_PROCESSING)
