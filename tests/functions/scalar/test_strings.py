import datetime as dt
import decimal
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tabular as tb
from tabular.column import BytesColumn, types
from tabular.column.dictionary import encode
from tabular.column.from_python import from_python
from tabular.column.to_python import to_python
from tabular.functions.scalar.definition import FUNCTIONS
from tests.functions.samples import FRAME, check_against_polars, of, values

AS_IN_POLARS = r"""
s.str.len_chars(); s.str.len_bytes(); s.str.reverse(); s.str.to_uppercase(); s.str.to_lowercase()
ascii.str.to_uppercase(); ascii.str.to_lowercase(); ascii.str.to_titlecase()
s.str.contains("ab"); s.str.contains("^a.*é"); s.str.contains(p); s.str.contains("")
s.str.contains("é-", literal=True); s.str.contains(p, literal=True)
s.str.starts_with("a"); s.str.starts_with(p); s.str.ends_with("😀"); s.str.ends_with(p)
ascii.str.find("b+"); ascii.str.find(p, literal=True)
s.str.count_matches("^a"); s.str.count_matches("a*"); s.str.count_matches(p, literal=True)
s.str.count_matches("aa"); s.str.count_matches(""); s.str.extract("(a+)([^a])", 2)
s.str.extract("é.", 0); s.str.extract_all("[aé]+"); s.str.extract_all(p)
s.str.replace("a", "日本"); s.str.replace("(a)(.)", "${2}_$1$$"); s.str.replace_all("^a", "")
s.str.replace_all("(?P<run>a+)", r"\$run"); s.str.replace("a", "", literal=True, n=2)
s.str.replace_all("", "-"); s.str.replace_all("a*", "-"); s.str.replace_all("$", "!")
s.str.split(","); s.str.split(p); s.str.split("a", inclusive=True)
s.str.slice(2); s.str.slice(-5, 3); s.str.slice(i); ascii.str.slice(-4, 2); s.str.head(i)
s.str.tail(i); ascii.str.tail(2); s.str.strip_chars(); s.str.strip_chars("aé😀")
s.str.strip_chars_start("ab"); s.str.strip_chars_end("日a"); s.str.strip_prefix(p)
s.str.strip_suffix("a"); s.str.pad_start(8, "é"); s.str.pad_end(n); ascii.str.zfill(6)
s.str.extract("(a)?(b|(é))", 1); s.str.extract("[(]?(a*)b"); s.str.split("")
s.str.slice(1, 3); s.str.head(2); s.str.tail(0); s.str.slice(3, 0)
s.str.join("é"); s + p; ascii.str.to_integer(base=12, strict=False)
"""


@pytest.mark.parametrize("text", re.split(r"; |\n", AS_IN_POLARS.strip()))
def test_agrees_with_polars(text):
    check_against_polars(text)


def test_positions_count_characters():
    assert of(["日本語", "x"], lambda x: x.str.find("語")) == [2, None]
    assert of(["é"], lambda x: x.str.zfill(3)) == ["00é"]
    assert of(["é日"], lambda x: x.str.split("")) == [["é", "日"]]


@pytest.mark.parametrize("case", ["lower", "upper"])
def test_every_character_changes_case_as_in_arrow(case):
    def by_arrow(texts):
        return getattr(pc, f"utf8_{case}")(pa.array(texts)).to_pylist()

    def changed(texts):
        return to_python(FUNCTIONS["str.change_case"].apply(from_python(texts), case=case))

    characters = [*map(chr, range(0xD800)), *map(chr, range(0xE000, 0x21000))]
    expected = by_arrow(characters)
    assert changed(characters) == expected
    # With the others left out, the kernel does not give up.
    kept = [
        x for x, y in zip(characters, expected, strict=True) if len(x.encode()) == len(y.encode())
    ]
    assert changed(kept) == by_arrow(kept)


def test_a_match_never_splits_a_character():
    assert of(["é日"], lambda x: x.str.replace_all(r"\B", "-")) == ["-é-日-"]


def test_a_replacement_may_differ_by_row():
    frame = tb.Frame({"s": ["a.a", "ba", "a"], "new": ["x", "$0$0", None]})
    text = tb.col("s").str
    assert values(frame, text.replace_all("a", tb.col("new"))) == ["x.x", "baa", None]
    assert values(frame, text.replace("a", tb.col("new"), literal=True)) == ["x.a", "b$0$0", None]


def test_numbers_from_text():
    limits = ["9223372036854775807", "-9223372036854775808", "9223372036854775808", "", "1.0"]
    found = of(limits, lambda x: x.str.to_integer(strict=False))
    assert found == [2**63 - 1, -(2**63), None, None, None]
    assert of(["1.5"], lambda x: x.str.to_decimal(scale=2)) == [decimal.Decimal("1.50")]
    with pytest.raises(tb.ComputeError, match="'fg'"):
        of(["ff", "fg"], lambda x: x.str.to_integer(base=16))


