import decimal
import operator
import random
from decimal import Decimal as D

import duckdb
import numpy as np
import pytest

from tabular import dtypes
from tabular.column import FixedColumn
from tabular.column.from_python import from_python
from tabular.column.to_python import to_python
from tabular.column.types import Decimal
from tabular.errors import ComputeError, SchemaError
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.definition import FUNCTIONS

TYPES = [
    Decimal(5, 2),
    Decimal(18, 0),
    Decimal(19, 10),
    Decimal(38, 0),
    Decimal(38, 19),
    Decimal(38, 38),
]


@pytest.fixture(autouse=True)
def exact_arithmetic():
    with decimal.localcontext(prec=200):
        yield


def call(name, *columns, **options):
    function = FUNCTIONS[f"decimal.{name}"]
    result = function.apply(*columns, **options)
    assert result.type == function.result_type(*(x.type for x in columns), **options)
    return result


def samples(kind, seed=0, count=60):
    rng = random.Random(seed)
    sizes = [rng.randrange(10 ** rng.randint(1, kind.precision)) for _ in range(count)]
    sizes += [0, 1, 10**kind.precision - 1, *(k * 10**n for k in (5, 25) for n in (0, 1, 3))]
    return [D(rng.choice([1, -1]) * size).scaleb(-kind.scale) for size in sizes]


def holds(kind, value):
    return abs(value) < D(10) ** (kind.precision - kind.scale)


@pytest.mark.parametrize("left", TYPES)
@pytest.mark.parametrize("right", TYPES)
def test_arithmetic_is_exact_or_raises(left, right):
    operations = {"add": operator.add, "subtract": operator.sub, "remainder": operator.mod}
    if left.scale + right.scale <= 38:
        operations["multiply"] = operator.mul
    for name, operation in operations.items():
        kind = FUNCTIONS[f"decimal.{name}"].result_type(left, right)
        pairs = [(a, b) for a, b in zip(samples(left), samples(right, 1), strict=True) if b]
        aligned = [p for p in pairs if name == "multiply" or all(holds(kind, x) for x in p)]
        good = [(a, b) for a, b in aligned if holds(kind, operation(a, b))]
        columns = (from_python([p[k] for p in good], t) for k, t in enumerate((left, right)))
        assert to_python(call(name, *columns)) == [operation(a, b) for a, b in good]
        for a, b in [p for p in pairs if not holds(kind, operation(*p))][:5]:
            with pytest.raises(ComputeError, match="overflows"):
                call(name, from_python([a], left), from_python([b], right))


@pytest.mark.parametrize("left", [*TYPES, Decimal(60, 10)])
@pytest.mark.parametrize("right", TYPES[::2])
def test_comparison_is_exact_across_scales(left, right):
    a, b = samples(left), samples(right)
    for test, operation in {"==": operator.eq, "<": operator.lt, ">=": operator.ge}.items():
        result = call("compare", from_python(a, left), from_python(b, right), test=test)
        assert to_python(result) == list(map(operation, a, b))


@pytest.mark.parametrize("kind", TYPES)
def test_rounding_agrees_with_python(kind):
    values = [x for x in samples(kind) if abs(x) < D("4e37")]
    column = from_python(values, kind)
    modes = {
        "floor": decimal.ROUND_FLOOR,
        "ceil": decimal.ROUND_CEILING,
        "trunc": decimal.ROUND_DOWN,
    }
    for name, mode in modes.items():
        assert to_python(call(name, column)) == [x.quantize(1, mode) for x in values]
    for digits in (-50, -2, 0, 1, 9, 37, 50):
        for half_away, mode in enumerate([decimal.ROUND_HALF_EVEN, decimal.ROUND_HALF_UP]):
            result = call("round", column, digits=digits, half_away=half_away)
            assert to_python(result) == [x.quantize(D(1).scaleb(-digits), mode) for x in values]
    assert to_python(call("negative", column)) == [-x for x in values]
    assert to_python(call("abs", column)) == [abs(x) for x in values]
    assert to_python(call("sign", column)) == [(x > 0) - (x < 0) for x in values]


@pytest.mark.parametrize("kind", [*TYPES, Decimal(76, 40)])
def test_floats_are_correctly_rounded(kind):
    values = samples(kind, count=500)
    assert to_python(cast(from_python(values, kind), dtypes.float64)) == list(map(float, values))


def test_float32_is_rounded_once():
    just_above_a_tie = D(2**24 + 1) + D("1e-20")
    assert to_python(cast(from_python([just_above_a_tie]), dtypes.float32)) == [2**24 + 2]


@pytest.mark.parametrize(
    "sql, name, options",
    [
        ("a + b", "add", {}),
        ("a - b", "subtract", {}),
        ("a * b", "multiply", {}),
        ("a % b", "remainder", {}),
        ("floor(a)", "floor", {}),
        ("ceil(a)", "ceil", {}),
        ("round(a, 1)", "round", {"digits": 1, "half_away": True}),
        ("round(a, -1)", "round", {"digits": -1, "half_away": True}),
    ],
)
def test_types_and_values_are_duckdbs(sql, name, options):
    table = "select -999.95::decimal(5, 2) a, 0.0007::decimal(9, 4) b"
    ((value, kind),) = duckdb.sql(f"select {sql}, typeof({sql}) from ({table})").fetchall()
    columns = [from_python([D("-999.95")]), from_python([D("0.0007")], Decimal(9, 4))]
    result = call(name, *columns[: 1 + sql.endswith("b")], **options)
    assert to_python(result) == [value]
    assert result.type.name.upper().replace(" ", "") == kind


def test_single_rows_integers_and_nulls():
    prices = from_python([D("9"), D("1.50"), None, D("-2.25")]).slice(1, 4)
    assert to_python(call("subtract", from_python([1]), prices)) == [D("-0.5"), None, D("3.25")]
    assert to_python(call("multiply", prices, from_python([None]))) == [None] * 3
    assert to_python(call("add", prices.slice(0, 0), from_python([1]))) == []
    assert to_python(call("remainder", prices, from_python([0]))) == [None] * 3
    floored = call("remainder", prices, from_python([2]), floored=True)
    assert to_python(floored) == [D("1.5"), None, D("1.75")]


def test_garbage_under_a_null_does_not_overflow():
    words = np.array([[2**64 - 1, 2**63 - 1], [0, 2**63], [3, 0]], np.uint64)
    column = FixedColumn(Decimal(38, 0), words, np.array([False, False, True]))
    assert to_python(call("multiply", column, column)) == [None, None, 9]
    assert to_python(call("round", column, digits=-1)) == [None, None, 0]


def test_refusals():
    with pytest.raises(SchemaError, match=r"decimal\(50, 2\)"):
        FUNCTIONS["decimal.add"].result_type(Decimal(50, 2), Decimal(5, 2))
    with pytest.raises(SchemaError, match="40 digits after the point"):
        FUNCTIONS["decimal.multiply"].result_type(Decimal(25, 20), Decimal(25, 20))
    with pytest.raises(ComputeError, match="overflows"):
        call("round", from_python([D(10**38 - 1)]), digits=-1)
