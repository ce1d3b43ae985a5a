"""Conformance of frames: on any device, a query gives what the tuned CPU operators give."""

import datetime
import math

import numpy as np
import pytest

import tabular as tb
from tabular import col

NAN = math.nan
ROWS = 1500


def with_nulls(random, values):
    return [None if random.random() < 0.15 else x for x in values]


def make_table():
    random = np.random.default_rng(0)
    floats = random.choice([NAN, 0.0, -0.0, 1.5, -2.0, math.inf], ROWS).tolist()
    days = [datetime.date(2020, 1, 1 + day) for day in random.integers(0, 9, ROWS).tolist()]
    words = random.choice(["pear", "", "fig", "Äpfel", "figs"], ROWS).tolist()
    return tb.Frame(
        {
            "row": np.arange(ROWS),
            "k": with_nulls(random, random.integers(-20, 20, ROWS).tolist()),
            "f": with_nulls(random, floats),
            "x": with_nulls(random, random.normal(1e3, 1, ROWS).tolist()),
            "s": with_nulls(random, words),
            "day": with_nulls(random, days),
            "emb": random.normal(size=(ROWS, 4)).astype(np.float32),
        }
    )


TABLE = make_table()


def assert_same(found, expected):
    assert found.schema == expected.schema
    for name, kind in expected.schema.items():
        ours, theirs = found[name].to_list(), expected[name].to_list()
        assert [x is None for x in ours] == [x is None for x in theirs], name
        ours, theirs = ([x for x in values if x is not None] for values in (ours, theirs))
        if any(word in kind.name for word in ("float", "complex")):
            tolerance = 1e-9 if kind is tb.float64 else 1e-4
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=name)
        else:
            assert ours == theirs, name


def check(query, device):
    """Every operator but a source runs on the device, and the answer is the CPU's."""
    for line in query.explain(device=device).splitlines():
        assert "[cpu]" not in line or line.split()[0] in ("Source", "Project"), line
        assert "to cpu" not in line
    found = query.collect(device=device)
    assert found.device is device
    assert_same(found, query.collect())
    return found


def test_logic_guards_a_cast_and_rounding_is_exact(device):
    unsigned = col("k").cast(tb.uint8) > 3
    guarded = (col("k") < 0) | unsigned
    query = TABLE.lazy().select(
        guarded, chosen=tb.when((col("k") >= 0) & unsigned).then(col("x").round(2))
    )
    check(query, device)
    check(TABLE.lazy().filter(guarded).select("row"), device)


def test_expressions(device):
    query = TABLE.lazy().select(
        "s",
        quotient=100 // col("k"),
        either=(col("f") > 1) | (col("k") < 0),
        nan_is_highest=col("f") > math.inf,
        filled=col("x").fill_null(0.0) * 2,
        no_text=col("s").is_null(),
        narrow=col("k").cast(tb.int8),
        one=tb.lit(1),
        word=tb.lit("same"),
    )
    check(query, device)


def test_a_failed_cast_names_the_value(device):
    numbers = tb.Frame({"n": [1, None, 300]}).to(device)
    with pytest.raises(tb.ComputeError, match=r"cast\(n as int8\).*300"):
        numbers.select(col("n").cast(tb.int8))
    small = numbers.lazy().filter(col("n") < 100, col("n").cast(tb.int8) > 0)
    assert small.collect().to_dict() == {"n": [1]}


def test_functions_of_text_see_only_the_entries_in_use(device):
    texts = tb.Frame({"s": ["12", "twelve", None, "7"]}).to(device)
    kept = texts.filter((col("s") != "twelve") | col("s").is_null())
    assert kept.select(col("s").cast(tb.int64)).to_dict() == {"s": [12, None, 7]}
    with pytest.raises(tb.ComputeError, match="twelve"):
        texts.select(col("s").cast(tb.int64))


@pytest.mark.parametrize(
    "condition", [col("k") > 3, col("s") >= "fig", col("k") > 99], ids=["number", "text", "none"]
)
def test_filter(device, condition):
    check(TABLE.lazy().filter(condition), device)


