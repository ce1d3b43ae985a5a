"""String distances and similarities, `fuzzy.*`, over code points."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn
from tabular.column.broadcast import first_failure
from tabular.dtypes import DataType
from tabular.errors import ComputeError, LimitError
from tabular.functions.catalog import alias
from tabular.functions.scalar.arguments import null_if_any, require_text
from tabular.functions.scalar.cast.failures import shown
from tabular.functions.scalar.strings.string_kernels import Text, next_point, span, text_of
from tabular.jit import Array, i32, i64, kernel
from tabular.jit.language import select, view

#: The most steps for one pair under a measure that compares each character with each other.
_MOST_STEPS = 2**32
#: Four bytes decode to less than this.
_POINTS = 1 << 21
_FAR = 1 << 40


@kernel
def _levenshtein(a: Array, b: Array, row: Array) -> float:
    """Wagner and Fischer's table, of which one row is kept."""
    for j in range(len(b)):
        row[j] = j + 1
    distance = len(b)
    for i in range(len(a)):
        diagonal, distance = i, i + 1
        for j in range(len(b)):
            above = row[j]
            distance = min(min(diagonal + (a[i] != b[j]), above + 1), distance + 1)
            diagonal, row[j] = above, distance
    return float(distance)


@kernel
def _damerau_levenshtein(a: Array, b: Array, scratch: Array) -> float:
    """With swaps of neighbours, which may be edited again; in linear space, by Zhao and Sahni."""
    size = len(b) + 2  # column `j` of the table is at `j + 1`
    before_match, match_rows = scratch[2 * size :], scratch[3 * size :]
    for j in range(size):
        scratch[j], scratch[size + j] = j - 1 if j else _FAR, _FAR
        before_match[j], match_rows[j] = _FAR, -1
    for i in range(1, len(a) + 1):
        last, row = scratch[(i + 1) % 2 * size :], scratch[i % 2 * size :]
        match_column, two_above, before_swap, distance = -1, row[1], _FAR, i
        row[1] = i
        for j in range(1, len(b) + 1):
            is_match = a[i - 1] == b[j - 1]
            best = min(last[j] + 1 - is_match, last[j + 1] + 1)
            if is_match:
                match_column, before_swap = j, two_above
                before_match[j], match_rows[j] = last[j - 1], i
            elif j - match_column == 1:
                best = min(best, before_match[j] + i - match_rows[j])
            elif i - match_rows[j] == 1:
                best = min(best, before_swap + j - match_column)
            distance = min(best, distance + 1)
            two_above, row[j + 1] = row[j + 1], distance
    return float(scratch[len(a) % 2 * size + size - 1])


@kernel
def _hamming(a: Array, b: Array, scratch: Array) -> float:
    count = 0
    for k in range(min(len(a), len(b))):
        count += a[k] != b[k]
    return float(count) if len(a) == len(b) > 0 else -1.0


@kernel
def _jaccard(a: Array, b: Array, seen: Array) -> float:
    """Of the two sets of characters. `seen` is all zeros before and after."""
    either = both = 0
    for k in range(len(a)):
        either, seen[a[k]] = either + (seen[a[k]] == 0), 1
    for k in range(len(b)):
        either, both, seen[b[k]] = either + (seen[b[k]] == 0), both + (seen[b[k]] == 1), 2
    for points in (a, b):
        for k in range(len(points)):
            seen[points[k]] = 0
    return both / either if len(a) and len(b) else -1.0


@kernel
def _jaro(a: Array, b: Array, scratch: Array) -> float:
    """Each character of `b` takes the first free one like it that is near in `a`."""
    reach, matches, swaps = max(max(len(a), len(b)) // 2 - 1, 0), 0, 0
    free, matched = view(scratch, i32), scratch[len(a) :]
    for i in range(len(a)):
        free[i] = a[i]
    for j in range(len(b)):
        for i in range(max(j - reach, 0), min(j + reach + 1, len(a))):
            if free[i] == b[j]:
                free[i], matched[matches], matches = -1, i64(b[j]), matches + 1
                break
    k = 0
    for i in range(len(a)):
        swaps, k = swaps + ((free[i] < 0) & (a[i] != matched[k])), k + (free[i] < 0)
    shares = matches / len(a) + matches / len(b) + (matches - swaps // 2) / matches
    return float(select(matches > 0, shares / 3, 0.0))


@kernel
def _jaro_winkler(a: Array, b: Array, scratch: Array) -> float:
    similarity, prefix = _jaro(a, b, scratch), 0
    while prefix < min(min(len(a), len(b)), 4) and a[prefix] == b[prefix]:
        prefix += 1
    return similarity + prefix * 0.1 * (1 - similarity) if similarity > 0.7 else similarity


@kernel
def _read_points(text: Text, row: int, points: Array) -> Array:
    (at, stop), count = span(text, row), 0
    while at < stop:
        point, at = next_point(text.data, at, stop)
        points[count], count = i32(point), count + 1
    return points[:count]


@kernel
def _measure_pairs(
    measure: Any, left: Text, right: Text, valid: Array, points: Array, scratch: Array, out: Array
) -> None:
    for i in range(len(out)):
        if valid[i]:
            a = _read_points(left, i, points)
            out[i] = measure(a, _read_points(right, i, points[len(a) :]), scratch)


_MEASURES = {
    "levenshtein": _levenshtein,
    "damerau_levenshtein": _damerau_levenshtein,
    "hamming": _hamming,
    "jaccard": _jaccard,
    "jaro": _jaro,
    "jaro_winkler": _jaro_winkler,
}
#: The measures that take linear time, and what they need of a pair.
_NEEDS = {"hamming": "of one length, and not empty", "jaccard": "that are not empty"}


def _measure_type(left: DataType, right: DataType, measure: str) -> DataType:
    require_text(left, right)
    return dtypes.float64 if measure.startswith("ja") else dtypes.int64


@null_if_any(
    "fuzzy.measure",
    _measure_type,
    can_fail=True,
    sql=alias("levenshtein", "editdist3", measure="levenshtein")
    | alias("damerau_levenshtein", measure="damerau_levenshtein")
    | alias("hamming", "mismatches", measure="hamming")
    | alias("jaccard", measure="jaccard"),
)
def measure_pairs(left: BytesColumn, right: BytesColumn, measure: str) -> Column:
    valid = np.ones(len(left), np.bool_) if left.valid is None else left.valid
    sizes = [np.diff(column.offsets.numpy()) for column in (left, right)]
    longest = int(sizes[0].max() + sizes[1].max())
    if measure not in _NEEDS and (steps := sizes[0] * 1.0 * sizes[1] * valid).max() > _MOST_STEPS:
        raise LimitError(
            f"{measure} takes two strings whose lengths multiply to at most {_MOST_STEPS:,}, "
            f"not {steps.max():,.0f}"
        )
    points, out = np.empty(longest, np.int32), np.zeros(len(left))
    scratch = (
        np.zeros(_POINTS, np.uint8) if measure == "jaccard" else np.zeros(4 * longest + 8, int)
    )
    _measure_pairs(_MEASURES[measure], text_of(left), text_of(right), valid, points, scratch, out)
    if (row := first_failure(out >= 0, valid)) is not None:
        pair = " and ".join(shown(x, min(row, len(x) - 1)) for x in (left, right))
        raise ComputeError(f"{measure} needs two strings {_NEEDS[measure]}, but got {pair}")
    kind = _measure_type(left.type, right.type, measure)
    return FixedColumn(kind, out if kind is dtypes.float64 else out.astype(np.int64))
