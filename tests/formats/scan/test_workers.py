import io
import json
import pickle
import random
import warnings

import fsspec
import pyarrow as pa
import pytest

import tabular as tb
from tabular.column import Batch
from tabular.column.to_python import to_python
from tabular.devices.pool import using_threads
from tabular.errors import FormatError, SchemaError, TabularError
from tabular.formats.protocol import Condition, Request, run_morsels
from tabular.formats.read import open_dataset
from tabular.formats.scan.workers.split_table import rejects_of_part, split_table
from tabular.formats.storage import spool
from tabular.formats.storage.file import AccessError, File
from tabular.query.errors import QueryError
from tabular_io.arrow import reader as arrow_reading
from tests.io.tfrecord.oracle import example, framed
from tests.thresholds import set_thresholds

ROWS = 60
TEXTS = ["plain", 'a "quote"', "two\nlines", "7,x\n8,y\n", '"\n1,"', "\r\n", '}\n{"n": 1}', "é"]
ALL = Request()


def copied(value):
    return pickle.loads(pickle.dumps(value))


def elsewhere(function, items):
    """A `map` that shares nothing with its caller."""
    return [copied(copied(function)(copied(item))) for item in items]


@pytest.fixture(params=[None, elsewhere], ids=["typed here", "typed elsewhere"])
def worker_map(request):
    set_thresholds(worker_split_bytes=(150, 150))
    set_thresholds(csv_split_bytes=70, json_split_bytes=70, tfrecord_split_bytes=70)
    return request.param


def frame(rows=ROWS, start=0):
    rng = random.Random(start)
    numbers = range(start, start + rows)
    return tb.Frame({"n": list(numbers), "text": [rng.choice(TEXTS) for _ in numbers]})


def rows_of(tables, request=ALL):
    schema = tables[0].schema
    schema = schema if request.columns is None else schema.select(request.columns)
    batches = [batch for table in tables for batch in run_morsels(table.morsels(request))]
    assert all(batch.schema == schema for batch in batches)
    whole = Batch.concat([Batch.empty(schema), *batches])
    return schema, len(whole), {name: to_python(column) for name, column in whole.columns.items()}


