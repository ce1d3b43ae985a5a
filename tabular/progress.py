"""The progress bar: one line on standard error, drawn by a thread once a call has taken a while.

It needs no escape codes, and a call that ends sooner draws nothing.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic, sleep
from typing import TypeVar

from tabular.thresholds import thresholds

T = TypeVar("T")
R = TypeVar("R")

_FRAME_SECONDS = 0.1
_BAR_WIDTH = 20


class Progress:
    """Some work, for the length of a `with`. So far it has `done` so much of its `total`.

    A `label` says that the caller waits for the whole of it. Work without one, which may rest in a
    generator, only measures a wait that it is part of. The line has the innermost label and the
    outermost measure.
    """

    def __init__(
        self,
        label: str = "",
        total: int | None = None,
        unit: str = "",
        done: Callable[[], int] | None = None,
    ) -> None:
        self.label, self.total, self.unit, self._done = label, total or 0, unit, done
        self._count = 0

    @property
    def done(self) -> int:
        return self._done() if self._done else self._count

    def advance(self, amount: int = 1) -> None:
        self._count += amount

    def counting(self, function: Callable[[T], R]) -> Callable[[T], R]:
        """The function, with each call that returns as one more done."""

        def call(item: T) -> R:
            result = function(item)
            self.advance()
            return result

        return call

    def __enter__(self) -> Progress:
        if _line.wait:
            _line.work.append(self)
        elif self.label and _is_wanted():
            _line.start(self)
        return self

    def __exit__(self, *_: object) -> None:
        if _line.wait is self:
            _line.wait, _line.work = None, []
            _line.erase()
        elif _line.wait:
            with suppress(ValueError):  # it began before this wait
                _line.work.remove(self)


def measured(items: Iterable[T], total: int, size: Callable[[T], int] = lambda _: 1) -> Iterator[T]:
    """The items, as work that advances with each that is taken."""
    with Progress(total=total) as work:
        for item in items:
            yield item
            work.advance(size(item))


@contextmanager
def printing() -> Iterator[None]:
    """Keep the bar away from output that may reach the terminal, and for a while after."""
    line = _line
    line.shows_at = float("inf")
    try:
        line.erase()
        yield
    finally:
        line.shows_at = monotonic() + thresholds.progress_delay_seconds


def _is_wanted() -> bool:
    try:
        return (
            sys.stderr.isatty()
            and threading.current_thread() is threading.main_thread()
            and os.environ.get("TABULAR_PROGRESS") != "0"
            and os.environ.get("TERM") != "dumb"
        )
    except (AttributeError, ValueError):  # there is no stream, or it is closed
        return False


class _Line:
    def __init__(self) -> None:
        #: The outermost work, and all that is under way.
        self.wait: Progress | None = None
        self.work: list[Progress] = []
        self.shows_at = self._started = 0.0
        self._drawing, self._has_thread, self._width = threading.Lock(), False, 0

    def start(self, wait: Progress) -> None:
        self._started = monotonic()
        self.shows_at = self._started + thresholds.progress_delay_seconds
        try:
            with self._drawing:
                self.wait, self.work = wait, [wait]
                if not self._has_thread:
                    threading.Thread(target=self._run, name="tabular-progress", daemon=True).start()
                    self._has_thread = True
        except BaseException as error:
            self.wait, self.work = None, []
            if not isinstance(error, RuntimeError):  # no thread can start, as at exit
                raise

    def erase(self) -> None:
        with self._drawing:
            if self._width:
                self._write("", 0)

    def _run(self) -> None:
        while True:
            sleep(_FRAME_SECONDS)
            with self._drawing:
                if not self.wait:
                    self._has_thread = False
                    if self._width:  # a second Ctrl-C cut the erasing short
                        self._write("", 0)
                    return
                if monotonic() >= self.shows_at and (columns := _columns()):
                    self._write(*_render(list(self.work), monotonic() - self._started, columns - 1))

    def _write(self, text: str, width: int) -> None:
        """The cursor rests at the start, so that whatever else is printed replaces the line."""
        padding, self._width = " " * (self._width - width), max(width, self._width)
        with suppress(OSError, ValueError):
            sys.stderr.write(f"\r{text}{padding}\r")
            sys.stderr.flush()
        self._width = width


def _columns() -> int:
    """The terminal's width, or 0 if this process may not draw there now."""
    try:
        columns = os.get_terminal_size(descriptor := sys.stderr.fileno()).columns or 80
    except (AttributeError, OSError, ValueError):
        return 0
    with suppress(AttributeError, OSError):  # only a controlling terminal has jobs
        return columns if os.tcgetpgrp(descriptor) == os.getpgrp() else 0
    return columns


def _render(work: list[Progress], seconds: float, room: int) -> tuple[str, int]:
    """The line, and the columns that it takes."""
    from unicodedata import east_asian_width

    parts = []
    if measure := next((x for x in work if x.total > 1 or x.unit), None):
        if measure.total:
            share = min(measure.done / measure.total, 1)
            bar = ("#" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
            parts.append(f"[{bar}] {int(100 * share):3}%")
        parts += [f"{measure.done:,} {measure.unit}"] if measure.unit else []
    figures = "  ".join(["", *parts, f"{int(seconds) // 60}:{int(seconds) % 60:02}"])[-room:]
    label = next((x.label for x in reversed(work) if x.label), "")
    # A file's name can hold escape codes.
    label = "".join(x if x.isprintable() else ascii(x)[1:-1] for x in label)
    encoding = sys.stderr.encoding or "ascii"
    text, width = "", len(figures)
    for letter in label.encode(encoding, "backslashreplace").decode(encoding):
        if width + (size := 1 + (east_asian_width(letter) in "WF")) > room:
            break
        text, width = text + letter, width + size
    return text + figures, width


def _reset() -> None:
    global _line
    _line = _Line()


_line = _Line()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)
