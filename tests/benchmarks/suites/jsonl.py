"""Reading JSON Lines, flat and nested, with every type inferred."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.json
from polars.testing import assert_frame_equal

import tabular as tb
from tabular.devices.pool import thread_count
from tests.benchmarks.data import cached, connect, groupby_table
from tests.benchmarks.harness import Case


def events_table(settings, rows=1_000_000):
    """Events with a struct in a struct, a list of strings, a list of structs and free text."""
    rows = int(rows * settings.scale)
    random = np.random.default_rng(settings.seed)

    def words(prefix, distinct, count):
        return prefix + pl.Series(random.integers(0, distinct, count)).cast(pl.String)

    def lists(make_items, longest):
        offsets = np.concatenate([[0], np.cumsum(random.integers(0, longest + 1, rows))])
        items = make_items(int(offsets[-1])).rechunk().to_arrow()
        return pl.Series(pa.LargeListArray.from_arrays(offsets, items))

    def purchases(count):
        fields = {
            "sku": words("sku-", 50 * settings.keys, count),
            "count": random.integers(1, 20, count),
            "price": np.round(random.random(count) * 500, 2),
        }
        return pl.DataFrame(fields).to_struct()

    place = {"lat": random.uniform(-90, 90, rows), "lon": random.uniform(-180, 180, rows)}
    user = {
        "name": words("user", max(rows // 20, 1), rows),
        "active": random.random(rows) < 0.7,
        "place": pl.DataFrame(place).to_struct(),
    }
    note = words('said "ok" at the café, ticket ', 10**9, rows)
    columns = {
        "id": np.arange(rows),
        "user": pl.DataFrame(user).to_struct(),
        "tags": lists(lambda count: words("tag", settings.keys, count), 4),
        "items": lists(purchases, 3),
        "note": note.scatter(np.flatnonzero(random.random(rows) < 0.3), None),
    }
    return pl.DataFrame(columns)


def check(ours, theirs):
    if not isinstance(theirs, pl.DataFrame | pa.Table):
        theirs = theirs.sql("from t").to_arrow_table()
    expected = pl.DataFrame(theirs)
    assert_frame_equal(
        pl.DataFrame(pa.table(ours)).cast(expected.schema), expected, check_exact=True
    )


def duckdb_read(path):
    connection = connect()
    connection.execute("create table t as from read_json(?)", [str(path)])
    return connection


def reading(name, path, lines=True):
    peers = {
        "polars": lambda: pl.scan_ndjson(path).collect() if lines else pl.read_json(path),
        "duckdb": lambda: duckdb_read(path),
    }
    if lines:
        peers["pyarrow"] = lambda: pyarrow.json.read_json(path)
    return Case(name, lambda: tb.read(path), peers, check, counts=lines)


def cases(settings):
    pa.set_cpu_count(thread_count())

    def flat():
        return groupby_table(settings, 2_000_000)

    yield reading("flat", cached(settings, "groupby.jsonl", lambda to: flat().write_ndjson(to)))
    nested = cached(settings, "events.jsonl", lambda to: events_table(settings).write_ndjson(to))
    yield reading("nested", nested)
    array = cached(settings, "groupby.json", lambda to: flat().write_json(to))
    yield reading("flat, as one array", array, lines=False)