def outcome(source, about_bytes=None, request=ALL, **options):
    """Rows, rejects and warnings, or else the error: of the local scan, or of its parts."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            dataset = open_dataset(source, **options)
            tables = [dataset]
            if about_bytes:
                tables = list(map(copied, split_table(dataset, request, about_bytes)))
            rows = rows_of(tables, request)
        except TabularError as error:
            return type(error), str(error)
    for table in tables:
        dataset.rejects.extend(rejects_of_part(table))
    return rows, dataset.rejects.listed(), sorted({str(warning.message) for warning in caught})


def assert_parts_agree(source, worker_map, sizes=(1, 97), **options):
    expected = outcome(source, **options)
    for size in sizes:
        assert outcome(source, size, worker_map=worker_map, **options) == expected
    return expected


def write_batches(path, table, rows, **options):
    opener = pa.ipc.new_stream if path.suffix == ".arrows" else pa.ipc.new_file
    with opener(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=rows)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "tfrecord", "parquet", "arrow"])
def test_one_file_is_divided(tmp_path, worker_map, suffix):
    path = tmp_path / f"t.{suffix}"
    if suffix == "arrow":
        write_batches(path, pa.table(frame()), 7)
    else:
        frame().write(path, **({"row_group_size": 7} if suffix == "parquet" else {}))
    (_, _, values), _, _ = assert_parts_agree(path, worker_map, [1, 10**6])
    assert values == frame().to_dict()
    assert len(split_table(open_dataset(path, worker_map=worker_map), ALL, 97)) > 3
    for columns in (), ("text",):
        assert_parts_agree(path, worker_map, [200], request=Request(columns))


@pytest.mark.parametrize("suffix", ["csv.gz", "jsonl.zst", "tfrecord.gz", "parquet.gz", "h5"])
def test_a_file_that_cannot_be_divided_is_one_part(tmp_path, worker_map, suffix):
    for k in range(3):
        frame(start=k * ROWS).write(tmp_path / f"{k}.{suffix}")
    assert assert_parts_agree(tmp_path, worker_map, [1])[0][1] == 3 * ROWS
    dataset = open_dataset(tmp_path, worker_map=worker_map)
    assert [len(split_table(dataset, ALL, size)) for size in (1, 10**6)] == [3, 1]


@pytest.mark.parametrize("suffix", ["arrow", "arrows"])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_arrow_batches(tmp_path, worker_map, suffix, compression):
    path, table = tmp_path / f"t.{suffix}", pa.table({"n": range(20_000)})
    write_batches(path, table, 5000, compression=compression)
    assert assert_parts_agree(path, worker_map, [10_000])[0][2] == table.to_pydict()
    count = len(
        split_table(open_dataset(path, worker_map=worker_map), ALL, 1 if compression else 10_000)
    )
    assert count == (16 if not compression else 4 if suffix == "arrow" else 1)


@pytest.mark.parametrize("suffix", ["arrow", "arrows"])
@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_a_huge_arrow_batch_is_scanned_in_small_morsels(tmp_path, monkeypatch, suffix, compression):
    set_thresholds(arrow_whole_batch_bytes=5000, arrow_morsel_bytes=2000)
    monkeypatch.setattr(arrow_reading.IpcTable, "_decoded", None)

    def half(k):
        # A stream may replace its dictionary; a file may not.
        names = pa.array(["a", f"b{k}" if suffix == "arrows" else "b", None] * 300)
        lists = [[n] * (n % 3) if n % 7 else None for n in range(900)]
        return pa.table({"n": range(900), "name": names.dictionary_encode(), "list": lists})

    table = pa.concat_tables([half(0), half(1)])
    write_batches(path := tmp_path / f"t.{suffix}", table, 900, compression=compression)
    assert assert_parts_agree(path, None, [1])[0][2] == table.to_pydict()
    assert outcome(path, request=Request(("list",)))[0][2] == {"list": table["list"].to_pylist()}
    assert max(map(len, run_morsels(open_dataset(path).morsels(ALL)))) < 200
    if compression:
        content = path.read_bytes()
        frame_start = content.rindex(b"\x04\x22\x4d\x18" if compression == "lz4" else b"\x28\xb5")
        path.write_bytes(content[:frame_start] + b"??" + content[frame_start + 2 :])
        (_, count, _), [reject], _ = outcome(path, on_error="skip")
        assert count == 900 and reject.reason.startswith(
            "record batch 2: the Arrow data is damaged"
        )


def numbered_lines(last, rows=ROWS, line="{0},{0}\n"):
    return "a,b\n" + "".join(map(line.format, range(rows))) + last


LATE_SURPRISES = {
    "a fraction": numbered_lines("1.5,x\n").encode(),
    "a decimal": numbered_lines(f"{2**53 + 1},1\n0.125,1\n", line="{0}.5,{0}\n").encode(),
    "the order of dates": numbered_lines("25/12/2020,1\n", line="01/02/2020,{0}\n").encode(),
    "a cell without quotes": numbered_lines("x,1\n", line='"","{0}"\n')
    .replace("a,b", '"a","b"')
    .encode(),
    "another encoding": numbered_lines("café,1\n", 20, "x" * 4000 + ",{0}\n").encode("cp1252"),
    "a cell longer than a range": numbered_lines('"' + "1,2\n" * 200 + '",1\n2,2\n').encode(),
    "utf-16": numbered_lines("é,1\n").encode("utf-16"),
    "no rows": b"a,b\n",
}


@pytest.mark.parametrize("content", LATE_SURPRISES.values(), ids=LATE_SURPRISES)
@pytest.mark.filterwarnings("ignore:.*among numbers")
def test_csv_types_come_from_the_whole_file(tmp_path, worker_map, content):
    (path := tmp_path / "t.csv").write_bytes(content)
    set_thresholds(worker_split_bytes=(len(content) // 5 + 1,) * 2)
    rows, rejects, _ = assert_parts_agree(path, worker_map, [len(content) // 7 + 1])
    assert rows[2] == tb.read(path).to_dict() and not rejects


def test_a_wrong_guess_at_a_seam_is_done_again(tmp_path):
    """Inside its quotes, this file looks just as it does outside them."""
    set_thresholds(worker_split_bytes=(64, 64))
    (path := tmp_path / "t.csv").write_text("a,b\n" + ('1,"\n' + "2.5,2\n" * 30 + '"\n') * 4)
    rounds = []

    def counting(function, items):
        rounds.append(len(items))
        return elsewhere(function, items)

    (schema, count, _), _, _ = assert_parts_agree(path, counting, [50])
    assert (schema["a"], count) == (tb.int64, 4) and len(rounds) > 3


def damaged(suffix):
    """A file with two bad records."""
    if suffix == "csv":
        return (numbered_lines("1,2,3\n") + numbered_lines('"4,4\n')[4:]).encode()
    if suffix == "tfrecord":
        records = [framed([example({"a": [k]})]) for k in range(ROWS)]
        records[25], records[50] = records[25][:-1] + b"?", framed([b"\xff\xff"])
        return b"".join(records)
    lines = [json.dumps({"a": k}) for k in range(ROWS)]
    lines[25], lines[50] = '{"a": 01}', '{"a": nope}'
    return ("\n".join(lines) if suffix == "jsonl" else "[\n" + ",\n".join(lines) + "]").encode()


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "tfrecord"])
@pytest.mark.parametrize("schema", [None, {"a": "int32"}])
def test_bad_records_are_reported_in_their_true_places(tmp_path, worker_map, suffix, schema):
    (path := tmp_path / f"t.{suffix}").write_bytes(damaged(suffix))
    kind, message = assert_parts_agree(path, worker_map, [60], schema=schema)
    assert kind is FormatError and any(f"{at}" in message for at in ("line 62", " 26"))
    _, rejects, _ = assert_parts_agree(path, worker_map, [60], schema=schema, on_error="skip")
    assert len(rejects) == 2


def test_a_complete_schema_spares_tfrecord_its_type_pass(tmp_path, worker_map):
    set_thresholds(tfrecord_split_bytes=100, tfrecord_sample_records=5)
    payloads = [example({"a": [k], **({"b": [1]} if k == 50 else {})}) for k in range(ROWS)]
    (path := tmp_path / "t.tfrecord").write_bytes(framed(payloads))
    _, message = assert_parts_agree(path, worker_map, schema={"a": "int64"})
    assert "record 51" in message and "taken to be complete" in message


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_value_that_does_not_fit_a_complete_schema(tmp_path, worker_map, suffix):
    tb.Frame({"a": [*range(ROWS), 1000, 1]}).write(path := tmp_path / f"t.{suffix}")
    kind, message = assert_parts_agree(path, worker_map, [60], schema={"a": "int8"})
    assert kind is FormatError and "1000" in message
    rows, rejects, _ = assert_parts_agree(
        path, worker_map, [60], schema={"a": "int8"}, on_error="skip"
    )
    assert (rows[1], len(rejects)) == (ROWS + 1, 1)


def test_json_warnings_reach_the_caller(tmp_path, worker_map):
    set_thresholds(json_sample_bytes=20)
    (path := tmp_path / "t.jsonl").write_text('{"a": 1}\n' * ROWS + '{"a": 1, "a": 2, "b": 3}\n')
    _, _, [repeat] = assert_parts_agree(path, worker_map, [60])
    _, _, [again, left_out] = assert_parts_agree(path, worker_map, [60], schema={"a": "int8"})
    assert "line 61" in repeat and again == repeat and "'b' is left out" in left_out


def test_tfrecord_payloads_that_hold_records(tmp_path, worker_map):
    payloads = [framed([b"x" * k] * 5) for k in range(20)]
    (path := tmp_path / "t.tfrecord").write_bytes(framed(payloads))
    assert assert_parts_agree(path, worker_map, raw=True)[0][2] == {"record": payloads}


def test_conflicting_features_name_both_records(tmp_path, worker_map):
    payloads = [example({"a": [1] if k < 40 else [b"x"]} if k > 19 else {}) for k in range(ROWS)]
    (path := tmp_path / "t.tfrecord").write_bytes(framed(payloads))
    _, message = assert_parts_agree(path, worker_map, [60])
    assert "record 41" in message and "record 21" in message


@pytest.mark.parametrize("suffix", ["csv", "jsonl.gz", "parquet"])
def test_folders_widening_and_overrides(tmp_path, worker_map, suffix):
    shards = [{"x": [1, 2], "y": [1, 2]}, {"x": [0.5], "z": ["new"]}, {"x": [3], "y": [4]}]
    for k, columns in enumerate(shards):
        (folder := tmp_path / f"day={k}").mkdir()
        tb.Frame(columns).write(folder / f"t.{suffix}")
    (_, _, values), _, _ = assert_parts_agree(tmp_path, worker_map, schema={"y": "int8"})
    assert (values["x"], values["day"]) == ([1.0, 2.0, 0.5, 3.0], [0, 0, 1, 2])
    dataset = open_dataset(tmp_path, worker_map=worker_map)
    for day, rows in (1, 1), (7, 0):
        request = Request(conditions=(Condition("day", "==", day),))
        [part] = split_table(dataset, request, 1)
        assert rows_of([copied(part)])[1] == rows


def test_a_value_that_widening_would_round_names_both_files(tmp_path, worker_map):
    tb.Frame({"x": [2**53 + 1]}).write(tmp_path / "a.parquet")
    tb.Frame({"x": [0.5]}).write(tmp_path / "b.parquet")
    _, message = assert_parts_agree(tmp_path, worker_map, [1])
    assert "a.parquet" in message and "b.parquet" in message


def test_row_groups_that_cannot_matter_are_in_no_part(tmp_path, worker_map):
    frame().write(path := tmp_path / "t.parquet", row_group_size=10)
    dataset = open_dataset(path, worker_map=worker_map)
    late = split_table(dataset, Request(conditions=(Condition("n", ">=", 45),)), 1)
    assert rows_of(late)[2]["n"] == list(range(40, ROWS))
    assert [part.row_count for part in split_table(dataset, Request(limit=15), 1)] == [10, 10]


@pytest.mark.parametrize("suffix", ["csv.gz", "tfrecord.gz", "parquet"])
def test_a_damaged_shard_and_an_empty_one(tmp_path, worker_map, suffix):
    for k in range(3):
        frame(start=k).write(tmp_path / f"{k}.{suffix}")
    (cut := tmp_path / f"1.{suffix}").write_bytes(cut.read_bytes()[:-30])
    (tmp_path / f"3.{suffix}").touch()
    assert_parts_agree(sorted(tmp_path.iterdir())[:3], worker_map, [500])
    rows, rejects, _ = assert_parts_agree(tmp_path, worker_map, [500], on_error="skip")
    assert rows[1] >= 2 * ROWS and rejects[0].file == str(cut)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_what_a_worker_sees(tmp_path, worker_map, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    frame().write(name)
    dataset = open_dataset(name, worker_map=worker_map, on_error="skip")
    sent = pickle.dumps(split_table(dataset, ALL, 10**6))
    monkeypatch.chdir(tmp_path.parent)
    assert rows_of(pickle.loads(sent))[2] == frame().to_dict()
    frame(5).write(tmp_path / name)
    with pytest.raises(AccessError, match=rf"^{name}: a worker sees another file.* bytes and not"):
        rows_of(pickle.loads(sent))
    (tmp_path / name).unlink()
    with pytest.raises(AccessError, match=rf"^{name}: a worker cannot see it at {tmp_path}"):
        rows_of(pickle.loads(sent))


def test_a_stream_cannot_be_split(worker_map):
    with pytest.raises(SchemaError, match="<stream> is a stream, which only this process can read"):
        split_table(open_dataset(io.BytesIO(b"a\n1\n"), worker_map=worker_map), ALL, 100)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "tfrecord", "parquet", "arrow", "csv.gz"])
def test_the_caller_reads_nothing_and_sends_no_rows(tmp_path, monkeypatch, suffix):
    tb.Frame({"n": list(range(20_000))}).write(tmp_path / f"t.{suffix}", shards=2)
    set_thresholds(worker_split_bytes=(20_000, 20_000))
    read_each = File.read_each

    def worker(function, items):
        with monkeypatch.context() as patch:
            patch.setattr(File, "read_each", read_each)
            return elsewhere(function, items)

    monkeypatch.setattr(File, "read_each", None)
    dataset = open_dataset(tmp_path, worker_map=worker)
    parts = split_table(dataset, ALL, 10_000)
    assert dataset.row_count == 20_000 and dataset.notes["format"] in suffix
    assert max(len(pickle.dumps(part)) for part in parts) < 4000
    assert sum(worker(count_rows, parts)) == 20_000


def count_rows(part):
    return rows_of([part])[1]


def test_many_compressed_shards_are_not_all_unpacked_at_once(tmp_path, monkeypatch):
    frame().write(tmp_path / "t.csv.gz", shards=20)
    set_thresholds(most_kept_copy_bytes=100)
    (temporary := tmp_path / ".temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    counts, create = [], spool.TemporaryFolder.__init__

    def counting(folder):
        create(folder)
        counts.append(len(list(temporary.glob("*/*/"))))

    monkeypatch.setattr(spool.TemporaryFolder, "__init__", counting)
    with using_threads(2):
        assert rows_of([open_dataset(tmp_path)])[2] == frame().to_dict()
    assert 1 < max(counts) <= 10
    counts.clear()
    assert tb.read(tmp_path).to_dict() == frame().to_dict()
    assert len(counts) == 2 * 20  # each shard's start, and then all of it just once


def test_errors_pickle_whole():
    for error in FormatError("f", "bad", line=3, detail="why"), QueryError("no", 4, "word"):
        again = copied(error)
        assert (type(again), str(again), vars(again)) == (type(error), str(error), vars(error))


@pytest.mark.parametrize("name", ["t.jsonl", "t.tfrecord", "t.jsonl.gz"])
def test_a_table_of_no_rows_comes_back_from_an_empty_file(tmp_path, worker_map, name):
    frame().head(0).write(path := tmp_path / name)
    (schema, count, _), _, [warning] = assert_parts_agree(path, worker_map, [1])
    assert (len(schema), count) == (0, 0) and "the file is empty" in warning
    assert assert_parts_agree(path, worker_map, [1], schema=frame().schema)[0][:2] == (
        frame().schema,
        0,
    )
    assert tb.read(path, schema=frame().schema).schema == frame().schema
    with pytest.warns(tb.TabularWarning, match="is empty"):
        assert tb.read(path).shape == (0, 0)


def test_parts_of_a_file_in_a_store(worker_map):
    for suffix in "csv", "parquet":
        url = f"memory://splitting/t.{suffix}"
        frame().write(url, **({"row_group_size": 7} if suffix == "parquet" else {}))
        parts = split_table(open_dataset(url, worker_map=worker_map), ALL, 100)
        assert len(parts) > 3 and rows_of(copied(parts))[2] == frame().to_dict()
        fsspec.filesystem("memory").rm(url)
        with pytest.raises(AccessError, match=f"t.{suffix}: on a worker"):
            rows_of(copied(parts))


@pytest.mark.parametrize("columns", [None, ("z", "x"), ()])
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_shards_are_read_at_once_with_no_type_pass(tmp_path, monkeypatch, suffix, columns):
    shards = [{"x": [1, 2], "y": [1, 2]}, {"x": [0.5], "z": ["new"]}, {"y": [2.5], "x": [None]}]
    for k, values in enumerate(shards):
        tb.Frame(values).write(tmp_path / f"{k}.{suffix}")
    schema, count, values = outcome(tmp_path, request=Request(columns))[0]
    with pytest.raises(SchemaError, match="no column 'w'"):
        tb.read(tmp_path, columns=["w"])
    monkeypatch.setattr("tabular_io.csv.reader.CsvFile.survey", None)
    monkeypatch.setattr("tabular_io.json.reader.JsonFile.survey", None)
    found, batch = open_dataset(tmp_path).read(Request(columns))
    assert (found, batch.schema, len(batch)) == (schema, schema, count)
    assert {name: to_python(column) for name, column in batch.columns.items()} == values