@pytest.mark.parametrize("keys", [["k"], ["f"], ["s", "day"], ["row"]], ids="-".join)
def test_group_keys(device, keys):
    check(TABLE.lazy().group_by(keys, maintain_order=True).agg(tb.len()), device)


AGGREGATES = {
    "count": col("x").count(),
    "total": col("k").sum(),
    "mean": col("x").mean(),
    "spread": col("x").var(),
    "with_nan": col("f").sum(),
    "highest": col("f").max(),
    "lowest": col("s").min(),
    "first": col("day").first(),
    "last": col("x").last(),
    "kinds": col("f").n_unique(),
    "centre": col("emb").mean(),
}


def test_aggregates(device):
    groups = TABLE.lazy().with_columns(g=col("row") // 3).group_by("g", maintain_order=True)
    check(groups.agg(**AGGREGATES), device)
    check(TABLE.lazy().select(**AGGREGATES), device)


def test_aggregates_of_no_rows(device):
    nothing = TABLE.lazy().filter(col("k") > 99)
    assert check(nothing.select(**AGGREGATES), device).row(0)[:3] == (0, None, None)
    assert len(check(nothing.group_by("s").agg(**AGGREGATES), device)) == 0


def test_sql_aggregates_with_conditions(device):
    text = """select s, sum(k) filter (where k > 15) as big, arg_max(row, x) as best
              from t group by s order by s"""
    check(tb.sql(text, tables={"t": TABLE}), device)


@pytest.mark.parametrize(
    ("dtype", "fitting", "extra"),
    [
        (tb.int64, [2**63 - 1, 2**63 - 1, -(2**63), 1, 0], 2**63 - 1),
        (tb.int64, [-(2**63), -1, 1], -1),
        (tb.uint64, [2**63, 2**63 - 1], 1),
    ],
)
def test_integer_sums_are_exact_or_raise(device, dtype, fitting, extra):
    def total(values):
        return tb.Frame({"n": values}, {"n": dtype}).to(device).select(col("n").sum()).item()

    values = fitting if sum(fitting) < 2**63 or dtype is tb.uint64 else fitting[:-2]
    assert total(values) == sum(values)
    with pytest.raises(tb.ComputeError, match="does not fit in 64 bits"):
        total([*values, extra])


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("nulls_last", [False, True])
def test_sort_is_stable(device, descending, nulls_last):
    query = TABLE.lazy().sort("s", "f", descending=[descending, False], nulls_last=nulls_last)
    check(query, device)
    check(query.slice(5, 10), device)


def test_unique(device):
    check(TABLE.lazy().unique(["k", "s"], keep="first"), device)


@pytest.mark.parametrize("how", ["inner", "left", "full", "semi", "anti"])
@pytest.mark.parametrize("on", [["k"], ["s", "f"]], ids="-".join)
def test_join(device, how, on):
    left = TABLE.head(300).select("row", *on).lazy()
    right = tb.Frame(TABLE.tail(25).select(*on, other="row").to_dict()).lazy()
    order = ["row"] if how in ("semi", "anti") else ["row", "other"]
    query = left.join(right, on=on, how=how)
    check(query if how == "left" else query.sort(order), device)


@pytest.mark.parametrize("how", ["inner", "left", "full", "anti"])
def test_join_with_an_empty_side(device, how):
    some = tb.Frame({"s": ["a", None], "n": [1, 2]}).lazy()
    none = some.filter(col("n") > 5)
    check(some.join(none, on="s", how=how), device)
    check(none.join(some, on="s", how=how), device)


def test_join_keys_are_exact_across_signs(device):
    signed = tb.Frame({"a": [-1, 5, 2**63 - 1]}).lazy()
    unsigned = tb.Frame({"b": [2**64 - 1, 5, 2**63]}, {"b": tb.uint64}).lazy()
    joined = signed.join(unsigned, left_on="a", right_on="b")
    assert joined.collect(device=device)["a"].to_list() == [5]
    by_sql = tb.sql("select a from s join u on a = b", tables={"s": signed, "u": unsigned})
    assert by_sql.collect(device=device)["a"].to_list() == [5]


@pytest.mark.parametrize(
    "text",
    [
        "select a.k, b.k as j from t a left join t b on a.k > b.k + 20 order by 1, 2",
        "select k, k in (select k + 9 from t where k is not null) as found from t",
        "select k from t a where exists (from t b where a.k = b.k and a.row < b.row) order by row",
    ],
    ids=["condition", "mark", "semi with a condition"],
)
def test_sql_joins(device, text):
    query = tb.sql(text, tables={"t": TABLE.head(30).select("row", "k")})
    assert_same(query.collect(device=device), query.collect())


def test_tensor_columns(device):
    cells = tb.Frame({"iq": [[1, 2], None, [3, -4]]}, {"iq": tb.TensorType(tb.int32, (2,))})
    check(cells.lazy().select(col("iq").tensor.sum()), device)
    query = TABLE.lazy().select(
        power=col("emb").tensor.fft().abs() ** 2,
        scaled=col("emb") * col("x").cast(tb.float32),
        projected=col("emb") @ np.eye(4, 2, dtype=np.float32),
        masked=tb.when(col("emb") > 0).then("emb"),
        patched=tb.when(col("emb") > 0).then("emb").otherwise("x"),
        smoothed=col("emb").tensor.lfilter([0.5, 0.5], [1.0]),
    )
    check(query, device)


def test_small_floats_and_decimals(device):
    kinds = {"b": tb.bfloat16, "e": tb.float8_e5m2, "d": tb.Decimal(9, 0)}
    small = tb.Frame(
        {"b": [1.5, -2.0, None, 1.5], "e": [1.0, 2, 4, 8], "d": [1, 2, 3, None]}, kinds
    )
    grouped = small.lazy().group_by("b").agg(col("e").sum(), col("d").first())
    assert check(grouped.sort("b"), device)["e"].to_list() == [2.0, 9.0, 4.0]


def test_operators_with_no_device_form(device):
    nested = tb.Frame({"k": [2, 1, 2], "items": [[1], [], [2, 3]], "p": [{"a": 1}] * 3})
    for query in (
        nested.lazy().with_columns(col("k") * 2).explode("items").sort("k"),
        TABLE.lazy().filter(col("k") > 0).select(col("k").cum_sum() + 1),
        tb.concat([nested.lazy().select(col("k") + 1)] * 2),
    ):
        assert_same(query.collect(device=device), query.collect())


def test_eager_verbs_keep_the_device(device):
    there = TABLE.select("k", "x").with_attrs({"unit": "m"}).to(device)
    for verb in (
        lambda frame: frame.filter(col("k") > 3),
        lambda frame: frame.with_columns(n=np.arange(ROWS)),
        lambda frame: frame[[3, 1]],
        lambda frame: frame.tail(2),
    ):
        found = verb(there)
        assert found.device is device and found.attrs == {"unit": "m"}
        assert found.to_dict() == verb(there.to("cpu")).to_dict()
    assert there.head(3)["k"]._column.values.device is device


def test_files_in_and_out(device, tmp_path):
    TABLE.drop("emb").write(tmp_path / "in.parquet")
    query = tb.scan(tmp_path / "in.parquet").filter(col("k") > 3)
    query.write(tmp_path / "out.parquet", device=device)
    assert_same(tb.read(tmp_path / "out.parquet"), query.collect())


def test_a_variance_whose_squares_overflow(device):
    table = tb.Frame({"k": [0] * 100 + [1, 1], "x": [1e154, -1e154] * 50 + [1e-100, 3e-100]})
    query = table.lazy().group_by("k").agg(col("x").var()).sort("k")
    expected = pytest.approx([1e308 / 0.99, 2e-200], rel=1e-9, abs=0)
    assert check(query, device)["x"].to_list() == expected
