"""The rejects table: bad records are raised, or skipped and listed."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from tabular.errors import FormatError
from tabular.formats.storage.file import AccessError

R = TypeVar("R")


class Reject(NamedTuple):
    """A record that was skipped: where it is, what is wrong, and its bytes."""

    file: str
    line: int | None
    record: int | None
    offset: int | None
    reason: str
    data: bytes


def describe(reject: Reject) -> str:
    """Where the record is and what is wrong with it, as its error would have said."""
    file, line, record, offset, reason, _ = reject
    return str(FormatError(file, reason, line=line, record=record, offset=offset))


class Rejects:
    """Raises at the first bad record or, if `skipping`, lists them. Any thread may add to it."""

    def __init__(self, skipping: bool = False) -> None:
        self.skipping = skipping
        # By place, so that a record met in both the type pass and the read counts once.
        self._by_place: dict[tuple[str, int, int, int], Reject] = {}
        self._files: set[str] = set()

    def add(self, error: FormatError, data: bytes = b"") -> None:
        if not self.skipping or isinstance(error, AccessError):
            raise error
        self.extend(
            [Reject(error.path, error.line, error.record, error.offset, error.reason, data)]
        )

    def attempt(self, read: Callable[[], R]) -> R | FormatError:
        """The result of some work on a whole file or, when skipping, why the file is skipped."""
        try:
            return read()
        except FormatError as error:
            if not self.skipping or isinstance(error, AccessError):
                raise
            return error

    def has(self, file: str) -> bool:
        return file in self._files

    def extend(self, rejects: Iterable[Reject]) -> None:
        """List records that were skipped elsewhere."""
        for reject in rejects:
            place = reject.file, reject.offset or 0, reject.line or 0, reject.record or 0
            self._by_place[place] = reject
            self._files.add(reject.file)

    def listed(self) -> list[Reject]:
        """The records skipped so far, in the order of their files."""
        return [reject for _, reject in sorted(self._by_place.items())]