@pytest.mark.parametrize(
    ("format", "text", "expected"),
    [
        ("%d/%m/%Y", "1/2/2024", "2024-02-01"),
        ("%Y%m%d%H%M", "202402291305", "2024-02-29 13:05"),
        ("%a, %e %B %y %I:%M %p", "THU,  1 february 24 12:30 am", "2024-02-01 00:30"),
        ("%F %T%.f", "1969-12-31 23:59:59.25", "1969-12-31 23:59:59.25"),
        ("%F %T%.f", "1969-12-31 23:59:59", "1969-12-31 23:59:59"),
        ("%Y-%j", "2024-366", "2024-12-31"),
        ("%s", "-1", "1969-12-31 23:59:59"),
        ("%F %R%z", "2024-01-01 00:00+05:30", "2023-12-31 18:30Z"),
        ("%Y-%j", "2023-366", None),
        ("%F", "2023-02-29", None),
        ("%F", "2023-04-31", None),
        ("%F", "2023-04-30 ", None),
        ("%F", "", None),
        ("%F %T", "2023-04-30 24:00:00", None),
        ("%a %F", "Mon 2024-02-01", None),
    ],
)
def test_strptime(format, text, expected):
    found = of([text], lambda x: x.str.to_datetime(format, strict=False))
    assert found == [expected and dt.datetime.fromisoformat(expected)]
    if expected is None:
        with pytest.raises(tb.ComputeError, match="format"):
            of([text], lambda x: x.str.to_datetime(format))


def test_dates_and_times_from_text():
    assert of(["2024-02-29"], lambda x: x.str.to_date()) == [dt.date(2024, 2, 29)]
    assert of(["1.05 PM"], lambda x: x.str.to_time("%I.%M %p")) == [dt.time(13, 5)]
    with pytest.raises(tb.ComputeError, match="twice"):
        of(["2021-10-31 02:30"], lambda x: x.str.to_datetime("%F %R", time_zone="Europe/Paris"))


@pytest.mark.parametrize(
    "build",
    [
        lambda s: s.contains("("),
        lambda s: s.contains(r"\C"),
        lambda s: s.extract("a"),
        lambda s: s.replace("(a)", "$2"),
        lambda s: s.replace("(a)", "$1x"),
        lambda s: s.starts_with(1),
        lambda s: s.slice(0.5),
        lambda s: s.pad_start(3, "ab"),
        lambda s: s.to_integer(base=1),
        lambda s: s.to_date("%Q"),
        lambda s: s.to_time("%I:%M"),
        lambda s: s.to_datetime(time_zone="Mars/Olympus"),
    ],
)
def test_a_bad_argument_is_refused_when_the_query_is_built(build):
    with pytest.raises(tb.SchemaError):
        FRAME.lazy().select(build(tb.col("s").str))


def test_a_bad_pattern_in_a_row_raises_only_if_it_is_used():
    frame = tb.Frame({"s": ["a", None], "p": ["a+", "("]})
    assert values(frame, tb.col("s").str.contains(tb.col("p"))) == [True, None]
    with pytest.raises(tb.ComputeError, match="pattern"):
        values(frame, tb.lit("a").str.contains(tb.col("p")))


def test_text_too_large_for_memory_is_refused():
    with pytest.raises(tb.LimitError):
        of(["a"], lambda x: x.str.pad_start(2**62))


@pytest.mark.parametrize(
    "name", ["like", "contains", "find", "split", "extract_all", "strip", "concat"]
)
def test_any_argument_may_be_encoded_sliced_or_single(name):
    def run(*columns):
        return to_python(FUNCTIONS[f"str.{name}"].apply(*columns))

    texts, patterns = ["é", "aéa", None, "a", "é"], ["x", "a", "a", None, "é"]
    for left in (texts, ["", "aéa"]):
        for right in (patterns, ["", "é+"]):
            rows = zip(*(x[1:] * 4 for x in (left, right)), strict=False)
            singly = [run(*(from_python([x], types.string) for x in row))[0] for row in rows]
            found = run(*(encode(from_python(x)).slice(1, 5) for x in (left, right)))
            assert found == singly[: len(found)]


def test_bytes_under_a_null_are_ignored():
    data = np.frombuffer(b"\xff\xc3\xc3\xa9a", np.uint8)
    text = BytesColumn(types.string, np.array([0, 2, 5]), data, np.array([False, True]))
    assert to_python(FUNCTIONS["str.change_case"].apply(text, case="upper")) == [None, "ÉA"]
    cut = BytesColumn(types.string, np.arange(3), np.frombuffer(b"\xc3a", np.uint8), text.valid)
    assert to_python(FUNCTIONS["str.change_case"].apply(cut, case="lower")) == [None, "a"]
    found = FUNCTIONS["str.replace"].apply(text, from_python(["a+"]), from_python(["b"]))
    assert to_python(found) == [None, "éb"]
