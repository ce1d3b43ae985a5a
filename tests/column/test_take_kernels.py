import numpy as np
import pytest

from tabular.column import take
from tabular.column.from_python import from_python
from tabular.column.to_python import to_python
from tabular.jit import KernelFault
from tests.thresholds import set_thresholds


def values(batch):
    return {name: to_python(column) for name, column in batch.columns.items()}


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "i8", "c16", "(3,)i8"])
def test_uncached_stores_give_the_same_rows(dtype):
    set_thresholds(take_least_uncached_bytes=0)
    array = np.zeros(100, dtype)
    array.flat, rows = np.arange(array.size), np.arange(5000) * 7 % 100
    assert np.array_equal(take.gather(array, rows), array[rows])


@pytest.mark.parametrize("row", [-1, 3])
def test_a_row_out_of_range_is_a_fault(row):
    with pytest.raises(KernelFault, match="out of range"):
        take.gather(np.arange(3), np.array([0, row]))


def test_a_string_of_megabytes_is_taken_whole():
    texts = ["a", "long" * 2**19, ""]
    assert to_python(take.take(from_python(texts), np.array([1, 2, 0, 1]))) == [
        *texts[1:],
        *texts[:2],
    ]


@pytest.mark.parametrize("least_uncached", [0, 1 << 25])
@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_the_rows_that_a_filter_leaves_are_gathered(dtype, least_uncached):
    set_thresholds(take_least_uncached_bytes=least_uncached)
    values = np.arange(7001).astype(dtype)
    rows = np.flatnonzero(np.random.default_rng(0).random(len(values)) < 0.8)
    np.testing.assert_array_equal(take.gather(values, rows), values[rows])
