import gzip
import zlib

import pytest

import tabular as tb
from tabular.column import Batch, DictionaryColumn
from tabular.column.to_python import to_python
from tabular.formats.protocol import ReadOptions, Request
from tabular.formats.read import open_dataset
from tabular.formats.storage.file import File
from tabular_io.tfrecord import FORMATS
from tabular_io.tfrecord.reader import TfrecordFile
from tests.io.tfrecord.oracle import example, expected_columns, framed, streamed
from tests.thresholds import set_thresholds


def types_of(frame):
    return {name: str(kind) for name, kind in frame.schema.items()}


def scanned(source, **options):
    batch = Batch.concat(streamed(source, **options))
    return {name: to_python(column) for name, column in batch.columns.items()}


@pytest.fixture
def type_passes(monkeypatch):
    """The files that have been through the type pass."""
    passed, survey = [], TfrecordFile.survey

    def noting(reader, *arguments):
        passed.append(reader.file)
        return survey(reader, *arguments)

    monkeypatch.setattr(TfrecordFile, "survey", noting)
    return passed


@pytest.mark.parametrize(
    ("features", "kind", "values"),
    [
        ([[1], [-(2**63)], [2**63 - 1]], "int64", [1, -(2**63), 2**63 - 1]),
        ([float, [0.5], None], "float32", [None, 0.5, None]),
        ([[b""], [b"sp\xc3\xa4t"], bytes], "string", ["", "spät", None]),
        ([[b"text"], [b"x" * 40 + b"\xff"]], "binary", [b"text", b"x" * 40 + b"\xff"]),
        ([[b"\xc3", b"\xa4"]], "list<binary>", [[b"\xc3", b"\xa4"]]),
        ([[1, 2], None, [3, 4]], "int64[2]", [[1, 2], None, [3, 4]]),
        ([[1, 2], int, None], "list<int64>", [[1, 2], [], None]),
        ([[1.0], [2.0, 3.0]], "list<float32>", [[1.0], [2.0, 3.0]]),
        ([[b"a", b"b"], [b"c", b""]], "list<string>", [["a", "b"], ["c", ""]]),
        ([None, None], "null", [None, None]),
        ([float, float], "float32", [None, None]),
        ([bytes, [7], float], "int64", [None, 7, None]),
    ],
)
def test_a_features_type_follows_from_all_its_records(records, features, kind, values):
    path = records([example({"x": feature}) for feature in features] + [b""])
    frame = tb.read(path)
    assert types_of(frame) == {"x": kind}
    assert frame.to_dict() == scanned(path) == {"x": [*values, None]}


@pytest.mark.parametrize(
    ("rows", "kind", "values"),
    [
        ([[[1], [2]], []], "list<int64>", [[1, 2], []]),
        ([[[1], [2, 3]], [[4]]], "list<list<int64>>", [[[1], [2, 3]], [[4]]]),
        ([[[b"a"], bytes, None]], "list<list<string>>", [[["a"], [], None]]),
        ([[[b"a"]], [[b"\xff"]]], "list<binary>", [[b"a"], [b"\xff"]]),
        ([[], []], "list<null>", [[], []]),
        ([[None]], "list<list<null>>", [[None]]),
    ],
)
def test_a_feature_list_is_a_list_of_steps(records, rows, kind, values):
    path = records([b""] + [example(lists={"x": steps}) for steps in rows])
    frame = tb.read(path)
    assert types_of(frame) == {"x": kind}
    assert frame.to_dict() == scanned(path) == {"x": [None, *values]}


def test_a_feature_and_a_feature_list_of_one_name_both_survive(records):
    path = records([example({"x": [1], "x_2": [2]}), example(lists={"x": [[0.5]]})])
    assert tb.read(path).to_dict() == {"x": [1, None], "x_2": [2, None], "x_3": [None, [0.5]]}
    assert tb.read(path, columns=["x_3"]).to_dict() == {"x_3": [None, [0.5]]}
    assert "feature list 'x' is column 'x_3'" in open_dataset(path).notes["renamed"]


def test_a_late_record_widens_the_blocks_before_it(records, small_blocks):
    payloads = [example({"n": [k], "v": [0.5, 1.5], "s": [b"text"]}) for k in range(200)]
    payloads.append(example({"n": [1, 2], "v": [2.5], "s": [b"\xff"], "new": [3]}))
    frame = tb.read(path := records(payloads))
    expected = {"n": "list<int64>", "new": "int64", "s": "binary", "v": "list<float32>"}
    assert types_of(frame) == expected
    assert frame.to_dict() == scanned(path) == expected_columns(payloads)


def test_types_are_settled_across_shards(records):
    shards = [[example({"x": [1], "s": [b"a"]})], [], [example({"x": [2, 3], "y": [b"\xff"]})]]
    paths = list(map(records, shards))
    expected = {"s": ["a", None], "x": [[1], [2, 3]], "y": [None, b"\xff"]}
    tables = FORMATS[0].open(list(map(File, paths)), ReadOptions())
    assert [to_python(table.read(Request())[1]["x"]) for table in tables] == [[[1]], [], [[2, 3]]]
    assert tb.read(paths).to_dict() == expected


