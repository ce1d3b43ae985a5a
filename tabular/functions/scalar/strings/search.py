"""Finding, counting, extracting, replacing and splitting at a pattern.

With `literal` a pattern is plain text, and otherwise a regular expression of RE2. One that is not
known until the rows are read may be faulty, which the planner marks with `strict`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn, ListColumn, types
from tabular.column.from_python import from_python
from tabular.column.take import take
from tabular.column.to_python import to_python
from tabular.devices.cpu import empty
from tabular.functions.scalar.arguments import null_if_any
from tabular.functions.scalar.spans import offsets_of, owners_of
from tabular.functions.scalar.strings.like import matching
from tabular.functions.scalar.strings.matches import (
    Matches,
    check_regex,
    from_dollars,
    group_template,
    is_plain,
    literal_matches,
    may_be_empty,
    regex_matches,
)
from tabular.functions.scalar.strings.string_kernels import (
    Text,
    append,
    by_setting,
    characters_in,
    check_room,
    from_texts,
    pieces,
    span,
    text_of,
)
from tabular.functions.scalar.strings.unicode import computed
from tabular.jit import Array, kernel

_STRINGS = types.List(types.string)


def _with_matches(
    use: Callable[..., Column],
    text: BytesColumn,
    pattern: BytesColumn,
    literal: bool = False,
    strict: bool = False,
    **options: Any,
) -> Column:
    def by_regex(rows: BytesColumn, regex: str) -> Column:
        if is_plain(regex):
            return use(rows, literal_matches(rows, _single(regex)), **options)
        return use(rows, regex_matches(rows, regex)[0], **options)

    if literal:
        return use(text, literal_matches(text, pattern), **options)
    return by_setting(by_regex, text, pattern)


def _single(value: str) -> BytesColumn:
    column = from_python([value], types.string)
    assert isinstance(column, BytesColumn)
    return column


def _count(text: BytesColumn, found: Matches) -> Column:
    return FixedColumn(dtypes.int64, np.diff(found.offsets))


def _find(text: BytesColumn, found: Matches) -> Column:
    """How many characters come before the first match, or null."""
    offsets, data, _ = text_of(text)
    has_one = np.diff(found.offsets) > 0
    firsts = np.where(has_one, np.append(found.starts, 0)[found.offsets[:-1]], offsets[:-1])
    return FixedColumn(dtypes.int64, characters_in(data, offsets[:-1], firsts), has_one)


def _split(text: BytesColumn, found: Matches, inclusive: bool = False) -> Column:
    """The text between the matches. An empty match at either end of a row splits nothing off."""
    offsets, data, _ = text_of(text)
    owners = owners_of(found.offsets)
    real = np.flatnonzero((found.stops > offsets[owners]) & (found.starts < offsets[owners + 1]))
    firsts, cuts, resumes = np.searchsorted(real, found.offsets), found.starts, found.stops
    starts = np.insert(resumes[real], firsts[:-1], offsets[:-1])
    stops = np.insert((resumes if inclusive else cuts)[real], firsts[1:], offsets[1:])
    bounds = firsts + np.arange(len(firsts))
    # Empty text has no characters to split into, and a kept separator at the end starts no piece.
    is_void = (np.diff(offsets) == 0) & (np.diff(found.offsets) > 0)
    if inclusive or is_void.any():
        filled = np.flatnonzero(stops > starts if inclusive else ~is_void[owners_of(bounds)])
        bounds, starts, stops = np.searchsorted(filled, bounds), starts[filled], stops[filled]
    return ListColumn(_STRINGS, bounds, pieces(data, starts, stops))


null_if_any("str.count_matches", from_texts(dtypes.int64))(partial(_with_matches, _count))
null_if_any("str.find", from_texts(dtypes.int64))(partial(_with_matches, _find))
null_if_any("str.split", from_texts(_STRINGS))(partial(_with_matches, _split))


@null_if_any("str.contains", from_texts(dtypes.bool_))
def contains(
    text: BytesColumn, pattern: BytesColumn, literal: bool = False, strict: bool = False
) -> Column:
    if not literal:
        return by_setting(_contains_regex, text, pattern)
    if len(pattern) == 1:
        return matching(text, [b"", to_python(pattern)[0].encode(), b""])
    return FixedColumn(dtypes.bool_, np.diff(literal_matches(text, pattern).offsets) > 0)


def _contains_regex(text: BytesColumn, pattern: str) -> Column:
    if is_plain(pattern):
        return matching(text, [b"", pattern.encode(), b""])
    check_regex(pattern)
    return computed("match_substring_regex", text, pattern=pattern)


@null_if_any("str.extract_all", from_texts(_STRINGS))
def extract_all(text: BytesColumn, pattern: Column, group: int = 0, strict: bool = False) -> Column:
    def groups(rows: BytesColumn, regex: str) -> Column:
        found, captured = regex_matches(rows, regex, group_template(group))
        if not may_be_empty(regex, group):
            captured = captured.with_validity(np.diff(captured.offsets.numpy()) > 0)
        return ListColumn(_STRINGS, found.offsets, captured)

    return by_setting(groups, text, pattern)


@null_if_any("str.extract", from_texts(types.string))
def extract(text: BytesColumn, pattern: Column, group: int = 0, strict: bool = False) -> Column:
    """A group of the first match, or null."""
    lists = extract_all(text, pattern, group)
    assert isinstance(lists, ListColumn)
    offsets = lists.offsets.numpy()
    return take(lists.items, np.where(np.diff(offsets) > 0, offsets[:-1], -1), nullable=True)


@null_if_any("str.replace", from_texts(types.string))
def replace(
    text: BytesColumn,
    pattern: BytesColumn,
    value: BytesColumn,
    literal: bool = False,
    count: int = -1,
    dollars: bool = False,
    strict: bool = False,
) -> Column:
    r"""With its first `count` matches replaced, or all. A group in `value` is `\1`, or `$1`."""

    def by_regex(rows: BytesColumn, regex: str, template: str) -> Column:
        template = from_dollars(template, regex) if dollars else template
        if is_plain(regex) and "\\" not in template:
            return replace(rows, _single(regex), _single(template), True, count)
        return _replaced(rows, *regex_matches(rows, regex, template), count)

    if not literal:
        return by_setting(by_regex, text, pattern, value)
    found = literal_matches(text, pattern)
    if len(value) > 1:
        value = take(value, owners_of(found.offsets))  # type: ignore[assignment]
    return _replaced(text, found, value, count)


def _replaced(text: BytesColumn, found: Matches, values: BytesColumn, count: int) -> Column:
    """`values` has a row for each match, or one for all."""
    ends = found.offsets[1:]
    if count >= 0:
        ends = np.minimum(ends, found.offsets[:-1] + min(count, len(found.starts)))
    growth = offsets_of(np.diff(values.offsets.numpy()) - (found.stops - found.starts))
    offsets = offsets_of(np.diff(text.offsets.numpy()) + growth[ends] - growth[found.offsets[:-1]])
    check_room(offsets[-1])
    out = empty(int(offsets[-1]), np.uint8)
    _splice(text_of(text), found, ends, text_of(values), out)
    return BytesColumn(types.string, offsets, out)


@kernel
def _splice(text: Text, found: Matches, ends: Array, values: Text, out: Array) -> None:
    position = 0
    for i in range(len(ends)):
        start, stop = span(text, i)
        for k in range(found.offsets[i], ends[i]):
            position = append(out, position, text.data, start, found.starts[k])
            first, last = span(values, k)
            position = append(out, position, values.data, first, last)
            start = found.stops[k]
        position = append(out, position, text.data, start, stop)
