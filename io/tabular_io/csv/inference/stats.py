"""Column statistics for type inference. They only accumulate, so blocks may come in any order."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tabular.jit import Array, kernel
from tabular.jit.language import compare_and_swap


class Seen(IntEnum):
    """Bits that say what some cell of a column was."""

    TEXT = 1 << 0  # nothing else matters after this
    BLANK = 1 << 1  # only spaces
    NULL_WORD = 1 << 2
    NAN = 1 << 3
    BOOL = 1 << 4

    NUMBER = 1 << 5
    NEGATIVE = 1 << 6
    FRACTION = 1 << 7  # surely not written as an integer
    INFINITY = 1 << 8
    OVERFLOW = 1 << 9  # too large for a float64
    PAST_INT64 = 1 << 10
    PAST_UINT64 = 1 << 11
    ROUNDED = 1 << 12  # an integer that a float64 cannot hold
    PHONE = 1 << 13  # a long integer after a plus sign
    POINT = 1 << 14  # makes sense only if the decimal mark is a point
    COMMA = 1 << 15  # or only if it is a comma
    LIKE_1_POINT_234 = 1 << 16  # a fraction or thousands
    LIKE_1_COMMA_234 = 1 << 17
    GROUPED = 1 << 18  # surely has thousands marks
    SPACED = 1 << 19  # and they are plain spaces

    TIME = 1 << 20
    DATE = 1 << 21
    NAIVE = 1 << 22  # a timestamp with no offset
    ZONED = 1 << 23
    NANOSECONDS = 1 << 24
    FAR = 1 << 25  # outside the years that nanoseconds can count
    DAY_FIRST = 1 << 26
    MONTH_FIRST = 1 << 27
    EITHER_FIRST = 1 << 28
    SLASHED = 1 << 29  # and its parts are not set off by dots
    SHORT_YEAR = 1 << 30

    QUOTED_WORD = 1 << 31  # a null word in quotes, which is how writers say that it is text
    ADDRESS = 1 << 32  # grouped like 192.168.100.200
    AMOUNT = 1 << 33  # grouped, and not like that


DATETIME = Seen.DATE | Seen.NAIVE | Seen.ZONED
#: Datetimes within this many days of 1970 fit in an int64 of nanoseconds.
NEAR_DAYS = 106_750


class ColumnStats(NamedTuple):
    """By column: `Seen` bits, and the most digits before and after a number's decimal mark.

    Only the full parser of numbers counts digits.
    """

    seen: Array
    whole_digits: Array
    places: Array


class OddCell(NamedTuple):
    """A column's first cell that is text, and how many there are like it and unlike it so far."""

    text: str
    offset: int
    alike: int
    others: int
    file: str = ""
    line: int = 0


@dataclass
class FileStats:
    """What passes have learnt of a file. The statistics are complete for the `examined` columns."""

    facts: ColumnStats
    examined: set[int] = field(default_factory=set)
    #: The columns whose digits have been counted.
    counted: set[int] = field(default_factory=set)
    has_faults: bool = False
    #: The offsets of the lines that repeat the header.
    repeats: set[int] = field(default_factory=set)
    odd_cells: dict[int, OddCell | None] = field(default_factory=dict)

    def merge(self, later: FileStats, shift: int = 0) -> None:
        total, more = self.facts, later.facts
        np.bitwise_or(total.seen, more.seen, out=total.seen)
        np.maximum(total.whole_digits, more.whole_digits, out=total.whole_digits)
        np.maximum(total.places, more.places, out=total.places)
        self.examined |= later.examined
        self.counted |= later.counted
        self.has_faults |= later.has_faults
        self.repeats |= later.repeats


def empty_stats(width: int) -> ColumnStats:
    return ColumnStats(*np.zeros((3, width), np.int64))


@kernel
def add_bits(words: Array, index: int, bits: int) -> None:
    """`words[index] |= bits`, while other threads do the like."""
    old = words[index]
    while bits & ~old:
        old = compare_and_swap(words, index, old, old | bits)
