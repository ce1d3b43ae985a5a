"""Selectors, reshaping and updating beside Polars, and the hints for what we spell otherwise."""

import datetime as dt
import io
import json

import numpy as np
import polars as pl
import polars.selectors
import pytest

import tabular as tb
import tabular.selectors as cs
from tabular import col
from tests.plan.expr.test_sequence_methods import assert_close, make_data

MIXED = {
    "id": [1, 2],
    "loss": [0.5, None],
    "val_loss": [0.25, 1.0],
    "model": ["a", "b"],
    "day": [dt.date(2024, 1, 1), None],
    "at": [dt.datetime(2024, 1, 1), None],
    "ok": [True, False],
    "tags": [["x"], []],
}


@pytest.mark.parametrize(
    "text",
    [
        "s.numeric()",
        "~s.numeric()",
        "s.float() | s.string() | s.first()",
        "s.numeric() & s.contains('loss') - s.starts_with('val')",
        "s.temporal() ^ s.date()",
        "s.by_name('ok', 'id')",
        "s.by_name('ok', 'no', require_all=False)",
        "s.by_index(-1, range(2))",
        "s.matches('^.{2}$') | s.nested() | s.ends_with('l')",
        "s.by_dtype(type(1.0)) | s.datetime() | s.boolean() | s.signed_integer()",
        "s.exclude('id', s.temporal(), 'missing')",
        "s.numeric().exclude('id').mean().name.suffix('_mean')",
        "s.float() - 1",
        "~s.float().is_null()",
        "~s.boolean().as_expr()",
    ],
)
def test_selectors(text):
    ours = tb.Frame(MIXED).select(eval(text, {"s": cs}))
    theirs = pl.DataFrame(MIXED).select(eval(text, {"s": polars.selectors}))
    assert_close(ours.to_dicts(), theirs.to_dicts())


@pytest.mark.parametrize(
    "query",
    [
        lambda f, s, m: f.drop(s.temporal()).drop_nulls(s.float()).unique(s.string()),
        lambda f, s, m: f.unpivot(s.float(), index=s.by_name("id")),
        lambda f, s, m: f.cast({s.integer(): str}).explode(s.list()).head(1),
        lambda f, s, m: f.group_by(s.string()).agg(s.numeric().max()).sort(s.string()),
        lambda f, s, m: f.pivot("model", index=s.integer(), values=s.starts_with("val")),
        lambda f, s, m: f.select(m.mean_horizontal(s.float()), m.col("id").max().over(s.string())),
    ],
)
def test_a_selector_goes_where_names_do(query):
    theirs = query(pl.DataFrame(MIXED), polars.selectors, pl)
    assert_close(query(tb.Frame(MIXED), cs, tb).to_dicts(), theirs.to_dicts())


def newer(f, m):
    return f.tail(25).select(t=m.col("t") + 20, x="k", other="y")


