"""Creates an HDF5 file through a driver that never fails.

After a failed write the library is left with half-freed objects, and crashes then, at a later
collection, or at exit. So it never hears of one: the error is raised once it has returned.
"""

from __future__ import annotations

import atexit
import io
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py

from tabular.errors import FormatError


class NewFile:
    """The h5py file `root`, and all objects in it, must be used and released inside `writing`."""

    def __init__(self, path: Path) -> None:
        self._path, self._stream = path, _LatchingStream(path)
        self._signals: list[partial[Any]] = []
        with self._deferring_signals():
            self.root = h5py.File(self._stream, "w")
            # Left open at exit, it would have the library call Python after Python has ended.
            atexit.register(self._close)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A failure closes the file."""
        with self._deferring_signals():
            try:
                with self.step("it"):
                    yield
            except BaseException:
                self._close()
                raise

    @contextmanager
    def step(self, what: str) -> Iterator[None]:
        """A bounded amount of work, after which a disk error or Ctrl-C is raised."""
        try:
            yield
        except (RuntimeError, ValueError, TypeError) as error:
            raise FormatError(self._path, f"cannot write {what}: {error}") from error
        finally:
            if self._stream.error:
                raise self._stream.error
        self._deliver_signals()

    def close(self) -> None:
        with self.writing():
            self._close()

    def _close(self) -> None:
        atexit.unregister(self._close)
        with self._stream:
            self.root.close()

    @contextmanager
    def _deferring_signals(self) -> Iterator[None]:
        """A handler that raised inside the driver, as Ctrl-C's does, would fail a write too."""
        is_main = threading.current_thread() is threading.main_thread()
        numbers = range(1, signal.NSIG) if is_main else ()
        handlers = {k: handler for k in numbers if callable(handler := signal.getsignal(k))}

        def defer(number: int, frame: Any) -> None:
            self._signals.append(partial(handlers[number], number, frame))

        try:
            for number in handlers:
                signal.signal(number, defer)
            yield
        finally:
            for number, handler in handlers.items():
                if signal.getsignal(number) is defer:
                    signal.signal(number, handler)
            self._deliver_signals()

    def _deliver_signals(self) -> None:
        while self._signals:
            self._signals.pop(0)()


class _LatchingStream(io.RawIOBase):
    """Keeps its first error, and from then on holds writes in memory, to be read back."""

    def __init__(self, path: Path) -> None:
        self._file = io.FileIO(path, "w+")
        self._position = 0
        self._unwritten: list[tuple[int, bytes]] = []
        self.error: OSError | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = offset if whence == os.SEEK_SET else self._file.seek(offset, whence)
        return self._position

    def tell(self) -> int:
        return self._position

    def write(self, data: Any, /) -> int:
        rest = whole = memoryview(data)
        try:
            self._file.seek(self._position)
            while rest and not self.error:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            self._latch(error)
        if self.error:
            self._unwritten.append((self._position, bytes(whole)))
        self._position += len(whole)
        return len(whole)

    def readinto(self, buffer: Any, /) -> int:
        start, found = self._position, bytearray(len(buffer))
        try:
            self._file.seek(start)
            rest = memoryview(found)
            while rest and (count := self._file.readinto(rest)):
                rest = rest[count:]
        except OSError as error:
            self._latch(error)
        for offset, data in self._unwritten:
            low, high = max(offset, start), min(offset + len(data), start + len(found))
            if low < high:
                found[low - start : high - start] = data[low - offset : high - offset]
        memoryview(buffer).cast("B")[:] = found
        self._position += len(found)
        return len(found)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            self._file.truncate(size)
        except OSError as error:
            self._latch(error)
        return size or 0

    def close(self) -> None:
        self._file.close()

    def _latch(self, error: OSError) -> None:
        # Its traceback would keep views of buffers that the library is about to free.
        self.error = self.error or error.with_traceback(None)
