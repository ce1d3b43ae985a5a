"""The `verbs` suite's expressions that change length or order, its bins, and its reshaping."""

import warnings

import polars as pl

import tabular as tb
from tests.benchmarks.answers import same_in_order
from tests.benchmarks.harness import Case


def whole_columns(c, m):
    x, y, i = c("x"), c("y"), c("i")
    return {
        "Expr.sort": y.sort(nulls_last=True),
        "Expr.sort_by": c("name").sort_by("x"),
        "Expr.sort over": x.sort().over("k"),
        "arg_sort": x.arg_sort(),
        "Expr.unique": c("id").unique(maintain_order=True),
        "Expr.filter": i.filter(x > 0),
        "Expr.reverse": i.reverse(),
        "gather": x.gather(c("id")),
        "Expr.explode": c("items").explode(empty_as_null=True),
        "rle_id": c("k").rle_id(),
        "cut": y.cut([10, 25, 50, 90]),
        "qcut": x.qcut(10, labels=list("abcdefghij")),
        "hist": x.hist(bin_count=50),
        "skew, kurtosis": [y.skew(), x.kurtosis()],
        "format": m.format("{} of {}", "k", "name"),
        "mean_horizontal": m.mean_horizontal("x", "y", "i"),
        "arctan2": m.arctan2("y", "x"),
    }


def groups(c, m):
    x, i = c("x"), c("i")
    return {
        "agg sort, head, sum": ("id", x.sort().head(3).sum()),
        "agg sort_by, last": ("id", i.sort_by("x").last()),
        "agg filter, unique, len": ("k", i.filter(x > 0).unique().len()),
        "agg tail": ("id", i.tail(2)),
        "agg get": ("id", i.get(x.arg_max())),
        "agg value_counts": ("k", c("word").value_counts().struct.field("count").max()),
        "agg skew": ("k", x.skew()),
    }


FRAMES = {
    "to_dummies": lambda t, m: t.select("word").to_dummies(),
    "Frame.corr": lambda t, m: t.select("k", "id", "x", "tick").corr(),
    "transpose": lambda t, m: t.select("k", "id", "tick").head(2000).transpose(),
    "update": lambda t, m: t.select("tick", "y").update(
        t.filter(m.col("k") < 10).select("tick", y="x"), on="tick"
    ),
    "join, validated": lambda t, m: t.select("id", "x").join(
        t.filter(m.col("k") < 10).select(id="tick", y="x"),
        on="id",
        how="left",
        validate="m:1",
        **({} if m is tb else {"maintain_order": "left"}),
    ),
}


def queries(m):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of Polars' cut and qcut
        selected = whole_columns(m.col, m)
    for name, expr in selected.items():
        yield name, lambda t, expr=expr: t.select(expr)
    for name, (key, expr) in groups(m.col, m).items():
        yield name, lambda t, key=key, expr=expr: t.group_by(key, maintain_order=True).agg(expr)
    for name, verb in FRAMES.items():
        yield name, lambda t, verb=verb: verb(t, m)


def cases(ours, theirs):
    for (name, mine), (_, peer) in zip(queries(tb), queries(pl), strict=True):
        polars = {"polars": lambda peer=peer: peer(theirs)}
        yield Case(name, lambda mine=mine: mine(ours), polars, same_in_order)
