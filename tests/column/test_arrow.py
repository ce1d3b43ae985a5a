import datetime as dt
import decimal
import json
import subprocess
import sys

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import tabular as tb
from tabular.column import Batch, DictionaryColumn, Schema, arrow
from tabular.column.from_python import from_python
from tabular.column.to_python import to_python
from tests.random_columns import ALL_TYPES, assert_same_batch, random_batch, random_type

D = decimal.Decimal


@pytest.mark.parametrize("kind", ALL_TYPES, ids=str)
def test_every_type_crosses_and_returns(kind):
    random = np.random.default_rng(1)
    for length, nulls in [(0, 0.25), (21, 0), (21, 0.25), (5, 1)]:
        batch = random_batch(random, [kind], length, nulls)
        exported = arrow.batch_to_arrow(batch)
        exported.validate(full=True)
        assert_same_batch(arrow.batch_from_arrow(exported), batch)
        start = min(3, length)
        assert_same_batch(
            arrow.batch_from_arrow(exported.slice(start, 9)), batch.slice(start, start + 9)
        )


def test_random_nested_types_cross_in_chunks():
    random = np.random.default_rng(2)
    batch = random_batch(random, [random_type(random) for _ in range(40)], 30)
    chunks = [arrow.batch_to_arrow(batch.slice(*rows)) for rows in [(0, 11), (11, 11), (11, 30)]]
    assert_same_batch(arrow.batch_from_arrow(pa.Table.from_batches(chunks)), batch)


TEXT = ["skipped", "é", None, "a string too long to lie inside its view", ""]
LISTS = [[9], [1, None], None, [], [3, 4]]
DECIMALS = [D("0.01"), D("-1.25"), None, D("9999.99"), D("0.00")]
FOREIGN = [
    (pa.array(TEXT, pa.string_view()), "string"),
    (pa.array(TEXT, pa.binary_view()), "binary"),
    (pa.array([b"zz", b"a\0", None, b"cd"], pa.binary(2)), "binary"),
    (pa.array(TEXT).dictionary_encode(), "string"),
    (pa.array([7, 5, None, 5]).dictionary_encode(), "int64"),
    (pa.RunEndEncodedArray.from_arrays([2, 3, 7], ["a", None, "b"]), "string"),
    (pa.array(LISTS, pa.list_(pa.int8())), "list<int8>"),
    (pa.array(LISTS, pa.list_view(pa.int8())), "list<int8>"),
    (pa.array(LISTS, pa.large_list_view(pa.int8())), "list<int8>"),
    (pa.array([[0, 0], [1, None], None, [3, 4]], pa.list_(pa.int8(), 2)), "list<int8>"),
    (pa.array([[0, 0], None, [3, 4]], pa.list_(pa.field("x", pa.int8(), False), 2)), "int8[2]"),
    (pa.array(DECIMALS, pa.decimal32(6, 2)), "decimal(6, 2)"),
    (pa.array(DECIMALS, pa.decimal64(12, 2)), "decimal(12, 2)"),
    (pa.array(DECIMALS, pa.decimal256(20, 2)), "decimal(20, 2)"),
    (
        pa.array([D(0), D(-12), None], pa.decimal128(3, 0)).view(pa.decimal128(3, -2)),
        "decimal(5, 0)",
    ),
    (
        pa.array([D(0), D(-12), None], pa.decimal128(2, 0)).view(pa.decimal128(2, 4)),
        "decimal(4, 4)",
    ),
    (pa.array([None, dt.date(1, 1, 1), dt.date(9999, 12, 31)], pa.date64()), "date"),
    (pa.array([None, dt.time(23, 59, 59), None], pa.time32("s")), "time"),
    (pa.array([None, dt.time(1, 2, 3, 4000)], pa.time32("ms")), "time"),
    (pa.array(["0", "{}", None], pa.json_()), "string"),
    (pa.array([True, None, False] * 7), "bool"),
]


@pytest.mark.parametrize(
    ("array", "kind"), FOREIGN, ids=lambda value: str(getattr(value, "type", ""))
)
def test_sliced_foreign_layouts_give_their_values(array, kind):
    column = arrow.from_arrow(array.slice(1))
    assert (column.type.name, to_python(column)) == (kind, array.to_pylist()[1:])


def test_a_permuted_tensor_has_its_logical_axes():
    cells = np.arange(48).reshape(2, 2, 3, 4)
    storage = pa.FixedSizeListArray.from_arrays(cells.ravel(), 24)
    kind = pa.fixed_shape_tensor(pa.int64(), (2, 3, 4), permutation=[2, 0, 1])
    column = arrow.from_arrow(pa.ExtensionArray.from_storage(kind, storage))
    assert to_python(column) == cells.transpose(0, 3, 1, 2).tolist()


def test_a_dictionary_loses_its_repeats_and_nulls():
    array = pa.DictionaryArray.from_arrays([3, 0, 1, None, 2], ["a", None, "b", "a"])
    column = arrow.from_arrow(array)
    assert isinstance(column, DictionaryColumn)
    assert to_python(column) == ["a", "a", None, None, "b"]
    assert to_python(column.dictionary) == ["a", "b"]
    assert arrow.to_arrow(column).type == pa.large_string()


