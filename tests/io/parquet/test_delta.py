import datetime as dt
import json
import pickle
import struct
import sys
import zlib
from decimal import Decimal

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import tabular as tb
from tabular.formats.protocol import Condition, Request, run_morsels
from tabular.formats.read import open_dataset
from tabular.formats.scan.workers.split_table import split_table


def rows(source, **settings):
    return sorted(tb.read(source, **settings).rows())


@pytest.fixture
def stock(tmp_path):
    table = pa.table({"id": [1, 2, 3], "shop": ["007", "a b/%", None], "n": [10, 20, 30]})
    write_deltalake(path := tmp_path / "lake" / "stock", table, partition_by=["shop"])
    DeltaTable(path).update({"n": "11"}, predicate="id = 1")
    DeltaTable(path).create_checkpoint()
    DeltaTable(path).delete("id = 2")
    return path


LIVE = [(1, "007", 11), (3, None, 30)]


def test_only_live_files_are_read_however_they_are_reached(stock):
    for source in stock, stock.parent, f"{stock}/**/*.parquet", f"{stock}/*", f"file://{stock}":
        assert rows(source) == LIVE, source
    assert rows(stock / "shop=007") == rows(f"{stock}/shop=007/*.parquet") == LIVE[:1]
    assert tb.sql(f"select sum(n) from '{stock}' where shop = '007'").collect().item() == 11
    with pytest.raises(tb.FormatError, match="none of these files is live"):
        tb.read(f"{stock}/shop=a*/*.parquet")
    with pytest.warns(tb.TabularWarning, match="has rows that are not in the Delta table") as said:
        assert rows(list(stock.glob("shop=007/*.parquet"))) == [(1, 10), (1, 11)]
    assert len(said) == 1


def test_sql_has_duckdbs_name_for_it(stock):
    assert tb.sql(f"from delta_scan('{stock}')").collect().rows() == tb.read(stock).rows()


def test_a_table_in_a_store_is_read_through_fsspec(stock):
    fsspec.filesystem("memory").put(str(stock), url := f"memory://{stock.parents[1].name}", True)
    assert rows(url) == rows(f"{url}/*/*.parquet") == LIVE


def test_partition_values_have_the_types_of_the_log(tmp_path):
    keys = {
        "year": pa.array([2020, 2021], pa.int32()),
        "at": [dt.datetime(2020, 1, 2, 3, tzinfo=dt.UTC)] * 2,
        "price": [Decimal("1.50"), None],
    }
    table = pa.table({**keys, "x": [1, 2]})
    write_deltalake(tmp_path, table, partition_by=list(keys))
    assert tb.read(tmp_path).schema == tb.from_arrow(table).schema
    assert rows(tmp_path) == tb.from_arrow(table).rows()
    source = open_dataset(tmp_path).blocks(Request(("x",), (Condition("year", "==", 2021),)))
    assert source.morsel_rows.tolist() == [1]


