"""`printf` and `format`, `format.*`: templates as in C and in the {fmt} library."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import count
from typing import NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn, StructColumn, types
from tabular.column.broadcast import first_failure, joint_validity, row_count
from tabular.column.dictionary import decode
from tabular.column.from_python import from_python
from tabular.column.layouts import nulls
from tabular.column.nested_parts import masked, struct_fields
from tabular.devices.cpu import empty
from tabular.dtypes import DataType
from tabular.errors import ComputeError, SchemaError
from tabular.functions.scalar.arguments import (
    is_integer,
    null_if_any,
    require_integers,
    returning,
    spread,
    values_of,
)
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.definition import FUNCTIONS, function
from tabular.functions.scalar.string_loops import append, check_room
from tabular.functions.scalar.strings.string_construction import concat_texts
from tabular.functions.scalar.strings.string_kernels import (
    Text,
    from_texts,
    lengths_of,
    per_pattern,
    span,
    text_of,
    used_bytes,
)
from tabular.jit import Array, kernel, u8
from tabular.text.formatting.precision_text import float_text, radix_text

_NUMBER = r"\d{1,9}"
_PRINTF = re.compile(
    rf"%%|%(?:(?P<position>{_NUMBER})\$)?(?P<flags>[-+ #0,_']*)(?P<width>{_NUMBER}|\*)?"
    rf"(?:\.(?P<precision>{_NUMBER}|\*|))?(?:hh|ll|[hlLjzt])?(?P<letter>.?)",
    re.DOTALL | re.ASCII,
)
_INNER = rf"{_NUMBER}|\{{(?:{_NUMBER})?\}}"
_BRACES = re.compile(
    rf"\{{\{{|\}}\}}|\{{(?P<position>{_NUMBER})?(?::(?:(?P<fill>[^{{}}])?(?P<align>[<>^=]))?"
    rf"(?P<flags>[-+ ]?[,_']?#?0?)(?:t(?P<between>[ -z|~]))?(?P<width>{_INNER})?(?P<late>[,_])?"
    rf"(?:\.(?P<precision>{_INNER}))?(?P<letter>[a-zA-Z]?))?\}}|(?P<stray>[{{}}])",
    re.ASCII,
)
_BASES = {"": 10, "d": 10, "i": 10, "u": 10, "n": 10, "L": 10, "x": 16, "X": 16, "o": 8}
_BASES |= {"b": 2, "B": 2}


class Field(NamedTuple):
    """How to write one value. A negative `width` or `precision` is `~position` of another."""

    position: int
    letter: str
    width: int
    precision: int | None
    align: str
    fill: str
    flags: str
    thousands: str
    is_printf: bool


@lru_cache(maxsize=256)
def parse_template(
    template: str, is_printf: bool, kinds: tuple[DataType, ...]
) -> list[str | Field]:
    """Text and fields in turn. It raises `SchemaError` unless the fields fit values of `kinds`."""
    pieces: list[str | Field] = []
    end, unnumbered = 0, count()
    for match in (_PRINTF if is_printf else _BRACES).finditer(template):
        before, end = template[end : match.start()], match.end()
        if match[0] in ("%%", "{{", "}}"):
            pieces.append(before + match[0][0])
            continue
        if not (match["letter"] if is_printf else not match["stray"]):
            raise SchemaError(f"the format {template!r} has a bad field at {match.start() + 1}")
        field = (_printf_field if is_printf else _braced_field)(match, unnumbered)
        if fault := _find_fault(field, kinds):
            raise SchemaError(f"{match[0]} in the format {template!r} {fault}")
        pieces += before, field
    return [piece for piece in (*pieces, template[end:]) if piece] or [""]


def _printf_field(match: re.Match[str], unnumbered: Iterator[int]) -> Field:
    width, precision = (
        ~next(unnumbered) if text == "*" else None if text is None else int(text or 0)
        for text in match.group("width", "precision")
    )
    position = int(match["position"]) - 1 if match["position"] else next(unnumbered)
    flags, letter = match.group("flags", "letter")
    thousands = next((x for x in flags if x in ",_'"), "")
    if match["precision"] == "" and letter in _BASES:
        thousands, precision = ".", None
    align = "<" if "-" in flags else ">"
    return Field(position, letter, width or 0, precision, align, " ", flags, thousands, True)


def _braced_field(match: re.Match[str], unnumbered: Iterator[int]) -> Field:
    position = int(match["position"] or next(unnumbered))
    width, precision = (
        (~int(text[1:-1] or next(unnumbered)) if text[0] == "{" else int(text)) if text else None
        for text in match.group("width", "precision")
    )
    part = match.groupdict("")
    thousands = part["between"] or part["late"] or part["flags"].strip("-+ #0")
    layout = part["align"], part["fill"] or " ", part["flags"], thousands
    return Field(position, part["letter"], width or 0, precision, *layout, False)


def _find_fault(field: Field, kinds: Sequence[DataType]) -> str | None:
    sizes = [~x for x in (field.width, field.precision) if x and x < 0]
    if field.position < 0 or max([field.position, *sizes]) >= len(kinds):
        return f"has no value, as there are {len(kinds)}"
    if types.null in kinds:
        return None
    if not all(is_integer(kinds[k]) for k in sizes):
        return "needs a whole number as its width or precision"
    kind, letter = kinds[field.position], field.letter
    if kind is dtypes.float64:
        fits = letter in "eEfFgG"
    elif isinstance(kind, types.Decimal):
        fits = letter in "dfFeEgG"
    elif kind is types.string:
        fits = letter in "s" and not field.thousands
    else:
        # A precision is a least number of digits, which only printf has.
        fits = letter in _BASES and (field.is_printf or field.precision is None)
        fits = fits or letter in "cs" or (letter != "" and letter in "eEfFgG")
    return None if fits else f"cannot write a value of type {kind}"


def _template_type(template: DataType, *kinds: DataType, is_printf: bool) -> DataType:
    return from_texts(types.string)(template)


@function(
    "format.template", _template_type, keeps_nulls=False, propagates_nulls=True, can_fail=True
)
def fill_template(template: Column, *values: Column, is_printf: bool) -> Column:
    """The values are text, booleans, integers, float64 or whole decimals."""
    rows, valid = row_count(template, *values), joint_validity(template, *values)
    if not rows or (valid is not None and not valid.any()):
        return nulls(types.string, rows)
    record = StructColumn({str(k): spread(x, rows) for k, x in enumerate(values)}, rows, valid)
    return masked(per_pattern(partial(_fill, is_printf), record, template), valid)


def _fill(is_printf: bool, record: StructColumn, template: str) -> Column:
    values = list(struct_fields(record).values())
    pieces = [
        from_python([piece]) if isinstance(piece, str) else _write_field(piece, values)
        for piece in parse_template(template, is_printf, tuple(x.type for x in values))
    ]
    return spread(concat_texts(*pieces) if len(pieces) > 1 else pieces[0], len(record))


def _write_field(field: Field, values: Sequence[Column]) -> Column:
    given = {k: values[~x] for k in ("width", "precision") if (x := getattr(field, k) or 0) < 0}

    def write(column: Column, *sizes: int) -> Column:
        if not all(0 <= size < 10**9 for size in sizes):
            raise SchemaError(f"a width or a precision cannot be {max(sizes, key=abs)}")
        own = field._replace(**dict(zip(given, sizes, strict=True)))  # type: ignore[arg-type]
        return _lay_out(own, *_spell(own, column))

    return per_pattern(write, values[field.position], *given.values())


def _spell(field: Field, column: Column) -> tuple[Column, bool]:
    """A value's digits and any minus, or else its text; and whether it is a number."""
    kind, letter, precision = column.type, field.letter, field.precision
    letter = "d" if letter == "s" and is_integer(kind) else letter
    if letter == "c":
        return FUNCTIONS["unicode.chr"].apply(cast(column, dtypes.int64)), False
    if kind is types.string or letter == "s" or (kind is dtypes.bool_ and not letter):
        text = cast(column, types.string)
        if precision is not None:
            text = FUNCTIONS["str.head"].apply(text, from_python([precision]))
        return text, False
    if letter not in _BASES or (kind is dtypes.float64 and precision is not None):
        digits, is_kept = 6 if precision is None else precision, "#" in field.flags
        floats = values_of(cast(column, dtypes.float64))
        check_room(len(floats) * float(digits))
        return float_text(floats, letter or "g", digits, is_kept or not letter, is_kept), True
    column = cast(column, dtypes.int64) if kind is dtypes.bool_ else column
    if not is_integer(column.type) or (letter in "di" and not precision):
        return cast(column, types.string), True
    # C takes the bits of a negative number as they are.
    is_signed = kind is not dtypes.uint64 and not (field.is_printf and letter in "uxXobB")
    check_room(len(column) * float(precision or 0))
    arguments = _BASES[letter], precision or 1, is_signed, letter.isupper()
    return radix_text(values_of(column), *arguments), True


