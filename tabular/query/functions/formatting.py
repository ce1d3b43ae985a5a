"""SQL's functions that format, encode, compare and take apart text. Imported at first use."""

from __future__ import annotations

import os
from functools import partial

from tabular import dtypes
from tabular.column import types
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import is_integer, is_number, require
from tabular.plan import calls
from tabular.plan.literals import constant
from tabular.plan.terms import Const, Term
from tabular.query.functions import text as sql_text
from tabular.query.functions.arguments import as_integer, as_text, constant_of, convert, evaluated
from tabular.query.functions.registry import SCALARS, scalar

_SEPARATORS = {"system": os.sep, "forward_slash": "/", "backslash": "\\", "both_slash": "/\\"}
_WIDEST_BAR = 1000


def _sql(name: str, *arguments: Term | str | float) -> Term:
    return SCALARS[name].build(*(x if isinstance(x, Term) else constant(x) for x in arguments))


def _fill(is_printf: bool, template: Term, *values: Term) -> Term:
    def printable(x: Term) -> Term:
        kind = x.type
        is_huge = isinstance(kind, types.Decimal) and kind.precision > 18 and not kind.scale
        if is_huge or is_integer(kind) or kind in (dtypes.bool_, types.null):
            return x
        is_real = is_number(kind) and not getattr(kind, "is_complex", False)
        return convert(x, dtypes.float64) if is_real else as_text(x)

    values = tuple(map(printable, values))
    filled = calls.function("format.template", template, *values, is_printf=is_printf)
    if isinstance(template, Const) and template.value is not None:
        from tabular.functions.scalar.strings.printf import parse_template

        parse_template(template.value, is_printf, tuple(x.type for x in values))
    return filled


scalar("printf")(partial(_fill, True))
scalar("format")(partial(_fill, False))


def _in_digits(base: int, encoding: str, x: Term) -> Term:
    if is_integer(x.type):
        return calls.function("format.radix", x, constant(base), constant(1), wraps=True)
    require(x.type, types.is_text(x.type), "a whole number, a string or binary")
    return calls.function("codec.encode", x, encoding=encoding)


scalar("hex", "to_hex")(partial(_in_digits, 16, "HEX"))
scalar("bin", "to_binary")(partial(_in_digits, 2, "bits"))
scalar("to_base")(
    lambda x, base, digits=None: calls.function(
        "format.radix", x, base, digits or constant(0), wraps=False
    )
)


@scalar("encode")
def encode(text: Term) -> Term:
    require(text.type, text.type is types.string, "a string")
    return calls.cast(text, types.binary)


@scalar("decode")
def decode(data: Term) -> Term:
    require(data.type, types.is_text(data.type), "binary")
    return calls.cast(data, types.string)


def _format_size(step: int, units: list[str], size: Term) -> Term:
    """Tenths are cut, not rounded, so that a size never reads as more than it is."""
    size = as_integer(size, "a size")
    word = calls.choose(
        calls.compare("==", _sql("abs", size), constant(1)), *map(constant, ("byte", "bytes"))
    )
    text = _sql("printf", "%d %s", size, word)
    for power, unit in enumerate(units):
        parts = _sql("//", size, step**power)
        whole, rest = _sql("//", parts, step), _sql("abs", _sql("%", parts, step))
        scaled = _sql("printf", f"%d.%d {unit}", whole, _sql("//", _sql("*", rest, 10), step))
        text = calls.choose(calls.compare("!=", whole, constant(0)), scaled, text)
    return text


scalar("format_bytes", "formatreadablesize", "pg_size_pretty")(
    partial(_format_size, 1024, ["KiB", "MiB", "GiB", "TiB", "PiB"])
)
scalar("formatreadabledecimalsize")(partial(_format_size, 1000, ["kB", "MB", "GB", "TB", "PB"]))


