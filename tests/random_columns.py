"""Seeded random column types, columns and batches, with the awkward layouts that columns allow.

Columns come sliced, dictionary-encoded at times, and with arbitrary contents under their nulls.
"""

import math

import numpy as np

from tabular import dtypes
from tabular.column import (
    Batch,
    BytesColumn,
    FixedColumn,
    ListColumn,
    NullColumn,
    StructColumn,
    types,
)
from tabular.column.dictionary import encode
from tabular.column.to_python import to_python

UNITS = list(types.TICKS_PER_SECOND)
FLAT_TYPES = [
    *dtypes.DTYPES,
    types.string,
    types.binary,
    types.date,
    types.time,
    types.null,
    *(types.Timestamp(unit) for unit in UNITS),
    types.Timestamp("s", "Europe/Paris"),
    types.Timestamp("us", "UTC"),
    types.Timestamp("ns", "+05:30"),
    *(types.Duration(unit) for unit in UNITS),
    *(types.Decimal(*digits) for digits in [(1, 0), (9, 2), (18, 18), (38, 10), (76, 30)]),
]
TENSOR_TYPES = [
    *(types.TensorType(dtype, (2, 3)) for dtype in dtypes.DTYPES),
    types.TensorType(dtypes.float32, 5),
    types.TensorType(dtypes.int8, 1),
    types.TensorType(dtypes.float64, (2, 0)),
]
NESTED_TYPES = [
    types.as_type(name)
    for name in [
        "list<int64>",
        "list<list<string>>",
        "list<null>",
        "list<bfloat16[2]>",
        'struct<a: complex64, "b.c": list<timestamp[s]>>',
        "struct<>",
        "list<struct<inner: struct<>, v: float32[2]>>",
        "map<string, float8_e5m2>",
        "map<int32, struct<x: decimal(5, 1)>>",
    ]
]
ALL_TYPES = [*FLAT_TYPES, *TENSOR_TYPES, *NESTED_TYPES]
WORDS = [
    "",
    "a",
    "NA",
    "007",
    " pad ",
    "é",
    "漢字",
    "🙂",
    'say "hi", ok',
    "two\nlines",
    "nul\0",
    "x" * 40,
]


def random_type(random, depth=3):
    """Any column type, nested up to `depth` levels."""
    shape = random.integers(6) if depth else 5
    if shape == 0:
        return types.List(random_type(random, depth - 1))
    if shape == 1:
        names = ["a", "b c", "é.x"][: random.integers(4)]
        return types.Struct({name: random_type(random, depth - 1) for name in names})
    if shape == 2:
        return types.Map(
            _pick(random, [types.string, dtypes.int32]), random_type(random, depth - 1)
        )
    return _pick(random, FLAT_TYPES + TENSOR_TYPES)


def random_column(random, kind, length, nulls=0.25):
    """`length` rows of `kind` from a NumPy `Generator`; about the share `nulls` of them null."""
    before = int(random.integers(10))
    column = _whole_column(random, kind, before + length + 2, nulls)
    if nulls:
        column = column.with_validity(random.random(len(column)) >= nulls)
    return column.slice(before, before + length)


def random_batch(random, kinds, length, nulls=0.25):
    """A column for each type, named so that they are not in sorted order."""
    names = [f"c{k}" for k in random.permutation(len(kinds))]
    columns = [random_column(random, kind, length, nulls) for kind in kinds]
    return Batch(dict(zip(names, columns, strict=True)), length)


def exact_values(column):
    """The rows in a form that `==` compares exactly: NaN equals NaN, and -0.0 is not 0.0."""
    return _exact(to_python(column))


def assert_same_batch(found, expected):
    """The same names, order, types, nulls and values."""
    assert (found.schema, len(found)) == (expected.schema, len(expected))
    for name, column in expected.columns.items():
        assert exact_values(found[name]) == exact_values(column), f"{name}: {column.type}"


def _exact(value):
    if isinstance(value, list | tuple):
        return [_exact(item) for item in value]
    if isinstance(value, dict):
        return {name: _exact(item) for name, item in value.items()}
    return repr(value) if isinstance(value, float | complex) else value


def _pick(random, choices):
    return choices[random.integers(len(choices))]


def _whole_column(random, kind, length, nulls):
    if kind is types.null:
        return NullColumn(length)
    if types.is_text(kind):
        return _text(random, kind, length)
    if isinstance(kind, types.Struct):
        fields = {name: random_column(random, field, length, nulls) for name, field in kind.fields}
        return StructColumn(fields, length)
    if isinstance(kind, types.List | types.Map):
        offsets = np.cumsum([0, *random.integers(0, 4, length)])
        count = int(offsets[-1])
        if isinstance(kind, types.List):
            return ListColumn(kind, offsets, random_column(random, kind.item, count, nulls))
        keys = random_column(random, kind.key, count, nulls=0)
        pairs = {"key": keys, "value": random_column(random, kind.value, count, nulls)}
        return ListColumn(kind, offsets, StructColumn(pairs, count))
    return FixedColumn(kind, _fixed_values(random, kind, length))


def _text(random, kind, length):
    words = [word.encode() for word in WORDS] + [b"\xff\xfe"] * (kind is types.binary)
    cells = [_pick(random, words) for _ in range(length)]
    offsets = np.cumsum([0, *map(len, cells)])
    column = BytesColumn(kind, offsets, np.frombuffer(b"".join(cells), np.uint8))
    return encode(column) if random.random() < 0.5 else column


def _fixed_values(random, kind, length):
    if isinstance(kind, types.Decimal):
        size = 8 * types.fixed_layout(kind)[1][0]
        numbers = [
            int.from_bytes(random.bytes(size), "little")
            % 10**kind.precision
            * _pick(random, [1, -1])
            for _ in range(length)
        ]
        raw = b"".join(number.to_bytes(size, "little", signed=True) for number in numbers)
        return np.frombuffer(raw, np.uint64).reshape(length, -1)
    if kind is types.date:
        return random.integers(-700_000, 2_900_000, length, np.int32)
    if kind is types.time:
        return random.integers(0, 86_400 * 10**9, length)
    if types.is_temporal(kind):
        reach = 9 * 10**9 * types.TICKS_PER_SECOND[kind.unit]
        return random.integers(-reach, reach, length)
    dtype, cell = types.fixed_layout(kind)
    return _numbers(random, dtype, length * math.prod(cell)).reshape(length, *cell)


def _numbers(random, dtype, count):
    if dtype.is_bool:
        return random.random(count) < 0.5
    values = np.frombuffer(random.bytes(count * dtype.itemsize), dtype.numpy).copy()
    if dtype.is_integer:
        edges = np.array([0, 1, np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max], dtype.numpy)
    else:
        edges = np.array([0.0, -0.0, 1.5, math.nan, math.inf, -math.inf]).astype(dtype.numpy)
    chosen = random.random(count) < 0.3
    values[chosen] = edges[random.integers(len(edges), size=chosen.sum())]
    return values