@pytest.mark.parametrize("mapping", ["none", "name"])
def test_the_schema_is_the_logs(tmp_path, mapping):
    first = pa.table({"id": [1], "s": [[{"a": 1}]]})
    write_deltalake(tmp_path, first, configuration={"delta.columnMapping.mode": mapping})
    lines = (tmp_path / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    [action] = (json.loads(line) for line in lines if '"metaData"' in line)
    schema = json.loads(action["metaData"]["schemaString"])

    def added(name, number):
        marks = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": name}
        metadata = marks if mapping == "name" else {}
        return {"name": name, "type": "string", "nullable": True, "metadata": metadata}

    schema["fields"][1]["type"]["elementType"]["fields"].append(added("b", 8))
    schema["fields"].insert(0, added("note", 9))
    action["metaData"]["schemaString"] = json.dumps(schema)
    (tmp_path / "_delta_log" / f"{1:020}.json").write_text(json.dumps(action))
    assert tb.read(tmp_path).to_dict() == {"note": [None], "id": [1], "s": [[{"a": 1, "b": None}]]}
    assert tb.scan(tmp_path).filter(tb.col("id") == 1).select("id").collect().rows() == [(1,)]


def test_an_empty_table_has_its_columns(tmp_path):
    DeltaTable.create(tmp_path, pa.schema({"x": pa.int32()}))
    assert tb.read(tmp_path).schema == {"x": tb.int32}
    write_deltalake(tmp_path, pa.table({"x": pa.array([1], pa.int32())}), mode="append")
    DeltaTable(tmp_path).delete()
    assert tb.read(tmp_path).to_dict() == {"x": []}


def test_deletion_vectors_are_applied(tmp_path):
    table, gone = pa.table({"x": range(10)}), [0, 4, 5, 8]
    write_deltalake(tmp_path, table, configuration={"delta.enableDeletionVectors": "true"})
    pq.write_table(table, tmp_path / "a b.parquet", row_group_size=3)
    # One portable RoaringBitmap of one array, in the file of the UUID that is all zeros.
    bitmap = struct.pack("<IQI IIHHI 4H", 1681511377, 1, 0, 12346, 1, 0, 3, 16, *gone)
    stored = struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (tmp_path / "deletion_vector_00000000-0000-0000-0000-000000000000.bin").write_bytes(stored)
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": 4}
    add = {"path": "a%20b.parquet", "partitionValues": {}, "size": 1, "modificationTime": 1}
    add |= {"dataChange": True, "stats": '{"numRecords": 10}', "deletionVector": vector}
    (tmp_path / "_delta_log" / f"{1:020}.json").write_text(json.dumps({"add": add}))
    kept = [x for x in range(10) if x not in gone] + list(range(10))
    assert tb.read(tmp_path)["x"].to_list() == kept
    assert tb.scan(tmp_path).head(4).collect()["x"].to_list() == kept[:4]
    assert tb.sql(f"select count(*) from '{tmp_path}'").collect().item() == 16
    assert tb.sql(f"select min(x) from '{tmp_path}/a*.parquet'").collect().item() == 1
    request = Request(("x",))
    parts = pickle.loads(pickle.dumps(split_table(open_dataset(tmp_path), request, 1)))
    batches = (batch for part in parts for batch in run_morsels(part.morsels(request)))
    assert [x for batch in batches for x in batch["x"].values.numpy().tolist()] == kept
    fsspec.filesystem("memory").put(str(tmp_path), url := f"memory://{tmp_path.name}", True)
    assert tb.read(url)["x"].to_list() == kept


def test_a_damaged_table_is_refused(stock, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(tb.FormatError, match=r"install.*delta"):
        patch.setitem(sys.modules, "deltalake", None)
        tb.read(stock)
    next(stock.glob("shop=__*/*.parquet")).unlink()
    with pytest.raises(tb.FormatError, match="which is missing"):
        tb.read(stock, on_error="skip")
    add = {"path": "../x.parquet", "partitionValues": {"shop": "a"}, "size": 1}
    add |= {"modificationTime": 1, "dataChange": True}
    (last := stock / "_delta_log" / f"{3:020}.json").write_text(json.dumps({"add": add}))
    with pytest.raises(tb.FormatError, match="outside its folder"):
        tb.read(stock)
    last.write_text('{"add": {"pa')
    with pytest.raises(tb.FormatError, match="cannot read its Delta log"):
        tb.read(stock)
    last.write_text("")
    with pytest.raises(tb.FormatError, match=r"3\.json is empty"):
        tb.read(stock)
    for path in last.parent.iterdir():
        path.unlink()
    with pytest.raises(tb.FormatError, match="has no commit"):
        tb.read(stock)


@pytest.mark.parametrize(
    ("name", "mark"),
    [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")],
)
def test_other_table_formats_are_refused_by_name(tmp_path, name, mark):
    for path in tmp_path / mark, (data := tmp_path / "data" / "a.parquet"):
        path.parent.mkdir()
        pq.write_table(pa.table({"x": [1]}), path)
    for source in tmp_path, data.parent, f"{tmp_path}/*/*.parquet":
        with pytest.raises(tb.FormatError, match=f"Apache {name} table"):
            tb.read(source)
    assert rows(data) == [(1,)]