class _Layout(NamedTuple):
    width: int
    fill: Array
    #: Of the padding, how many halves go before the text. With -1 it all follows the sign.
    halves: int
    is_number: bool
    #: Bytes, or 0 for none.
    plus: int
    thousands: int
    prefix: Array


def _lay_out(field: Field, spelt: Column, is_number: bool) -> Column:
    flags, text = field.flags if is_number else "", decode(spelt)
    plus = "+" if "+" in flags else " " * (" " in flags)
    prefix = {"o": "0"}.get(field.letter, "0" + field.letter)
    prefix *= "#" in flags and _BASES.get(field.letter, 10) != 10
    thousands = field.thousands * (is_number and _BASES.get(field.letter, 10) == 10)
    if not (field.width or plus or prefix or thousands):
        return text
    align, fill = ("=", "0") if "0" in flags else (field.align or "<>"[is_number], field.fill)
    filler, before = (np.frombuffer(x.encode(), np.uint8) for x in (fill, prefix))
    marks = ord(plus or "\0"), ord(thousands or "\0")
    layout = _Layout(field.width, filler, "=<^>".index(align) - 1, is_number, *marks, before)
    check_room(room := len(text) * (field.width * len(filler) + 3) + len(used_bytes(text)) * 4 // 3)
    offsets, out = np.zeros(len(text) + 1, np.int64), empty(room, np.uint8)
    _align(text_of(text), lengths_of(text), layout, offsets, out)
    return BytesColumn(types.string, offsets, out[: offsets[-1]])


@kernel
def _repeat(out: Array, position: int, fill: Array, times: int) -> int:
    for _ in range(times):
        for k in range(len(fill)):
            out[position + k] = fill[k]
        position += len(fill)
    return position


@kernel
def _align(text: Text, characters: Array, layout: _Layout, offsets: Array, out: Array) -> None:
    position = 0
    for i in range(len(characters)):
        start, stop = span(text, i)
        is_negative = layout.is_number and start < stop and text.data[start] == ord("-")
        sign, start, whole = ord("-") if is_negative else layout.plus, start + is_negative, 0
        while layout.thousands and start + whole < stop and text.data[start + whole] - 48 < 10:
            whole += 1
        added = (sign != 0) - int(is_negative) + len(layout.prefix) + max(whole - 1, 0) // 3
        missing = max(layout.width - characters[i] - added, 0)
        before = max(missing * layout.halves // 2, 0)
        inside = missing if layout.halves < 0 else 0
        position = _repeat(out, position, layout.fill, before)
        out[position] = u8(sign)
        position = _repeat(out, position + (sign != 0), layout.prefix, 1)
        position = _repeat(out, position, layout.fill, inside)
        while whole > 3:
            size = (whole - 1) % 3 + 1
            position = append(out, position, text.data, start, start + size)
            out[position] = u8(layout.thousands)
            position, start, whole = position + 1, start + size, whole - size
        position = append(out, position, text.data, start, stop)
        position = offsets[i + 1] = _repeat(out, position, layout.fill, missing - before - inside)


@null_if_any("format.radix", returning(types.string, require_integers), can_fail=True)
def to_base(number: Column, base: Column, digits: Column, wraps: bool) -> Column:
    """At least so many digits. If it `wraps`, a negative number is its two's complement."""
    if not wraps and (row := first_failure(values_of(number) >= 0, number.valid)) is not None:
        raise ComputeError(f"to_base takes no negative number, such as {values_of(number)[row]}")

    def write(numbers: FixedColumn, radix: int, least: int) -> Column:
        if not (2 <= radix <= 36 and 0 <= least <= 64):
            raise SchemaError(
                f"to_base needs a base of 2 to 36 and 0 to 64 digits: {radix}, {least}"
            )
        return radix_text(values_of(numbers), radix, max(least, 1), False, True)

    return per_pattern(write, number, base, digits)
