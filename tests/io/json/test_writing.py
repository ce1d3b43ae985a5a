import json

import numpy as np
import pytest

import tabular as tb
from tabular.column import Batch
from tabular.column.from_python import from_python
from tabular.formats.commit.write_rows import write_morsels
from tabular.formats.protocol import given_morsel
from tests.io.written_types import WRITTEN_TYPES
from tests.random_columns import exact_values, random_column

ROWS = [
    {"n": 2**63 - 1, "x": 1.0, 'a "long" name\n' * 3: "é\0\\", "inner": {"ok": [True, None]}},
    {"n": None, "x": float("-inf"), 'a "long" name\n' * 3: None, "inner": None},
    {"n": -1, "x": float("nan"), 'a "long" name\n' * 3: "", "inner": {"ok": []}},
]


def compact(row):
    return json.dumps(row, separators=(",", ":"), ensure_ascii=False)


def write_rows(path, rows, at_once):
    batch = Batch({name: from_python([row[name] for row in rows]) for name in ROWS[0]})
    parts = (given_morsel(batch.slice(k, k + at_once)) for k in range(0, len(batch), at_once))
    write_morsels(parts, batch.schema, path)
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize("copies, at_once", [(1, 1), (1, 2), (2000, 5000)])
def test_rows_are_as_python_writes_them(tmp_path, copies, at_once):
    rows = ROWS * copies
    lines = list(map(compact, rows))
    assert write_rows(tmp_path / "a.jsonl", rows, at_once) == "\n".join([*lines, ""])
    assert write_rows(tmp_path / "a.json", rows, at_once) == "[\n" + ",\n".join(lines) + "\n]\n"


def test_no_rows(tmp_path):
    assert write_rows(tmp_path / "a.json", [], 1) == "[]\n"
    assert write_rows(tmp_path / "a.jsonl", [], 1) == ""


@pytest.mark.parametrize("kind", [kind for kind in WRITTEN_TYPES if kind is not tb.binary], ids=str)
def test_a_schema_restores_every_type(tmp_path, kind):
    batch = Batch({"x": random_column(np.random.default_rng(0), kind, 40)})
    write_morsels(iter([given_morsel(batch)]), batch.schema, path := tmp_path / "a.jsonl")
    restored = tb.read(path, schema={"x": kind})
    assert restored.schema["x"] == kind
    assert exact_values(restored._batch["x"]) == exact_values(batch["x"])


def test_binary_that_is_not_text_is_refused_unless_lossy(tmp_path):
    frame, path = tb.Frame({"blob": [b"ok", b"\xff"]}), tmp_path / "a.jsonl"
    with pytest.raises(tb.SchemaError, match="column 'blob'"):
        frame.write(path)
    frame.write(path, lossy=True)
    assert tb.read(path).to_dict() == {"blob": ["ok", "\\xff"]}
