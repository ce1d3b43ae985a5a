import numpy as np
import pytest

import tabular as tb
from tabular import dtypes
from tests.engine.oracles import random_frame, ranks, seeded
from tests.random_columns import NESTED_TYPES

KINDS = [
    *dtypes.DTYPES,
    tb.string,
    tb.binary,
    tb.Timestamp("ns"),
    tb.Decimal(9, 2),
    tb.Decimal(76, 30),
]
KINDS += [tb.null, tb.TensorType(tb.float32, 2), *NESTED_TYPES]


def stable_order(frame, names, descending, nulls_last=True):
    rows = list(range(len(frame)))
    for name, flag in reversed(list(zip(names, descending, strict=True))):
        keys, values = ranks(frame, name), frame[name].to_list()
        rows.sort(key=keys.__getitem__, reverse=flag)
        rows.sort(key=lambda row, values=values: (values[row] is None) == nulls_last)
    return rows


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_a_key_of_any_type_sorts_stably(kind, small_steps):
    frame = random_frame(seeded(kind), 300, distinct=120, k=kind).with_row_index()
    for descending, nulls_last in [(False, True), (True, True), (True, False)]:
        found = frame.sort("k", descending=descending, nulls_last=nulls_last)
        assert found["index"].to_list() == stable_order(frame, ["k"], [descending], nulls_last)


def test_several_keys(small_steps):
    kinds = {"a": tb.bool, "b": tb.int64, "c": tb.string, "d": tb.float64}
    frame = random_frame(seeded(0), 3000, distinct=9, **kinds).with_row_index()
    descending = [True, False, True, False]
    found = frame.sort(list(kinds), descending=descending)
    assert found["index"].to_list() == stable_order(frame, list(kinds), descending)


SHAPES = {
    "uniform": lambda random, n: random.integers(-(2**63), 2**63 - 1, n),
    "skewed": lambda random, n: (2.0 ** (random.random(n) * 62)).astype(np.int64),
    "sorted": lambda random, n: np.arange(n),
    "reversed": lambda random, n: -np.arange(n) // 3,
    "constant": lambda random, n: np.zeros(n),
    "normal": lambda random, n: random.normal(size=n),
    "long prefixes": lambda random, n: np.char.add(
        "a shared prefix of some length ", random.integers(n, size=n).astype(str)
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_large_sorts_and_their_first_rows_agree_with_numpy(shape, small_steps):
    values = SHAPES[shape](seeded(shape), 20_000)
    frame, expected = tb.Frame({"k": values}).with_row_index(), np.argsort(values, kind="stable")
    np.testing.assert_array_equal(frame.sort("k")["index"].to_numpy(), expected)
    np.testing.assert_array_equal(frame.bottom_k(30, by="k")["index"].to_numpy(), expected[:30])


@pytest.mark.parametrize("kind", [tb.float32, tb.string, tb.uint64], ids=str)
@pytest.mark.parametrize("nulls_last", [True, False])
def test_a_limit_gives_the_start_of_the_whole_sort(kind, nulls_last, small_steps):
    frame = random_frame(seeded(kind), 3000, nulls=0.004, k=kind, j=tb.int8).with_row_index()
    query = (
        frame.lazy()
        .filter(tb.col("index") > 5)
        .sort("k", "j", descending=True, nulls_last=nulls_last)
    )
    assert query.slice(3, 20).collect().equals(query.collect().slice(3, 20))