def strings(offsets, data):
    buffers = [None, pa.py_buffer(np.array(offsets, np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


INVALID = {
    "offsets": strings([0, 3, 1, 3], b"abc"),
    "UTF-8": strings([0, 1], b"\xff"),
    "a split character among many rows": strings(range(2003), b"a" * 2000 + "é".encode()),
    "index": pa.DictionaryArray.from_arrays([0, 2], ["a", "b"], safe=False),
    "negative index": pa.DictionaryArray.from_arrays(
        pa.array([-100], pa.int8()), [str(k) for k in range(200)], safe=False
    ),
    "null element": pa.ExtensionArray.from_storage(
        pa.fixed_shape_tensor(pa.int8(), [2]), pa.array([[1, None]], pa.list_(pa.int8(), 2))
    ),
}


@pytest.mark.parametrize("name", INVALID)
def test_invalid_data_is_refused_by_column(name):
    with pytest.raises(tb.SchemaError, match="column 'x'"):
        tb.from_arrow(pa.table({"x": INVALID[name]}))


def test_unions_and_intervals_are_refused_by_name():
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])
    with pytest.raises(tb.SchemaError, match=r"'u'.*union"):
        tb.from_arrow(pa.table({"u": union}))
    with pytest.raises(tb.SchemaError, match=r"'i'.*interval"):
        tb.from_arrow(pa.table({"i": pa.array([(1, 2, 3)], pa.month_day_nano_interval())}))


def test_stand_ins_hold_the_true_values():
    batch = Batch({"b": from_python([1.5], tb.bfloat16), "c": from_python([1 - 2j])})
    assert arrow.batch_to_arrow(batch).to_pylist() == [{"b": 1.5, "c": {"re": 1.0, "im": -2.0}}]


def marked(values, **entries):
    array = pa.array(values, pa.float32())
    metadata = {"tabular": json.dumps({"version": 1, **entries})}
    return pa.table([array], pa.schema([pa.field("x", array.type, metadata=metadata)]))


def test_stale_metadata_never_changes_a_value():
    assert tb.from_arrow(marked([1.5], type="complex64")).schema == {"x": tb.float32}
    with pytest.raises(tb.SchemaError, match="marked as bfloat16"):
        tb.from_arrow(marked([1.001], type="bfloat16"))


@pytest.mark.parametrize(
    "entries",
    [
        {"type": "list<"},
        {"attrs": {"a": {"array": ["O", [1], {"bytes": "AAAAAAAAAAE="}]}}},
    ],
)
def test_broken_metadata_is_ignored_with_a_warning(entries):
    with pytest.warns(tb.TabularWarning, match="metadata on column 'x' is ignored"):
        frame = tb.from_arrow(marked([1.5], **{"type": "bfloat16", **entries}))
    assert frame.schema == {"x": tb.float32}


def test_attrs_return_exactly():
    attrs = {
        "plain": [None, True, 2**70, -0.0, "é", (1, b"\0\xff"), {"bytes": 1, 2: float("inf")}],
        "times": [dt.date(2020, 1, 2), dt.datetime(2020, 1, 2, tzinfo=dt.UTC), dt.timedelta(1, 2)],
        "numbers": [D("1.10"), 1j, np.float32(0.1), np.uint64(2**63), np.bytes_(b"ab")],
        "arrays": [
            np.arange(6, dtype=">i2").reshape(2, 3).T,
            np.array([1.5], tb.bfloat16.numpy),
            np.array(["a", b"b"], object),
            np.array(["ab", "c"]),
            np.array([(1, [2.0, 3.0])], [("a", "i1"), ("b", "f4", 2)]),
            np.zeros((0, 2)),
        ],
    }
    schema = arrow.schema_from_arrow(
        arrow.schema_to_arrow(Schema({"x": "int8"}, attrs, {"x": attrs}))
    )
    assert repr(schema.attrs) == repr(schema.column_attrs["x"]) == repr(attrs)


def test_an_attr_that_is_not_data_is_left_out_with_a_warning():
    with pytest.warns(tb.TabularWarning, match="'callback' is left out"):
        stored = arrow.schema_to_arrow(Schema({}, {"callback": print, "kept": 1}))
    assert arrow.schema_from_arrow(stored).attrs == {"kept": 1}


def test_other_programs_metadata_becomes_attrs():
    table = pa.table({"x": [1]}, metadata={"source": "lab", "pandas": "{}"})
    assert tb.from_arrow(table).attrs == {"source": "lab"}


def test_repeated_names_are_numbered():
    assert tb.from_arrow(pa.table([[1], [2]], ["a", "a"])).to_dict() == {"a": [1], "a_2": [2]}


def test_rows_without_columns_keep_their_number():
    assert len(arrow.batch_from_arrow(arrow.batch_to_arrow(Batch({}, 3)))) == 3


def test_other_libraries_tables_come_in():
    expected = {"s": ["a", None]}
    assert tb.from_arrow(pl.DataFrame(expected)).to_dict() == expected
    assert tb.from_arrow(duckdb.sql("select unnest(['a', null]) s")).to_dict() == expected
    with pytest.raises(tb.SchemaError, match="not an Arrow table"):
        tb.from_arrow(expected)


def test_pandas_is_never_loaded(tmp_path):
    script = """
import datetime, sys, tabular as tb
frame = tb.Frame({"at": [datetime.datetime(2020, 1, 1), None], "list": [[1.5], None]})
for name in ("a.parquet", "a.arrow"):
    tb.from_arrow(frame).write(name)
    tb.scan(name).filter(tb.col("at").is_not_null()).collect()
sys.exit("pandas" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
