"""What the tests of the formats of named arrays share."""

import warnings

import numpy as np

import tabular as tb
from tabular import dtypes
from tabular.column import Batch, Schema
from tabular.formats.commit.write_rows import write_morsels
from tabular.formats.protocol import Request, run_morsels
from tabular.formats.read import open_dataset


def write_batch(batch, path, step=None, attrs=None, column_attrs=None, **options):
    """Write the rows, `step` of them at a time."""
    step = step or max(len(batch), 1)
    morsels = (lambda _, at=at: batch.slice(at, at + step) for at in range(0, len(batch), step))
    write_morsels(morsels, Schema(batch.schema, attrs, column_attrs), path, **options)


def read_batch(path, **options):
    return open_dataset(path, **options).read(Request())[1]


def stream_batch(path, **options):
    """The rows by way of the table's morsels, as a scan reads them."""
    table = open_dataset(path, **options)
    return Batch.concat([Batch.empty(table.schema), *run_morsels(table.morsels(Request()))])


def every_dtype(seed=0):
    """Arrays of random bits, NaN payloads among them, in every dtype and some odd shapes."""
    random = np.random.default_rng(seed)
    arrays = {}
    for dtype in dtypes.DTYPES:
        bits = np.frombuffer(random.bytes(1200 * dtype.itemsize), np.uint8)
        values = bits < 128 if dtype.is_bool else bits.view(dtype.numpy)
        arrays[f"layer/{dtype}"] = values.reshape(4, 3, 100)
        arrays[f"{dtype}.scalar"] = values[:1].reshape(())
        arrays[f"{dtype}.empty"] = values[:0].reshape(2, 0)
    return arrays


def assert_same_bits(tensors, arrays):
    assert list(tensors) == list(arrays)
    for name, array in arrays.items():
        found = tensors[name].numpy()
        assert (found.dtype, found.shape) == (array.dtype, array.shape), name
        assert found.tobytes() == array.tobytes(), name


def mutations(data, count, seed, within=None):
    """Copies of `data` with a few of its first `within` bytes changed, removed or repeated."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        mutated = bytearray(data)
        for at in random.integers(within or len(data), size=random.integers(1, 4)):
            other = data[random.integers(within or len(data))]
            choices = [[random.integers(256)], [other], [other], [], [other, other], [0xFF]]
            mutated[at : at + 1] = bytes(map(int, choices[random.integers(len(choices))]))
        yield bytes(mutated)


def is_refused(action):
    """Whether it raises a `TabularError`. Any other error fails the test."""
    try:
        with warnings.catch_warnings(action="ignore"):
            action()
    except tb.TabularError:
        return True
    return False
