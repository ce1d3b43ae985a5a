"""Random frames, and two judges of results: DuckDB, and the rules of frames in plain Python."""

import math

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import tabular as tb
from tabular.column import Batch
from tabular.column.take import take
from tests.random_columns import random_column


def random_frame(random, length, nulls=0.2, distinct=None, **kinds):
    """A sliced frame; with `distinct`, each column repeats about that many values."""
    columns = {
        name: random_column(random, kind, distinct or length + 3, nulls)
        for name, kind in kinds.items()
    }
    if distinct:
        columns = {
            name: take(x, random.integers(distinct, size=length + 3)) for name, x in columns.items()
        }
    batch = Batch(columns)
    return tb.Frame._of(batch, batch.schema).slice(2, length)


def ask_duckdb(sql, **frames):
    with duckdb.connect(config={"threads": 1}) as connection:
        for name, frame in frames.items():
            halves = {key: tb.float32 for key, kind in frame.schema.items() if kind is tb.float16}
            connection.register("arriving", pa.table(frame.cast(halves)))
            connection.execute(f"create table {name} as from arriving")
        return tb.from_arrow(connection.sql(sql).to_arrow_table())


def rank(value):
    """What a value sorts and groups by: null last, NaN next to last, nested values item by item."""
    if value is None:
        return (2,)
    if isinstance(value, dict):
        return 0, tuple(map(rank, value.values()))
    if isinstance(value, list | tuple):
        return 0, tuple(map(rank, value))
    if value != value:
        return (1,)
    if isinstance(value, complex):
        return 0, value.real, value.imag
    return 0, value


def ranks(frame, *names):
    """`rank` of each row, with times as ticks, since Python has several classes for them."""
    times = [name for name in names if isinstance(frame.schema[name], tb.Timestamp | tb.Duration)]
    return [rank(row) for row in frame.cast(dict.fromkeys(times, tb.int64)).select(names).rows()]


def assert_same_rows(found, expected, ordered=False):
    """Equal rows; floats nearly so. Unless `ordered`, the leading columns must tell rows apart."""
    found, expected = (x if isinstance(x, list) else x.rows() for x in (found, expected))
    if not ordered:
        found, expected = (sorted(rows, key=rank) for rows in (found, expected))
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert _close(ours, theirs), f"{ours} is not {theirs}"


def _close(a, b):
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_close, a, b))
    if isinstance(a, float) and b is not None and math.isfinite(a):
        return a == pytest.approx(float(b), rel=1e-9, abs=1e-9)
    return rank(a) == rank(b)


def seeded(*seed):
    return np.random.default_rng(
        [int.from_bytes(str(part).encode()[-16:], "little") for part in seed]
    )
