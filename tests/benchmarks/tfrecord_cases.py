"""Reading and writing Examples of 5 int, 5 float and 3 text features and 32 floats."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

import tabular as tb
from tabular.devices.pool import thread_count
from tests.benchmarks.data import cached
from tests.benchmarks.harness import Case, Timed
from tests.tensorflow.environment import QUIET, TENSORFLOW_PYTHON


def read_cases(settings):
    columns, records = saved_columns(settings), tensorflow_records(settings)
    parsed = settings.folder / "parsed.npz"
    with peer("read", columns, records) as run:
        runs = iter([parsed])  # only the first answer is checked, so only that one is saved

        def check(frame, _):
            assert_holds(frame, np.load(columns))
            with np.load(parsed) as theirs, np.load(columns) as expected:
                assert sorted(theirs) == frame.columns
                assert all(np.array_equal(theirs[name], expected[name]) for name in theirs)
            parsed.unlink()

        peers = {"tf.data": lambda: run(next(runs, ""))}
        yield Case("examples", lambda: tb.read(records), peers, check)


def write_cases(settings):
    columns = saved_columns(settings)
    frame = tb.from_arrow(arrow_table(np.load(columns)))
    ours, theirs = settings.folder / "ours.tfrecord", settings.folder / "theirs.tfrecord"

    def check(*_):
        assert ours.stat().st_size == theirs.stat().st_size
        for path in ours, theirs:
            assert_holds(tb.read(path), np.load(columns))

    with peer("write", columns, theirs) as run:
        yield Case("tfrecord", lambda: frame.write(ours), {"TensorFlow": run}, check)
    for path in ours, theirs:
        path.unlink(missing_ok=True)


def example_columns(settings, rows=500_000):
    """Arrays by name. With nulls, each has a mask beside it, and zeros under its nulls."""
    rows = int(rows * settings.scale)
    random = np.random.default_rng(settings.seed)

    def keys(count):
        return (random.random(rows) ** (1 + settings.skew) * count).astype(np.int64)

    def names(prefix, count):
        return np.char.add(prefix, keys(count).astype("S"))

    ranges = {"label": 2, "age": 100, "clicks": 10_000, "item": 10**7, "timestamp": 10**12}
    columns = {name: keys(count) for name, count in ranges.items()}
    for name in "price", "rating", "weight", "latitude", "longitude":
        columns[name] = random.standard_normal(rows, np.float32)
    columns["country"] = names(b"country-", settings.keys)
    columns["query"] = names(b"search terms ", max(rows // settings.keys, 1))
    columns["user"] = names(b"user-", 10**12)
    columns["embedding"] = random.standard_normal((rows, 32), np.float32)
    for name in list(columns) if settings.nulls else ():
        valid = columns[f"{name}.valid"] = random.random(rows) >= settings.nulls
        columns[name][~valid] = np.zeros((), columns[name].dtype)
    return columns


def saved_columns(settings):
    return cached(
        settings, "examples.npz", lambda path: np.savez(path, **example_columns(settings))
    )


def tensorflow_records(settings):
    def write(path):
        with peer("write", saved_columns(settings), path) as run:
            run()

    return cached(settings, "examples.tfrecord", write)


def arrow_table(saved):
    def column(name):
        values, mask = saved[name], ~saved[f"{name}.valid"] if f"{name}.valid" in saved else None
        if values.ndim == 1:
            return pa.array(values.astype(str) if values.dtype.kind == "S" else values, mask=mask)
        cells = pa.FixedSizeListArray.from_arrays(
            values.ravel(), values.shape[1], mask=None if mask is None else pa.array(mask)
        )
        kind = pa.fixed_shape_tensor(pa.float32(), values.shape[1:])
        return pa.ExtensionArray.from_storage(kind, cells)

    return pa.table({name: column(name) for name in sorted(saved) if not name.endswith(".valid")})


def assert_holds(frame, saved):
    expected, found = arrow_table(saved), pa.table(frame)
    assert found.column_names == expected.column_names
    assert found.cast(expected.schema).equals(expected)


def peer(task, columns, records):
    return serving("tfrecord_peer.py", task, columns, records, thread_count())


@contextmanager
def serving(script, *arguments):
    """A call that has TensorFlow run a script's task once. One process serves all the runs."""
    command = [TENSORFLOW_PYTHON, "-P", Path(__file__).with_name(script), *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, env=QUIET) as process:

        def run(answer_path=""):
            print(answer_path, file=process.stdin, flush=True)
            return Timed(float(process.stdout.readline()), None)

        yield run
