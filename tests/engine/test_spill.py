"""Each query runs without a limit, and with one so small that it spills; the answers must agree."""

import errno
import tempfile

import numpy as np
import pytest

import tabular as tb
from tabular import col
from tabular.column import types
from tabular.devices import pool
from tabular.engine.spill import disk_exchange, spill_files
from tabular.formats import limits
from tests.engine.oracles import assert_same_rows, random_frame, seeded
from tests.random_columns import assert_same_batch
from tests.thresholds import set_thresholds

LIMIT = "60KB"
ROWS = 6000


@pytest.fixture
def spilled(monkeypatch, tmp_path):
    """The files that were spilled to. Sizes are cut down, so that parts are divided again."""
    opened, make = [], tempfile.TemporaryFile
    (folder := tmp_path / "spill").mkdir()

    def recorded(**options):
        opened.append(make(dir=folder, **options))
        return opened[-1]

    monkeypatch.setattr(spill_files.tempfile, "TemporaryFile", recorded)
    set_thresholds(
        spill_least_buffer_bytes=16_000,
        spill_least_partitions=6,
        least_morsel_rows=300,
        most_morsel_rows=300,
    )
    with pool.using_threads(2):
        yield opened
    assert all(file.closed for file in opened)
    assert not list(folder.iterdir())


def table(seed=0, rows=ROWS):
    random = seeded(seed)
    keys = random.integers(2000, size=rows)
    return tb.Frame(
        {
            "k": [None if key % 97 == 0 else int(key) for key in keys],
            "s": [f"name {key}" for key in random.integers(1500, size=rows)],
            "few": random.integers(3, size=rows),
            "x": random.integers(-50, 50, rows).astype(np.float64),
            "row": np.arange(rows),
        }
    )


def check(query, spilled, ordered=True):
    found = query.collect(memory_limit=LIMIT)
    assert spilled
    assert found.schema == query.schema
    assert_same_rows(found, query.collect(), ordered)


