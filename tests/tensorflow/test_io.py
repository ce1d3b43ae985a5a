"""tensorflow-io reads our Parquet, Arrow and HDF5 files, in the types that its readers handle.

Its readers can crash on what they do not handle, so each file gets a process of its own.
"""

import numpy as np

import tabular as tb
from tests.tensorflow.environment import run_script

ROWS = np.arange(50)
FLAT = {
    "count": (ROWS - 25) << 50,
    "small": ROWS.astype(np.int16) - 7,
    "ratio": ROWS / 7,
    "weight": (ROWS / 3).astype(np.float32),
    "name": [f"später {k % 4}" for k in ROWS],
}


def read_back(columns, path):
    tb.Frame(columns).write(path)
    return run_script("read_with_io.py", path)


def as_lists(columns):
    return {name: getattr(rows, "tolist", rows.copy)() for name, rows in columns.items()}


def test_parquet(tmp_path):
    assert read_back(FLAT, tmp_path / "table.parquet") == as_lists(FLAT)


def test_parquet_with_dictionaries_and_several_pages(tmp_path):
    rows = range(9000)
    columns = {
        "ratio": np.array(rows) % 50 / 7,
        "short runs": [f"{k // 3:300}" for k in rows],
        "plain": [f"{k:200}" for k in rows],
    }
    assert read_back(columns, tmp_path / "table.parquet") == as_lists(columns)


def test_arrow(tmp_path):
    items = [[k, 2 * k] for k in range(len(ROWS))]
    columns = FLAT | {"flag": ROWS % 3 == 0, "half": (ROWS / 4).astype(np.float16), "items": items}
    assert read_back(columns, tmp_path / "table.arrow") == as_lists(columns)


def test_hdf5(tmp_path):
    cells = np.arange(len(ROWS) * 6, dtype=np.float32).reshape(-1, 2, 3)
    columns = FLAT | {"flag": ROWS % 3 == 0, "cells": cells}
    found = read_back(columns | {"wave": ROWS * (1 - 2j)}, tmp_path / "table.h5")
    assert found == as_lists(columns) | {"wave": [[k, -2 * k] for k in ROWS.tolist()]}
