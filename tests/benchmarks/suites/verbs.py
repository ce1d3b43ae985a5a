"""Every family of verbs and functions, eagerly, on a table in memory, beside Polars.

A case is one function of the table and the library, since both spell nearly everything alike.
"""

import numpy as np
import polars as pl
import pyarrow as pa

import tabular as tb
from tests.benchmarks import nested_cases, sequence_cases, sql_function_cases, time_series_cases
from tests.benchmarks.answers import as_polars, same_in_order
from tests.benchmarks.harness import Case

WORDS = ["search", "Home", "cart", "über", "item", "news", "Search", "help", "login", "video"]


def make_table(settings):
    rows = int(3_000_000 * settings.scale)
    random = np.random.default_rng(settings.seed)

    def integers(below, count=rows):
        return pl.Series(random.integers(0, below, count))

    def with_nulls(column, share=0.1):
        return column.scatter(np.flatnonzero(random.random(len(column)) < share), None)

    def words(choices=WORDS):
        return pl.Series(choices).gather(integers(len(choices)))

    offsets = np.concatenate([[0], np.cumsum(random.integers(0, 8, rows))])
    items = with_nulls(integers(1000, offsets[-1]), 0.02).to_arrow()
    times = (integers(10**14) + 16 * 10**14).cast(pl.Datetime("us"))
    hosts = "https://" + words() + integers(5000).cast(str) + words([".com/", ".org/", ".io/"])
    return pl.DataFrame(
        {
            "k": integers(100),
            "id": integers(rows // 10),
            "i": with_nulls(integers(10**6)),
            "x": pl.Series(random.normal(size=rows)),
            "y": with_nulls(pl.Series(random.random(rows) * 100)),
            "word": with_nulls(words()),
            "name": "user" + integers(rows // 10).cast(str),
            "url": with_nulls(hosts + words() + "?q=" + integers(10**6).cast(str), 0.02),
            "digits": integers(10**9).cast(str),
            "day": times.dt.to_string("%Y-%m-%d"),
            "t": times,
            "tick": pl.Series(np.cumsum(random.integers(1, 10, rows))),
            "items": pl.Series(pa.LargeListArray.from_arrays(offsets, items)),
        }
    )


def either(m, ours, theirs):
    return ours if m is tb else theirs


def running(c, m):
    x, y, i = c("x"), c("y"), c("i")
    return {
        "diff": i.diff(),
        "cum_sum": y.cum_sum(),
        "cum_max": i.cum_max(),
        "cum_sum over": x.cum_sum().over("k"),
        "shift over, ordered": y.shift(1).over("id", order_by="t"),
        "forward_fill": y.forward_fill(),
        "backward_fill text": c("word").backward_fill(),
        "rolling_mean": y.rolling_mean(100, min_samples=1),
        "rolling_max": x.rolling_max(100),
        "rolling_std": x.rolling_std(100),
        "rolling_median": y.rolling_median(101, min_samples=1),
        "rolling_sum over": x.rolling_sum(7).over("k"),
        "rank": y.rank(),
        "rank over": i.rank("dense").over("k"),
        "mean over": y.mean().over("id"),
        "is_duplicated": i.is_duplicated(),
        "is_first_distinct": c("name").is_first_distinct(),
    }


def reducing(c, m):
    x, y, i = c("x"), c("y"), c("i")
    return {
        "sum, mean, min, max": [y.sum(), x.mean(), i.min(), c("t").max()],
        "std": y.std(),
        "corr": m.corr("x", "y"),
        "arg_max": y.arg_max(),
        "median": x.median(),
        "quantile": y.quantile(0.9, "linear"),
        "n_unique": c("id").n_unique(),
        "n_unique text": c("name").n_unique(),
        "min text": c("url").min(),
    }


def numbers(c, m):
    x, y, i = c("x"), c("y"), c("i")
    return {
        "arithmetic": x * y + i / 3,
        "integer division": i // 7 + c("id") % 13,
        "log, exp": y.log1p() + x.exp(),
        "round": y.round(2),
        "clip": y.clip(10, 90),
        "when": m.when(x > 0).then(y).when(x < -1).then(0.0).otherwise(x),
        "fill_null": y.fill_null(0.0),
        "coalesce text": m.coalesce("word", "name"),
        "is_in": i.is_in(list(range(0, 10**6, 587))),
        "is_in text": c("word").is_in(WORDS[:3]),
        "replace": c("k").replace({k: -k for k in range(0, 100, 5)}),
        "max_horizontal": m.max_horizontal("x", "y"),
        "cast to text": i.cast(either(m, tb.string, pl.String)),
        "cast from text": c("digits").cast(either(m, tb.int64, pl.Int64)),
    }


def texts(c, m):
    url, name = c("url").str, c("name").str
    return {
        "text equality": c("name") == "user77",
        "str.len_chars": url.len_chars(),
        "str.to_uppercase": url.to_uppercase(),
        "str.contains": url.contains("cart", literal=True),
        "str.starts_with": url.starts_with("https://news"),
        "str.contains regex": url.contains(r"(\w+)\.(com|org)"),
        "str.contains any case": url.contains("(?i)search"),
        "str.extract": url.extract(r"q=(\d+)", 1),
        "str.replace": url.replace("https", "ftp", literal=True),
        "str.replace_all regex": url.replace_all(r"\d+", "#"),
        "str.count_matches": url.count_matches("e", literal=True),
        "str.slice": url.slice(8, 6),
        "str.strip_chars": name.strip_chars("u0"),
        "str.pad_start": name.pad_start(12, "."),
        "str.split": url.split("/"),
        "concat_str": m.concat_str("word", "name", separator="-"),
        "str.to_date": c("day").str.to_date("%Y-%m-%d"),
    }


def times(c, m):
    t = c("t").dt
    return {
        "dt parts": [t.year().alias("year"), t.weekday().alias("weekday"), t.hour()],
        "dt.truncate": t.truncate("1h"),
        "dt.offset_by": t.offset_by("1mo"),
        "dt.strftime": t.strftime("%Y-%m-%d %H:%M"),
        "dt time zone": t.replace_time_zone("UTC").dt.convert_time_zone("Europe/Paris").dt.hour(),
    }


def nested(c, m):
    items = c("items").list
    return {
        "list.len": items.len(),
        "list.get": items.get(1, null_on_oob=True),
        "list.sum": items.sum().fill_null(0),
        "list.mean": items.mean(),
        "list.max": items.max(),
        "list.contains": items.contains(7).fill_null(False),
        "list.head": items.head(2),
        "list.reverse": items.reverse(),
        # On several threads, the `list.sort` of Polars takes many times longer than this form.
        "list.sort": items.sort(nulls_last=True)
        if m is tb
        else items.eval(pl.element().sort(nulls_last=True)),
        "list.unique": items.unique(**either(m, {}, {"maintain_order": True})),
        "list.drop_nulls": items.drop_nulls(),
        "list.concat": items.concat("items"),
        "list.join": c("url").str.split("/").list.join("|"),
        "struct.json_encode": m.struct("k", "name").struct.json_encode(),
    }


def flat(table):
    return table.select("k", "id", "i", "y", "name")


def ordered(m):
    return either(m, {}, {"maintain_order": True})


def prices(table):
    return table.filter(table["k"] < 10).select("tick", price="x")


def describe(table, m):
    """The numbers of distinct values, which our description has and that of Polars lacks."""
    described = table.describe()
    return described["distinct"] if m is tb else table.select(pl.all().n_unique()).row(0)


def joined_up(table, m):
    """Polars would otherwise leave the pieces of its result for the next verb to join."""
    return table if m is tb else table.rechunk()


VERBS = {
    "shift": lambda t, m: joined_up(t.select(m.col("y").shift(1)), m),
    "filter": lambda t, m: t.filter(m.col("x") > 0),
    "drop_nulls": lambda t, m: flat(t).drop_nulls(),
    "reverse": lambda t, m: flat(t).reverse(),
    "sort": lambda t, m: flat(t).sort("y", nulls_last=True, **ordered(m)),
    "sort text": lambda t, m: t.select("url").sort("url", nulls_last=True),
    "unique": lambda t, m: flat(t).unique("id", keep="first", **ordered(m)),
    "unique, last": lambda t, m: flat(t).unique("name", keep="last", **ordered(m)),
    "explode": lambda t, m: t.select("id", "items").explode(
        "items", **either(m, {}, {"empty_as_null": True})
    ),
    "unpivot": lambda t, m: joined_up(t.select("id", "x", "y").unpivot(["x", "y"], index="id"), m),
    "concat": lambda t, m: joined_up(m.concat([flat(t), flat(t)]), m),
    "with_row_index": lambda t, m: flat(t).with_row_index(),
    "join_asof": lambda t, m: t.select("tick", "y").join_asof(prices(t), on="tick"),
}
#: Their rows come in any order.
UNORDERED = {
    "top_k": lambda t, m: t.select("x", "name").top_k(100, by="x"),
    "value_counts": lambda t, m: t["name"].value_counts(),
    "group_by mean": lambda t, m: t.group_by("word").agg(m.col("y").mean()),
    "group_by median": lambda t, m: t.group_by("k").agg(m.col("y").median()),
    "group_by n_unique": lambda t, m: t.group_by("k").agg(m.col("name").n_unique()),
    "group_by list": lambda t, m: t.group_by("id").agg(m.col("i")),
    "group_by head": lambda t, m: t.select("id", "x").group_by("id").head(2),
    "pivot": lambda t, m: (
        t.select("id", "x", part=m.col("k") % 8)
        .pivot("part", index="id", values="x", aggregate_function="max")
        .select("id", *"01234567")
    ),
    "join": lambda t, m: t.select("id", "x").join(prices(t), left_on="id", right_on="tick"),
    "semi join": lambda t, m: t.select("x", "name").join(
        t.select("name").head(1000), on="name", how="semi"
    ),
}
#: The answers differ by design, so only their sizes are compared.
SIZED = {
    "sample": lambda t, m: flat(t).sample(fraction=0.1, seed=1),
    "shuffle": lambda t, m: flat(t).sample(fraction=1.0, shuffle=True, seed=1),
    "partition_by": lambda t, m: flat(t).partition_by("k"),
    "describe": lambda t, m: describe(t.select("i", "x", "y"), m),
    "to_numpy": lambda t, m: t.select("k", "id").to_numpy(**either(m, {}, {"order": "c"})),
}


def same_in_any_order(ours, theirs):
    ours, theirs = as_polars(ours), as_polars(theirs)
    same_in_order(ours.sort("0", "1"), theirs.sort("0", "1"))


def same_size(ours, theirs):
    assert len(ours) == len(theirs)


def cases(settings):
    theirs = make_table(settings)
    ours = tb.from_arrow(theirs.to_arrow(compat_level=pl.CompatLevel.oldest()))
    for family in (running, reducing, numbers, texts, times, nested):
        for (name, mine), peer in zip(
            family(tb.col, tb).items(), family(pl.col, pl).values(), strict=True
        ):
            polars = {"polars": lambda peer=peer: theirs.select(peer)}
            yield Case(name, lambda mine=mine: ours.select(mine), polars, same_in_order)
    yield from sequence_cases.cases(ours, theirs)
    yield from nested_cases.cases(theirs)
    yield from sql_function_cases.cases(theirs)
    yield from time_series_cases.cases(theirs)
    for verbs, check in (VERBS, same_in_order), (UNORDERED, same_in_any_order), (SIZED, same_size):
        for name, verb in verbs.items():
            polars = {"polars": lambda verb=verb: verb(theirs, pl)}
            yield Case(name, lambda verb=verb: verb(ours, tb), polars, check)
