"""Functions of text. Positions count characters, from 1."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from tabular import dtypes
from tabular.column import types
from tabular.errors import SchemaError
from tabular.plan import calls
from tabular.plan.literals import constant
from tabular.plan.terms import Const, Term
from tabular.query.functions import nested
from tabular.query.functions.arguments import as_integer, as_text, constant_of
from tabular.query.functions.registry import SCALARS, scalar

SCALARS.deferred += f"{__package__}.formatting", f"{__package__}.utilities"

#: What TRIM takes off unless it is told: Unicode's space separators, so neither tabs nor newlines.
_SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_GLOB_TOKEN = re.compile(r"\\(.)|\[(!?)(\]?[^\]]*)\]|(.)", re.DOTALL)


def _text(value: str) -> Term:
    return constant(value, types.string)


def _search(name: str, *arguments: Term, **options: Any) -> Term:
    from tabular.plan.expr.namespaces.str_namespace import search

    return search(name, *arguments, **options)


def _or_else(result: Term, otherwise: Term, *arguments: Term) -> Term:
    """`otherwise` for a null result, unless an argument is null."""
    present = calls.all_of(map(calls.is_not_null, arguments))
    return calls.only_if(calls.coalesce(result, otherwise), present)


@scalar("||")
def joined(left: Term, right: Term) -> Term:
    if nested.is_list(left) or nested.is_list(right):
        return calls.function("list.concat", left, right)
    if left.type is right.type is types.binary:
        return calls.function("str.concat", left, right)
    return calls.function("str.concat", as_text(left), as_text(right))


@scalar("concat")
def concat(first: Term, *others: Term) -> Term:
    if any(map(nested.is_list, (first, *others))):
        return nested.list_concat(first, *others)
    return calls.function("str.concat", *map(as_text, (first, *others)), ignore_nulls=True)


@scalar("concat_ws")
def concat_ws(separator: Term, first: Term, *others: Term) -> Term:
    if separator.type is types.null:
        return constant(None, types.string)
    between = as_text(separator)

    def spelt(part: Term) -> Term:
        if not isinstance(part.type, types.List):
            return as_text(part)
        has_items = calls.compare(">", SCALARS["list_count"].build(part), constant(0))
        return calls.only_if(nested.array_to_string(part, between), has_items)

    texts = [spelt(part) for part in (first, *others)]
    if isinstance(between, Const) and between.value is not None:
        return calls.function("str.concat", *texts, separator=between.value, ignore_nulls=True)
    led = (calls.function("str.concat", between, text) for text in texts)
    whole = calls.function("str.concat", *led, ignore_nulls=True)
    return calls.function("str.strip_affix", whole, between, at_end=False)


@scalar("length", "len", "char_length", "character_length")
def length(value: Term) -> Term:
    return calls.function("list.len" if nested.is_list(value) else "str.len_chars", value)


scalar("bit_length")(
    lambda x: calls.apply("multiply", calls.function("str.len_bytes", x), constant(8))
)
scalar("reverse")(lambda text: calls.function("unicode.reverse", text))
scalar("left")(lambda text, count: nested.slice_text("head", text, count))
scalar("right")(lambda text, count: nested.slice_text("tail", text, count))


@scalar("substring", "substr")
def substring(text: Term, start: Term, length: Term | None = None) -> Term:
    bounds = [as_integer(start, "the start")]
    if length is not None:
        bounds.append(as_integer(length, "the length"))
    return nested.slice_text("substring", text, *bounds)


def _trim(start: bool, end: bool) -> Callable[..., Term]:
    return lambda text, characters=None: calls.function(
        "str.strip", text, characters or _text(_SPACES), start=start, end=end
    )


def _pad(at_end: bool) -> Callable[..., Term]:
    def pad(text: Term, count: Term, fill: Term) -> Term:
        count = as_integer(count, "the length")
        cut = calls.function("str.slice", text, constant(0), count)
        return calls.function("str.pad", cut, count, fill, at_end=at_end)

    return pad


scalar("trim")(_trim(start=True, end=True))
scalar("ltrim")(_trim(start=True, end=False))
scalar("rtrim")(_trim(start=False, end=True))
scalar("lpad")(_pad(at_end=False))
scalar("rpad")(_pad(at_end=True))


@scalar("contains")
def contains(whole: Term, part: Term) -> Term:
    if isinstance(whole.type, types.Map):
        return nested.map_contains(whole, part)
    if nested.is_list(whole):
        return nested.list_contains(whole, part)
    return calls.function("str.contains", whole, part, literal=True)


@scalar("strpos", "instr", "position")
def position(text: Term, part: Term) -> Term:
    found = calls.apply("add", calls.function("str.find", text, part, literal=True), constant(1))
    return _or_else(found, constant(0, dtypes.int64), text, part)


@scalar("replace")
def replace(text: Term, old: Term, new: Term) -> Term:
    # An empty `old` is found nowhere, which is as if it were replaced by nothing.
    if not (isinstance(old, Const) and old.value):
        nothing = calls.only_if(_text(""), calls.is_not_null(new))
        new = calls.choose(calls.compare("==", old, _text("")), nothing, new)
    return calls.function("str.replace", text, old, new, literal=True)


@scalar("string_split", "str_split", "split", "string_to_array")
def split(text: Term, separator: Term) -> Term:
    parts = calls.function("str.split", text, separator, literal=True)
    if isinstance(separator, Const) and separator.value is not None:
        return parts
    whole = calls.only_if(calls.function("list.pack", as_text(text)), calls.is_not_null(text))
    return calls.coalesce(parts, whole)


@scalar("split_part")
def split_part(text: Term, separator: Term, index: Term) -> Term:
    part = nested.list_extract(calls.function("str.split", text, separator, literal=True), index)
    return _or_else(part, _text(""), text, separator, index)


# Patterns


def _like(text: Term, pattern: Term, escape: Term | None, ignore_case: bool) -> Term:
    mark = None if escape is None else constant_of(escape, str, "the escape character")
    options: dict[str, Any] = {"escape": mark, "ignore_case": ignore_case}
    if mark and not isinstance(pattern, Const):
        options["strict"] = True
    elif mark and isinstance(pattern, Const) and isinstance(pattern.value, str):
        from tabular.functions.scalar.strings.like import parts_of

        parts_of(pattern.value, mark)
    return calls.function("str.like", text, pattern, **options)


scalar("like_escape")(lambda text, pattern, escape=None: _like(text, pattern, escape, False))
scalar("ilike_escape")(lambda text, pattern, escape=None: _like(text, pattern, escape, True))
scalar("not_like_escape")(lambda x, pattern, escape: calls.negate(_like(x, pattern, escape, False)))
scalar("not_ilike_escape")(lambda x, pattern, escape: calls.negate(_like(x, pattern, escape, True)))


@scalar("glob")
def glob(text: Term, pattern: Term) -> Term:
    def translated(token: re.Match[str]) -> str:
        escaped, negation, members, character = token.groups()
        if members is not None:
            listed = "".join(x if x == "-" else _itself(x) for x in members)
            return f"[{'^' * bool(negation)}{listed}]"
        return {"*": ".*", "?": "."}.get(character) or _itself(escaped or character)

    regex = _GLOB_TOKEN.sub(translated, constant_of(pattern, str, "the pattern"))
    return regexp_full_match(text, _text(regex), _text("s"))


def _itself(character: str) -> str:
    return f"\\x{{{ord(character):x}}}"


def _with_options(pattern: Term, options: Term | None, allowed: str = "") -> tuple[Term, str]:
    """The pattern with DuckDB's option letters written into it, and those letters."""
    letters = "" if options is None else constant_of(options, str, "the options")
    if unknown := set(letters) - set("cilmnps \t\n" + allowed):
        raise SchemaError(f"no option {min(unknown)!r} for this regular expression")
    if "l" in letters:
        pattern = _text("".join(map(_itself, constant_of(pattern, str, "a literal pattern"))))
    flags = "i" * (letters.rfind("i") > letters.rfind("c"))
    flags += "s" * (letters.rfind("s") > max(map(letters.rfind, "mnp")))
    return (_between(f"(?{flags})", pattern, "") if flags else pattern), letters


