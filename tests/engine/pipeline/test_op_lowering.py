"""Decimals and checked functions inside the fused loop, against Python's `decimal`."""

import datetime as dt
import decimal
import operator
from decimal import Decimal as D

import duckdb
import numpy as np
import pytest

import tabular as tb
from tabular import dtypes
from tabular.column import types
from tabular.column.types import Decimal
from tabular.engine.pipeline.op_lowering import Lowering, explain_fault, leaves_of
from tabular.errors import ComputeError
from tabular.jit import KernelFault
from tabular.ops.program import Program
from tabular.plan import calls
from tabular.plan.literals import constant
from tabular.plan.terms import Ref

a, b = tb.col("a"), tb.col("b")
MONEY = Decimal(15, 2)
EDGES = [Decimal(9, 2), Decimal(18, 2), Decimal(19, 2), Decimal(38, 2)]


@pytest.fixture(autouse=True)
def exact_arithmetic():
    with decimal.localcontext(prec=200):
        yield


def edges(kind):
    most = 10**kind.precision - 1
    sizes = [x for x in (0, 1, 250, 2**31, 2**53 + 1, 2**63 - 1, 2**63, 2**64, most) if x <= most]
    return [D(sign * size).scaleb(-kind.scale) for size in sizes for sign in (1, -1)]


def frame(kind, **columns):
    return tb.Frame(columns, schema=dict.fromkeys(columns, kind))


def run_on_vectors(term, arrays, out):
    lowering = Lowering(leaves_of([term]), (False,) * len(arrays), vectors=True)
    program = Program([lowering.stored(term).value])
    inputs = tuple(x for array in arrays for x in (array, None))
    program.kernel(0, len(out), inputs, (out,), program.literals)
    return out


def test_vectors_hold_a_narrow_decimal_as_one_word_and_a_wide_one_as_two():
    x, y = Ref(MONEY, "x"), Ref(MONEY, "y")
    arrays = np.array([150, -(10**14)]), np.array([-25, 10**14])
    total = run_on_vectors(calls.apply("add", x, y), arrays, np.empty(2, np.int64))
    assert total.tolist() == [125, 0]
    product = run_on_vectors(calls.apply("multiply", x, y), arrays, np.empty((2, 2), np.uint64))
    products = [int.from_bytes(row.tobytes(), "little", signed=True) for row in product]
    assert products == [-3750, -(10**28)]


def test_a_fault_becomes_the_error_of_the_term_that_failed():
    term = calls.apply("abs", calls.cast(Ref(MONEY, "x"), Decimal(3, 2)))
    with pytest.raises(KernelFault) as caught:
        run_on_vectors(term, [np.array([5, -1234])], np.empty(2, np.int64))
    assert str(explain_fault([term], caught.value)).startswith(
        "in cast(x as decimal(3, 2)): cannot cast the decimal(15, 2) -12.34 to decimal(3, 2)"
    )


def test_only_what_the_types_leave_open_can_fail():
    x = Ref(MONEY, "x")
    discounted = calls.apply("multiply", x, calls.apply("subtract", constant(1), x))
    safe = [
        discounted,
        calls.cast(discounted, dtypes.float64),
        calls.cast(Ref(dtypes.int64, "n"), Decimal(21, 2)),
        calls.round_to(x, 1, True),
        calls.compare("<", x, Ref(Decimal(38, 38), "y")),
    ]
    unsafe = [calls.apply("multiply", discounted, x), calls.cast(x, Decimal(15, 3))]
    assert [term.can_fail for term in safe + unsafe] == [False] * 5 + [True] * 2
    assert all(isinstance(leaf, Ref) for leaf in leaves_of(safe + unsafe))


@pytest.mark.parametrize("kind", EDGES, ids=str)
def test_constants_compare_exactly_at_any_scale(kind):
    values = edges(kind)
    rows = frame(kind, a=values)
    tests = operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge
    for limit in D("2.5"), D("2.501"), D("-2.499"), 0, D(10**37), D("-1e-38"):
        found = rows.select(**{test.__name__: test(a, limit) for test in tests}).to_dict()
        assert found == {test.__name__: [test(x, limit) for x in values] for test in tests}


@pytest.mark.parametrize("kind", EDGES, ids=str)
def test_choices_and_floats_at_the_edges(kind):
    values = edges(kind)
    others = [None, *values[:-1]]
    found = frame(kind, a=values, b=others).select(
        filled=b.fill_null(-a),
        chosen=tb.when(a > b).then(a).otherwise(D("0.25")),
        real=a.cast(tb.float64),
    )
    pairs = list(zip(values, others, strict=True))
    assert found.to_dict() == {
        "filled": [-x if y is None else y for x, y in pairs],
        "chosen": [x if y is not None and x > y else D("0.25") for x, y in pairs],
        "real": list(map(float, values)),
    }


