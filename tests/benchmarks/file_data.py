"""The generated inputs of the `files` suite."""

import gzip
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from tests.benchmarks.data import cached

PARTS = 500
LETTERS = np.array(list("etaoinshrdlucmfwyp"))


def orders(settings, rows):
    """Numbers, a date, a few categories and free text with nulls, in the order of `id`."""
    rows, random = int(rows * settings.scale), np.random.default_rng(settings.seed)
    notes = _words(random, 4 * rows).reshape((rows, 4)).arr.join(" ")
    return pl.DataFrame(
        {
            "id": np.arange(rows),
            "customer": random.integers(0, 200_000, rows),
            "day": np.datetime64("2020-01-01") + random.integers(0, 1500, rows),
            "city": _words(random, 300).gather(random.integers(0, 300, rows)),
            "quantity": random.integers(1, 50, rows),
            "price": np.round(random.random(rows) * 1000, 2),
            "note": notes.scatter(np.flatnonzero(random.random(rows) < 0.05), None),
        }
    )


def _words(random, count):
    spelt = ["".join(random.choice(LETTERS, size)) for size in random.integers(2, 11, 20_000)]
    return pl.Series(spelt).gather((random.random(count) ** 3 * len(spelt)).astype(np.int64))


def _lists(random, rows, longest, make_items):
    """Lists of 1 to `longest` items."""
    owners = np.repeat(np.arange(rows), random.integers(1, longest + 1, rows))
    items = pl.DataFrame({"owner": owners, "item": make_items(len(owners))}).set_sorted("owner")
    return items.group_by("owner", maintain_order=True).agg("item")["item"]


def _zstd(settings, name, rows, make_columns):
    def write(path):
        count, random = int(rows * settings.scale), np.random.default_rng(settings.seed)
        table = pl.DataFrame({"id": np.arange(count), **make_columns(random, count)})
        table = table.to_arrow(compat_level=pl.CompatLevel.oldest())
        pq.write_table(table, path, compression="zstd", row_group_size=rows // 8)

    return cached(settings, name, write)


def text_parquet(settings):
    def columns(random, rows):
        return {
            "language": _words(random, 20).gather(random.integers(0, 20, rows)),
            "title": _lists(random, rows, 8, lambda n: _words(random, n)).list.join(" "),
            "text": _lists(random, rows, 80, lambda n: _words(random, n)).list.join(" "),
        }

    return _zstd(settings, "text.parquet", 500_000, columns)


def lists_parquet(settings):
    def columns(random, rows):
        def tokens(count):
            return (random.random(count) ** 3 * 50_000).astype(np.int32)

        return {
            "tokens": _lists(random, rows, 60, tokens),
            "tags": _lists(random, rows, 5, lambda n: _words(random, n)),
        }

    return _zstd(settings, "lists.parquet", 500_000, columns)


def embeddings_parquet(settings):
    def columns(random, rows):
        return {"embedding": random.standard_normal((rows, 384), np.float32)}

    return _zstd(settings, "embeddings.parquet", 100_000, columns)


def small_files(settings, kind):
    """A glob of files of 2,000 rows. The scale sets how many there are."""

    def write(folder):
        folder.mkdir(exist_ok=True)
        table = orders(replace(settings, scale=1), max(int(PARTS * settings.scale), 1) * 2000)
        for number, part in enumerate(table.iter_slices(2000)):
            getattr(part, f"write_{kind}")(folder / f"part-{number:04}.{kind}")

    return cached(settings, f"small-{kind}", write) / f"*.{kind}"


def orders_csv(settings):
    return cached(settings, "orders.csv", lambda path: orders(settings, 2_000_000).write_csv(path))


def gzipped_csv(settings):
    def write(path):
        path.write_bytes(gzip.compress(orders(settings, 1_000_000).write_csv().encode(), 6))

    return cached(settings, "orders.csv.gz", write)


def sorted_parquet(settings):
    return cached(
        settings, "orders.parquet", lambda path: orders(settings, 2_000_000).write_parquet(path)
    )
