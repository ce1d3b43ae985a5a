import datetime as dt
from collections import defaultdict
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import tabular as tb
from tabular import dtypes
from tabular.column import types
from tabular.column.repetition import encoded_if_repetitive
from tests.engine.oracles import ask_duckdb, assert_same_rows, random_frame, ranks, seeded
from tests.random_columns import NESTED_TYPES
from tests.thresholds import set_thresholds

k, x, y = tb.col("k"), tb.col("x"), tb.col("y")
IN_DUCKDB = [
    *dtypes.DTYPES[:-2],
    tb.string,
    tb.binary,
    tb.date,
    tb.Timestamp("us"),
    tb.Decimal(18, 3),
]
OTHER_KEYS = [
    tb.complex64,
    tb.null,
    tb.Decimal(76, 30),
    tb.TensorType(tb.float16, 2),
    *NESTED_TYPES,
]


def measurements(seed, length, groups):
    """Keys `k` and `s`, and well-behaved values with nulls: `x` a float, `y` an integer."""
    random = seeded(seed)

    def with_nulls(values):
        return np.ma.array(values, mask=random.random(length) < 0.15)

    keys = random.integers(groups, size=length)
    columns = {"k": keys * (1 if groups < 100 else 10**12), "s": (keys % 7).astype(str)}
    columns |= {"x": random.normal(1000, 5, length), "y": random.integers(-50, 50, length)}
    return tb.Frame({name: with_nulls(values) for name, values in columns.items()})


@pytest.mark.parametrize("kind", IN_DUCKDB, ids=str)
def test_keys_and_values_of_every_dtype_agree_with_duckdb(kind, small_steps):
    aggregates = {
        "count(*)": tb.len(),
        "count(x)": x.count(),
        "min(x)": x.min(),
        "max(x)": x.max(),
        "first(x order by index)": x.first(),
        "last(x order by index)": x.last(),
    }
    for length in (0, 400):
        frame = random_frame(seeded(kind), length, distinct=15, k=kind, x=kind).with_row_index()
        expected = ask_duckdb(f"select k, {', '.join(aggregates)} from t group by k", t=frame)
        assert_same_rows(frame.group_by("k").agg(**aggregates), expected)
        expected = ask_duckdb("select k, count(distinct x) from t group by k", t=frame)
        assert_same_rows(frame.group_by("k").agg(x.n_unique()), expected)


@pytest.mark.parametrize("kind", [tb.bool, *dtypes.INTEGERS, *dtypes.FLOATS], ids=str)
def test_sums_of_every_dtype_agree_with_duckdb(kind):
    frame = random_frame(seeded(kind), 300, k=tb.bool, x=kind)
    if not kind.is_bool:
        frame = frame.filter(x.is_null() | x.is_nan() | (x.cast(tb.float64).abs() < 100))
    number = "x::int" if kind.is_bool else "x"
    expected = ask_duckdb(f"select k, sum({number}), avg({number}) from t group by k", t=frame)
    assert_same_rows(frame.group_by("k").agg(x.sum(), mean=x.mean()), expected)


STREAMED = {
    "sum(y)": y.sum(),
    "avg(x)": x.mean(),
    "var_samp(x)": x.var(),
    "stddev_pop(y)": y.std(ddof=0),
    "covar_samp(x, y)": tb.cov("x", "y"),
    "corr(x, y)": tb.corr("x", "y"),
    "sum(x * y) filter (y > 0)": (x * y).filter(y > 0).sum(),
    "arg_max_null(y, x)": y.max_by("x"),
    "coalesce(max(x, 3), [])": x.top_k(3),
    "product(x / 1000) ** 0": (x / 1000).product() ** 0,
}
IN_MEMORY = {
    "median(x)": x.median(),
    "quantile_cont(y, 0.3)": y.quantile(0.3, "linear"),
    "coalesce(min(x, 11), [])": x.bottom_k(11),
    "max(s)": tb.col("s").max(),
    "list(y order by index)": y,
    "sum(y)": y.sum(),
}


@pytest.mark.parametrize("aggregates", [STREAMED, IN_MEMORY], ids=["streamed", "in memory"])
@pytest.mark.parametrize(("keys", "groups"), [((), 1), (("k",), 9), (("k", "s"), 1500)])
def test_aggregates_agree_with_duckdb(aggregates, keys, groups, small_steps):
    for length in (0, 4000):
        frame = measurements(groups, length, groups).with_row_index()
        query = frame.lazy().filter(tb.col("index") % 5 != 0)
        query = query.group_by(keys).agg(**aggregates)
        sql = f"select {', '.join([*keys, *aggregates])} from t where index % 5 != 0 group by all"
        expected = ask_duckdb(sql, t=frame)
        if "list(y order by index)" in aggregates:
            expected = [(*row[:-2], row[-2] or [], row[-1]) for row in expected.rows()]
        assert_same_rows(query.collect(), expected)


@pytest.mark.parametrize("kind", OTHER_KEYS, ids=str)
def test_keys_of_any_type_keep_the_order_of_their_first_rows(kind):
    frame = random_frame(seeded(kind), 120, distinct=10, k=kind).with_row_index()
    members = defaultdict(list)
    for row, key in enumerate(ranks(frame, "k")):
        members[key].append(row)
    grouped = frame.group_by("k", maintain_order=True).agg("index")
    assert grouped["index"].to_list() == list(members.values())
    assert ranks(grouped, "k") == list(members)


def test_streamed_groups_keep_their_order_when_asked(small_steps):
    frame = measurements(0, 3000, 700)
    grouped = frame.group_by("k", maintain_order=True).len()
    assert grouped["k"].to_list() == list(dict.fromkeys(frame["k"]))