def test_kinds_that_conflict_name_both_places(records, small_blocks):
    good = example({"x": [1], "y": [1]})
    path = records([example({"y": [1]})] + [good] * 49 + [example({"x": [0.5]})])
    for read in tb.read, scanned:
        with pytest.raises(tb.FormatError, match=r"a float_list here, .* int64_list .* record 2,"):
            read(path)
    assert tb.read(path, columns=["y"]).shape == (51, 1)
    first, second = records([good]), records([b"", example({"y": [b"a"]})])
    with pytest.raises(tb.FormatError, match=f"{second.name}, record 2.*{first.name}, record 1"):
        tb.read([first, second])


def test_columns_come_as_asked(records):
    path = records([example({"a": [1], "b": [0.5], "label": [b"x"]})] * 2)
    assert tb.read(path, columns=["label", "a"]).to_dict() == {"label": ["x", "x"], "a": [1, 1]}
    assert len(open_dataset(path).read(Request(columns=()))[1]) == 2
    with pytest.raises(tb.SchemaError, match="did you mean 'label'"):
        tb.read(path, columns=["lable"])


@pytest.mark.parametrize(
    ("features", "kind", "values"),
    [
        ([[1], int], "list<int64>", [[1], []]),
        ([[1], [0], None], "bool", [True, False, None]),
        ([[1, 2, 3, 4], int], "uint8[2, 2]", [[[1, 2], [3, 4]], None]),
        ([[b"a"]], "binary", [b"a"]),
        ([None], "list<string>", [None]),
        ([[1], [0.5], None, [2]], "float64", [1.0, 0.5, None, 2.0]),
        ([[1, 2], [b"a"], float], "list<string>", [["1", "2"], ["a"], []]),
    ],
)
def test_schema_overrides_a_feature(records, features, kind, values):
    frame = tb.read(records([example({"x": one}) for one in features]), schema={"x": kind})
    assert (types_of(frame), frame.to_dict()) == ({"x": kind}, {"x": values})


@pytest.mark.parametrize(
    ("steps", "kind", "row"),
    [
        ([[1], [2]], "list<list<int64>>", [[1], [2]]),
        ([[1], int], "list<int64>", [1, None]),
        ([[1.0, 2.0], [3.0, 4.0]], "list<float32[2]>", [[1.0, 2.0], [3.0, 4.0]]),
    ],
)
def test_schema_overrides_a_feature_list(records, steps, kind, row):
    frame = tb.read(records([example(lists={"x": steps})]), schema={"x": kind})
    assert (types_of(frame), frame.to_dict()) == ({"x": kind}, {"x": [row]})


@pytest.mark.parametrize(
    ("good", "bad", "kind", "reason"),
    [
        ([1], [1, 2], "int64", "2 values"),
        ([1, 2], [1], "int64[2]", "1 value,"),
        ([b"a"], [b"\xff"], "string", "not UTF-8"),
    ],
)
def test_a_record_that_does_not_fit_the_schema_is_bad(records, good, bad, kind, reason):
    path = records([example({"x": x, "k": [k]}) for k, x in enumerate([good, bad, good])])
    with pytest.raises(tb.FormatError, match=f"record 2.*feature 'x' has .*{reason}"):
        tb.read(path, schema={"x": kind})
    with pytest.warns(tb.TabularWarning, match="1 bad record"):
        frame = tb.read(path, columns=["k"], schema={"x": kind}, on_error="skip")
    assert frame.to_dict() == {"k": [0, 2]}


def test_a_type_that_no_feature_can_have_is_refused(records):
    path = records([example({"x": [300], "s": [b"a"]}, {"steps": [[1]]})])
    wrong = {"x": "list<list<int64>>", "s": "uint8[1]", "steps": "int64", "absent": "int64"}
    for name, kind in wrong.items():
        with pytest.raises(tb.SchemaError, match=repr(name)):
            tb.read(path, schema={name: kind})
    with pytest.raises(tb.TabularError, match=r"'x'.*300"):
        tb.read(path, schema={"x": "int8"})


@pytest.mark.usefixtures("aged_files")
def test_the_type_pass_is_remembered_until_the_file_changes(records, type_passes):
    path = records([example({"x": [1]})])
    assert open_dataset(path).schema == open_dataset(path).schema == {"x": tb.int64}
    assert len(type_passes) == 1
    path.write_bytes(framed([example({"x": [0.5]})] * 2))
    assert open_dataset(path).schema == {"x": tb.float32}


def test_a_file_that_changes_after_its_type_pass_is_noticed(records):
    dataset = open_dataset(path := records([example({"x": [0.5]})]))
    assert dataset.schema == {"x": tb.float32}
    path.write_bytes(framed([example({"x": [2**21]})]))
    with pytest.raises(tb.FormatError, match="changed"):
        dataset.read(Request())


