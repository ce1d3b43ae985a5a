"""Where plain text or a regular expression occurs in each row, from the left, with no overlap."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tabular.column import BytesColumn, types
from tabular.column.from_python import from_python
from tabular.devices.cpu import empty
from tabular.errors import SchemaError
from tabular.functions.scalar.spans import owners_of
from tabular.functions.scalar.strings.string_kernels import (
    Text,
    find,
    forward,
    pieces,
    span,
    text_of,
)
from tabular.functions.scalar.strings.unicode import compute
from tabular.jit import Array, kernel

_MARK = b"\xff"  # no UTF-8 has this byte
_SPECIAL = frozenset("\\.^$*+?()[]{}|")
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


def literal_matches(text: BytesColumn, needle: BytesColumn) -> Matches:
    """An empty needle is found before each character, and at the end."""
    offsets, none = empty(len(text) + 1, np.int64), np.zeros(0, np.int64)
    _occurrences(text_of(text), text_of(needle), Matches(offsets, none, none))
    found = Matches(offsets, empty(int(offsets[-1]), np.int64), empty(int(offsets[-1]), np.int64))
    _occurrences(text_of(text), text_of(needle), found)
    return found


def regex_matches(
    text: BytesColumn, pattern: str, template: str = ""
) -> tuple[Matches, BytesColumn]:
    r"""The matches, and for each the template with its `\1` and so on filled in.

    Arrow's functions that count, split or stop early search the rest of a row as if it were a new
    one, which misleads `^` and `\b`. Replacing every match is sound, so this has them all replaced
    with `mark match mark template mark` and works out from the marks where they were.
    """
    check_regex(pattern, template)
    marked = _replaced(text, pattern, _MARK + rb"\0" + _MARK + template.encode() + _MARK)
    bounds = np.frombuffer(marked.buffers()[1], np.int64, len(text) + 1, 8 * marked.offset)
    data = np.frombuffer(marked.buffers()[2] or b"", np.uint8)[: bounds[-1]]
    opening, middle, closing = np.flatnonzero(data == _MARK[0]).reshape(-1, 3).T
    offsets = np.searchsorted(opening, bounds)
    owners, added = owners_of(offsets), closing - middle + 2
    earlier = np.cumsum(added) - added
    into_row = opening - bounds[owners] - (earlier - earlier[offsets[owners]])
    starts = text.offsets.numpy()[owners] + into_row
    stops = starts + middle - opening - 1
    if "\\B" in pattern:  # which RE2 also finds between the bytes of a character
        real = np.flatnonzero(np.append(data, 0)[closing + 1] & 0xC0 != 0x80)
        offsets = np.searchsorted(real, offsets)
        starts, stops, middle, closing = (x[real] for x in (starts, stops, middle, closing))
    return Matches(offsets, starts, stops), pieces(data, middle + 1, closing)


@lru_cache(maxsize=256)
def check_regex(pattern: str, template: str = "") -> None:
    """Raise `SchemaError` unless RE2 takes this pattern, and it has the groups of the template."""
    import pyarrow as pa

    if any(token[0] == "\\C" for token in _PATTERN_TOKEN.finditer(pattern)):
        raise SchemaError(f"the pattern {pattern!r} has \\C, which could split a character")
    sample = from_python([""], types.string)
    try:
        compute("match_substring_regex", sample, pattern=pattern)
        _replaced(sample, pattern, template.encode())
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


def from_dollars(template: str, pattern: str) -> str:
    r"""A replacement that says `$1`, `${name}` and `$$`, as RE2 takes it."""
    tokens = _PATTERN_TOKEN.finditer(pattern)
    names = [token[1] for token in tokens if token[1] or token[0] == "("]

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


def _replaced(text: Any, pattern: str, template: bytes) -> Any:
    return compute("replace_substring_regex", text, pattern=pattern, replacement=template)


@kernel
def _occurrences(text: Text, needles: Text, found: Matches) -> None:
    """Count the matches, and list those for which there is room."""
    count = found.offsets[0] = 0
    for i in range(len(found.offsets) - 1):
        position, stop = span(text, i)
        first, last = span(needles, i)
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
