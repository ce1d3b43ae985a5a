"""Pattern matching: finding, counting, extracting, replacing and splitting.

With `literal` a pattern is plain text, and otherwise a regular expression of RE2. One that is not
known until the rows are read may be faulty, which the planner marks with `strict`. Matches are
taken from the left, with no overlap. RE2 itself runs what `regex_matcher` declines or gives up on.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn, ListColumn, types
from tabular.column.concat import concat
from tabular.column.from_python import from_python
from tabular.column.take import take
from tabular.column.to_python import to_python
from tabular.column.vectors import FixedVector, TextVector, Vector
from tabular.devices.cpu import empty
from tabular.devices.steps import Flow, StepProgram, ThreadState
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import FARTHEST, null_if_any, values_of
from tabular.functions.scalar.definition import FUNCTIONS
from tabular.functions.scalar.spans import offsets_of, parent_rows
from tabular.functions.scalar.string_loops import (
    EntryResults,
    Strings,
    add_joint_validity,
    append,
    check_room,
    strings_of,
    with_constants,
)
from tabular.functions.scalar.strings.like import add_match, match_like
from tabular.functions.scalar.strings.regex_compiler import Regex, compile_regex
from tabular.functions.scalar.strings.regex_matcher import (
    STEPS_TO_LOCATE,
    STEPS_TO_TEST,
    find_first_matches,
    parse_template,
    replace_matches,
)
from tabular.functions.scalar.strings.string_kernels import (
    Text,
    add_built_text,
    build_text,
    characters_in,
    compute,
    compute_column,
    copy_spans,
    current_column,
    find,
    forward,
    from_texts,
    per_pattern,
    span,
    text_of,
    used_bytes,
)
from tabular.jit import Array, Register, kernel, u64
from tabular.jit.language import bitmask, count_ones, load_vector, trailing_zeros

_LANES = 64
_MARK = b"\xff"  # no UTF-8 has this byte
_SPECIAL = frozenset("\\.^$*+?()[]{}|")
_ASSERTIONS = ("^", "$", r"\b", r"\B", r"\A", r"\z")
_PATTERN_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*+\]|\(\?P?<(\w+)>|\(\??|\)", re.DOTALL
)
_REFERENCE = re.compile(r"\$(?:(\$)|\{(\w+)\}|(\w+))|\\", re.ASCII)


class Matches(NamedTuple):
    """Row `i` has the matches `offsets[i]` to `offsets[i + 1]`, each a span of the text's data."""

    offsets: Array
    starts: Array
    stops: Array


def is_plain(pattern: str) -> bool:
    """Whether a regular expression stands only for itself."""
    return _SPECIAL.isdisjoint(pattern)


