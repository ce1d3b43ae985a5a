"""Reads one mutated file in several ways, and judges the outcome.

Each way must give a frame that can be read to its end, or a `TabularError`. Ways that give frames
must give the same one. A `KernelFault` fails even if it is caught: unchecked, it is a stray access.
"""

import warnings
from contextlib import contextmanager, suppress
from functools import partial
from random import Random
from unittest import mock

import pyarrow as pa

import tabular as tb
from tabular.formats.protocol import Request
from tabular.formats.read import open_dataset
from tabular.jit import KernelCompileError, KernelFault
from tests.fuzz.targets import TARGETS
from tests.io.parquet.selected_rows import read_selected
from tests.thresholds import small, using_thresholds

# A few bytes can rightly declare billions of nulls.
_MOST_ROWS = 2000

# With these, a small file takes the paths of a large one.
_SHRUNK = {
    "csv": small("csv_", "read_", "huge_"),
    "json": small("json_", "read_", "huge_"),
    "tfrecord": small("tfrecord_", "read_", "huge_"),
    "parquet": small("parquet_least"),
    "arrow": small("arrow_least_ranged"),
    "hdf5": small("hdf5_least"),
}


def case(name, seed):
    """The bytes and the settings for reading them, which the name and the seed fix."""
    random, target = Random(f"{name} {seed}"), TARGETS[name]
    settings = {"on_error": random.choice(["raise", "skip"]), **random.choice(target.settings)}
    return target.mutated(random), settings


def gives_frame(name, path, settings):
    """Whether the file is read rather than refused. Any other outcome is raised."""
    with warnings.catch_warnings(action="ignore"), _no_kernel_faults():
        read = partial(tb.read, path, **settings)
        outcomes = {"read": _contents(read)}
        with using_thresholds(**_SHRUNK.get(name, {})):
            if name in _SHRUNK:
                outcomes["read in small parts"] = _contents(read)
            outcomes["scan"] = _contents(
                lambda: tb.scan(path, **settings).head(_MOST_ROWS).collect()
            )
        if name == "parquet":
            _check_selected_rows(path)
        if TARGETS[name].holds_tensors:
            _load_tensors(path)
    frames = {way: found for way, found in outcomes.items() if found is not None}
    # Damage that our decoder has no need to look at can make pyarrow's skip a whole batch.
    may_differ = name in ("parquet", "arrow") and settings["on_error"] == "skip"
    if name in ("csv", "json", "tfrecord"):
        frames = {way: found or "refused" for way, found in outcomes.items() if frames}
    assert may_differ or len(set(frames.values())) < 2, _difference(frames)
    return bool(frames)


def _contents(read):
    try:
        frame = read()
    except KernelCompileError:
        raise
    except tb.TabularError as error:
        str(error).encode(errors="backslashreplace")
        return None
    rejects, frame = frame.rejects, frame if len(frame) <= _MOST_ROWS else frame.head(_MOST_ROWS)
    rejects.to_dict()
    with suppress(tb.LimitError, tb.SchemaError):  # Arrow nests less deeply than we do
        pa.table(frame).validate(full=True)
    try:
        return f"{frame.schema} {frame.to_dict()}"
    except tb.ComputeError:  # Python's dates end sooner than ours
        return str(frame.schema)


def _check_selected_rows(path):
    """Some rows of a pipeline's source must be those of all its rows, if it gives both."""
    with suppress(tb.FormatError, tb.LimitError, tb.SchemaError, tb.ComputeError):
        dataset = open_dataset(path)
        source = dataset.blocks(Request())
        if source is None or source.morsel_rows.sum(dtype=float) > _MOST_ROWS:
            return
        for block_rows, share in (17, 0.5), (2048, 0.04):
            with using_thresholds(block_rows=block_rows):
                some, rows = read_selected(source, dataset.schema, share)
            for name, values in read_selected(source, dataset.schema, None)[0].items():
                assert str(some[name]) == str([values[row] for row in rows]), name


def _load_tensors(path):
    with suppress(tb.TabularError):
        for name in (tensors := tb.load_tensors(path)):
            with suppress(tb.TabularError):
                tensors[name].numpy().tobytes()


def _difference(frames):
    columns = enumerate(zip(*frames.values(), strict=False))
    at = next((at for at, marks in columns if len(set(marks)) > 1), 0)
    shown = (f"{way}: {found[max(at - 80, 0) : at + 80]}" for way, found in frames.items())
    return "\n".join(["the ways of reading disagree", *shown])


@contextmanager
def _no_kernel_faults():
    faults, construct = [], KernelFault.__init__

    def recording(fault, *given):
        construct(fault, *given)
        faults.append(fault)

    with mock.patch.object(KernelFault, "__init__", recording):
        yield
    if faults:
        raise faults[0]
