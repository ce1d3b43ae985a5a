"""Cell formatting: one value or name as short text that is safe to show."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from tabular import dtypes
from tabular.column import (
    BytesColumn,
    Column,
    DictionaryColumn,
    FixedColumn,
    ListColumn,
    StructColumn,
    types,
)
from tabular.column.to_python import to_python
from tabular.devices.stack import recursive
from tabular.jit import Array

NULL = "null"
ELLIPSIS = "…"
#: The text of a cell may stop short once it has this many characters, since no more are shown.
LONGEST = 120
# Some scripts and emoji need these, and they do not reorder anything.
_JOINERS = "\u200c\u200d"


def cell_text(column: Column, row: int) -> str | None:
    """The value in a row, or None for a null. Of a large value only the start is converted."""
    if column.valid is not None and not column.valid[row]:
        return None
    return _text(column, row, inner=False)


def readable(text: str) -> str:
    """Text as it is, or in quotes with escapes where it would mislead or act on a terminal."""
    is_plain = text not in ("", NULL) and text == text.strip() and text[0] != '"'
    return text if is_plain and escaped(text) == text else _quoted(text)


def escaped(text: str) -> str:
    """Text with its control, bidirectional and other invisible characters spelt out."""
    if text.isprintable():
        return text
    return "".join(x if x.isprintable() or x in _JOINERS else ascii(x)[1:-1] for x in text)


def screen_width(text: str) -> int:
    """How many cells of a terminal the text takes."""
    return len(text) if text.isascii() else sum(map(_character_width, text))


def shortened(text: str, width: int) -> str:
    """Text of at most this screen width, ending in an ellipsis if it was cut."""
    if screen_width(text) <= width:
        return text
    room = width - 1
    for position, character in enumerate(text):
        room -= _character_width(character)
        if room < 0:
            return text[:position] + ELLIPSIS
    return text


def _character_width(character: str) -> int:
    if character.isascii() or character == ELLIPSIS:
        return 1
    import unicodedata

    is_jamo_tail = "\u1160" <= character <= "\u11ff"
    if is_jamo_tail or unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def _quoted(text: str) -> str:
    return '"' + escaped(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


@recursive
def _text(column: Column, row: int, inner: bool = True) -> str:
    if column.valid is not None and not column.valid[row]:
        return NULL
    match column:
        case DictionaryColumn():
            return _text(column.dictionary, int(column.codes.numpy()[row]), inner)
        case BytesColumn():
            return _bytes_text(column, row, inner)
        case StructColumn():
            fields = column.fields.items()
            return _listed("{}", (f"{readable(name)}: {_text(x, row)}" for name, x in fields))
        case ListColumn(type=types.Map(), items=StructColumn() as items):
            keys, values = items.fields.values()
            spanned = range(*column.slice(row, row + 1).span)
            return _listed("{}", (f"{_text(keys, k)}: {_text(values, k)}" for k in spanned))
        case ListColumn():
            spanned = range(*column.slice(row, row + 1).span)
            return _listed("[]", (_text(column.items, k) for k in spanned))
        case FixedColumn(type=types.TensorType() | dtypes.DType()):
            return _numbers_text(column.values.numpy()[row], inner)
    return _exact_text(column.slice(row, row + 1))


def _listed(brackets: str, parts: Iterable[str]) -> str:
    return brackets[0] + ", ".join(_first_few(parts)) + brackets[1]


def _first_few(parts: Iterable[str]) -> Iterator[str]:
    length = 0
    for part in parts:
        if length > LONGEST:
            yield ELLIPSIS
            return
        yield part
        length += len(part) + 2


def _bytes_text(column: BytesColumn, row: int, inner: bool) -> str:
    start, stop = column.slice(row, row + 1).span
    raw = column.data.numpy()[start:stop][: 4 * LONGEST].tobytes()
    rest = ELLIPSIS if len(raw) < stop - start else ""
    if column.type is types.binary:
        return repr(raw) + rest
    text = raw.decode(errors="ignore") + rest
    return _quoted(text) if inner else readable(text)


def _numbers_text(value: Array, inner: bool) -> str:
    if value.ndim:
        return _listed("[]", (_numbers_text(item, inner=True) for item in value))
    number = value.item()
    if isinstance(number, complex):
        imaginary = _numbers_text(value.imag, inner)
        return f"{_numbers_text(value.real, inner)}{'' if imaginary[0] == '-' else '+'}{imaginary}j"
    if not isinstance(number, float):
        return str(number).lower()
    if inner:
        return repr(round(number, 1) if 1000 <= abs(number) < 1e9 else float(f"{number:.4g}"))
    return repr(number if value.itemsize == 8 else float(str(np.float32(number))))


def _exact_text(row: Column) -> str:
    """The only row of a column of decimals, dates or times."""
    assert isinstance(row, FixedColumn)
    if row.type is types.time or isinstance(row.type, types.Duration):
        return _elapsed_text(int(row.values.numpy()[0]), getattr(row.type, "unit", "ns"))
    (value,) = to_python(row)
    if isinstance(row.type, types.Decimal):
        return f"{value:f}"
    if not isinstance(value, np.datetime64):
        return str(value)
    if np.isnat(value):  # to NumPy, the earliest tick is no time at all
        return f"{row.values.numpy()[0]} ticks"
    return str(value).replace("T", " ") + ("+00:00" if getattr(row.type, "tz", None) else "")


def _elapsed_text(ticks: int, unit: str) -> str:
    per_second = types.TICKS_PER_SECOND[unit]
    seconds, fraction = divmod(abs(ticks), per_second)
    days, seconds = divmod(seconds, 86_400)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    digits = f".{str(per_second + fraction)[1:]}".rstrip(".0")
    return "-" * (ticks < 0) + (f"{days}d " if days else "") + clock + digits