def test_runs_are_compacted_while_streaming(small_steps):
    set_thresholds(aggregate_least_compacted_bytes=1)
    keys = np.arange(30_000) % 2000 * 10**10
    counts = tb.Frame({"k": keys}).group_by("k").len()
    assert (len(counts), set(counts["len"])) == (2000, {15})


def test_a_sum_raises_only_if_the_total_overflows(small_steps):
    most = 2**63 - 1
    assert tb.Frame({"x": [most] * 40 + [-most] * 40}).select(x.sum()).item() == 0
    with pytest.raises(tb.ComputeError, match=r"sum\(x\).*does not fit in 64 bits"):
        tb.Frame({"x": [most, 1]}).select(x.sum())
    big = Decimal(9 * 10**37)
    assert tb.Frame({"x": [big] * 3 + [big.copy_negate()] * 2}).select(x.sum()).item() == big
    with pytest.raises(tb.ComputeError, match="more than 38 digits"):
        tb.Frame({"x": [big] * 4}).select(x.sum())


def test_variance_survives_a_large_mean(small_steps):
    values = 1e9 + np.arange(1000) % 3
    assert tb.Frame({"x": values}).select(x.var()).item() == pytest.approx(values.var(ddof=1))


def test_small_floats_are_summed_in_float64():
    assert tb.Frame({"x": [1.0] * 1000}, {"x": tb.bfloat16}).select(x.sum()).item() == 1000


@pytest.mark.parametrize("method", ["lower", "higher", "midpoint", "linear"])
def test_quantiles_agree_with_numpy(method):
    for values in (seeded(0).integers(0, 9, 501), np.arange(1000), np.zeros(70)):
        for share in (0, 0.123, 0.5, 1):
            found = tb.Frame({"x": values}).select(x.quantile(share, method)).item()
            assert found == pytest.approx(np.quantile(values, share, method=method))


def test_aggregates_of_times_complex_numbers_and_text():
    start = dt.datetime(2024, 1, 1)
    frame = tb.Frame(
        {"x": [start, start + dt.timedelta(3), None], "y": [1j, 2, None], "k": list("abb")}
    )
    middle = start + dt.timedelta(1.5)
    found = frame.select(
        x.mean(), y.sum(), k.mode(), median=x.median(), last=y.last(ignore_nulls=True)
    )
    assert found.row(0) == (middle, 2 + 1j, "b", middle, 2)


@pytest.mark.parametrize("dtype", [tb.int8, tb.bfloat16, tb.complex64], ids=str)
def test_whole_cells_by_group(dtype, small_steps):
    cells = seeded(0).integers(-9, 9, (200, 2, 3))
    keys = np.arange(200) % 3
    frame = tb.Frame({"k": keys, "x": cells}, {"x": types.TensorType(dtype, (2, 3))})
    names = ["sum", "mean"] + ["min", "max"] * (not dtype.is_complex)
    found = frame.group_by("k").agg(**{name: getattr(x, name)() for name in names}).sort("k")
    for name in names:
        expected = [getattr(cells[keys == key], name)(axis=0) for key in range(3)]
        np.testing.assert_allclose(found[name].to_list(), expected)


def test_an_aggregate_inside_an_aggregate_works_within_the_group():
    frame = tb.Frame({"k": [1, 1, 2, 2], "x": [1, 3, 10, 30]})
    assert frame.group_by("k").agg((x - x.mean()).abs().sum()).sort("k")["x"].to_list() == [2, 20]


def test_hundreds_of_aggregates():
    frame = tb.Frame({"k": [0, 1, 0], **{f"c{n}": [n, 1, 1] for n in range(300)}})
    assert frame.group_by("k").sum().sort("k").row(0) == (0, *range(1, 301))


@pytest.mark.parametrize("repeats", [1, 3, 200])
def test_sorted_keys_meet_across_batches(repeats, small_steps):
    keys = np.arange(600) // repeats * 10**9
    groups = tb.Frame({"k": keys, "v": np.arange(600)}).group_by("k").agg(tb.col("v").sum())
    assert dict(groups.rows()) == {k: np.flatnonzero(keys == k).sum() for k in set(keys)}
    assert len(groups) == 600 // repeats


def test_repetitive_plain_text_is_encoded_once():
    words = pa.array(np.array(["b", "", "a", None] * 20_000))
    frame = tb.from_arrow(pa.table({"k": words}))
    for _ in range(2):
        assert dict(frame.group_by("k").agg(tb.len()).rows()) == dict.fromkeys(
            ["b", "", "a", None], 20_000
        )
    column = frame._plan.batch["k"]
    assert encoded_if_repetitive(column) is encoded_if_repetitive(column) is not column


@pytest.mark.parametrize("least_sampled", [20, 1 << 16])
@pytest.mark.parametrize("distinct", [1, 3, 10**6])
def test_a_quantile_of_all_rows_agrees_with_numpy(distinct, least_sampled):
    set_thresholds(quantile_least_sampled_rows=least_sampled, least_task_work=500)
    random = np.random.default_rng(0)
    values = np.ma.array(random.integers(distinct, size=5000) - 1.5, mask=random.random(5000) < 0.3)
    frame, shares = tb.Frame({"x": values}), [0, 0.001, 0.37, 0.5, 0.999, 1]
    for method in ("linear", "lower", "higher", "midpoint"):
        found = frame.select(**{str(q): tb.col("x").quantile(q, method) for q in shares}).row(0)
        np.testing.assert_allclose(found, np.quantile(values.compressed(), shares, method=method))
    assert frame.select(tb.col("x").filter(tb.col("x") < -9).median()).item() is None
