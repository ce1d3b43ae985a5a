"""Seeded columns with nulls and non-ASCII text, and a comparison with Polars."""

import datetime as dt
import decimal
import random

import polars as pl
import pyarrow as pa

import tabular as tb

ROWS = 150


def _table():
    rng = random.Random(5)

    def column(make, kind):
        return pa.array([None if rng.random() < 0.1 else make() for _ in range(ROWS)], kind)

    def text(letters, longest):
        return "".join(rng.choices(letters, k=rng.randint(0, longest)))

    def items(make):
        return [None if rng.random() < 0.15 else make() for _ in range(rng.randint(0, 5))]

    def moment():
        near = rng.choice(["1969-12-31", "2021-01-01", "2021-03-28", "2021-10-31", "2024-02-29"])
        reach = rng.choice([10**10, 10**11, 10**15])
        return dt.datetime.fromisoformat(near) + dt.timedelta(0, 0, rng.randint(-reach, reach))

    def money():
        return decimal.Decimal(rng.randint(-999, 999)) / 100

    def pairs():
        return [(key, rng.randint(0, 9)) for key in rng.sample("abé", rng.randint(0, 3))]

    columns = {
        "s": column(lambda: text("aab Bé-,1%日😀", rng.choice([4, 12, 70])), pa.string()),
        "ascii": column(lambda: text("ab Z-+1", 9), pa.string()),
        "p": column(lambda: rng.choice(["a", "é", "ab", " ", "日", "b,"]), pa.string()),
        "wild": column(lambda: text("a%%_é", 4), pa.string()),
        "i": column(lambda: rng.randint(-6, 6), pa.int64()),
        "n": column(lambda: rng.randint(0, 14), pa.int32()),
        "d": column(lambda: moment().date(), pa.date32()),
        "t": column(moment, pa.timestamp("us")),
        "u": column(moment, pa.timestamp("us")),
        "z": column(moment, pa.timestamp("us", "Europe/Paris")),
        "clock": column(lambda: moment().time(), pa.time64("us")),
        "span": column(lambda: moment() - moment(), pa.duration("us")),
        "ints": column(lambda: items(lambda: rng.randint(-3, 3)), pa.list_(pa.int64())),
        "floats": column(lambda: items(lambda: rng.randint(-9, 9) / 4), pa.list_(pa.float64())),
        "words": column(lambda: items(lambda: text("abé", 2)), pa.list_(pa.string())),
        "prices": column(lambda: items(money), pa.list_(pa.decimal128(5, 2))),
        "pairs": column(pairs, pa.map_(pa.string(), pa.int64())),
    }
    return pa.table(columns).slice(3)


TABLE = _table()
FRAME = tb.from_arrow(TABLE)
_PEER = pl.from_arrow(TABLE.drop_columns("pairs"))


def values(frame, expr):
    return frame.select(out=expr).to_dict()["out"]


def of(column, build, kind=None):
    """The values of an expression of one column."""
    return values(tb.from_arrow(pa.table({"x": pa.array(column, kind)})), build(tb.col("x")))


def check_against_polars(ours, theirs=None):
    """Compare expressions that are written as text, in which a bare name is a column."""

    def built(text, library):
        return eval(text, {"dt": dt, **{name: library.col(name) for name in TABLE.column_names}})

    expected = _PEER.select(out=built(theirs or ours, pl))["out"].to_list()
    found = values(FRAME, built(ours, tb))
    assert len(found) == len(expected)
    pairs = enumerate(zip(found, expected, strict=True))
    wrong = [(row, x, y) for row, (x, y) in pairs if _comparable(x) != _comparable(y)]
    assert not wrong[:2]
    assert values(FRAME.head(0), built(ours, tb)) in ([], [None])


def _comparable(value):
    if isinstance(value, dt.datetime):
        return value.isoformat()
    return f"{value:.12g}" if isinstance(value, float) else value
