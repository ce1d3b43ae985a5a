import operator
import random
from decimal import Decimal as D

import numpy as np
import pytest

from tabular import dtypes
from tabular.column import DictionaryColumn, types
from tabular.column.dictionary import encode
from tabular.column.from_python import from_python
from tabular.column.to_python import to_python
from tabular.errors import SchemaError
from tabular.functions.scalar.definition import FUNCTIONS

NAN = float("nan")
TESTS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
POOLS = {
    "string": ["", "a", "a\0", "b", "é", "long enough to span words", "long enough to span wordz"],
    "binary": [b"", b"\x00", b"\xff", b"\x7f\xff"],
    "int64": [-1, 0, 5, 2**40],
    "float64": [-0.0, 0.0, NAN, -NAN, 1.5, float("inf")],
    "decimal(38, 2)": [D("-1.00"), D("0.00"), D("0.01"), D(f"{2**70}.00"), D(f"-{2**70}.00")],
    "decimal(70, 0)": [D(-1), D(1), D(2**130), D(2**130 + 2**63), D(-(2**200))],
    "bfloat16[2]": [[0.0, 1.0], [-0.0, 1.0], [NAN, 0.0], [NAN, 1.0], [0.0, -1.0]],
    "list<float64>": [[], [None], [0.0], [-0.0], [NAN], [0.0, None], [0.0, 1.0], [1.0]],
    "list<list<string>>": [[], [[]], [None], [["a"], []], [["a", None]], [["a"]]],
    "map<string, int64>": [[], [("a", 1)], [("a", None)], [("a", 1), ("b", 0)]],
    "struct<a: string, b: null, c: int64>": [
        {"a": a, "b": None, "c": c} for a in ("x", "y", None) for c in (1, 2, None)
    ],
}


def call(name, *columns, **options):
    function = FUNCTIONS[f"any.{name}"]
    result = function.apply(*columns, **options)
    assert result.type == function.result_type(*(x.type for x in columns), **options)
    return to_python(result)


def key(value):
    """A Python value that sorts as the rules of frames say."""
    if value is None:
        return (2,)
    if isinstance(value, list | tuple | dict):
        return (0, [key(x) for x in (value.values() if isinstance(value, dict) else value)])
    return (1,) if value != value else (0, value)


def variants(name, seed, rows=60):
    """Sliced columns in each layout, and single rows, each with the values that it stands for."""
    kind, rng = types.as_type(name), random.Random(seed)
    values = rng.choices([*POOLS[name], None], k=rows + 3)
    column = from_python(values, kind)
    yield column.slice(3, rows + 3), values[3:]
    if types.is_text(kind):
        yield encode(column).slice(3, rows + 3), values[3:]
    for value in (rng.choice(POOLS[name]), None):
        yield from_python([value], kind), [value] * rows


@pytest.mark.parametrize("name", POOLS)
def test_compare(name):
    for left, a in variants(name, 0):
        for right, b in variants(name, 1):
            for test, operation in TESTS.items():
                pairs = zip(a, b, strict=True)
                expected = [None if None in (x, y) else operation(key(x), key(y)) for x, y in pairs]
                assert (
                    call("compare", left, right, test=test)
                    == expected[: max(len(left), len(right))]
                )
    assert call("compare", left.slice(0, 0), right, test="<") == []


def test_compare_within_one_dictionary():
    column = encode(from_python(["b", "a", "a", "c"]))
    assert call("compare", column.slice(0, 3), column.slice(1, 4), test="==") == [
        False,
        True,
        False,
    ]
    assert call("compare", column.slice(0, 3), column.slice(1, 4), test="<") == [False, False, True]


@pytest.mark.parametrize("name", POOLS)
def test_choose(name):
    flags = random.Random(2).choices([True, False, None], k=60)
    conditions = [
        (from_python(flags), flags),
        *((from_python([x]), [x] * 60) for x in (True, None)),
    ]
    for condition, picks in conditions:
        for left, a in variants(name, 0):
            for right, b in variants(name, 1):
                expected = [x if pick else y for pick, x, y in zip(picks, a, b, strict=True)]
                rows = max(map(len, (condition, left, right)))
                assert repr(call("choose", condition, left, right)) == repr(expected[:rows])


def test_choosing_between_constants_gives_a_dictionary():
    columns = from_python([True, False, True]), from_python(["yes"]), from_python(["no"])
    assert isinstance(FUNCTIONS["any.choose"].apply(*columns), DictionaryColumn)


@pytest.mark.parametrize("name", POOLS)
@pytest.mark.parametrize("copies", [0, 1, 20])
def test_is_in(name, copies):
    wanted = POOLS[name][::2] * copies
    for extra, miss in (([], False), ([None], None)):
        values = from_python(wanted + extra, types.as_type(name))
        for column, rows in variants(name, 0):
            expected = [None if x is None else key(x) in map(key, wanted) or miss for x in rows]
            assert call("is_in", column, values=values) == expected[: len(column)]


def test_is_in_a_long_list():
    found = call("is_in", from_python(range(5000)), values=from_python(range(0, 5000, 7)))
    assert np.flatnonzero(found).tolist() == list(range(0, 5000, 7))


def test_cast_is_registered():
    assert call("cast", from_python([2.5, 3.5]), to=dtypes.int8, rounding=True) == [2, 4]


def test_arguments_that_do_not_fit():
    compare, cells = FUNCTIONS["any.compare"].result_type, types.as_type("complex64[2]")
    with pytest.raises(SchemaError, match="no order"):
        compare(cells, cells, test="<")
    with pytest.raises(SchemaError, match="string and binary"):
        compare(types.string, types.binary, test="==")
    with pytest.raises(SchemaError, match="must be bool"):
        FUNCTIONS["any.choose"].result_type(dtypes.int8, cells, cells)
