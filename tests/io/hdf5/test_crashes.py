"""Failed writes and damaged files on which the library, left to itself, crashes or hangs."""

import errno
import gc
import os
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest

import tabular as tb
from tabular_io.hdf5 import new_file
from tests.faults.children import in_child, needs_linux
from tests.thresholds import set_thresholds, small

pytestmark = needs_linux
WORDS = [f"word {k}" for k in range(300)]


def write_frame(path, **settings):
    tb.Frame({"s": WORDS, "l": [[1, None]] * len(WORDS)}).write(path, **settings)


def write_tensors(path, **settings):
    tb.save_tensors({"a/b": np.ones((3, 400)), "c": np.float32(1)}, path, **settings)


def at_each_write(monkeypatch, fault, action):
    """The action's error when `fault` is called before the first write, the second, and so on."""
    write, countdown, errors = new_file._LatchingStream.write, [0], []

    def counting(stream, data):
        countdown[0] -= 1
        if countdown[0] == 0:
            fault(stream)
        return write(stream, data)

    monkeypatch.setattr(new_file._LatchingStream, "write", counting)
    open_objects = h5py.h5f.get_obj_count()
    while True:
        countdown[0] = len(errors) + 1
        try:
            action()
        except (tb.FormatError, KeyboardInterrupt) as error:
            errors.append(repr(error))
        else:
            gc.collect(1)
            assert countdown[0] > 0 and h5py.h5f.get_obj_count() <= open_objects
            return errors


def fill_disk(stream):
    with open("/dev/full", "wb") as full:
        os.dup2(full.fileno(), stream._file.fileno())


def interrupt(_):
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("write", [write_frame, write_tensors])
@pytest.mark.parametrize(
    ("fault", "compression", "message"),
    [
        (fill_disk, "none", os.strerror(errno.ENOSPC)),
        (fill_disk, "gzip", os.strerror(errno.ENOSPC)),
        (interrupt, "none", "KeyboardInterrupt"),
    ],
)
def test_a_fault_at_any_write_keeps_the_old_file(
    tmp_path, monkeypatch, write, fault, compression, message
):
    set_thresholds(**small("hdf5") | {"hdf5_most_flush_bytes": 25_000})
    (path := tmp_path / "a.h5").write_bytes(b"old")

    def action():
        assert (os.listdir(tmp_path), path.read_bytes()) == (["a.h5"], b"old")
        write(path, compression=compression)

    def attempts():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        errors = at_each_write(monkeypatch, fault, action)
        return errors, signal.getsignal(signal.SIGINT) is signal.default_int_handler

    errors, is_handler_restored = in_child(attempts)
    assert len(errors) > 10 and all(message in error for error in errors) and is_handler_restored


AT_EXIT = """
import atexit, pathlib, resource, tabular as tb
from tabular.formats.protocol import WriteOptions
from tabular_io.hdf5.writer import hdf5_writer

frame = tb.Frame({"s": ["a" * 100] * 1000})
atexit.register(frame.head(2).write, "late.h5")
abandoned = hdf5_writer(pathlib.Path("open.h5"), frame.schema, WriteOptions())
resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))
try:
    frame.write("full.h5")
except tb.FormatError as error:
    print(kept := error)
"""


def test_the_interpreter_exits_cleanly(tmp_path):
    done = subprocess.run([sys.executable, "-c", AT_EXIT], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"") and b"too large" in done.stdout
    assert len(tb.read(tmp_path / "late.h5")) == 2


def empty_heap_object(data):
    """The first object becomes free space of no size."""
    start = data.index(b"GCOL") + 16
    data[start : start + 16] = bytes(16)


def lengthen_value(data):
    handle = (6).to_bytes(4, "little") + data.index(b"GCOL").to_bytes(8, "little")
    data[data.index(handle) + 3] = 0xFF


def spoil_type(data):
    data[data.index(b"\x19\x01\x01\x00\x10\0\0\0") + 1] = 8


@pytest.mark.parametrize(
    ("damage", "libver", "message"),
    [
        (empty_heap_object, "earliest", "heap of variable-length values"),
        (empty_heap_object, "latest", "heap of variable-length values"),
        (lengthen_value, "earliest", "longer than the file"),
        (spoil_type, "earliest", "type is damaged"),
    ],
)
@pytest.mark.parametrize("holder", ["dataset", "attribute"])
def test_damaged_variable_length_data_is_refused(tmp_path, holder, damage, libver, message):
    with h5py.File(path := tmp_path / "a.h5", "w", libver=libver) as file:
        file["x"] = WORDS[:3] if holder == "dataset" else [1, 2, 3]
        file["y"] = [1, 2, 3]
        if holder == "attribute":  # the first pushes the second into a continuation block
            file["x"].attrs.update(axis=np.arange(100), note=WORDS[0])
    assert len(tb.read(path)) == 3
    damage(data := bytearray(path.read_bytes()))
    path.write_bytes(data)
    with pytest.raises(tb.FormatError, match=message):
        raise in_child(lambda: tb.read(path).to_dict(), seconds=20)
