"""Prints the columns that tensorflow-io reads from one Parquet, Arrow or HDF5 file."""

import json
import sys

import numpy as np
import tensorflow as tf
import tensorflow_io as tfio
from tensorflow_io.arrow import ArrowFeatherDataset

# The Arrow reader has to be told its columns, in the order of the file.
ARROW_COLUMNS = {
    "count": (tf.int64, []),
    "small": (tf.int16, []),
    "ratio": (tf.float64, []),
    "weight": (tf.float32, []),
    "name": (tf.string, []),
    "flag": (tf.bool, []),
    "half": (tf.float16, []),
    "items": (tf.int64, [None]),
}


def read_parquet(path):
    rows = list(tfio.IODataset.from_parquet(path))
    return {name.decode(): [row[name].numpy() for row in rows] for name in rows[0]}


def read_arrow(path):
    kinds, shapes = zip(*ARROW_COLUMNS.values(), strict=True)
    positions = tuple(range(len(kinds)))
    rows = list(ArrowFeatherDataset(path, positions, kinds, tuple(map(tf.TensorShape, shapes))))
    return {name: [row[k].numpy() for row in rows] for k, name in enumerate(ARROW_COLUMNS)}


def read_hdf5(path):
    file = tfio.IOTensor.from_hdf5(path)
    names = [key.numpy().decode() for key in file.keys]
    return {name.rpartition("/")[2]: file(name).to_tensor().numpy() for name in names}


def plain(value):
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value.decode() if isinstance(value, bytes) else [value.real, value.imag]


path = sys.argv[1]
read = {"parquet": read_parquet, "arrow": read_arrow, "h5": read_hdf5}[path.rpartition(".")[2]]
print(json.dumps(read(path), default=plain))