@pytest.mark.parametrize(
    "query",
    [
        lambda f, m: f.to_dummies(["s", "x"]),
        lambda f, m: f.select("s").drop_nulls().to_dummies(drop_first=True, separator=":"),
        lambda f, m: f["k"].to_dummies(drop_nulls=True),
        lambda f, m: f.select("x", "y").transpose(include_header=True),
        lambda f, m: f.select("t", "s").cast({"t": str}).transpose(column_names="t"),
        lambda f, m: f.select("x", "y").drop_nulls().corr(),
        lambda f, m: f.select("k", "x", "y", "t").drop_nulls().corr(label="of"),
        lambda f, m: f.select("x").hstack(f.select("s")).hstack([f.get_column("t")]),
        lambda f, m: f.vstack(f.head(2)).to_series(-2).alias("new").to_frame(),
        lambda f, m: f.update(newer(f, m).drop("t")),
        lambda f, m: f.update(newer(f, m), on="t"),
        lambda f, m: f.head(-50).vstack(f.tail(-55)).drop("s", "none", strict=False),
        lambda f, m: f.pivot(["s"], index="k", values="t", aggregate_function=m.element().max()),
        lambda f, m: f.join(f.unique("k", keep="first"), on="k", maintain_order="left"),
        lambda f, m: f.select(
            m.first("x"), m.last("s"), m.median("y"), m.count("k"), m.n_unique("t")
        ),
        lambda f, m: f.select(m.col("x").replace_strict([1, 2], [10, 20], default=0)),
        lambda f, m: f["x"].replace(m.Series([1, 2]), m.Series([10, 20])).to_frame(),
        lambda f, m: f["t"].clip(lower_bound=f["t"].reverse()).to_frame(),
        lambda f, m: f.select(m.col("x").add(1).mul(2).sub(3).truediv(4).neg().floordiv(1).mod(3)),
        lambda f, m: f.filter(m.col("x").gt(2).and_(m.col("t").le(40)).or_(m.col("s").eq("a"))),
        lambda f, m: f.select(m.col("x").dot("t"), m.col("y").quantile([0.25, 0.75], "linear")),
        lambda f, m: f.select(m.std("y", ddof=0)),
        lambda f, m: f.select(m.struct("x", "y")).to_series().struct["y"].to_frame(),
        lambda f, m: f.select(m.corr("x", "y", method="spearman")),
        lambda f, m: f.select(m.struct("x", "y").struct["y"], m.concat_list("t", "x").list[1]),
        lambda f, m: f.select(m.col("l").list.eval(m.element().drop_nulls().top_k(2)).list.len()),
        lambda f, m: f.explode("l", empty_as_null=True, keep_nulls=False),
        lambda f, m: f.explode("l", empty_as_null=False, keep_nulls=True),
        lambda f, m: f.explode("l", empty_as_null=False, keep_nulls=False),
        lambda f, m: f.update(newer(f, m), on="t", how="inner", include_nulls=True),
        lambda f, m: f.update(newer(f, m), on="t", how="full").sort("t"),
        lambda f, m: (
            f.lazy()
            .update(newer(f, m).lazy().rename({"t": "u"}), left_on="t", right_on="u")
            .collect()
        ),
        lambda f, m: m.select(m.int_range(3)).with_columns([m.Series("a", [1, None, 2])]),
    ],
)
def test_frames(query):
    for data in map(make_data, (0, 1)):
        assert_close(query(tb.Frame(data), tb).to_dicts(), query(pl.DataFrame(data), pl).to_dicts())


def test_a_correlation_skips_the_rows_where_its_pair_has_a_null():
    frame = tb.Frame({"a": [1, 2, 3, None], "b": [2, 4, 6, 0], "c": [None, 1, 0, 5], "d": [7] * 4})
    assert_close(frame.corr()["a"].to_list(), [1.0, 1.0, -1.0, np.nan])


@pytest.mark.parametrize("rule", ["1:1", "1:m", "m:1", "m:m"])
@pytest.mark.parametrize("how", ["inner", "left"])
def test_join_validation(rule, how):
    once, twice = tb.Frame({"k": [1, 2, None, None]}), tb.Frame({"k": [1, 7, 7]})
    for left, right, side in (once, twice, 2), (twice, once, 0):
        query = left.lazy().join(right, on="k", how=how, validate=rule).select(tb.len())
        if rule[side] == "1":
            with pytest.raises(
                tb.ComputeError, match=f"repeats in the {['left', 'right'][side // 2]}"
            ):
                query.collect()
        else:
            assert query.collect().item() == len(left.join(right, on="k", how=how))
    with pytest.raises(tb.ComputeError, match="repeats"):
        once.join(once, on="k", validate="1:1", nulls_equal=True)


def test_validation_sees_the_rows_that_a_join_would_drop():
    left = tb.Frame({"k": np.append(np.arange(100_000), 99_999)})
    with pytest.raises(tb.ComputeError, match="repeats in the left"):
        left.lazy().join(tb.Frame({"k": [1]}), on="k", validate="1:1").collect()


def test_groups_can_be_iterated():
    def groups(frame, key):
        return [(keys, x.to_dicts()) for keys, x in frame.group_by("s", key, maintain_order=True)]

    ours, theirs = tb.Frame(make_data(0)), pl.DataFrame(make_data(0))
    assert groups(ours, col("x") > 4) == groups(theirs, pl.col("x") > 4)
    assert ours.n_unique(["s", "k"]) == theirs.n_unique(["s", "k"])


def test_writers(tmp_path):
    frame = tb.Frame({"x": [1, None], "s": ["a", "b"]})
    assert json.loads(frame.write_json()) == frame.to_dicts()
    assert list(map(json.loads, frame.write_ndjson().splitlines())) == frame.to_dicts()
    for kind in ("csv", "parquet", "ipc", "ndjson"):
        getattr(frame, f"write_{kind}")(tmp_path / "a")
        getattr(frame.lazy(), f"sink_{kind}")(buffer := io.BytesIO())
        for source in (tmp_path / "a", buffer.getvalue()):
            assert getattr(pl, f"read_{kind}")(source).rows() == frame.rows()


