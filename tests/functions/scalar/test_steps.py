"""A function's steps give what its column form does, however the blocks hold their text."""

import random
from datetime import date, timedelta
from decimal import Decimal
from itertools import product

import numpy as np
import pytest

from tabular.column import Column, types
from tabular.column.from_python import from_python
from tabular.column.to_python import to_python
from tabular.column.vectors import FixedVector, TextVector, new_entries, vector_layout
from tabular.devices.steps import Flow, StepProgram, ThreadState
from tabular.functions.scalar.definition import FUNCTIONS
from tests.thresholds import set_thresholds

WORDS = [
    *("", "", " ", "a", "ab", "abc", "Ab", "b", "ba", "é", "aéb", "Éa ", "日本語", " a b\n"),
    *("abcdefgh", "abcdefghi", "special requests", "requests of a special kind", "a" * 70 + "b"),
    *("http://www.example.com/a/b", "https://é.org/", "http://www./x", "see http://a/b\nc"),
    *("日本語" * 20, "straße İ 😀", "жé" * 40),
]
BLOCK = 12


def text(value):
    return from_python([value], types.string)


class TextSource:
    """Blocks that are pages, parts of pages, and dictionaries of several sizes."""

    type = types.string

    def __init__(self, program, rng, has_nulls):
        valid = program.register(np.bool_) if has_nulls else None
        self.vector = TextVector(program.register(np.int32), valid, new_entries(program))
        self.rng, self.versions, self.left = rng, 0, 0

    def fill(self, state, rows):
        rng, entries = self.rng, self.vector.entries
        if not self.left or not state[entries.version][0]:
            self.left = rng.randrange(1, 6)
            self.words = rng.choices(WORDS, k=rng.choice([1, 5, 2 * BLOCK, 200]))
            self.versions += 1
            state[entries.version][0] = self.versions * (rng.random() < 0.6)
            gap = rng.choice([b"", b"ab\x80a"])
            encoded = [word.encode() for word in self.words]
            stops = np.cumsum([len(gap) + len(word) for word in encoded])
            state[entries.data] = np.frombuffer(b"".join(gap + x for x in encoded), np.uint8)
            state[entries.starts], state[entries.stops] = stops - list(map(len, encoded)), stops
        self.left -= 1
        codes = rng.choices(range(len(self.words)), k=rows)
        if len(self.words) > rows + 2:
            codes = rng.choice([codes, sorted(set(codes) | set(range(rows)))[-rows:][:rows]])
            codes = rng.choice([codes, range(2, rows + 2)])
        state[self.vector.codes] = np.array(codes, np.int32)
        return with_nulls(state, self.vector, rng, [self.words[code] for code in codes])


class FixedSource:
    def __init__(self, program, rng, has_nulls, pool):
        self.type, self.rng, self.pool = pool.type, rng, to_python(pool)
        values = program.register(vector_layout(pool.type)[0])
        self.vector = FixedVector(values, program.register(np.bool_) if has_nulls else None)

    def fill(self, state, rows):
        values = self.rng.choices(self.pool, k=rows)
        array = from_python(values, self.type).values.numpy()
        array = array[:, 0].copy() if array.ndim > 1 else array
        state[self.vector.values] = array.view(self.vector.values.dtype)
        return with_nulls(state, self.vector, self.rng, values)


def with_nulls(state, vector, rng, values):
    if vector.valid is None:
        return values
    state[vector.valid] = valid = np.array([rng.random() < 0.8 for _ in values], np.bool_)
    return [value if is_valid else None for value, is_valid in zip(values, valid, strict=True)]


def read(state, vector, rows):
    if isinstance(vector, TextVector):
        data, starts, stops, _ = (state[part] for part in vector.entries)
        assert len(starts) >= len(stops) > max(state[vector.codes][:rows], default=-1)
        spans = [data[starts[k] : stops[k]].tobytes() for k in state[vector.codes][:rows]]
        values = [span.decode(errors="replace") for span in spans]
    else:
        values = state[vector.values][:rows].tolist()
    valid = [True] * rows if vector.valid is None else state[vector.valid][:rows]
    return [value if is_valid else None for value, is_valid in zip(values, valid, strict=True)]


def check(name, *arguments, blocks=40, **options):
    """An argument is a constant, `...` for a vector of text, or a list of a column to draw from."""
    set_thresholds(block_rows=BLOCK, python_block_rows=BLOCK)
    function, program = FUNCTIONS[name], StepProgram(100)
    rng, count, sources, expected = random.Random(name), program.record(0), [], []
    for k, argument in enumerate(arguments):
        has_nulls = k != 1
        if argument is ...:
            argument = TextSource(program, rng, has_nulls)
        elif isinstance(argument, list):
            argument = FixedSource(program, rng, has_nulls, *argument)
        sources.append(argument)

    def fill(state):
        if len(expected) == blocks:
            return Flow.BACK
        rows = state[count][0] = rng.choice([0, 1, 3, BLOCK, BLOCK])
        columns = [
            x if isinstance(x, Column) else from_python(x.fill(state, rows), x.type)
            for x in sources
        ]
        expected.append(to_python(function.apply(*columns, **options))[:rows])
        return Flow.MORE

    def compare(state):
        assert read(state, result, state[count][0]) == expected[-1]
        return Flow.NEXT

    program.add_python(fill)
    vectors = [getattr(source, "vector", source) for source in sources]
    result = function.add_steps(program, count, *vectors, **options)
    assert result is not None
    program.add_python(compare)
    assert ThreadState(program).run() and len(expected) == blocks


