"""The `verbs` cases of hashes, encodings, formats, string distances and rarer aggregates.

Polars is the peer where it has the function, and otherwise DuckDB, on a table of its own.
"""

from functools import partial

import duckdb
import polars as pl

import tabular as tb
from tests.benchmarks.answers import same_in_order
from tests.benchmarks.harness import Case

SCALARS = {
    "md5": "md5(url)",
    "sha1": "sha1(url)",
    "sha256": "sha256(url)",
    "printf": "printf('%s: %05d, %.2f', name, i, y)",
    "format": "format('{:>12} {:,} {:.3e}', name, i, x)",
    "hex": "hex(i)",
    "chr": "chr(k::int + 65)",
    "url_encode": "url_encode(url)",
    "translate": "translate(url, 'aeü/', 'AEu')",
    "overlay": "overlay(name placing 'XY' from 3)",
    "strip_accents": "strip_accents(url)",
    "parse_filename": "parse_filename(url)",
    "levenshtein": "levenshtein(name, digits)",
    "damerau_levenshtein": "damerau_levenshtein(name, digits)",
    "jaro_winkler": "jaro_winkler_similarity(name, digits)",
    "jaccard": "jaccard(name, digits)",
    "gcd": "gcd(i, id)",
    "lgamma": "lgamma(y)",
}
#: The answers differ by design, so only their sizes are compared.
SIZED = {"random": "random()", "uuid": "uuid()::varchar"}
AGGREGATES = {
    "regr_r2": "regr_r2(y, x)",
    "mad": "mad(y)",
    "entropy": "entropy(word)",
    "histogram": "cardinality(histogram(id % 1000))::bigint",
    "fsum": "fsum(y)",
}


def methods(c):
    return {
        "str.encode": c("url").str.encode("base64"),
        "str.decode": c("hexed").str.decode("hex"),
        "str.normalize": c("url").str.normalize(),
        "bitwise_count_ones": c("i").bitwise_count_ones(),
        "bitwise_xor over": c("i").bitwise_xor().over("k"),
    }


def same_size(ours, theirs):
    assert len(ours) == len(theirs)


def cases(table):
    theirs = table.select("k", "id", "i", "x", "y", "word", "name", "url", "digits")
    theirs = theirs.with_columns(hexed=pl.col("name").str.encode("hex"))
    arrow = theirs.to_arrow(compat_level=pl.CompatLevel.oldest())
    ours, connection = (
        tb.from_arrow(arrow),
        duckdb.connect(config={"threads": pl.thread_pool_size()}),
    )
    connection.from_arrow(arrow).create("t")

    def in_polars(name, mine, peer, check):
        return Case(
            name, partial(ours.select, mine), {"polars": partial(theirs.select, peer)}, check
        )

    def in_duckdb(name, query, check):
        peers = {"duckdb": lambda: connection.sql(query).to_arrow_table()}
        return Case(name, lambda: tb.sql(query, {"t": ours}).collect(), peers, check)

    for (name, mine), peer in zip(methods(tb.col).items(), methods(pl.col).values(), strict=True):
        yield in_polars(name, mine, peer, same_in_order)
    for name, column in ("hash", "i"), ("hash text", "url"):
        yield in_polars(name, tb.col(column).hash(), pl.col(column).hash(), same_size)
    for calls, check in (SCALARS, same_in_order), (SIZED, same_size):
        for name, call in calls.items():
            yield in_duckdb(name, f"select {call} from t", check)
    for name, call in AGGREGATES.items():
        yield in_duckdb(name, f"select k, {call} from t group by k order by k", same_in_order)
