"""Reading CSV files into memory, with every type inferred."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

import tabular as tb
from tests.benchmarks.data import cached, connect, groupby_csv
from tests.benchmarks.harness import Case


def orders_table(settings, rows=3_000_000):
    """Free text with commas, quotes, accents and line breaks; dates; a tenth of some cells null."""
    rows, random = int(rows * settings.scale), np.random.default_rng(settings.seed)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = ["".join(random.choice(letters, size)) for size in random.integers(2, 10, 5000)]
    spice = ["{},"] * 250 + ['"{}"'] * 40 + ["{}é"] * 40 + ["{}.\n"] * 15
    words = pl.Series([form.format(word) for form, word in zip(spice, words, strict=False)] + words)

    def pick(choices):
        return choices.gather(random.integers(0, len(choices), rows))

    def sentences(most):
        parts = pl.DataFrame({str(k): pick(words) for k in range(most)})
        cut = pl.concat_list(pl.all()).list.head(
            pl.lit(pl.Series(random.integers(2, most + 1, rows)))
        )
        return parts.select(cut.list.join(" ")).to_series()

    seconds = random.integers(1_500_000_000, 1_700_000_000, rows)
    columns = {
        "order": pl.Series(np.arange(rows) + 1_000_000),
        "placed": pl.Series(seconds * 10**6).cast(pl.Datetime("us")),
        "due": pl.Series(seconds // 86_400 + 30, dtype=pl.Int32).cast(pl.Date),
        "customer": sentences(2),
        "city": pick(words.tail(settings.keys).str.to_titlecase() + ", NY"),
        "note": sentences(14),
        "amount": pl.Series(np.round(random.lognormal(4, 1.5, rows), 2)),
        "items": pl.Series(random.integers(1, 200, rows)),
        "paid": pl.Series(random.random(rows) < 0.8),
    }
    for name in ("due", "city", "note", "amount", "items"):
        is_null = pl.Series(random.random(rows) < (settings.nulls or 0.1))
        columns[name] = pl.select(pl.when(~is_null).then(columns[name])).to_series()
    return pl.DataFrame(columns)


def quoting_table(settings, rows=2_000_000):
    """Every row has doubled quotes: a few in a sentence, and many in a small JSON object."""
    rows, random = int(rows * settings.scale), np.random.default_rng(settings.seed)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = pl.Series(["".join(random.choice(letters, n)) for n in random.integers(2, 10, 5000)])

    def filled(form):
        picks = (words.gather(random.integers(0, len(words), rows)) for _ in form.split("{}")[1:])
        parts = zip([*map(pl.lit, picks), pl.lit("")], form.split("{}"), strict=True)
        return pl.concat_str(part for word, text in parts for part in (pl.lit(text), word))

    return pl.DataFrame({"id": np.arange(rows)}).with_columns(
        said=filled('{} {} said "{} {}", and {}'),
        details=filled('{"user":"{}","tags":["{}","{}"]}'),
        amount=np.round(random.lognormal(4, 1.5, rows), 2),
    )


def wide_table(settings, rows=10_000, columns=2000):
    rows, random = int(rows * settings.scale), np.random.default_rng(settings.seed)
    return pl.DataFrame(
        {
            f"c{k}": np.round(random.normal(size=rows), 5)
            if k % 2
            else random.integers(0, 999, rows)
            for k in range(columns)
        }
    )


def duckdb_read(path):
    connection = connect()
    connection.execute("create table t as from read_csv(?)", [str(path)])
    return connection


def pyarrow_read(path, multiline):
    return pyarrow.csv.read_csv(
        path,
        parse_options=pyarrow.csv.ParseOptions(newlines_in_values=multiline),
        convert_options=pyarrow.csv.ConvertOptions(null_values=[""], strings_can_be_null=True),
    )


def check(ours, theirs):
    if isinstance(theirs, duckdb.DuckDBPyConnection):
        theirs = theirs.sql("from t").pl()
    theirs, ours = pl.DataFrame(theirs), pa.table(ours)
    assert ours.column_names == theirs.columns
    for name in theirs.columns:
        column = pl.Series(ours[name])
        assert column.cast(theirs[name].dtype).equals(theirs[name]), name


def case(name, path, dated=False, counts=True):
    peers = {"Polars": lambda: pl.read_csv(path, try_parse_dates=dated)}
    if counts:
        peers |= {"DuckDB": lambda: duckdb_read(path), "pyarrow": lambda: pyarrow_read(path, dated)}
    return Case(name, lambda: tb.read_csv(path), peers, check, counts=counts)


def cases(settings):
    def write_orders(path):
        table = orders_table(settings)
        table.write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S")

    yield case("group-by table", groupby_csv(settings))
    yield case("quoted text and dates", cached(settings, "orders.csv", write_orders), dated=True)
    quoting = cached(settings, "quoting.csv", lambda path: quoting_table(settings).write_csv(path))
    yield case("doubled quotes in every row", quoting)
    wide = cached(settings, "wide.csv", lambda path: wide_table(settings).write_csv(path))
    yield case("2,000 columns", wide, counts=False)
