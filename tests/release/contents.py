"""What the files in `stored/0.1/` hold. They are never written again, so this never changes.

`python -m tests.release.contents FOLDER` wrote them. A release that adds a type or raises a version
of the metadata gets a folder and contents of its own beside these.
"""

import datetime as dt
import pickle
import sys
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

import tabular as tb

INF, NAN = float("inf"), float("nan")
PARIS = ZoneInfo("Europe/Paris")

#: By the name of its type, a column's first and last values. A null lies between them.
NUMBERS = {
    "bool": (True, False),
    **{f"int{n}": (-(2 ** (n - 1)), 2 ** (n - 1) - 1) for n in (8, 16, 32, 64)},
    **{f"uint{n}": (0, 2**n - 1) for n in (8, 16, 32, 64)},
    "float8_e4m3fn": (448.0, -0.0),
    "float8_e5m2": (57344.0, -INF),
    "float16": (65504.0, 2.0**-24),
    "bfloat16": (2.0**127, NAN),
    "float32": (2.0**-149, -0.0),
    "float64": (0.1, NAN),
    "complex64": (1.5 - 2j, complex(INF, 0.25)),
    "complex128": (0.1 + 0.2j, -1e300 + 1j),
}
TIMES = {
    "date": (dt.date(1, 1, 1), dt.date(2024, 2, 29)),
    "time": (dt.time(0, 0), dt.time(23, 59, 59, 999_999)),
    "timestamp[s]": (dt.datetime(1969, 12, 31, 23, 59, 59), dt.datetime(9999, 1, 2)),
    "timestamp[ms, Europe/Paris]": (
        dt.datetime(2024, 1, 2, 3, 4, 5, 6000, PARIS),
        dt.datetime(2024, 7, 2, tzinfo=PARIS),
    ),
    "timestamp[us]": (dt.datetime(2024, 1, 2, 3, 4, 5, 6), dt.datetime(1, 1, 1)),
    "timestamp[ns]": (np.datetime64("2024-01-02T03:04:05.123456789"), dt.datetime(1970, 1, 1)),
    "duration[s]": (dt.timedelta(days=-3), dt.timedelta(seconds=1)),
    "duration[ms]": (dt.timedelta(milliseconds=-1), dt.timedelta(days=400)),
    "duration[us]": (dt.timedelta(microseconds=1), dt.timedelta(0)),
    "duration[ns]": (np.timedelta64(1, "ns"), dt.timedelta(seconds=-2)),
}
TENSORS = {
    "int16[2, 2]": ([[1, 2], [3, 4]], [[-5, 6], [7, 8]]),
    "bfloat16[2]": ([1.5, -0.0], [INF, 256.0]),
    "complex128[2]": ([1 + 2j, 3 + 0j], [0.1 + 1j, -1 + 0j]),
}
TEXT = {"string": ("", "naïve ☃"), "binary": (b"\0\xff", b"")}
OTHERS = {
    "decimal(9, 2)": (Decimal("-9999999.99"), Decimal("0.10")),
    "decimal(38, 0)": (Decimal(10**38 - 1), Decimal(-1)),
    "decimal(50, 3)": (Decimal("9" * 47 + ".125"), Decimal("0.001")),
    "null": (None, None),
    "float32[0]": ([], []),
    "list<bfloat16>": ([1.5, None], []),
    "list<list<string>>": ([["a", None], []], [None]),
    "list<uint8[2]>": ([[1, 2]], [[3, 4], [5, 6]]),
    "struct<at: date, iq: complex64>": (
        {"at": dt.date(2020, 1, 2), "iq": 1 + 1j},
        {"at": None, "iq": None},
    ),
    "struct<>": ({}, {}),
    "map<string, float8_e5m2>": ([("a", 0.5), ("b", None)], []),
}
ATTRS = {
    "text": "é",
    "plain": [None, True, 2**70, -0.0, INF, (1, b"\0\xff"), {"key": 1, 2: 1j}],
    "decimal": Decimal("1.10"),
    "times": [dt.date(2020, 1, 2), dt.time(3, 4), dt.timedelta(1, 2, 3)],
    "moment": dt.datetime(2020, 1, 2, tzinfo=dt.UTC),
    "scalar": np.float32(0.1),
    "array": np.array([[1, 2]], np.uint16),
    "tensor": tb.tensor([1.5], tb.bfloat16),
}
COLUMN_ATTRS = {"bfloat16": {"unit": "m/s", "range": (0, 1.5)}}


def with_nulls(pairs):
    return {kind: [first, None, last] for kind, (first, last) in pairs.items()}


def without_nulls(pairs):
    return {kind: list(pair) for kind, pair in pairs.items()}


EVERY_TYPE = with_nulls(NUMBERS | TIMES | TENSORS | TEXT | OTHERS)
#: By file, its columns, each named after its type.
FRAMES = {
    **{f"frame.{suffix}": EVERY_TYPE for suffix in ("parquet", "arrow", "arrows", "h5", "pickle")},
    "frame.npz": without_nulls(NUMBERS | TIMES | TENSORS | TEXT),
    "frame.npy": without_nulls(NUMBERS | TIMES | TENSORS | TEXT),
    "frame.onnx": without_nulls(NUMBERS | TIMES | TENSORS | TEXT),
    "frame.safetensors": without_nulls(NUMBERS | TIMES | TENSORS),
}
#: By file, its tensors, each named after its dtype.
TENSOR_FILES = {
    **{f"tensors.{suffix}": NUMBERS for suffix in ("h5", "npz", "onnx", "safetensors", "pickle")},
    "bfloat16.npy": {"bfloat16": NUMBERS["bfloat16"]},
}


def write(folder):
    for name, columns in FRAMES.items():
        frame = tb.Frame(columns, {kind: kind for kind in columns}, attrs=ATTRS)
        for column, attrs in COLUMN_ATTRS.items():
            frame = frame.with_attrs(attrs, column=column)
        _store(frame, folder / name, tb.Frame.write)
    for name, values in TENSOR_FILES.items():
        tensors = {dtype: tb.tensor([pair], dtype) for dtype, pair in values.items()}
        _store(tensors, folder / name, tb.save_tensors)


def _store(value, path, save):
    if path.suffix == ".pickle":
        path.write_bytes(pickle.dumps(value))
    else:
        save(value, path)


if __name__ == "__main__":
    (target := Path(sys.argv[1])).mkdir(parents=True)
    write(target)
