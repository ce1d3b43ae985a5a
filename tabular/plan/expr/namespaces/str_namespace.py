"""`Expr.str`: working on text."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from tabular.column import types
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import require_choice, require_string, require_text
from tabular.functions.scalar.strings.search import (
    check_regex,
    from_dollars,
    group_names,
    group_template,
    is_plain,
)
from tabular.plan import calls
from tabular.plan.expr.base import as_expr, whole_number
from tabular.plan.expr.namespaces.namespace import Namespace
from tabular.plan.node_builder import reduce_rows
from tabular.plan.terms import Const, Term
from tabular.tensors.layout import as_integer

if TYPE_CHECKING:
    from tabular.plan.expr.expression import Expr


class StringNamespace(Namespace):
    """Lengths and positions count characters. A null in any argument gives a null.

    A pattern is a regular expression in RE2's syntax, unless it is `literal`.

    >>> import tabular as tb
    >>> file = tb.col("file").str
    >>> runs = tb.Frame({"file": ["café-12.csv", None]})
    >>> runs.select(stem=file.head(-4), run=file.extract(r"-(\\d+)").str.to_integer()).to_dict()
    {'stem': ['café-12', None], 'run': [12, None]}
    """

    def len_chars(self) -> Expr:
        """The number of characters."""
        return self._call("str.len_chars")

    def len_bytes(self) -> Expr:
        """The number of bytes in UTF-8."""
        return self._call("str.len_bytes")

    def contains(self, pattern: str | Expr, *, literal: bool = False) -> Expr:
        """Whether the pattern occurs anywhere."""
        return self._search("str.contains", pattern, literal=literal)

    def starts_with(self, prefix: str | Expr) -> Expr:
        """Whether the text starts with this, which is not a pattern."""
        return self._call("str.has_affix", prefix, at_end=False)

    def ends_with(self, suffix: str | Expr) -> Expr:
        """Whether the text ends with this, which is not a pattern."""
        return self._call("str.has_affix", suffix, at_end=True)

    def find(self, pattern: str | Expr, *, literal: bool = False) -> Expr:
        """The position of the first match, from 0; null if there is none."""
        return self._search("str.find", pattern, literal=literal)

    def count_matches(self, pattern: str | Expr, *, literal: bool = False) -> Expr:
        """The number of matches that do not overlap."""
        return self._search("str.count_matches", pattern, literal=literal)

    def extract(self, pattern: str | Expr, group_index: int = 1) -> Expr:
        """A group of the first match, or with 0 all of that match; null if there is none."""
        return self._search("str.extract", pattern, group=as_integer(group_index, "a group"))

    def extract_all(self, pattern: str | Expr) -> Expr:
        """A list of the matches."""
        return self._search("str.extract_all", pattern)

    def extract_groups(self, pattern: str) -> Expr:
        """A struct of the groups of the first match, each under its name or else its number.

        >>> import tabular as tb
        >>> groups = tb.col("file").str.extract_groups(r"(?P<name>[a-z]+)-(\\d+)")
        >>> tb.Frame({"file": ["run-7", "?"]}).select(groups).to_dict()
        {'file': [{'name': 'run', '2': '7'}, {'name': None, '2': None}]}
        """
        require_string("the pattern", pattern)
        check_regex(pattern)
        names = tuple(name or str(k) for k, name in enumerate(group_names(pattern), 1))
        if not 1 <= len(names) <= 9:
            raise SchemaError(f"the pattern needs 1 to 9 groups, not {len(names)}")

        def build(text: Term, regex: Term) -> Term:
            groups = (search("str.extract", text, regex, group=k + 1) for k in range(len(names)))
            packed = calls.function("struct.pack", *groups, names=names)
            return calls.only_if(packed, calls.is_not_null(text))

        return self._expr._derive("str.extract_groups", build, pattern)

    def json_decode(self, dtype: DataType | str, *, strict: bool = True) -> Expr:
        """JSON as a value of a type. Keys that the type has no field for are left out.

        Malformed text, or a part that its type cannot hold, raises, or is null unless `strict`.

        >>> import tabular as tb
        >>> events = tb.Frame({"e": ['{"id": 7, "tags": ["a"], "x": 0}', '{"id": 8}']})
        >>> kind = "struct<id: int64, tags: list<string>>"
        >>> events.select(tb.col("e").str.json_decode(kind)).rows()
        [({'id': 7, 'tags': ['a']},), ({'id': 8, 'tags': None},)]
        """
        return self._call("json.decode", to=types.as_type(dtype), strict=strict, rules="python")

    def json_path_match(self, json_path: str | Expr) -> Expr:
        """The first value at a JSONPath, as text; null if there is none, or the text is not JSON.

        >>> import tabular as tb
        >>> events = tb.Frame({"e": ['{"at": {"x": [4, 5]}}', '{"at": null}', "?"]})
        >>> events.select(tb.col("e").str.json_path_match("$.at.x[-1]")).to_dict()
        {'e': ['5', None, None]}
        """
        from tabular.functions.scalar.json.paths import parse_path

        if isinstance(json_path, str):
            if not json_path.startswith("$"):
                raise SchemaError(f"a JSONPath starts with $, as in '$.a[0]', unlike {json_path!r}")
            parse_path(json_path)
        return self._call("json.extract", json_path, answer="text", matches="first", strict=False)

    def replace(
        self, pattern: str | Expr, value: str | Expr, *, literal: bool = False, n: int = 1
    ) -> Expr:
        """The text with its first `n` matches replaced.

        Unless the pattern is literal, `$1` or `${name}` in `value` is a group, and `$$` a dollar.

        >>> import tabular as tb
        >>> swapped = tb.col("name").str.replace(r"(\\w+), (\\w+)", "$2 $1")
        >>> tb.Frame({"name": ["world, hello"]}).select(swapped).to_dict()
        {'name': ['hello world']}
        """
        count = as_integer(n, "n")
        return self._search(
            "str.replace", pattern, value, literal=literal, count=count, dollars=True
        )

    def replace_all(self, pattern: str | Expr, value: str | Expr, *, literal: bool = False) -> Expr:
        """The text with every match replaced, as by `replace`."""
        return self.replace(pattern, value, literal=literal, n=-1)

    def split(self, by: str | Expr, *, inclusive: bool = False, literal: bool = True) -> Expr:
        """A list of the pieces between separators, each keeping the next if `inclusive`."""
        return self._search("str.split", by, literal=literal, inclusive=inclusive)

    def split_exact(self, by: str | Expr, n: int, *, inclusive: bool = False) -> Expr:
        """A struct of the first `n + 1` pieces, named `field_0` and so on, and null if missing."""
        return self._pieces(self.split(by, inclusive=inclusive), whole_number("n", n) + 1)

    def splitn(self, by: str, n: int) -> Expr:
        """As `split_exact`, in `n` pieces, of which the last has the rest of the text."""
        pieces, n = self.split(by).list, whole_number("n", n, 1)
        rest = pieces.slice(n - 1).list.join(by)
        rest = rest._derive("only_if", calls.only_if, pieces.len() >= n)
        return self._pieces(pieces.head(n - 1).list.concat(rest), n)

    def _pieces(self, lists: Expr, count: int) -> Expr:
        from tabular.plan.expr.namespaces.list_namespace import as_struct

        return lists._derive(
            "to_struct", partial(as_struct, names=[f"field_{k}" for k in range(count)])
        )

    def slice(self, offset: int | Expr, length: int | Expr | None = None) -> Expr:
        """`length` characters, or all, from a position that counts from the end if negative."""
        return self._slice("str.slice", offset, length)

    def head(self, n: int | Expr) -> Expr:
        """The first `n` characters, or all but the last `-n`."""
        return self._call("str.head", as_expr(n))

    def tail(self, n: int | Expr) -> Expr:
        """The last `n` characters, or all but the first `-n`."""
        return self._call("str.tail", as_expr(n))

    def to_lowercase(self) -> Expr:
        """The text in lower case."""
        return self._call("str.change_case", case="lower")

    def to_uppercase(self) -> Expr:
        """The text in upper case."""
        return self._call("str.change_case", case="upper")

    def to_titlecase(self) -> Expr:
        """The text with only the first letter of each word in upper case."""
        return self._call("str.change_case", case="title")

    def strip_chars(self, characters: str | Expr | None = None) -> Expr:
        """The text without any of these characters, or else white space, at either end."""
        return self._strip(characters, start=True, end=True)

    def strip_chars_start(self, characters: str | Expr | None = None) -> Expr:
        """As `strip_chars`, at the start only."""
        return self._strip(characters, start=True, end=False)

    def strip_chars_end(self, characters: str | Expr | None = None) -> Expr:
        """As `strip_chars`, at the end only."""
        return self._strip(characters, start=False, end=True)

    def strip_prefix(self, prefix: str | Expr) -> Expr:
        """The text without this start, once, if it has it."""
        return self._call("str.strip_affix", prefix, at_end=False)

    def strip_suffix(self, suffix: str | Expr) -> Expr:
        """The text without this end, once, if it has it."""
        return self._call("str.strip_affix", suffix, at_end=True)

    def pad_start(self, length: int | Expr, fill_char: str = " ") -> Expr:
        """The text filled out to `length` characters at its start. Longer text stays whole."""
        return self._call("str.pad", as_expr(length), _character(fill_char), at_end=False)

    def pad_end(self, length: int | Expr, fill_char: str = " ") -> Expr:
        """As `pad_start`, at the end."""
        return self._call("str.pad", as_expr(length), _character(fill_char), at_end=True)

    def zfill(self, length: int | Expr) -> Expr:
        """As `pad_start` with zeros, which go after any sign."""
        return self._call("str.zfill", as_expr(length))

    def reverse(self) -> Expr:
        """The characters in the opposite order."""
        return self._call("str.reverse")

    def join(self, delimiter: str = "") -> Expr:
        """All the rows as one string, skipping nulls. This is an aggregate."""

        def build(term: Term) -> Term:
            return reduce_rows("join", calls.cast(term, types.string), separator=delimiter)

        return self._expr._derive("str.join", build)

    def encode(self, encoding: str) -> Expr:
        """The bytes of text, or of binary, in "hex" or "base64".

        >>> import tabular as tb
        >>> hexed = tb.col("s").str.encode("hex")
        >>> tb.Frame({"s": ["é"]}).select(hexed, back=hexed.str.decode("hex")).rows()
        [('c3a9', b'\\xc3\\xa9')]
        """
        require_choice("the encoding", encoding, ("hex", "base64"))
        return self._call("codec.encode", encoding=encoding)

    def decode(self, encoding: str, *, strict: bool = True) -> Expr:
        """The binary that "hex" or "base64" stands for. Bad text raises, or else is null."""
        require_choice("the encoding", encoding, ("hex", "base64"))
        return self._call("codec.decode", encoding=encoding, strict=bool(strict))

    def escape_regex(self) -> Expr:
        """A regular expression that matches just this text."""
        return self._call("codec.encode", encoding="metacharacters")

    def normalize(self, form: str = "NFC") -> Expr:
        """In one of Unicode's normal forms: "NFC", "NFD", "NFKC" or "NFKD"."""
        return self._call("unicode.normalize", form=form)

    def minhash(self, count: int, *, ngram: int = 5, seed: int = 0) -> Expr:
        """A signature of `count` uint32s, from the runs of `ngram` characters. It never changes.

        The share of places at which two signatures agree estimates the Jaccard similarity.

        >>> import tabular as tb
        >>> texts = tb.Frame({"s": ["abab", "bababa", "abc"]})
        >>> texts.select(tb.col("s").str.minhash(16, ngram=2).n_unique()).item()
        2
        """
        given = {"count": count, "ngram": ngram, "seed": seed}
        return self._call("hash.minhash", **{k: whole_number(k, x) for k, x in given.items()})

    def to_integer(self, *, base: int = 10, strict: bool = True) -> Expr:
        """The text as int64. Other text raises, or with `strict=False` is null."""
        return self._call("str.to_integer", base=as_integer(base, "the base"), strict=strict)

    def to_decimal(self, *, scale: int, strict: bool = True) -> Expr:
        """The text as a decimal of 38 digits, rounded to `scale` places."""
        return self._cast(types.Decimal(scale=as_integer(scale, "the scale")), strict)

    def to_date(self, format: str | None = None, *, strict: bool = True) -> Expr:
        """The date in a format such as `"%d/%m/%Y"`, or else in ISO 8601.

        Other text raises, or with `strict=False` is null. So does a day that its month lacks.

        >>> import tabular as tb
        >>> days = tb.Frame({"day": ["29/02/2024", "30/02/2024"]})
        >>> days.select(tb.col("day").str.to_date("%d/%m/%Y", strict=False)).to_dict()
        {'day': [datetime.date(2024, 2, 29), None]}
        """
        return self.strptime(types.date, format, strict=strict)

    def to_time(self, format: str | None = None, *, strict: bool = True) -> Expr:
        """The time of day, as by `to_date`."""
        return self.strptime(types.time, format, strict=strict)

    def to_datetime(
        self,
        format: str | None = None,
        *,
        time_unit: str = "us",
        time_zone: str | None = None,
        strict: bool = True,
        ambiguous: str = "raise",
    ) -> Expr:
        """The timestamp, as by `to_date`. A format with an offset gives UTC if no zone is named."""
        kind = types.Timestamp(time_unit, time_zone)
        return self.strptime(kind, format, strict=strict, ambiguous=ambiguous)

    def strptime(
        self,
        dtype: DataType | str,
        format: str | None = None,
        *,
        strict: bool = True,
        ambiguous: str = "raise",
    ) -> Expr:
        """`to_date`, `to_time` or `to_datetime`, as the type says."""
        from tabular.functions.scalar.temporal.convert_zone import check_zone
        from tabular.functions.scalar.temporal.time_formats import has_offset

        kind = types.as_type(dtype)
        if format is None:
            if not types.is_temporal(kind) or ambiguous not in ("raise", "earliest"):
                raise SchemaError("without a format, give a type of time and leave ambiguous out")
            check_zone(getattr(kind, "tz", None))
            return self._cast(kind, strict)
        if isinstance(kind, types.Timestamp) and has_offset(format):
            kind = types.Timestamp(kind.unit, kind.tz or "UTC")
        return self._call("dt.strptime", format=format, to=kind, strict=strict, ambiguous=ambiguous)

    def _search(self, name: str, *settings: Any, **options: Any) -> Expr:
        return self._expr._derive(name, partial(search, name, **options), *settings)

    def _strip(self, characters: str | Expr | None, start: bool, end: bool) -> Expr:
        given = [] if characters is None else [characters]
        return self._call("str.strip", *given, start=start, end=end)

    def _cast(self, kind: DataType, strict: bool) -> Expr:
        def build(term: Term) -> Term:
            require_text(term.type)
            return calls.cast(term, kind, strict)

        return self._expr._derive("cast", build)


def _character(text: str) -> str:
    if not isinstance(text, str) or len(text) != 1:
        raise SchemaError(f"fill_char must be one character, not {text!r}")
    return text


def search(name: str, text: Term, *settings: Term, **options: Any) -> Term:
    """A `str.` function of text, a pattern and perhaps a replacement, checked if constant."""
    if options.get("literal"):
        return calls.function(name, text, *settings, **options)
    known = [x.value if isinstance(x, Const) and x.type is types.string else None for x in settings]
    pattern, *replacement = known
    template = group_template(options["group"]) if "group" in options else ""
    if pattern is not None:
        if replacement and replacement[0] is not None:
            template = replacement[0]
            template = from_dollars(template, pattern) if options.get("dollars") else template
        if "\\" in template or not is_plain(pattern):
            check_regex(pattern, template)
    return calls.function(name, text, *settings, strict=None in known, **options)
