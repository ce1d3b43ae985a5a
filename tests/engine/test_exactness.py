"""Integers beside floats are compared as the numbers that they are."""

import math
import operator
from itertools import product

import pytest

import tabular as tb

EDGES = [0, 2**53, 2**53 + 1, 2**53 + 2, 2**53 + 3, 2**63 - 1025, 2**63 - 1]
INTEGERS = {tb.int64: [*EDGES, *(-x - 1 for x in EDGES)], tb.uint64: [*EDGES, 2**63, 2**64 - 1]}
FLOATS = [*{float(x) for values in INTEGERS.values() for x in values}, 0.5, math.inf, -math.inf]
TESTS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
i, f = tb.col("i"), tb.col("f")


@pytest.mark.parametrize("kind", INTEGERS, ids=str)
def test_comparisons_agree_with_python(kind):
    pairs = list(product(INTEGERS[kind], FLOATS))
    frame = tb.Frame(
        dict(zip("if", zip(*pairs, strict=True), strict=True)), schema={"i": kind, "f": tb.float64}
    )
    found = frame.select(**{name: test(i, f) for name, test in TESTS.items()})
    assert found.rows() == [tuple(test(*pair) for test in TESTS.values()) for pair in pairs]


def test_literals_and_lists_are_exact():
    frame = tb.Frame({"i": [2**53 + 1, 2**53], "f": [2.0**53, 1.0]})
    floats, integers = [2.0**53, *(k + 0.5 for k in range(9))], [2**53 + 1, *range(9)]
    found = frame.select(a=i == 2.0**53, b=f < 2**53 + 1, c=i.is_in(floats), d=f.is_in(integers))
    assert found.rows() == [(False, True, False, False), (True, True, True, True)]
    assert list(frame.select(i.replace(dict.fromkeys(floats, 0)))["i"]) == [2**53 + 1, 0]


@pytest.mark.parametrize("nulls_equal", [False, True])
def test_join_keys_are_exact(nulls_equal):
    integers, floats = [*INTEGERS[tb.int64], None], [*FLOATS, math.nan, None]
    left, right = tb.Frame({"i": integers}), tb.Frame({"f": floats})
    joined = left.join(right, left_on="i", right_on="f", coalesce=False, nulls_equal=nulls_equal)
    equal = [
        (a, b) for a, b in product(integers, floats) if a == b and (nulls_equal or a is not None)
    ]
    assert sorted(joined.rows(), key=repr) == sorted(equal, key=repr)


def test_an_asof_join_refuses_to_round_a_position():
    with pytest.raises(tb.ComputeError, match="would be rounded"):
        tb.Frame({"t": [2**53 + 1]}).join_asof(tb.Frame({"t": [1.5]}), on="t")
