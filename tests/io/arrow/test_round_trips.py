"""What Parquet and both forms of Arrow IPC must all do."""

import io
import warnings

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import tabular as tb
from tabular.column import Schema
from tests.random_columns import ALL_TYPES, assert_same_batch, random_batch, random_type

pytestmark = pytest.mark.parametrize("format", ["parquet", "arrow", "arrows"])


def written(batch, format, schema=None):
    tb.Frame._of(batch, schema or batch.schema).write(file := io.BytesIO(), format=format)
    return file.getvalue()


@pytest.mark.parametrize(("length", "nulls"), [(0, 0), (40, 0), (40, 0.3), (3, 1)])
def test_every_type_returns_exactly(format, length, nulls):
    batch = random_batch(np.random.default_rng(length), ALL_TYPES, length, nulls)
    assert_same_batch(tb.read(written(batch, format))._batch, batch)


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), length=st.integers(0, 40))
def test_any_nesting_and_any_choice_of_columns_return_exactly(format, seed, length):
    random = np.random.default_rng(seed)
    batch = random_batch(random, [random_type(random) for _ in range(5)], length)
    data, names = written(batch, format), random.permutation(list(batch.columns))[:3].tolist()
    assert_same_batch(tb.read(data)._batch, batch)
    assert_same_batch(tb.scan(data).select(*names).collect()._batch, batch.select(names))


def test_attrs_return(format):
    batch = random_batch(np.random.default_rng(0), [tb.complex64], 2)
    schema = Schema(batch.schema, {"axis": np.arange(3.0), "raw": b"\xff"}, {"c0": {"unit": "V"}})
    found = tb.read(written(batch, format, schema)).schema
    assert (repr(found.attrs), found.column_attrs) == (repr(schema.attrs), schema.column_attrs)


def test_limits_apply(format):
    data = written(random_batch(np.random.default_rng(0), [tb.List("list<int8>")] * 3, 2), format)
    for limits in (tb.Limits(columns=2), tb.Limits(nesting=1)):
        with pytest.raises(tb.LimitError, match="limit is"):
            tb.read(data, limits=limits)


def test_damage_anywhere_raises_only_our_errors(format):
    random = np.random.default_rng(5)
    kinds = [tb.string, tb.List("int16"), tb.Decimal(9, 2), tb.TensorType("bfloat16", 2)]
    data, refused = written(random_batch(random, kinds, 20), format), 0
    for position in random.integers(len(data), size=150):
        damaged = bytearray(data)
        damaged[position] ^= 1 << random.integers(8)
        try:
            with warnings.catch_warnings(action="ignore"):
                tb.read(damaged, format=format).to_dict()
        except tb.TabularError:
            refused += 1
    assert refused > 20
