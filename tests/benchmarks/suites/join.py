"""The five joins of db-benchmark, on tables in memory."""

from functools import partial

import numpy as np
import polars as pl

from tests.benchmarks.answers import same_rows
from tests.benchmarks.data import loaded, text_keys
from tests.benchmarks.harness import Case
from tests.benchmarks.peers import Peers

JOINS = [("small", "id1", "inner"), ("medium", "id2", "inner"), ("medium", "id2", "left")]
JOINS += [("medium", "id5", "inner"), ("big", "id3", "inner")]


def make_table(settings, name):
    """Each side draws from 110% of a key's values, so that 90% of its own are in the other."""
    rows = int(10_000_000 * settings.scale)
    sizes = {"id1": 10, "id2": 10_000, "id3": rows}
    length = {"x": rows, "small": 10, "medium": 10_000, "big": rows}[name]
    own = np.random.default_rng([settings.seed, len(name)])
    nulls = np.random.default_rng(settings.seed)
    keys = {}
    for key, size in sizes.items():
        if size <= length:
            values = np.random.default_rng([settings.seed, size]).permutation(size + size // 10) + 1
            values = values[:size] if name == "x" else values[-size:]
            drawn = (own.random(length) ** (1 + settings.skew) * size).astype(np.int64)
            keys[key] = pl.Series(own.permutation(values) if size == length else values[drawn])
    if settings.sorted:
        keys = {key: column.sort() for key, column in keys.items()}
    for key in ("id1", "id2") if name == "x" else ():  # id3 tells the rows apart in the check
        keys[key].scatter(np.flatnonzero(nulls.random(length) < settings.nulls), None)
    texts = {f"id{int(key[2]) + 3}": text_keys(settings, column) for key, column in keys.items()}
    value = pl.Series(np.round(own.random(length) * 100, 6))
    value.scatter(np.flatnonzero(own.random(length) < settings.nulls), None)
    return pl.DataFrame({**keys, **texts, "v1" if name == "x" else "v2": value})


def cases(settings):
    ours, theirs = {}, {}
    for name in ("x", "small", "medium", "big"):
        ours[name], theirs[name] = loaded(
            settings, f"join-{name}", partial(make_table, settings, name)
        )
    peers = Peers(theirs, categorical=["id4", "id5"])
    for right, key, how in JOINS:
        others = ", ".join(
            f"r.{name} as {name}_right" for name in ours[right].columns if name != key
        )

        def ask(right=right, key=key, how=how, **frames):
            return frames["x"].join(frames[right], on=key, how=how)

        yield Case(
            f"{how} {right} on {key}",
            lambda ask=ask: ask(**{name: frame.lazy() for name, frame in ours.items()}).collect(),
            peers.calls(ask, f"select x.*, {others} from x {how} join {right} r using ({key})"),
            same_rows(3),
        )
