"""tf.data's side of the `images` benchmark. It runs in `.venv-tensorflow` and times itself.

usage: images_peer.py SHARDS SIDE BATCH BUFFER THREADS

Each line on standard input starts an epoch, whose seconds go to standard output. The ids and a
patch of each picture are saved to the path on that line.
"""

import glob
import sys
import time

import numpy as np
import tensorflow as tf

shards, (side, batch, buffer, threads) = sorted(glob.glob(sys.argv[1])), map(int, sys.argv[2:])
FEATURES = {"id": tf.io.FixedLenFeature([], tf.int64), "jpeg": tf.io.FixedLenFeature([], tf.string)}


def decode(record):
    """Its quickest form, which does not antialias as ours does."""
    example = tf.io.parse_single_example(record, FEATURES)
    pixels = tf.io.decode_jpeg(example["jpeg"], 3, dct_method="INTEGER_FAST")
    return example["id"], tf.cast(tf.image.resize(pixels, (side, side)), tf.uint8)


def epoch():
    options = tf.data.Options()
    options.threading.private_threadpool_size = threads
    # A run would otherwise end only when the autotuner next wakes.
    options.autotune.enabled = options.deterministic = False
    dataset = (
        tf.data.TFRecordDataset(shards, buffer_size=1 << 20, num_parallel_reads=threads)
        .shuffle(buffer, seed=0)
        .map(decode, num_parallel_calls=threads)
        .batch(batch)
        .prefetch(2)
        .with_options(options)
    )
    return [(ids.numpy(), np.asarray(memoryview(x))[:, :32, :32].copy()) for ids, x in dataset]


tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads(threads)
for line in sys.stdin:
    started = time.perf_counter()
    batches = epoch()
    seconds = time.perf_counter() - started
    np.savez(line.strip(), *map(np.concatenate, zip(*batches, strict=True)))
    print(seconds, flush=True)
