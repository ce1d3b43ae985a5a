"""Seeded data that several suites use, and the peers' common setup."""

import duckdb
import numpy as np
import polars as pl

import tabular as tb
from tabular.devices.pool import thread_count


def connect():
    return duckdb.connect(config={"threads": thread_count()})


def cached(settings, name, write):
    """The path of a generated file, made by `write(path)` unless it is there already."""
    variant = f"{settings.scale}-{settings.seed}-{settings.keys}-{settings.skew}-{settings.nulls}"
    variant += "-sorted" * settings.sorted + "-long" * settings.long_strings
    path = settings.folder / f"{variant}-{name}"
    if not path.exists():
        write(partial := path.with_name(f"partial-{path.name}"))
        partial.rename(path)
    return path


def loaded(settings, name, make):
    """A generated table as our frame and as Polars', each read from a file of the chosen origin."""
    kind = {"arrow": "ipc"}.get(settings.origin, settings.origin)
    path = cached(
        settings, f"{name}.{settings.origin}", lambda path: getattr(make(), f"write_{kind}")(path)
    )
    return tb.read(path), getattr(pl, f"read_{kind}")(path)


def text_keys(settings, numbers, digits=0):
    """The text form of integer keys. Long ones differ only at their end, as paths and URLs do."""
    prefix = "catalogue/spring-collection/outdoor-equipment/" * settings.long_strings
    return f"{prefix}id" + numbers.cast(pl.String).str.zfill(digits)


def groupby_table(settings, rows=10_000_000):
    """The table of the db-benchmark group-by questions, as a Polars frame."""
    rows = int(rows * settings.scale)
    random = np.random.default_rng(settings.seed)
    few, many = settings.keys, max(rows // settings.keys, 1)

    def keys(count):
        drawn = (random.random(rows) ** (1 + settings.skew) * count).astype(np.int64) + 1
        return pl.Series(np.sort(drawn) if settings.sorted else drawn)

    def names(count, digits):
        return text_keys(settings, keys(count), digits)

    columns = {
        "id1": names(few, 3),
        "id2": names(few, 3),
        "id3": names(many, 10),
        "id4": keys(few),
        "id5": keys(few),
        "id6": keys(many),
        "v1": pl.Series(random.integers(1, 6, rows)),
        "v2": pl.Series(random.integers(1, 16, rows)),
        "v3": pl.Series(np.round(random.random(rows) * 100, 6)),
    }
    if settings.nulls:
        for column in columns.values():
            column.scatter(np.flatnonzero(random.random(rows) < settings.nulls), None)
    return pl.DataFrame(columns)


def groupby_csv(settings):
    return cached(settings, "groupby.csv", lambda path: groupby_table(settings).write_csv(path))
