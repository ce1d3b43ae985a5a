"""Seeded lists, structs, maps and JSON, with nulls, null items and empty lists."""

import json
import random

import pyarrow as pa

ROWS = 120
_KEYS = ["a", "b", "é", 'q"', "a b"]


def _table():
    rng = random.Random(18)

    def maybe(make, share=0.12):
        return None if rng.random() < share else make()

    def items(make, size=None, share=0.15):
        size = rng.choice([0, 1, 2, 3, 5, 20]) if size is None else size
        return [maybe(make, share) for _ in range(size)]

    def number():
        return rng.randint(-3, 5)

    def word():
        return "".join(rng.choices('abé\n"/', k=rng.randint(0, 2)))

    def value(depth=0):
        fraction = rng.randint(-999, 999) * 10.0 ** rng.choice([-2, 0, 0, -9, 19, 25])
        choices = [lambda: None, number, word, lambda: True, lambda: fraction]
        if depth < 3:
            choices += 3 * [
                lambda: [value(depth + 1) for _ in range(rng.randint(0, 3))],
                lambda: {key: value(depth + 1) for key in rng.sample(_KEYS, rng.randint(0, 4))},
            ]
        return rng.choice(choices)()

    def dumped(x):
        return json.dumps(x, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))

    def record():
        fields = {"n": number, "s": word, "l": lambda: items(number), "o": lambda: {"x": 0.5}}
        return {key: maybe(fields[key]) for key in rng.sample(list(fields), rng.randint(0, 4))}

    def column(make, kind):
        return pa.array([maybe(make) for _ in range(ROWS)], kind)

    sizes = [rng.randint(0, 4) for _ in range(ROWS)]

    def vectors(share):
        rows = [maybe(lambda n=n: items(lambda: number() / 2, n, share)) for n in sizes]
        return pa.array(rows, pa.list_(pa.float64()))

    ints, pair = pa.list_(pa.int64()), pa.struct({"x": pa.int64(), "y": pa.string()})
    columns = {
        "id": pa.array(range(ROWS)),
        "i": column(number, pa.int64()),
        "a": column(lambda: items(number), ints),
        "b": column(lambda: items(number), ints),
        "whole": column(lambda: items(number, share=0), ints),
        "w": column(lambda: items(word), pa.list_(pa.string())),
        "u": vectors(0),
        "v": vectors(0),
        "gaps": vectors(0.2),
        "ll": column(lambda: items(lambda: items(number, rng.randint(0, 2))), pa.list_(ints)),
        "s": column(lambda: {"x": maybe(number), "y": maybe(word)}, pair),
        "ls": column(lambda: items(lambda: {"x": maybe(number), "y": maybe(word)}), pa.list_(pair)),
        "m": column(
            lambda: [(k, maybe(number)) for k in rng.sample(_KEYS, rng.randint(0, 3))],
            pa.map_(pa.string(), pa.int64()),
        ),
        "doc": column(lambda: dumped(value()), pa.string()),
        "record": column(lambda: dumped(record()), pa.string()),
        "file": column(lambda: rng.choice(["run-7-a", "é-12", "x", "", "-"]), pa.string()),
    }
    return pa.table(columns).slice(2)


TABLE = _table()
