"""Sorts a table in memory by an integer, a float, a string and two keys, and takes its top 100."""

import numpy as np
import polars as pl

from tests.benchmarks.answers import as_polars, same_in_order
from tests.benchmarks.data import loaded, text_keys
from tests.benchmarks.harness import Case
from tests.benchmarks.peers import Peers

SORTS = {
    "integer": ["i"],
    "float": ["f"],
    "string": ["s"],
    "two keys": ["k", "f"],
    "top 100": ["f"],
}


def make_table(settings):
    rows = int(10_000_000 * settings.scale)
    random = np.random.default_rng(settings.seed)

    def integers(below):
        return pl.Series((random.random(rows) ** (1 + settings.skew) * below).astype(np.int64))

    columns = {
        "k": integers(settings.keys),
        "i": integers(10**12),
        "f": pl.Series(random.normal(size=rows)),
        "s": text_keys(settings, integers(rows), 10),
    }
    if settings.sorted:
        columns = {name: column.sort() for name, column in columns.items()}
    for column in list(columns.values())[1:]:  # a row of only nulls would be a blank line of CSV
        column.scatter(np.flatnonzero(random.random(rows) < settings.nulls), None)
    return pl.DataFrame(columns)


def cases(settings):
    table, theirs = loaded(settings, "sort", lambda: make_table(settings))
    peers = Peers({"x": theirs})
    for name, keys in SORTS.items():
        limit = 100 if name == "top 100" else None
        positions = [str(table.columns.index(key)) for key in keys]

        def ask(x, keys=keys, limit=limit):
            ordered = x.sort(keys, nulls_last=True)
            return ordered.head(limit) if limit else ordered

        def check(ours, theirs, positions=positions):
            # The peers' sorts are not stable, so only the keys have to be in the same order.
            ours, theirs = as_polars(ours), as_polars(theirs)
            same_in_order(ours.select(positions), theirs.select(positions))
            assert ours.hash_rows().sum() == theirs.hash_rows().sum()

        sql = f"from x order by {', '.join(keys)}" + (f" limit {limit}" if limit else "")
        yield Case(name, lambda ask=ask: ask(table.lazy()).collect(), peers.calls(ask, sql), check)