def test_a_complete_schema_skips_the_type_pass(records, small_blocks, type_passes):
    payloads = [example({"x": [k]}, {"steps": [[b"a"]] * (k % 3)}) for k in range(100)]
    schema = {"x": "int32", "steps": "list<string>"}
    assert scanned(records(payloads), schema=schema) == expected_columns(payloads)
    assert not type_passes


def test_a_schema_that_proves_incomplete_loses_nothing(records, small_blocks):
    path = records([example({"x": [k]}) for k in range(100)] + [example({"late": [1]})])
    with pytest.raises(tb.FormatError, match=r"record 101.*'late' is not in schema="):
        scanned(path, schema={"x": "int32"})
    assert types_of(tb.read(path, schema={"x": "int32"})) == {"late": "int64", "x": "int32"}


@pytest.mark.parametrize(("raw", "name"), [(False, "x"), (True, "record")])
def test_a_preview_reads_only_the_start(records, small_blocks, raw, name):
    path = records(framed([example({"x": [k]}) for k in range(30)]) + b"damage")
    batch, is_provisional = open_dataset(path, raw=raw).preview(30)
    assert (len(batch), list(batch.columns), is_provisional) == (30, [name], not raw)
    with pytest.raises(tb.FormatError, match="record 31"):
        open_dataset(path, raw=raw).preview(31)


def test_a_sparse_block_is_streamed_in_bounded_batches(records):
    batches = streamed(records([example({"wide": [0.0] * 100_000})] + [b""] * 200))
    assert sum(map(len, batches)) == 201
    assert max(batch.nbytes for batch in batches) < 20e6


def test_many_features_and_many_steps(records):
    payloads = [example({f"f{k}": [k] for k in range(600)}, {"steps": [None] * 9000 + [[1]]})] * 2
    assert tb.read(records(payloads)).to_dict() == expected_columns(payloads)


def test_only_repetitive_text_is_dictionary_encoded(records):
    payloads = [example({"few": [b"%d" % (k % 3)], "many": [b"%d" % k]}) for k in range(300)]
    payloads.append(b"")
    set_thresholds(read_least_encoded_rows=256)
    [batch] = streamed(path := records(payloads))
    assert isinstance(batch["few"], DictionaryColumn)
    assert not isinstance(batch["many"], DictionaryColumn)
    assert tb.read(path).to_dict() == expected_columns(payloads)


def test_other_payloads_need_raw(records, small_blocks):
    for payloads in [b"", b"plain text"] * 50, [b"\x18\x05"] * 3:
        with pytest.raises(tb.FormatError, match="raw=True"):
            tb.read(path := records(payloads))
        assert tb.read_tfrecord(path, raw=True).to_dict() == {"record": payloads}
        assert scanned(path, raw=True) == {"record": payloads}


def test_records_inside_a_payload_do_not_mislead_the_threads(records, small_blocks):
    inner = framed([example({"inner": [k]}) for k in range(40)])
    payloads = [example({"k": [k], "file": [inner[: 31 * k]]}) for k in range(40)]
    assert tb.read(path := records(payloads)).to_dict() == expected_columns(payloads)
    assert scanned(path) == expected_columns(payloads)


def test_format_and_compression_come_from_the_bytes(tmp_path):
    plain = framed([example({"x": [b"a" * 40_033]})])
    assert plain.startswith(b"\x78\x9c")  # as zlib streams do
    members = gzip.compress(plain[:100]) + gzip.compress(plain[100:])
    for k, data in enumerate([plain, zlib.compress(plain), members]):
        (tmp_path / f"{k}.csv").write_bytes(data)
        assert tb.read(tmp_path / f"{k}.csv").to_dict() == {"x": ["a" * 40_033]}


def test_limits(records):
    path = records([example({"a": [1]}), example({"b": [b"x" * 5000]})])
    with pytest.raises(tb.LimitError, match=r"record 2.*record_bytes"):
        tb.read(path, limits=tb.Limits(record_bytes=100), on_error="skip")
    with pytest.raises(tb.LimitError, match="2 columns"):
        tb.read(path, limits=tb.Limits(columns=1))


def test_shards_are_read_with_no_type_pass(tmp_path, monkeypatch):
    parts = [{"x": [1], "s": ["a"]}, {"x": [[2, 3]]}, {"s": [b"\xff"]}]
    paths = [tmp_path / f"{k}.tfrecord" for k in range(3)]
    for path, part in zip(paths, parts, strict=True):
        tb.Frame(part).write(path)
    with monkeypatch.context() as patch:
        patch.setattr(TfrecordFile, "survey", None)
        frame, some = tb.read(paths), tb.read(paths, columns=["x"])
    assert frame.to_dict() == scanned(paths)
    assert frame.to_dict()["s"] == [b"a", None, b"\xff"]
    assert some.to_dict() == {"x": frame.to_dict()["x"]}
    assert tb.read([paths[0], paths[0]]).to_dict() == {"s": ["a", "a"], "x": [1, 1]}
    with pytest.raises(tb.SchemaError, match="'y'"):
        tb.read(paths, columns=["y"])
