"""Reading some JSON both ways, and a plain Python model of the rules."""

import itertools
import json
import math
import warnings

import pytest

import tabular as tb
from tabular.column.to_python import to_python
from tabular.formats.protocol import Request, Table
from tabular.formats.read import open_dataset
from tests.thresholds import set_thresholds

_numbers = itertools.count()


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a new file, and gives its path."""

    def write_file(content, suffix=".json"):
        path = tmp_path / f"{next(_numbers)}{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def read(write):
    """Reads some content eagerly, having checked that a scan agrees."""

    def read_content(content, suffix=".json", **options):
        return read_both_ways(write(content, suffix), **options)

    return read_content


def read_both_ways(path, **options):
    eager = tb.read(path, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tb.TabularWarning)
        schema, streamed = stream(path, **options)
    assert schema == eager.schema
    assert repr(streamed) == repr(eager.to_dict())
    return eager


def stream(path, columns=None, **options):
    """The schema and the values that a type pass, and then the morsels, give."""
    dataset = open_dataset(path, **options)
    schema, batch = Table.read(dataset, Request(columns and tuple(columns)))
    assert batch.schema == schema
    return schema, {name: to_python(column) for name, column in batch.columns.items()}


def use_tiny_chunks(size):
    set_thresholds(json_split_bytes=size, json_read_ahead_bytes=8)


def as_lines(records, **style):
    return "".join(json.dumps(record, **style) + "\n" for record in records)


def expected_column(values, ensure_ascii=True):
    """What the rules make of some Python values, none of them a date or a huge number."""
    kinds = {type(value) for value in values if value is not None}
    if kinds == {dict}:
        fields = expected_table([value or {} for value in values], ensure_ascii)
        return [
            None if value is None else {name: column[row] for name, column in fields.items()}
            for row, value in enumerate(values)
        ]
    if kinds == {list}:
        items = iter(expected_column([x for value in values for x in value or ()], ensure_ascii))
        return [None if value is None else [next(items) for _ in value] for value in values]
    if kinds == {int, float}:
        return [None if value is None else float(value) for value in values]
    if len(kinds) > 1:
        style = {"separators": (",", ":"), "ensure_ascii": ensure_ascii}
        return [x if x is None or isinstance(x, str) else json.dumps(x, **style) for x in values]
    return values


def expected_table(records, ensure_ascii=True):
    names = dict.fromkeys(name for record in records for name in record)
    return {n: expected_column([record.get(n) for record in records], ensure_ascii) for n in names}


def random_records(random, count):
    """Records that mostly share a structure, and now and then break it."""
    keys = ["id", "a", "b", "", "é", 'q"\\', "a long key " * 4, "\U0001f600", "},{"]
    letters = 'ab ,:"\\/{}[]\n\t\0é€\U0001f600'

    def text():
        return "".join(random.choices(letters, k=random.choice([0, 1, 3, 8, 40])))

    scalars = [
        text,
        lambda: random.random() < 0.5,
        lambda: random.randrange(-(10 ** random.randrange(16)), 10 ** random.randrange(16)),
        lambda: round(random.uniform(-1000, 1000), random.randrange(18)),
        lambda: random.choice([random.random() * 10.0 ** random.randrange(-320, 300), math.inf]),
    ]

    def maker(depth):
        roll = random.random()
        if depth and roll < 0.25:
            usual = object_maker(depth - 1)
        elif depth and roll < 0.5:
            item = maker(depth - 1)
            usual = lambda: [item() for _ in range(random.randrange(4))]  # noqa: E731
        else:
            usual = random.choice(scalars)
        odd, oddness = random.choice([*scalars, dict, list]), random.choice([0, 0, 0, 0.05])
        return lambda: (
            None if random.random() < 0.1 else odd() if random.random() < oddness else usual()
        )

    def object_maker(depth):
        fields = [
            (key, maker(depth), random.choice([1, 1, 0.5, 0.05])) for key in random.sample(keys, 4)
        ]

        def make():
            order = fields if random.random() < 0.8 else random.sample(fields, len(fields))
            return {key: value() for key, value, share in order if random.random() < share}

        return make

    record = object_maker(3)
    return [{"n": row, **record()} for row in range(count)]