def _between(before: str, pattern: Term, after: str) -> Term:
    if isinstance(pattern, Const) and pattern.type is types.string and pattern.value is not None:
        return _text(before + pattern.value + after)
    return calls.function("str.concat", _text(before), pattern, _text(after))


@scalar("regexp_matches")
def regexp_matches(text: Term, pattern: Term, options: Term | None = None) -> Term:
    return _search("str.contains", text, _with_options(pattern, options)[0])


@scalar("regexp_full_match")
def regexp_full_match(text: Term, pattern: Term, options: Term | None = None) -> Term:
    regexp_matches(text, pattern, options)  # so that an error shows the pattern as it was written
    whole = _between(r"\A(?:", _with_options(pattern, options)[0], r")\z")
    return _search("str.contains", text, whole)


@scalar("regexp_replace")
def regexp_replace(text: Term, pattern: Term, new: Term, options: Term | None = None) -> Term:
    pattern, letters = _with_options(pattern, options, "g")
    return _search("str.replace", text, pattern, new, count=-1 if "g" in letters else 1)


def _extract(
    name: str, text: Term, pattern: Term, group: Term | None = None, options: Term | None = None
) -> Term:
    if group is not None and isinstance(group.type, types.List) and name == "str.extract":
        return _extract_struct(text, pattern, constant_of(group, list, "the names"), options)
    if group is not None and options is None and group.type is types.string:
        group, options = None, group
    number = 0 if group is None else constant_of(group, int, "the group")
    regex = _with_options(pattern, options)[0]
    if name != "str.extract":
        return _search(name, text, regex, group=number, abutting=True)
    return _or_else(_search(name, text, regex, group=number), _text(""), text, pattern)


def _extract_struct(text: Term, pattern: Term, names: list[Any], options: Term | None) -> Term:
    """The groups in turn, as fields of these names."""
    if not names or len({x.lower() for x in names if isinstance(x, str)}) < len(names):
        raise SchemaError("each group needs a name of its own")
    groups = (
        _extract("str.extract", text, pattern, constant(k + 1), options) for k in range(len(names))
    )
    fields = nested.struct_pack(**dict(zip(names, groups, strict=True)))
    return calls.only_if(fields, calls.is_not_null(text))


scalar("regexp_extract")(partial(_extract, "str.extract"))
scalar("regexp_extract_all")(partial(_extract, "str.extract_all"))


@scalar("regexp_split_to_array", "string_split_regex", "str_split_regex")
def regexp_split(text: Term, pattern: Term, options: Term | None = None) -> Term:
    return _search("str.split", text, _with_options(pattern, options)[0])