@pytest.mark.parametrize("test", ["==", "!=", "<", "<=", ">", ">="])
def test_comparisons(test):
    for constant in ("", "ab", "abcdefghi"):
        check("any.compare", ..., text(constant), test=test)
    check("any.compare", text("b"), ..., test=test)
    check("any.compare", ..., ..., test=test)


@pytest.mark.parametrize("values", [[], [""], ["a", None], WORDS[3:20:2]])
def test_text_in_a_list(values):
    check("any.is_in", ..., values=from_python(values, types.string))


@pytest.mark.parametrize(
    "pool",
    [
        from_python(list(range(-128, 128)), types.as_type("int8")),
        from_python([(k * 7919 % 101 - 50) << 56 for k in range(101)]),
        from_python([2**64 - 1 - k for k in range(99)], types.as_type("uint64")),
        from_python([date(1969, 12, 1) + timedelta(k) for k in range(90)]),
        from_python([Decimal(k) / 4 for k in range(-50, 50)], types.as_type("decimal(9, 2)")),
    ],
    ids=lambda pool: str(pool.type),
)
def test_numbers_in_a_list(pool):
    numbers = to_python(pool)
    for wanted in (numbers[5:8], numbers[10:70:2] * 2, [*numbers[1::3], None]):
        values = from_python(wanted, pool.type)
        check("any.is_in", [pool], values=values, blocks=20)
        found = to_python(FUNCTIONS["any.is_in"].apply(pool, values=values))
        assert list(map(bool, found)) == [number in wanted for number in numbers]


@pytest.mark.parametrize(
    "pattern", ["", "%", "ab", "a%", "%b", "a%b", "%a%", "%special%requests%", "%a_b%", "_", "%é_"]
)
def test_like(pattern):
    check("str.like", ..., text(pattern))


@pytest.mark.parametrize("part", ["", "a", "é", "special requests"])
def test_plain_searches(part):
    check("str.contains", ..., text(part), literal=True)
    check("str.has_affix", ..., text(part), at_end=False)
    check("str.has_affix", ..., text(part), at_end=True)


@pytest.mark.parametrize("pattern", ["%AB%", "é%", "%B_"])
def test_like_that_ignores_case(pattern):
    check("str.like", ..., text(pattern), ignore_case=True)


def test_lengths():
    check("str.len_bytes", ...)
    check("str.len_chars", ...)


@pytest.mark.parametrize("rule", ["slice", "head", "tail", "substring", "between"])
def test_substrings(rule):
    function, words = FUNCTIONS[f"str.{rule}"], from_python(WORDS)
    for counts in product([-70, -30, -1, 0, 2, 33], repeat=1 if rule in ("head", "tail") else 2):
        check(f"str.{rule}", ..., *(from_python([count]) for count in counts), blocks=3)
        by_row = function.apply(words, *(from_python([count] * len(WORDS)) for count in counts))
        constant = function.apply(words, *(from_python([count]) for count in counts))
        assert to_python(constant) == to_python(by_row)


def test_trimming():
    check("str.strip", ...)
    check("str.strip", ..., text("aé語"), start=False)
    check("str.strip", ..., text(""), end=False)


@pytest.mark.parametrize("case", ["lower", "upper"])
def test_changes_of_case(case):
    check("str.change_case", ..., case=case, blocks=100)


@pytest.mark.parametrize("options", [{}, {"separator": "·", "ignore_nulls": True}])
def test_concatenation(options):
    check("str.concat", text("<" * 500), ..., text(">"), **options)
    check("str.concat", ..., text(""), **options)
    check("str.concat", ..., ..., text("é"), ..., **options)


@pytest.mark.parametrize(
    "sides", [(..., ...), (..., text("")), (text("x" * 5000), text("é")), (text(None), ...)]
)
def test_choices(sides):
    check("any.choose", [from_python([True, False])], *sides, blocks=100)


# The matcher gives up on the last, wherever there is a long run of "a".
@pytest.mark.parametrize("pattern", [r"^https?://(?:www\.)?([^/]+)/.*$", r"(a)?\b", "(a|aa)+[c ]"])
def test_regular_expressions(pattern):
    check("str.contains", ..., text(pattern))
    check("str.extract", ..., text(pattern), group=1)
    check("str.replace", ..., text(pattern), text(r"\1"), count=1)
    check("str.replace", ..., text(pattern), text("$1" + "é" * 200), dollars=True)


@pytest.mark.parametrize("old", ["", "a", ".", "é"])
def test_replacing_plain_text(old):
    check("str.replace", ..., text(old), text(r"\1$1"), literal=True)
