"""The errors and the warning that `tabular` raises."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any


class TabularError(Exception):
    """The base of every error that `tabular` raises on purpose."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The default would call the constructor with `args`, which most subclasses do not take.
        return _restore, (type(self), self.args), self.__dict__


class FormatError(TabularError):
    """A file is damaged, is not what it claims to be, or cannot be read or written.

    The place is kept as attributes: `line` and `record` count from 1, `offset` in bytes from 0.
    `detail` follows the first line of the message, to show the place or say what to try.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        reason: str,
        *,
        line: int | None = None,
        record: int | None = None,
        offset: int | None = None,
        detail: str | None = None,
    ) -> None:
        self.path = os.fspath(path)
        self.reason = reason
        self.line = line
        self.record = record
        self.offset = offset
        self.detail = detail
        places = {"line": line, "record": record, "offset": offset}
        where = [self.path, *(f"{name} {at}" for name, at in places.items() if at is not None)]
        super().__init__(f"{', '.join(where)}: {reason}" + (f"\n{detail}" if detail else ""))


class SchemaError(TabularError):
    """A name, type, shape or argument does not fit what it is used with."""


class ComputeError(TabularError):
    """A value cannot be computed: a failed cast, an overflowing sum, an index out of range."""


class DeviceError(TabularError):
    """A device is missing, is out of memory, or is mixed with another in one operation."""


class LimitError(TabularError):
    """The input or the result is past a limit, or would not fit in memory."""


class TabularWarning(UserWarning):
    """A file was ambiguous or some of its records were skipped."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a "no such name" message: the nearest spelling, or else what there is.

    >>> "no column 'dealy'" + suggestion("dealy", ["carrier", "delay"])
    "no column 'dealy'; did you mean 'delay'?"
    """
    from difflib import get_close_matches

    names = list(known)
    by_lower_case = {candidate.lower(): candidate for candidate in names}
    if nearest := get_close_matches(name.lower(), by_lower_case, n=1):
        return f"; did you mean {by_lower_case[nearest[0]]!r}?"
    if not names:
        return ""
    shown = ", ".join(map(repr, names[:12]))
    return f"; there are {shown}" + (f" and {len(names) - 12} more" if len(names) > 12 else "")


def _restore(kind: type[Exception], args: tuple[Any, ...]) -> Exception:
    error = kind.__new__(kind)
    error.args = args
    return error