@pytest.mark.parametrize(
    "by", [["k"], ["s", "x"], ["few"], ["row"], [-col("row")], [col("row") // ROWS]], ids=str
)
def test_a_sort_is_stable_for_scattered_repeated_and_sorted_keys(by, spilled):
    check(table().lazy().sort(by), spilled)


def test_a_sort_carries_every_layout(spilled):
    kinds = {"a": tb.bfloat16, "b": tb.Decimal(9, 2), "c": types.as_type("list<struct<a: string>>")}
    query = random_frame(seeded(1), 1000, **kinds).lazy().sort("c", "a", descending=True)
    assert_same_batch(query.collect(memory_limit=LIMIT)._plan.batch, query.collect()._plan.batch)
    assert spilled


def test_the_first_rows_of_a_sort_spill_only_if_they_are_many(spilled):
    ordered = table().lazy().sort("x", descending=True)
    assert ordered.head(9).collect(memory_limit=LIMIT).rows() == ordered.collect().rows()[:9]
    assert not spilled
    check(ordered.head(4000), spilled)
    check(ordered.slice(3000, 10), spilled)
    check(ordered.tail(700), spilled)


@pytest.mark.parametrize("keys", [["k"], ["s", "few"]], ids=str)
@pytest.mark.parametrize("in_order", [False, True])
def test_groups_with_states_and_with_rows(keys, in_order, spilled):
    groups = table().lazy().group_by(keys, maintain_order=in_order)
    x = col("x")
    check(groups.agg(x.sum(), sd=x.std(), a=x.first(), z=x.last()), spilled, in_order)
    spilled.clear()
    check(groups.agg(x.median(), n=col("s").n_unique(), z=col("s").last()), spilled, in_order)


def test_few_groups_never_spill(spilled):
    for query in (table().lazy().group_by("few").agg(col("x").sum()), table().lazy().unique("few")):
        assert_same_rows(query.collect(memory_limit=LIMIT), query.collect())
    assert not spilled


@pytest.mark.parametrize("keep", ["first", "last", "none"])
def test_unique_keeps_its_rows_in_order(keep, spilled):
    skewed = table().lazy().with_columns(k=col("k") * (col("few") > 0).cast(tb.int64))
    check(skewed.unique("k", keep=keep), spilled)


@pytest.mark.parametrize("how", ["inner", "left", "full", "semi", "anti"])
def test_joins(how, spilled):
    left, right = table(1, 3000).lazy(), table(2, 2000).lazy()
    ordered = how != "inner"
    check(left.join(right, on="k", how=how), spilled, ordered)
    check(left.join(right, on=["s", "few"], how=how), spilled, ordered)


def test_a_left_join_keeps_its_order_under_a_filter_and_with_one_heavy_key(spilled):
    left = table(1, 1500).lazy().with_columns(k=col("k") * (col("few") > 0).cast(tb.int64) + 1)
    query = left.join(table(2).lazy().unique("k"), on="k", how="left").filter(col("x_right") > -40)
    check(query, spilled)
    rows = query.collect()["row"].to_list()
    assert rows == sorted(rows)


@pytest.mark.parametrize(
    "sql",
    [
        "select a.*, b.x as y from a left join b on a.k = b.k and a.x < b.x",
        "select a.k, b.s from a left join b on a.k = b.k",
        "select a.s, a.k in (select k from b) as found from a",
        "select a.s from a where exists (from b where b.k = a.k + 1990)",
        "select a.s from a where exists (from b where b.k = a.k + 5000)",
    ],
)
def test_left_columns_return_to_their_rows(sql, spilled):
    check(tb.sql(sql, {"a": table(1, 3000), "b": table(2)}), spilled)


def test_a_left_join_carries_every_layout(spilled):
    kinds = {"a": tb.bfloat16, "b": tb.Decimal(9, 2), "c": types.as_type("list<struct<a: string>>")}
    left = random_frame(seeded(1), 1000, **kinds).with_row_index("at")
    query = left.lazy().with_columns(k=col("at").cast(tb.int64)).join(table().lazy(), "k", "left")
    assert_same_batch(query.collect(memory_limit=LIMIT)._plan.batch, query.collect()._plan.batch)
    assert spilled


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("how", ["left", "full", "anti"])
def test_null_keys_are_not_held_as_one_heavy_key(how, spilled):
    rows = table(rows=3000).lazy().with_columns(k=tb.when(col("few") == 0).then(col("k")))
    check(rows.join(rows, on="k", how=how), spilled)


@pytest.mark.filterwarnings("error")
def test_a_pivot_is_divided_by_its_keys(spilled):
    text = "pivot (select k, few, x from t) on few in (0, 1, 2) using sum(x) group by k"
    check(tb.sql(text, {"t": table()}), spilled, ordered=False)


def test_an_asof_join(spilled):
    left, right = table(1, 3000).lazy(), table(2, 3000).lazy()
    check(left.join_asof(right, on="row", by="k"), spilled)


def test_windows_over_several_partitions_and_over_none(spilled):
    x = col("x")
    query = table(rows=2500).lazy()
    query = query.with_columns(
        total=x.cum_sum().over("k"), before=x.shift().over("s"), rest=x - x.mean()
    )
    check(query, spilled)


def test_an_order_that_nothing_sees_is_not_restored(spilled, monkeypatch):
    monkeypatch.setattr(disk_exchange, "external_sort", None)
    rows, x = table(rows=2500).lazy(), col("x")
    windows = rows.with_columns(total=x.cum_sum().over("k"), before=x.shift().over("s"))
    check(windows.select((col("total") * col("before")).sum()), spilled)
    groups = rows.group_by("row", maintain_order=True).agg(x.median())
    check(groups.select((x * col("row")).sum()), spilled)
    check(rows.join(rows, "k", "left").select((x * col("x_right")).sum()), spilled)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_sample_picks_the_same_rows(shuffle, spilled):
    check(table().lazy().sample(2000, seed=3, shuffle=shuffle), spilled)


def test_an_input_used_twice_and_operators_on_operators(spilled):
    text = """with big as (select k, s, sum(x) as x from t group by k, s)
              select a.k, count(*), max(b.x) from big a join big b on a.s = b.s
              group by a.k order by 2 desc, 1"""
    check(tb.sql(text, tables={"t": table(rows=3000)}), spilled)


def test_rows_that_cannot_be_divided_are_held_with_a_warning(spilled):
    query = table().lazy().select(col("x").median())
    with pytest.warns(tb.TabularWarning, match="an aggregate of all the rows needs 0.1 MB"):
        assert query.collect(memory_limit=LIMIT).rows() == query.collect().rows()


def test_a_file_is_sorted_into_a_file_under_the_default_limit(spilled, tmp_path, monkeypatch):
    table().write(tmp_path / "in.parquet")
    monkeypatch.setattr(limits, "installed_memory", lambda: 120_000)
    tb.scan(tmp_path / "in.parquet").sort("s").write(tmp_path / "out.arrow")
    assert spilled
    assert tb.read(tmp_path / "out.arrow").rows() == table().sort("s").rows()


@pytest.mark.parametrize("fault", [KeyboardInterrupt, ZeroDivisionError])
def test_files_are_closed_after_an_error_and_after_an_interrupt(fault, spilled, tmp_path):
    def fail(batch):
        raise fault

    ordered = table().lazy().sort("k")
    query = ordered.map_batches(fail, schema=ordered.schema, streamable=True)
    for run in (query.collect, lambda **limit: query.write(tmp_path / "out.csv", **limit)):
        with pytest.raises((fault, tb.TabularError)) as kept, pool.using_threads(1):
            run(memory_limit=LIMIT)
        assert kept.traceback  # it holds the frames of the query, and they their files
        assert spilled
        assert all(file.closed for file in spilled)


def test_a_full_disk_is_one_clear_error(monkeypatch):
    class Full(spill_files.tempfile.SpooledTemporaryFile):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spill_files.tempfile, "TemporaryFile", lambda **_: Full())
    with pytest.raises(tb.LimitError, match=r"cannot spill to .*No space left.*set TMPDIR"):
        table().lazy().sort("k").collect(memory_limit=LIMIT)


@pytest.mark.parametrize("size", ["", "lots", "5 parsecs", "-1GB", "0", 0, True, float("nan")])
def test_a_bad_limit_is_refused(size):
    with pytest.raises(tb.SchemaError, match="a memory limit is a size such as"):
        table(rows=3).lazy().collect(memory_limit=size)


@pytest.mark.parametrize(
    "line, folder, name",
    [("0::/a/b", "a", "memory.max"), ("4:memory:/a/b", "memory/a", "memory.limit_in_bytes")],
)
def test_the_default_is_half_of_the_tightest_control_group(
    line, folder, name, tmp_path, monkeypatch
):
    for path, text in [
        ("proc/self/cgroup", f"1:cpu:/\n{line}\n"),
        (f"groups/{folder}/{name}", "400000000\n"),
        (f"groups/{folder}/memory.stat", "anon 100000000\nanon_thp 5\n"),
        (f"groups/{folder}/b/{name}", "max\n"),
    ]:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    monkeypatch.setattr(limits, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path / "groups")
    monkeypatch.setattr(limits, "_control_groups", limits._control_groups.__wrapped__)
    assert (limits.default_memory_limit(), limits.free_memory()) == (200_000_000, 300_000_000)
