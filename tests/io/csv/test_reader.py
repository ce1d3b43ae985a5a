"""Guessing, the type pass, shards, dictionaries and previews."""

import datetime as dt
import random
import subprocess
import sys
import tracemalloc

import pytest

import tabular as tb
from tabular.column import BytesColumn, DictionaryColumn
from tabular.devices import host_memory
from tabular.devices.pool import using_threads
from tabular.formats.protocol import Request
from tabular.formats.read import open_dataset
from tabular_io.csv import reader
from tests.thresholds import set_thresholds


@pytest.fixture
def passes(monkeypatch):
    """Grows by one for each pass over a whole file."""
    made, scan = [], reader.scan_records
    monkeypatch.setattr(reader, "scan_records", lambda *given: made.append(1) or scan(*given))
    return made


@pytest.mark.parametrize(
    ("early", "late", "first", "last"),
    [
        ("1", "0.5", 1.0, 0.5),
        ("1", "007", "1", "007"),
        ("1.50", "y", "1.50", "y"),
        ("NA", "y", "NA", "y"),
        ("", "2", None, 2),
        ("1", str(2**63), 1, 2**63),
        (str(2**53 + 1), "0.5", 2**53 + 1, 0.5),
        ("1.234", '"0,5"', 1234.0, 0.5),
        ("1/2/2024", "13/2/2024", dt.date(2024, 2, 1), dt.date(2024, 2, 13)),
        ("2024-01-01", "2024-01-01 10:00", dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, 10)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*among numbers")
def test_a_late_cell_decides_the_whole_column(read, shrink, early, late, first, last):
    shrink()
    values = read("k,x\n" + f"k,{early}\n" * 200 + f"k,{late}\n").to_dict()["x"]
    assert values == [first] * 200 + [last]


def test_a_late_cell_settles_the_spelling_of_a_declared_column(read, shrink):
    shrink()
    frame = read(
        "k,x\n" + "k,1/2/2024\n" * 200 + "k,13/2/2024\n", schema={"k": "string", "x": "date"}
    )
    assert frame.to_dict()["x"][0] == dt.date(2024, 2, 1)


def test_a_right_guess_takes_one_pass(csv_file, shrink, passes):
    shrink()
    assert tb.read(csv_file("a,b,c\n" + "1,0.5,x\n,NA,y\n" * 200)).shape == (400, 3)
    assert len(passes) == 1


def test_rows_and_text_may_outgrow_the_sample(read, shrink):
    shrink()
    for texts in (
        ["x" * 300, *map("t{}".format, range(900))],
        [f"t{k}" * (1 + k // 9) for k in range(200)],
    ):
        assert read("n,t\n" + "".join(f"1,{text}\n" for text in texts)).to_dict()["t"] == texts


@pytest.mark.usefixtures("aged_files")
def test_the_type_pass_is_remembered_or_skipped(csv_file, shrink, passes):
    shrink()
    path = csv_file("a,b\n" + "1,x\n" * 200)
    assert tb.scan(path, schema={"a": "int8", "b": "string"}).schema["a"] == tb.int8
    assert not passes
    assert tb.scan(path).schema == tb.scan(path).schema == {"a": tb.int64, "b": tb.string}
    assert len(passes) == 1
    path.write_text("a,b\n" + "1,x\n" * 200 + "y,x\n")
    with pytest.warns(tb.TabularWarning, match="line 202"):
        assert tb.scan(path).schema["a"] == tb.string


def test_types_come_from_every_shard(csv_file):
    shards = [csv_file("a,b,c\n1.50,1/2/2024,1\n"), csv_file("b;a\n13/2/2024;x\n")]
    dates = [dt.date(2024, 2, 1), dt.date(2024, 2, 13)]
    assert tb.read(shards).to_dict() == {"a": ["1.50", "x"], "b": dates, "c": [1, None]}


def test_columns_are_pruned(csv_file):
    path = csv_file("a,b,c\n1,x,2.5\n")
    assert list(tb.read(path, columns=["c", "a"]).to_dict().items()) == [("c", [2.5]), ("a", [1])]
    assert len(open_dataset(path).read(Request(()))[1]) == 1
    with pytest.raises(tb.SchemaError, match="no column 'd'"):
        tb.read(path, columns=["d"])


def test_a_preview_reads_only_the_start(csv_file, passes):
    batch, provisional = open_dataset(csv_file("a,b\n" + "1,2\n" * 100_000 + "x,y,z\n")).preview(3)
    assert (len(batch), batch["a"].type, provisional, passes) == (3, tb.int64, True, [])
    batch, provisional = open_dataset(csv_file("a,b\n1,2\n")).preview(3)
    assert (len(batch), provisional) == (1, False)


def test_repetitive_text_shares_one_dictionary(csv_file, read, shrink):
    shrink(4096)
    rng = random.Random(0)
    words = ["", '""', "a\0", "a", *(f"w{k}".ljust(k % 40, "é") for k in range(900))]
    few = rng.choices(words, k=12_000)
    turning = ["same"] * 2000 + [f"t{k}" for k in range(10_000)]
    rows = (
        f"{word},u{k},{last}\n" for k, (word, last) in enumerate(zip(few, turning, strict=True))
    )
    content = "few,unique,turning\n" + "".join(rows)
    with using_threads(4):
        batch = open_dataset(csv_file(content)).read(Request())[1]
        values = read(content).to_dict()
    assert list(map(type, batch.columns.values())) == [DictionaryColumn, BytesColumn, BytesColumn]
    assert len(batch["few"].dictionary) == len(set(few) - {""})
    assert values["few"] == [word.strip('"') if word else None for word in few]
    assert values["turning"] == turning


def test_a_small_read_imports_nothing_heavy(csv_file):
    script = "import sys, tabular; tabular.read(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, csv_file("a,b,c\n1,x,0.5\n")]
    modules = set(subprocess.check_output(command, text=True).split())
    assert not modules & {
        "pyarrow",
        "pandas",
        "scipy",
        "h5py",
        "onnx",
        "tabular_io.csv.convert.locale_dates",
    }


@pytest.mark.parametrize("cell", ["a" * 8, 'ab,""c\nd'], ids=["plain", "quoted"])
@pytest.mark.parametrize("short_rows", [0, 20_000])
def test_a_long_cell_reserves_a_small_multiple_of_its_size(csv_file, cell, short_rows):
    set_thresholds(csv_split_bytes=1 << 16, csv_long_buffer_bytes=1 << 17)
    set_thresholds(csv_sample_bytes=(1 << 14, 1 << 14), csv_least_simd_scan_bytes=1 << 12)
    long = cell * (1 << 19)
    short = "x,1\n" * short_rows
    path = csv_file(f"s,k\n{short}" + f'"{long}",1\n' * 3 + short)
    with using_threads(2):
        tb.scan(path).collect()  # compiling takes memory too
        host_memory.release()
        tracemalloc.start()
        try:
            frame = tb.scan(path).collect()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert frame["s"][short_rows] == long.replace('""', '"') and len(frame) == 2 * short_rows + 3
    assert peak < 16 * path.stat().st_size
