"""TensorFlow reads our TFRecord files and we read its, all in one TensorFlow process."""

import json

import numpy as np
import pytest

import tabular as tb
from tests.tensorflow.environment import run_script

ROWS = 300
COLUMNS = {
    "absent": [None] * ROWS,
    "embedding": np.random.default_rng(0).standard_normal((ROWS, 40), np.float32).tolist(),
    "id": [(-1) ** k * (1 << k % 63) for k in range(ROWS)],
    "name": ["später" * (k % 30) for k in range(ROWS)],
    "score": [k / 8 if k % 5 else None for k in range(ROWS)],
    "steps": [[list(range(step)) for step in range(k % 4)] for k in range(ROWS)],
    "tokens": [["", "a", "bc"][: k % 4] for k in range(ROWS)],
}
TYPES = {"embedding": tb.TensorType(tb.float32, 40), "score": tb.float32}
DEFAULTS = {"score": -1, "absent": []}
PAYLOADS = ["", "any bytes", "x" * 1000]
FILES = [
    f"{message}.tfrecord{suffix}"
    for message in ("example", "sequence")
    for suffix in ("", ".gz", ".zlib")
]


def columns_in(name):
    return {key: rows for key, rows in COLUMNS.items() if key != "steps" or "sequence" in name}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("records")


@pytest.fixture(scope="module")
def read_by_tensorflow(folder):
    for name in FILES:
        tb.Frame(columns_in(name), schema=TYPES).write(folder / f"ours-{name}")
    tb.Frame({"payload": PAYLOADS}).write(folder / "raw.tfrecord", raw=True)
    rows = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
    (folder / "rows.json").write_text(json.dumps(rows))
    return run_script("exchange_records.py", folder)


@pytest.mark.parametrize("name", FILES)
def test_tensorflow_reads_ours(read_by_tensorflow, name):
    with_defaults = {
        key: [DEFAULTS[key] if value is None else value for value in rows]
        for key, rows in columns_in(name).items()
    }
    assert read_by_tensorflow[name] == with_defaults


def test_tensorflow_reads_our_raw_records(read_by_tensorflow):
    assert read_by_tensorflow["raw"] == PAYLOADS


@pytest.mark.parametrize("name", FILES)
def test_we_read_tensorflows(folder, read_by_tensorflow, name):
    frame = tb.read(folder / f"theirs-{name}")
    assert frame.to_dict() == {
        key: rows for key, rows in columns_in(name).items() if key != "absent"
    }
    assert frame.schema["embedding"] == TYPES["embedding"]