def literal_matches(text: BytesColumn, needle: BytesColumn, listed: bool = True) -> Matches:
    """An empty needle is found before each character, and at the end.

    Unless they are `listed`, the matches are only counted.
    """
    offsets = empty(len(text) + 1, np.int64)
    room = listed * (len(text) + len(used_bytes(text)) // 8)
    while True:
        starts, stops = empty((2, room), np.int64)
        _occurrences(text_of(text), text_of(needle), Matches(offsets, starts, stops))
        if (count := int(offsets[-1])) <= room or not listed:
            return Matches(offsets, starts[:count], stops[:count])
        room = count


def regex_matches(
    text: BytesColumn, pattern: str, template: str = ""
) -> tuple[Matches, BytesColumn]:
    r"""The matches, and for each the template with its `\1` and so on filled in.

    Arrow's functions that count, split or stop early search the rest of a row as if it were a new
    one, which misleads `^` and `\b`. Replacing every match is sound, so this has them all replaced
    with `mark match mark template mark` and works out from the marks where they were.
    """
    check_regex(pattern, template)
    marks = _MARK + rb"\0" + _MARK + template.encode() + _MARK
    # What lies under a null may hold the mark.
    is_text = text.valid is None or _MARK[0] not in used_bytes(text)
    if is_text and (native := _replace_natively(text, pattern, marks, -1)) is not None:
        bounds, data, _ = text_of(native)
    else:
        marked = _replace_regex(text, pattern, marks)
        bounds = np.frombuffer(marked.buffers()[1], np.int64, len(text) + 1, 8 * marked.offset)
        data = np.frombuffer(marked.buffers()[2] or b"", np.uint8)[: bounds[-1]]
    opening, middle, closing = np.flatnonzero(data == _MARK[0]).reshape(-1, 3).T
    offsets = np.searchsorted(opening, bounds)
    owners, added = parent_rows(offsets), closing - middle + 2
    earlier = np.cumsum(added) - added
    into_row = opening - bounds[owners] - (earlier - earlier[offsets[owners]])
    starts = text.offsets.numpy()[owners] + into_row
    stops = starts + middle - opening - 1
    if "\\B" in pattern:  # which RE2 also finds between the bytes of a character
        real = np.flatnonzero(np.append(data, 0)[closing + 1] & 0xC0 != 0x80)
        offsets = np.searchsorted(real, offsets)
        starts, stops, middle, closing = (x[real] for x in (starts, stops, middle, closing))
    return Matches(offsets, starts, stops), copy_spans(data, middle + 1, closing)


@lru_cache(maxsize=256)
def check_regex(pattern: str, template: str = "") -> None:
    """Raise `SchemaError` unless RE2 takes this pattern, and it has the groups of the template."""
    import pyarrow as pa

    if any(token[0] == "\\C" for token in _PATTERN_TOKEN.finditer(pattern)):
        raise SchemaError(f"the pattern {pattern!r} has \\C, which could split a character")
    sample = from_python([""], types.string)
    try:
        compute("match_substring_regex", sample, pattern=pattern)
        _replace_regex(sample, pattern, template.encode())
    except pa.ArrowInvalid as error:
        raise SchemaError(f"cannot use the pattern {pattern!r}: {error}") from None


def group_template(group: int) -> str:
    if type(group) is not int or not 0 <= group <= 9:
        raise SchemaError(f"a group's number must be 0 to 9, not {group!r}")
    return f"\\{group}"


@lru_cache(maxsize=256)
def may_be_empty(pattern: str, group: int) -> bool:
    """Whether a group could match no text. If not, an empty one took no part in its match."""
    tokens = list(_PATTERN_TOKEN.finditer(pattern))
    openings = [k for k, token in enumerate(tokens) if token[1] or token[0] == "("]
    if not 0 < group <= len(openings):
        return True
    inside = tokens[openings[group - 1] :]
    depths = accumulate((token[0][0] == "(") - (token[0] == ")") for token in inside)
    closing = next(token for token, depth in zip(inside, depths, strict=True) if not depth)
    own = pattern[inside[0].start() : closing.end()]
    matched = compute("match_substring_regex", from_python([""], types.string), pattern=own)
    return r"\b" in own or bool(matched.true_count)


def group_names(pattern: str) -> list[str | None]:
    """The name of each capturing group, if it has one."""
    return [token[1] for token in _PATTERN_TOKEN.finditer(pattern) if token[1] or token[0] == "("]


def from_dollars(template: str, pattern: str) -> str:
    r"""A replacement that says `$1`, `${name}` and `$$`, as RE2 takes it."""
    names = group_names(pattern)

    def translated(reference: re.Match[str]) -> str:
        if (name := reference[2] or reference[3]) is None:
            return reference[1] or "\\\\"
        if not name.isdigit() and name not in names:
            raise SchemaError(
                f"the pattern {pattern!r} has no group {name!r}; "
                "write ${1} to follow a group with letters, and $$ for a dollar sign"
            )
        return group_template(int(name) if name.isdigit() else names.index(name) + 1)

    return _REFERENCE.sub(translated, template)


def _replace_regex(text: Any, pattern: str, template: bytes) -> Any:
    return compute("replace_substring_regex", text, pattern=pattern, replacement=template)


def _plan_replace(pattern: str, template: bytes, count: int) -> tuple[Any, ...] | None:
    """The arguments of `replace_matches`, if it takes the pattern."""
    pieces, groups = parse_template(template)
    regex = compile_regex(pattern, groups)
    return regex and (regex, pieces, min(max(count, -1), FARTHEST))


def _replace_natively(
    text: BytesColumn, pattern: str, template: bytes, count: int
) -> BytesColumn | None:
    arguments = _plan_replace(pattern, template, count)
    room = 2 * len(used_bytes(text)) + 16 * len(text)  # with too little, it would all be done twice
    return build_text(text, room, replace_matches, *arguments) if arguments else None


def _plan_first_match(pattern: str, group: int | None) -> tuple[Regex, int, int, bool] | None:
    """The arguments of `find_first_matches`, if it takes the pattern. A test has no group."""
    check_regex(pattern, group_template(group or 0))
    if group is None:
        return (regex := compile_regex(pattern)) and (regex, STEPS_TO_TEST, 0, True)
    regex = compile_regex(pattern, frozenset([group]))
    return regex and (regex, STEPS_TO_LOCATE, group, may_be_empty(pattern, group))


def _first_match(text: BytesColumn, pattern: str, group: int | None = None) -> Column:
    """Whether there is a match, or else a group of the first one."""
    if arguments := _plan_first_match(pattern, group):
        strings, found = strings_of(text), empty(len(text), np.bool_)
        starts, stops = empty((2, len(text)), np.int64)
        if find_first_matches(strings, *arguments, found, starts, stops) == Flow.NEXT:
            if group is None:
                return FixedColumn(dtypes.bool_, found)
            return copy_spans(strings.data, starts, stops).with_validity(found)
    if group is None:
        return compute_column("match_substring_regex", text, pattern=pattern)
    lists = _groups(text, pattern, group)
    offsets = lists.offsets.numpy()
    return take(lists.items, np.where(np.diff(offsets) > 0, offsets[:-1], -1), nullable=True)


def _add_first_match(
    program: StepProgram, count: Register, text: TextVector, pattern: str, group: int | None = None
) -> Vector | None:
    """`_first_match` as steps. A group is a view of its string."""
    if not (arguments := _plan_first_match(pattern, group)):
        return None
    each = EntryResults(program, count, text, np.bool_, np.int64, np.int64)
    found, *places = each.results

    def serve(state: ThreadState) -> Flow:
        rows = current_column(each, state)
        column, size = _first_match(rows, pattern, group), len(rows)
        flags = values_of(column) if group is None else column.valid
        state[found][:size] = True if flags is None else flags
        if isinstance(column, BytesColumn):  # any place that holds a group's text is a view of it
            copies = literal_matches(rows, column)
            shifts = state[each.strings.starts] - rows.offsets.numpy()[:-1]
            for result, positions in zip(places, _first_spans(rows, copies), strict=True):
                state[result][:size] = positions + shifts
        return Flow.NEXT

    program.add(find_first_matches, each.strings, *arguments, *each.results, service=serve)
    if group is None:
        return FixedVector(each.values(found), text.valid)
    valid = add_joint_validity(program, count, text.valid, each.values(found))
    return each.text(Strings(each.strings.data, *places), valid)


@kernel
def _occurrences(text: Text, needles: Text, found: Matches) -> None:
    """Count the matches, and list those for which there is room."""
    count = found.offsets[0] = 0
    for i in range(len(found.offsets) - 1):
        position, stop = span(text, i)
        first, last = span(needles, i)
        while last - first == 1 and position < stop and position + _LANES <= len(text.data):
            hits = bitmask(load_vector(text.data, position, _LANES) == needles.data[first])
            hits &= ~u64(0) >> u64(max(position + _LANES - stop, 0))
            while hits and count < len(found.starts):
                found.starts[count] = position + trailing_zeros(hits)
                found.stops[count] = found.starts[count] + 1
                count, hits = count + 1, hits & hits - 1
            count, position = count + count_ones(hits), position + _LANES
        while position <= stop:
            start = find(text.data, position, stop, needles.data[first:last])
            if start < 0:
                break
            position = start + last - first
            if count < len(found.starts):
                found.starts[count], found.stops[count] = start, position
            count += 1
            if first == last:
                position = max(forward(text.data, start, stop, 1), start + 1)
        found.offsets[i + 1] = count


# The functions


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
            return use(rows, literal_matches(rows, _single(regex), use is not _count), **options)
        return use(rows, regex_matches(rows, regex)[0], **options)

    if literal:
        return use(text, literal_matches(text, pattern, use is not _count), **options)
    return per_pattern(by_regex, text, pattern)


def _single(value: str) -> BytesColumn:
    column = from_python([value], types.string)
    assert isinstance(column, BytesColumn)
    return column


def _count(text: BytesColumn, found: Matches) -> Column:
    return FixedColumn(dtypes.int64, np.diff(found.offsets))


def _first_spans(text: BytesColumn, found: Matches) -> list[Array]:
    """The start and the stop of each row's first match. Without one, both are the row's start."""
    has_one, firsts = np.diff(found.offsets) > 0, found.offsets[:-1]
    return [
        np.where(has_one, np.append(x, 0)[firsts], text.offsets.numpy()[:-1]) for x in found[1:]
    ]


def _find(text: BytesColumn, found: Matches) -> Column:
    """How many characters come before the first match, or null."""
    offsets, data, _ = text_of(text)
    before = characters_in(data, offsets[:-1], _first_spans(text, found)[0])
    return FixedColumn(dtypes.int64, before, np.diff(found.offsets) > 0)


def _split(text: BytesColumn, found: Matches, inclusive: bool = False) -> Column:
    """The text between the matches. An empty match at either end of a row splits nothing off."""
    offsets, data, _ = text_of(text)
    bounds = empty(len(offsets), np.int64)
    starts, stops = empty((2, len(text) + len(found.starts)), np.int64)
    _cut_pieces(offsets, found, inclusive, bounds, starts, stops)
    return ListColumn(_STRINGS, bounds, copy_spans(data, starts[: bounds[-1]], stops[: bounds[-1]]))


@kernel
def _cut_pieces(
    offsets: Array, found: Matches, inclusive: bool, bounds: Array, starts: Array, stops: Array
) -> None:
    count = bounds[0] = 0
    for i in range(len(offsets) - 1):
        start, stop = offsets[i], offsets[i + 1]
        for k in range(found.offsets[i], found.offsets[i + 1]):
            if found.stops[k] > offsets[i] and found.starts[k] < stop:
                end = found.stops[k] if inclusive else found.starts[k]
                starts[count], stops[count] = start, end
                count, start = count + (end > start or not inclusive), found.stops[k]
        starts[count], stops[count] = start, stop
        # Empty text has no characters to split into, and a kept separator starts no empty piece.
        is_void = offsets[i] == stop and found.offsets[i] < found.offsets[i + 1]
        count = bounds[i + 1] = count + (stop > start or not (inclusive or is_void))


null_if_any("str.count_matches", from_texts(dtypes.int64))(partial(_with_matches, _count))
null_if_any("str.find", from_texts(dtypes.int64))(partial(_with_matches, _find))
null_if_any("str.split", from_texts(_STRINGS))(partial(_with_matches, _split))


@with_constants
def _add_contains(
    program: StepProgram,
    count: Register,
    text: TextVector,
    pattern: Column,
    literal: bool = False,
    strict: bool = False,
) -> Vector | None:
    (wanted,) = to_python(pattern)
    if literal or is_plain(wanted):
        return add_match(program, count, text, [b"", wanted.encode(), b""])
    return None if strict else _add_first_match(program, count, text, wanted)


@null_if_any("str.contains", from_texts(dtypes.bool_), add_steps=_add_contains)
def contains(
    text: BytesColumn, pattern: BytesColumn, literal: bool = False, strict: bool = False
) -> Column:
    if not literal:
        return per_pattern(_contains_regex, text, pattern)
    if len(pattern) == 1:
        return match_like(text, [b"", to_python(pattern)[0].encode(), b""])
    return FixedColumn(dtypes.bool_, np.diff(literal_matches(text, pattern, False).offsets) > 0)


def _contains_regex(text: BytesColumn, pattern: str) -> Column:
    if is_plain(pattern):
        return match_like(text, [b"", pattern.encode(), b""])
    return _first_match(text, pattern)


def _groups(text: BytesColumn, pattern: str, group: int, abutting: bool = False) -> ListColumn:
    """With `abutting`, a pattern that matches nothing anywhere also does so after a match."""
    found, captured = regex_matches(text, pattern, group_template(group))
    if not may_be_empty(pattern, group):
        captured = captured.with_validity(np.diff(captured.offsets.numpy()) > 0)
    is_anywhere = abutting and not any(x in pattern.replace("[^", "") for x in _ASSERTIONS)
    if not (is_anywhere and len(nothing := _groups(_single(""), pattern, group).items)):
        return ListColumn(_STRINGS, found.offsets, captured)
    # Each place then has a match, so one is missing where the next does not start at the end.
    is_missing = np.append(found.starts[1:], -1) != found.stops
    is_missing[found.offsets[1:][found.offsets[1:] > 0] - 1] = True
    ends = offsets_of(1 + (is_missing & (found.stops > found.starts)))
    places = np.full(ends[-1], len(captured))
    places[ends[:-1]] = np.arange(len(captured))
    return ListColumn(_STRINGS, ends[found.offsets], take(concat([captured, nothing]), places))


@null_if_any("str.extract_all", from_texts(_STRINGS))
def extract_all(
    text: BytesColumn, pattern: Column, group: int = 0, strict: bool = False, abutting: bool = False
) -> Column:
    return per_pattern(partial(_groups, group=group, abutting=abutting), text, pattern)


@with_constants
def _add_extract(
    program: StepProgram,
    count: Register,
    text: TextVector,
    pattern: Column,
    group: int = 0,
    strict: bool = False,
) -> Vector | None:
    return None if strict else _add_first_match(program, count, text, to_python(pattern)[0], group)


@null_if_any("str.extract", from_texts(types.string), add_steps=_add_extract)
def extract(text: BytesColumn, pattern: Column, group: int = 0, strict: bool = False) -> Column:
    """A group of the first match, or null."""
    return per_pattern(partial(_first_match, group=group), text, pattern)


@with_constants
def _add_replace(
    program: StepProgram,
    rows: Register,
    text: TextVector,
    pattern: BytesColumn,
    value: BytesColumn,
    literal: bool = False,
    count: int = -1,
    dollars: bool = False,
    strict: bool = False,
) -> Vector | None:
    if strict:
        return None
    (regex,), (template,) = to_python(pattern), to_python(value)
    if literal:
        regex = "".join(f"\\{x}" if x in _SPECIAL else x for x in regex)
        template = template.replace("\\", "\\\\")
    else:
        check_regex(regex, template := from_dollars(template, regex) if dollars else template)
    if not (arguments := _plan_replace(regex, template.encode(), count)):
        return None
    fallback = partial(
        FUNCTIONS["str.replace"].apply, literal=literal, count=count, dollars=dollars
    )
    return add_built_text(
        program, rows, text, lambda x: fallback(x, pattern, value), replace_matches, *arguments
    )


@null_if_any("str.replace", from_texts(types.string), add_steps=_add_replace)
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
        check_regex(regex, template)
        if (replaced := _replace_natively(rows, regex, template.encode(), count)) is not None:
            return replaced
        return _replaced(rows, *regex_matches(rows, regex, template), count)

    if not literal:
        return per_pattern(by_regex, text, pattern, value)
    found = literal_matches(text, pattern)
    if len(value) > 1:
        value = take(value, parent_rows(found.offsets))  # type: ignore[assignment]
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
