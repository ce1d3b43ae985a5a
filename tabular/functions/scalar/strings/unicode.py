"""Unicode text, `unicode.*`: code points, translation, normal forms and grapheme clusters."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tabular.column import BytesColumn, Column, ListColumn, types
from tabular.column.broadcast import first_failure
from tabular.column.concat import concat
from tabular.column.dictionary import decode
from tabular.column.from_python import from_python
from tabular.column.nested_parts import list_items
from tabular.column.take import take
from tabular.devices.cpu import empty
from tabular.dtypes import DataType
from tabular.errors import ComputeError
from tabular.functions.catalog import alias
from tabular.functions.scalar.arguments import (
    counts_of,
    null_if_any,
    require_choice,
    require_integers,
    require_text,
    returning,
    values_of,
)
from tabular.functions.scalar.definition import FUNCTIONS
from tabular.functions.scalar.spans import cut
from tabular.functions.scalar.strings import string_construction
from tabular.functions.scalar.strings.search import extract_all
from tabular.functions.scalar.strings.string_kernels import (
    Text,
    compute_column,
    copy_spans,
    from_text_and_counts,
    from_texts,
    next_point,
    per_pattern,
    span,
    text_of,
    used_bytes,
)
from tabular.jit import Array, i64, kernel, u8

#: The first byte of U+0300. No character before that joins another, or changes in NFC.
_FIRST_MARK = 0xCC
_FORMS = {"NFC": _FIRST_MARK, "NFD": 0x80, "NFKC": 0x80, "NFKD": 0x80}

# The extended grapheme clusters of Unicode's annex 29, from the classes that RE2 has.
_EXTEND = "\\pM\u200c\u0e33\u0eb3\uff9e\uff9f\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f"
_EMOJI = "\U0001f000-\U0001f1e5\U0001f200-\U0001f3fa\U0001f400-\U0001faff"
_PICTURE = f"[\xa9\xae\u203c\u2049\u2122-\u2bff{_EMOJI}]"
_LEAD, _VOWEL, _TAIL = "[\u1100-\u115f]", "[\u1160-\u11a7]", "[\u11a8-\u11ff]"
#: The Hangul syllables that have no final consonant.
_OPEN = f"[{''.join(map(chr, range(0xAC00, 0xD7A4, 28)))}]"
_CONSONANT = (
    "[\u0915-\u0939\u0958-\u095f\u0995-\u09b9\u0a95-\u0ab9\u0b15-\u0b39\u0c15-\u0c39\u0d15-\u0d3a]"
)
_LINKER = "[\u094d\u09cd\u0acd\u0b4d\u0c4d\u0d4d]"
_CORES = (
    "[\U0001f1e6-\U0001f1ff]{2}",
    f"{_LEAD}*(?:(?:{_VOWEL}|{_OPEN}){_VOWEL}*|[\uac00-\ud7a3]){_TAIL}*|{_LEAD}+|{_TAIL}+",
    f"{_PICTURE}(?:[{_EXTEND}]*\u200d{_PICTURE})*",
    f"{_CONSONANT}(?:[\\p{{Mn}}\u200d]*{_LINKER}[\\p{{Mn}}\u200d]*{_CONSONANT})*",
    ".",
)
_CONTROL = "[\\p{Cc}\xad\u200b\u200e\u200f\u2028-\u202e\ufeff]"
_GRAPHEME = f"\r\n|{_CONTROL}|(?:{'|'.join(_CORES)})[{_EXTEND}\u200d]*"


def _change_some(
    text: BytesColumn, least_byte: int, change: Callable[[Column], Column], otherwise: Column
) -> Column:
    """`change` of the rows that have a byte this high, which in much text are few."""
    _flag_rows(text_of(text), u8(least_byte), flags := empty(len(text), np.bool_))
    if not len(rows := np.flatnonzero(flags if text.valid is None else flags & text.valid)):
        return otherwise
    places = np.arange(len(text))
    places[rows] = len(text) + np.arange(len(rows))
    return take(concat([otherwise, change(take(text, rows))]), places)


def _normal_form(text: Column, form: str) -> Column:
    return compute_column("utf8_normalize", text, form=form)


def _normal_type(kind: DataType, form: str) -> DataType:
    require_text(kind)
    require_choice("the form", form, _FORMS)
    return types.string


@null_if_any("unicode.normalize", _normal_type, sql=alias("nfc_normalize", form="NFC"))
def normalize(text: BytesColumn, form: str) -> Column:
    return _change_some(text, _FORMS[form], lambda rows: _normal_form(rows, form), text)


@null_if_any("unicode.strip_accents", from_texts(types.string), sql=["strip_accents"])
def strip_accents(text: BytesColumn) -> Column:
    """Without combining marks, those inside a composed character too."""

    def strip(rows: Column) -> Column:
        apart = _normal_form(rows, "NFD")
        bare = compute_column("replace_substring_regex", apart, pattern=r"\pM", replacement="")
        return normalize(decode(bare), form="NFC")

    return _change_some(text, 0x80, strip, text)


@null_if_any("unicode.graphemes", from_texts(types.List(types.string)))
def graphemes(text: Column) -> ListColumn:
    """What a reader takes for characters: a letter with its marks, a flag, a composed emoji."""
    lists = extract_all(decode(text), from_python([_GRAPHEME]))
    assert isinstance(lists, ListColumn)
    return lists


@null_if_any("unicode.slice", from_text_and_counts)
def slice_graphemes(text: BytesColumn, *counts: Column, rule: str) -> Column:
    """The clusters that one of `spans.RULES` picks."""
    firsts, clusters = list_items(graphemes(text))
    offsets, data, _ = text_of(decode(clusters))
    starts, stops = cut(rule, np.diff(firsts), *map(counts_of, counts))
    return copy_spans(data, offsets[firsts[:-1] + starts], offsets[firsts[:-1] + stops])


@null_if_any("unicode.reverse", from_texts(types.string))
def reverse(text: BytesColumn) -> Column:
    """The grapheme clusters in the opposite order."""

    def by_clusters(rows: Column) -> Column:
        backward = FUNCTIONS["list.reverse"].apply(graphemes(rows))
        return FUNCTIONS["list.join"].apply(backward, separator="")

    return _change_some(text, _FIRST_MARK, by_clusters, string_construction.reverse(text))


@null_if_any("unicode.chr", returning(types.string, require_integers), can_fail=True, sql=["chr"])
def from_code_points(point: Column) -> Column:
    points = counts_of(point)
    is_character = (points >= 0) & (points <= 0x10FFFF) & (points >> 11 != 0xD800 >> 11)
    if (row := first_failure(is_character, point.valid)) is not None:
        raise ComputeError(f"no character has the code point {values_of(point)[row]}")
    offsets, out = np.zeros(len(points) + 1, np.int64), empty(4 * len(points), np.uint8)
    _write_points(points, offsets, out)
    return BytesColumn(types.string, offsets, out[: offsets[-1]].copy())


@null_if_any("unicode.translate", from_texts(types.string), sql=["translate"])
def translate(text: BytesColumn, old: Column, new: Column) -> Column:
    """Each character of `old` becomes the one at its place in `new`, or with none there goes."""
    return per_pattern(_translate, text, old, new)


def _translate(text: BytesColumn, old: str, new: str) -> Column:
    table = np.arange(ord(max(old, default="\0")) + 1, dtype=np.int32)
    for k in reversed(range(len(old))):  # of a repeated character the first counts
        table[ord(old[k])] = ord(new[k]) if k < len(new) else -1
    # Under a null, a stray byte of 128 or more is written as two.
    room = len(used_bytes(text)) * max(len(max(new, default="").encode()), 2)
    offsets, out = np.zeros(len(text) + 1, np.int64), empty(room, np.uint8)
    _map_points(text_of(text), table, offsets, out)
    return BytesColumn(types.string, offsets, out[: offsets[-1]].copy())


@kernel
def _flag_rows(text: Text, least_byte: int, flags: Array) -> None:
    for i in range(len(flags)):
        (start, stop), highest, has_return = span(text, i), u8(0), False
        for at in range(start, stop):
            highest, has_return = max(highest, text.data[at]), has_return | (text.data[at] == 13)
        # CR LF is one cluster too, but DuckDB reverses ASCII byte by byte.
        flags[i] = highest >= (0x80 if has_return else least_byte)


@kernel
def _write_point(out: Array, position: int, point: int) -> int:
    if point < 0x80:
        out[position] = u8(point)
        return position + 1
    more = 1 + i64(point >= 0x800) + i64(point >= 0x10000)
    out[position] = u8(0xFF80 >> more | point >> 6 * more)
    for k in range(more):
        out[position + more - k] = u8(0x80 | point >> 6 * k & 0x3F)
    return int(position + more + 1)


@kernel
def _write_points(points: Array, offsets: Array, out: Array) -> None:
    for i in range(len(points)):
        offsets[i + 1] = _write_point(out, offsets[i], points[i])


@kernel
def _map_points(text: Text, table: Array, offsets: Array, out: Array) -> None:
    position = 0
    for i in range(len(offsets) - 1):
        at, stop = span(text, i)
        while at < stop:
            point, at = next_point(text.data, at, stop)
            point = i64(table[point]) if point < len(table) else point
            if point >= 0:
                position = _write_point(out, position, point)
        offsets[i + 1] = position
