"""The native matcher agrees with RE2, and leaves to it what would take more than linear time."""

import random

import pytest

import tabular as tb
from tabular.column import types
from tabular.column.from_python import from_python
from tabular.column.to_python import to_python
from tabular.functions.scalar.definition import FUNCTIONS
from tabular.functions.scalar.strings import search
from tabular.functions.scalar.strings.regex_compiler import compile_regex
from tests.functions.samples import of

ATOMS = r"""
a a b b ab k S é 日 / \. \n - ] \x61 \x{e9} . . \d \w \W \s \S [ab] [^a] [^/] [a-k] [^\d/] []a]
[\w-] [\W\d] [a\-z] abababababab
"""
REPEATS = ["*", "+", "?", "*?", "+?", "??", "{2}", "{0,2}", "{1,}", "{2,3}?", "{0}", *[""] * 12]


def random_pattern(rng, depth=0):
    def piece():
        if rng.random() < 0.12:
            return rng.choice(["^", "$", r"\b", r"\A", r"\z", "(?i)", "(?s)"])
        if depth < 2 and rng.random() < 0.3:
            opening = rng.choice(["(", "(", "(?:", "(?i:"])
            return f"{opening}{random_pattern(rng, depth + 1)}){rng.choice(REPEATS)}"
        return rng.choice(ATOMS.split()) + rng.choice(REPEATS)

    sizes = rng.choices([0, 1, 1, 2, 2, 3, 3, 4], k=rng.choice([1, 1, 1, 2, 3]))
    return "|".join("".join(piece() for _ in range(size)) for size in sizes)


def results(texts, pattern):
    def call(name, *others, **options):
        constants = (from_python([x]) for x in (pattern, *others))
        return to_python(FUNCTIONS[f"str.{name}"].apply(texts, *constants, **options))

    return {
        "contains": call("contains"),
        "extract": [call("extract", group=group) for group in (0, 1)],
        "extract_all": call("extract_all", group=1),
        "replace": [call("replace", r"<\1\\\0>", count=count) for count in (-1, 1, 2)],
        "split": call("split"),
    }


@pytest.mark.parametrize("seed", range(2))
def test_random_patterns_agree_with_re2(seed, monkeypatch):
    rng, compiled = random.Random(seed), 0
    for _ in range(40):
        pattern = random_pattern(rng)
        pattern = (
            pattern
            if "(" in pattern.replace("(?", "")
            else rng.choice(["({})", "{}()"]).format(pattern)
        )
        letters = [*"aaabbAks/.1 \né日-", "ab" * 6, *["\u212a", "\u017f"] * (rng.random() < 0.1)]
        rows = ["".join(rng.choices(letters, k=rng.choice([0, 1, 2, 4, 8, 70]))) for _ in range(30)]
        texts = from_python([None, *rows], types.string)
        compiled += compile_regex(pattern) is not None
        native = results(texts, pattern)
        with monkeypatch.context() as patch:
            patch.setattr(search, "compile_regex", lambda *_: None)
            assert native == results(texts, pattern), pattern
    assert compiled > 20


@pytest.mark.parametrize(
    "pattern", [r"\pL", "[é]", "(?i)é", "(?m)^a", "(a*)*", "[[:alpha:]]", "a{,2}", r"\Qa\E", r"\B"]
)
def test_rare_syntax_is_left_to_re2(pattern):
    assert compile_regex(pattern) is None


def test_a_pattern_that_backtracks_without_end_still_answers():
    texts = ["a" * 100_000, "a" * 100_000 + "c"]
    assert of(texts, lambda x: x.str.contains("^(a|aa)+[bc]")) == [False, True]
    assert of(texts, lambda x: x.str.extract("(?:a+)+([bc])")) == [None, "c"]
    assert of(texts, lambda x: x.str.replace("a*a*a*[bc]", "").str.len_bytes()) == [100_000, 0]


def test_the_host_of_a_url():
    urls = ["https://www.é.org/a/b", "http://www./a", "http://a", "http://a/b\nc", "", None]
    query = r"select regexp_replace(url, '^https?://(?:www\.)?([^/]+)/.*$', '\1') as host from t"
    hosts = tb.sql(query, {"t": tb.Frame({"url": urls})}).collect().to_dict()["host"]
    assert hosts == ["é.org", "www.", *urls[2:]]
