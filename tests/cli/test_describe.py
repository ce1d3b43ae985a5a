import json
import tracemalloc
from collections import Counter
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pytest

import tabular as tb
from tabular.cli.profiling import reports
from tabular.column import Batch
from tabular.devices.pool import using_threads
from tabular.engine.operators.hash_aggregate.sketching import profile_batches
from tests.random_columns import ALL_TYPES, random_column


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def described(*batches):
    description = reports.Description(*profile_batches(iter(batches), dict(batches[0].schema), int))
    return reports.as_json(description)["columns"][0]


def in_batches(values, size):
    batch = tb.Frame({"x": values})._batch
    return described(*(batch.slice(k, k + size) for k in range(0, len(batch), size)))


def test_a_small_file_is_described_exactly(run):
    flights = tb.read("flights.parquet").to_dict()
    found = strict_json(run("describe", "flights.parquet", "--json").out)
    assert found["rows"] == 400
    for column, values in zip(found["columns"], flights.values(), strict=True):
        counts = Counter(x for x in values if x is not None)
        assert (column["nulls"], column["distinct"]) == (values.count(None), len(counts))
        assert [str(column[end]) for end in ("min", "max")] == [str(min(counts)), str(max(counts))]
        assert [x["count"] for x in column["top"]] == [n for _, n in counts.most_common(5)]
        assert column["approximate"] == []
    fares = [x["count"] for x in found["columns"][7]["histogram"]]
    assert fares == np.histogram(flights["fare"], 10)[0].tolist()


def test_the_table_for_a_person(run):
    printed = run("describe", "flights.parquet", "--columns", "delay,carrier").out
    assert "flights.parquet: 400 rows, 2 columns" in printed and "~" not in printed
    assert "delay    int64      18        72  -12  116  █▄▂▁▁▁▁▁▁▁  -11 (24)" in printed
    assert (
        "did you mean 'delay'" in run("describe", "flights.csv", "--columns", "dealy", code=1).err
    )
    assert "are of its elements" in run("describe", "examples.arrow").out


def test_a_narrow_terminal_cuts_no_range(run, monkeypatch):
    for module in ("layout", "profiling.reports"):
        monkeypatch.setattr(f"tabular.cli.{module}.output_width", lambda: 66)
    printed = run("describe", "events.arrows").out
    assert max(map(len, printed.splitlines())) <= 66 and "2025-03-01 03:57:35+00:00" in printed


def test_large_inputs_are_sketched_and_marked():
    random = np.random.default_rng(0)
    values = random.normal(size=200_000)
    values[random.random(len(values)) < 0.05] = 0.25
    found = in_batches(values, 30_000)
    assert found["approximate"] == ["distinct", "top", "histogram"]
    assert found["distinct"] == pytest.approx(len(np.unique(values)), rel=0.03)
    assert found["top"] == [{"value": 0.25, "count": (values == 0.25).sum()}]
    assert (found["min"], found["max"]) == (values.min(), values.max())
    counts = np.array([x["count"] for x in found["histogram"]])
    assert counts.sum() == len(values)
    assert abs(counts - np.histogram(values, 10)[0]).max() < len(values) / 500


@pytest.mark.parametrize("step", [1, 1 << 32])
def test_regular_values_do_not_fool_the_distinct_count(step):
    values = np.arange(100_000).repeat(2) * step
    assert in_batches(values, 45_001)["distinct"] == pytest.approx(100_000, rel=0.03)


def test_memory_does_not_grow_with_the_rows():
    def peak(batches):
        made = (tb.Frame({"x": np.arange(20_000) + 20_000 * k})._batch for k in range(batches))
        tracemalloc.start()
        try:
            profile_batches(made, {"x": tb.int64}, int)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    with using_threads(1):
        peak(2)
        assert peak(40) < 1.5 * peak(4)


def test_nan_infinities_and_zeros():
    nan = float("nan")
    found = in_batches([0.0, nan, None, -0.0, -nan, float("inf"), -1.7e308, 1.7e308], 3)
    assert (found["nulls"], found["nans"], found["distinct"]) == (1, 2, 5)
    assert (found["min"], found["max"]) == (-1.7e308, "Infinity")
    assert sum(x["count"] for x in found["histogram"]) == 4


def test_large_integers_keep_their_range():
    found = in_batches([2**63 - 1, 2**63 - 2, 2**63 - 1], 2)
    assert (found["min"], found["max"], found["distinct"]) == (2**63 - 2, 2**63 - 1, 2)


def test_decimals_and_texts_keep_their_range():
    found = in_batches([Decimal(x) for x in (5, -(2**64), 2**64, -1, 2**63)], 3)
    assert (found["min"], found["max"]) == (str(-(2**64)), str(2**64))
    found = in_batches(["b", "é", "ab", "a", "z"], 3)
    assert (found["min"], found["max"]) == ("a", "é")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ALL_TYPES, ids=str)
def test_every_type_is_described_alike_however_it_is_batched(kind, capsys):
    batch = Batch({"x": random_column(np.random.default_rng(1), kind, 40)})
    whole, parts = described(batch), described(*(batch.slice(k, k + 7) for k in range(0, 40, 7)))
    for facts in (whole, parts):
        facts["top"] = [x["count"] for x in facts["top"]]
    assert whole == parts and whole["nulls"] == batch["x"].null_count
    description = reports.describe(tb.Frame._of(batch, batch.schema)._plan)
    reports.show_description("t", description)
    if whole["histogram"] or whole["top"]:
        with suppress(tb.LimitError):  # some floats are near the largest
            print(tb.Frame._of(batch, batch.schema).plot.hist())
    assert capsys.readouterr().out.replace("\n", "").replace("\u200d", "").isprintable()


def test_a_table_with_no_rows(run):
    tb.Frame({"a": []}, {"a": "int64"}).write("none.arrow")
    [column] = strict_json(run("describe", "none.arrow", "--json").out)["columns"]
    assert (column["distinct"], column["min"], column["histogram"]) == (0, None, [])
    assert "0 rows" in run("describe", "none.arrow").out


def test_schema_as_json_has_a_line_for_each_table(run):
    tb.Frame({"\x1b": [1]}, attrs={"gain": float("nan"), "axis": np.arange(2)}).write("a.arrow")
    printed = run("schema", "a.arrow", "model.onnx", "--json").out
    own, *model = map(strict_json, printed.splitlines())
    assert own["columns"] == [{"name": "\x1b", "type": "int64", "attrs": {}}]
    assert own["attrs"] == {"gain": "nan", "axis": [0, 1]} and "\x1b" not in printed
    assert [table["key"] for table in model] == ["tensors", "nodes", "inputs", "outputs"]
