"""TensorFlow's side of the TFRecord benchmarks. It runs in `.venv-tensorflow` and times itself.

usage: tfrecord_peer.py read|write COLUMNS.npz RECORDS THREADS

Each line on standard input starts a run, whose seconds go to standard output. A reader saves what
it read to the path on that line, if there is one.
"""

import multiprocessing
import os
import sys
import time

import numpy as np
import tensorflow as tf

BATCH = 4096
LISTS = {"i": "int64_list", "f": "float_list", "S": "bytes_list"}
TYPES = {"i": tf.int64, "f": tf.float32, "S": tf.string}

task, columns_path, records_path, threads = *sys.argv[1:4], int(sys.argv[4])
saved = dict(np.load(columns_path))
columns = {name: values for name, values in saved.items() if not name.endswith(".valid")}


def read():
    features = {
        name: tf.io.FixedLenFeature(
            values.shape[1:],
            TYPES[values.dtype.kind],
            np.zeros(values.shape[1:], values.dtype).tolist() if f"{name}.valid" in saved else None,
        )
        for name, values in columns.items()
    }
    options = tf.data.Options()
    options.threading.private_threadpool_size = threads
    # A run would otherwise end only when the autotuner next wakes, up to twice as late.
    options.autotune.enabled = False
    dataset = (
        tf.data.TFRecordDataset(records_path, buffer_size=1 << 20)
        .batch(BATCH)
        .map(lambda records: tf.io.parse_example(records, features), num_parallel_calls=threads)
        .prefetch(2 * threads)
        .with_options(options)
    )
    return lambda: list(dataset)


def serialise(start):
    """Filling in one Example again and again is several times faster than building each anew."""
    example, rows = tf.train.Example(), slice(start, start + BATCH)
    features = example.features.feature
    cells = [values[rows].reshape(len(values[rows]), -1).tolist() for values in columns.values()]
    kinds = {name: LISTS[values.dtype.kind] for name, values in columns.items()}
    valid = [saved[f"{name}.valid"][rows].tolist() for name in columns if f"{name}.valid" in saved]
    records = []
    if valid:
        for row, present in zip(zip(*cells, strict=True), zip(*valid, strict=True), strict=True):
            features.clear()
            for (name, kind), cell, is_present in zip(kinds.items(), row, present, strict=True):
                if is_present:
                    getattr(features[name], kind).value.extend(cell)
            records.append(example.SerializeToString())
        return records
    lists = [getattr(features[name], kind).value for name, kind in kinds.items()]
    for row in zip(*cells, strict=True):
        for values, cell in zip(lists, row, strict=True):
            values[:] = cell
        records.append(example.SerializeToString())
    return records


def write():
    # Processes, since protobuf holds the GIL.
    pool = multiprocessing.get_context("fork").Pool(threads)
    rows = len(next(iter(columns.values())))

    def run():
        with tf.io.TFRecordWriter(records_path) as writer:
            for records in pool.imap(serialise, range(0, rows, BATCH)):
                for record in records:
                    writer.write(record)
        with open(records_path, "rb") as written:
            os.fsync(written.fileno())

    return run


def save(batches, path):
    joined = {name: np.concatenate([batch[name].numpy() for batch in batches]) for name in columns}
    np.savez(path, **{name: values.astype(columns[name].dtype) for name, values in joined.items()})


tf.config.threading.set_intra_op_parallelism_threads(threads)
tf.config.threading.set_inter_op_parallelism_threads(threads)
run = read() if task == "read" else write()
for line in sys.stdin:
    started = time.perf_counter()
    result = run()
    seconds = time.perf_counter() - started
    if line.strip():
        save(result, line.strip())
    del result
    print(seconds, flush=True)