def test_series_can_be_constructed():
    series = tb.Series("x", np.array([1, 2]), tb.int8)
    assert (series.name, series.dtype, series.to_list()) == ("x", tb.int8, [1, 2])
    assert tb.Series([1.5]).name == "" and tb.Series("x", dtype="string").dtype is tb.string
    assert tb.Frame([series, series.alias("y")]).item(1, "y") == 2
    assert (series.shape, series.item(1), series.to_pandas().tolist()) == ((2,), 2, [1, 2])
    assert series.equals(series.alias("y")) and not series.equals(series + 1)


def test_glimpse_escapes_what_would_act_on_a_terminal(capsys):
    tb.Frame({"a\x1b": ["\x1b[2J", "null", None]}).glimpse()
    assert capsys.readouterr().out.splitlines()[2] == r'$ "a\x1b" <string> "\x1b[2J", "null", null'


FRAME = tb.Frame({"x": [1, 2], "s": ["a", "a"]})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tb.Series("x", [300], tb.int8), "300"),
        (lambda: tb.Series("x", 5), "collection"),
        (lambda: tb.Series([1], [2]), "name comes first"),
        (lambda: FRAME.hstack(FRAME), "'x'"),
        (lambda: list(FRAME.lazy().group_by("s")), r"collect\(\) it first"),
        (lambda: list(FRAME.rolling("x", period="2i", group_by="s")), "windows of time"),
        (lambda: FRAME.select(col("x").is_in(col("x"))), r"add implode\(\)"),
        (lambda: FRAME.select(col("x").quantile([])), "a quantile is between"),
        (lambda: FRAME.hstack([tb.Series("z", [1])]), "has 1 rows"),
        (lambda: FRAME.transpose(), "cannot transpose"),
        (lambda: FRAME.transpose(column_names="s"), "'a'"),
        (lambda: FRAME.corr(), "cannot correlate column 's'"),
        (lambda: FRAME.select(tb.format("{} {}", "x")), "has 2 of"),
        (lambda: FRAME.select(cs.by_name("y")), "no column 'y'"),
        (lambda: FRAME["s"].replace_strict({"b": 1}), "not a key"),
        (lambda: tb.Frame({"x": np.arange(200_000)}).transpose(), "columns"),
        (lambda: tb.Frame({"x": np.arange(200_000)}).to_dummies(), "columns"),
    ],
)
def test_bad_input_is_refused(mistake, message):
    with pytest.raises(tb.TabularError, match=message):
        mistake()


@pytest.mark.parametrize(
    ("mistake", "hint"),
    [
        (lambda: tb.Float64, "use tb.float64"),
        (lambda: tb.Utf8, "use tb.string"),
        (lambda: tb.DataFrame, "use tb.Frame"),
        (lambda: FRAME.melt, "use unpivot"),
        (lambda: FRAME.lazy().with_row_count, "use with_row_index"),
        (lambda: FRAME.group_by("s").map_groups, "use partition_by"),
        (lambda: FRAME["x"].has_nulls, "Series has no attribute 'has_nulls'; use null_count"),
        (lambda: col("x").peak_max, r"use \(x > x.shift"),
        (lambda: col("x").rolling_mean(2, weights=[1, 2]), "use a sum of shift"),
        (lambda: col("x").round(mode="up"), "takes no 'mode'; its keywords are: decimals"),
        (lambda: col("x").str.lengths, "use len_chars"),
        (lambda: FRAME["s"].str.uppercase, "did you mean 'to_uppercase'"),
        (lambda: tb.read_csv("a.csv", separator=";"), "takes no 'separator'; use sep="),
        (lambda: tb.scan_csv("a.csv", has_header=False), "use header="),
        (lambda: tb.read_parquet("a.parquet", n_rows=1), r"use tb.scan\(...\).head"),
        (lambda: tb.read_csv("a.csv", try_parse_dates=True), "leave it out"),
        (lambda: tb.read(io.BytesIO(b"a\n1\n"), separator=";"), "use sep="),
        (lambda: FRAME.write_csv(include_header=False), "use header="),
        (lambda: tb.Frame({}, schema_overrides={}), "use schema="),
        (lambda: FRAME.vstack(FRAME, in_place=True), "never changes"),
        (lambda: FRAME["x"].rolling_sum(2, min_periods=1), "use min_samples="),
        (lambda: FRAME.sort("x", desending=True), "did you mean 'descending'"),
    ],
)
def test_a_spelling_that_we_lack_gets_ours(mistake, hint):
    with pytest.raises((AttributeError, TypeError, tb.SchemaError), match=hint):
        mistake()