@pytest.mark.parametrize("kind", EDGES, ids=str)
def test_aggregates_at_the_edges(kind):
    values = edges(kind)
    rows = frame(kind, a=[None, *values]).with_columns(k=(a < 0).fill_null(False))
    found = rows.group_by("k").agg(
        low=a.min(), high=a.max(), first=a.first(), last=a.last(), total=(a % D(10**30)).sum()
    )
    groups = [x for x in values if x >= 0], [x for x in values if x < 0]
    assert found.sort("k").drop("k").to_dict() == {
        "low": list(map(min, groups)),
        "high": list(map(max, groups)),
        "first": [None, groups[1][0]],
        "last": [group[-1] for group in groups],
        "total": [sum((x % 10**30 + 10**30) % 10**30 for x in group) for group in groups],
    }


def test_an_overflow_names_its_values_and_spares_guarded_rows():
    rows = frame(Decimal(38, 0), a=[D(2), D(-(10**20)), None], b=[D(3), D(10**18), D(10**37)])
    message = rf"in decimal.multiply\(a, b\): {-(10**20)} \* {10**18} overflows decimal\(38, 0\)"
    for failing in a * b, (a * b).sum(), (a * b).is_null(), (a * b).count():
        with pytest.raises(ComputeError, match=message):
            rows.select(failing)
    guarded = tb.when(a > 0).then(a * b)
    assert rows.select(x=guarded).to_dict() == {"x": [6, None, None]}
    assert rows.lazy().filter(a > 0).select(x=(a * b).sum()).collect().to_dict() == {"x": [6]}
    assert len(rows.filter((a > 0) & (a * b > 0))) == 1


@pytest.mark.parametrize(
    "formula",
    [
        "a * (1 - b) * (1 + b)",
        "case when a >= 2 then a - b else -b end",
        "round(a * b, 2)",
        "cast(a as decimal(20, 1)) + cast(b as bigint)",
        "a in (2.5, 0.01, 7)",
    ],
)
def test_formulas_agree_with_duckdb(formula):
    values = edges(Decimal(9, 2))
    rows = frame(Decimal(9, 2), a=values, b=[None, *values[:0:-1]])
    query = f"select {formula} as x from rows"
    theirs = duckdb.connect().register("rows", rows.to_arrow()).sql(query).fetchall()
    assert tb.sql(query, {"rows": rows}).collect().rows() == theirs


def test_dates_stay_in_the_loop_unless_a_zone_changes_its_clocks():
    def calls_of(moment):
        return [
            calls.function("dt.part", moment, part="year"),
            calls.function("dt.truncate", moment, months=1, strict=True),
            calls.function("dt.offset", moment, constant(3), strict=True),
            calls.cast(moment, types.date),
        ]

    for kind in types.date, types.Timestamp("ns"), types.Timestamp("us", "UTC"):
        moment = Ref(kind, "t")
        assert leaves_of([*calls_of(moment), calls.apply("subtract", moment, moment)]) == [moment]
    zoned = calls_of(Ref(types.Timestamp("us", "Europe/Paris"), "t"))
    assert leaves_of(zoned) == zoned


def test_the_calendar_holds_for_every_part_of_an_era_and_at_the_ends_of_dates():
    days = np.concatenate([np.arange(-146_100, 400), [-(2**31), 2**31 - 1]]).astype(np.int32)
    dates = a.cast(tb.date).dt
    found = tb.Frame({"a": days}).select(y=dates.year(), m=dates.month(), d=dates.day())
    months = days.astype("M8[D]").astype("M8[M]")
    count, day = months.astype(np.int64), days - months.astype("M8[D]").astype(np.int64) + 1
    expected = np.stack([1970 + count // 12, count % 12 + 1, day])
    np.testing.assert_array_equal([found[name].to_numpy() for name in "ymd"], expected)


def test_a_fault_in_date_arithmetic_says_which_check_failed():
    rows = tb.Frame({"a": [dt.date(2024, 2, 29)], "b": [dt.timedelta(hours=5)]})
    with pytest.raises(ComputeError, match="for 2024-02-29, the result falls between two values"):
        rows.select(a + b)
    with pytest.raises(ComputeError, match="for 2024-02-29, the result is out of the range of"):
        rows.select((a + (2**31 - 1)).max())