@scalar("bar")
def bar(value: Term, least: Term, most: Term, width: Term | None = None) -> Term:
    """A bar in eighths of a character, padded to its width."""
    given = value, least, most, width or constant(80)
    x, low, high, size = (convert(each, dtypes.float64) for each in given)
    fits = [
        calls.compare(">=", size, constant(1)),
        calls.compare("<=", size, constant(_WIDEST_BAR)),
    ]
    size = calls.refusing(size, calls.negate(calls.all_of(fits)), "a bar is 1 to 1000 wide")
    is_empty = calls.any_of(
        [*(_sql("isnan", v) for v in (x, low, high)), calls.compare("<=", x, low)]
    )
    length = _sql("/", _sql("*", size, _sql("-", x, low)), _sql("-", high, low))
    length = calls.first_case(
        [(is_empty, constant(0.0)), (calls.compare(">=", x, high), size)], length
    )
    eighths = calls.cast(_sql("*", length, 8), dtypes.int64)
    end = _sql("ltrim", _sql("substring", " ▏▎▍▌▋▊▉", _sql("+", _sql("%", eighths, 8), 1), 1))
    drawn = _sql("||", _sql("repeat", "█", _sql("//", eighths, 8)), end)
    padded = calls.function(
        "str.pad", drawn, calls.cast(size, dtypes.int64), constant(" "), at_end=True
    )
    return calls.only_if(padded, calls.all_of(map(calls.is_not_null, given)))


@scalar("overlay")
def overlay(text: Term, new: Term, start: Term, length: Term | None = None) -> Term:
    """The text with `new` in the place of so many characters, by default as many as it has."""
    before, count = _sql("-", as_integer(start, "the start"), 1), _sql("length", new)
    if length is not None:
        is_negative = calls.compare("<", length := as_integer(length, "the length"), constant(0))
        count = calls.choose(is_negative, count, length)
    head = _sql(
        "left", text, calls.choose(calls.compare("<", before, constant(0)), constant(0), before)
    )
    after = _sql("+", before, count)
    after = calls.choose(calls.compare("<", after, constant(0)), constant(0), after)
    return calls.function("str.concat", head, new, calls.function("str.slice", text, after))


def _similarity(measure: str, left: Term, right: Term, cutoff: Term | None = None) -> Term:
    score = calls.function("fuzzy.measure", left, right, measure=measure)
    if cutoff is None:
        return score
    kept = calls.choose(calls.compare("<", score, cutoff), constant(0.0), score)
    return calls.only_if(kept, calls.is_not_null(cutoff))


scalar("jaro_similarity")(partial(_similarity, "jaro"))
scalar("jaro_winkler_similarity")(partial(_similarity, "jaro_winkler"))


def _of_graphemes(rule: str, text: Term, count: Term, length: Term | None = None) -> Term:
    counts = (as_integer(x, "a count") for x in (count, length) if x is not None)
    return calls.function("unicode.slice", text, *counts, rule=rule)


scalar("length_grapheme")(lambda text: _sql("len", calls.function("unicode.graphemes", text)))
scalar("left_grapheme")(lambda text, count: _of_graphemes("head", text, count))
scalar("right_grapheme")(lambda text, count: _of_graphemes("tail", text, count))
scalar("substring_grapheme")(partial(_of_graphemes, "substring"))


# Paths


def _separators(choice: Term | None) -> str:
    """As the inside of a class of characters."""
    is_absent = choice is None or evaluated(choice, "the separator").value is None
    word = (
        "both_slash" if choice is None or is_absent else constant_of(choice, str, "the separator")
    )
    if word not in _SEPARATORS:
        raise SchemaError(f"the separator is one of {', '.join(_SEPARATORS)}, not {word!r}")
    return _SEPARATORS[word].replace("\\", "\\\\")


def _keep_groups(pattern: str, path: Term, separator: Term | None = None) -> Term:
    regex = "(?s)" + pattern.replace("/", _separators(separator))
    return sql_text.regexp_replace(path, constant(regex), constant(r"\1\2"))


scalar("parse_dirname")(partial(_keep_groups, "^(?:([/])|([^/]*)[/])?.*"))
scalar("parse_dirpath")(partial(_keep_groups, "^(?:([/])$|(.*)[/])?.*"))
scalar("parse_path")(
    lambda path, separator=None: _sql(
        "regexp_extract_all", path, "^[/]|[^/]+".replace("/", _separators(separator))
    )
)


@scalar("parse_filename")
def parse_filename(path: Term, trim: Term | None = None, separator: Term | None = None) -> Term:
    if separator is None and trim is not None and trim.type is types.string:
        trim, separator = None, trim
    name = _keep_groups("^(?:.*[/])?(.*)()", path, separator)
    stem = _sql("regexp_replace", name, r"\.[^.]*$", "")
    return name if trim is None else calls.choose(convert(trim, dtypes.bool_), stem, name)
