import io

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import tabular as tb
from tabular.column import Batch, arrow
from tabular.formats.protocol import Request, run_morsels
from tabular.formats.read import open_dataset
from tests.random_columns import ALL_TYPES, assert_same_batch, random_batch, random_type
from tests.thresholds import set_thresholds


def ipc(table, new=pa.ipc.new_stream, rows=None, **options):
    sink = io.BytesIO()
    with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=rows)
    return sink.getvalue()


@pytest.fixture(params=["ranges", "pyarrow"])
def each_decoder(request):
    set_thresholds(arrow_least_ranged_bytes=0 if request.param == "ranges" else 1e9)


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_large_batches_are_read_by_ranges_of_rows(new):
    set_thresholds(arrow_least_ranged_bytes=0, arrow_morsel_rows=13)
    random = np.random.default_rng(4)
    batch = random_batch(random, ALL_TYPES + [random_type(random) for _ in range(15)], 50)
    dataset = open_dataset(ipc(pa.table(arrow.batch_to_arrow(batch)), new, rows=37))
    parts = list(run_morsels(dataset.morsels(Request())))
    assert [len(part) for part in parts] == [13, 13, 11, 13]
    assert_same_batch(Batch.concat(parts), batch)
    assert_same_batch(dataset.read(Request())[1], batch)


@pytest.mark.parametrize("legacy", [False, True])
def test_a_stream_cut_anywhere_is_refused(legacy):
    data = ipc(pa.table({"x": [1, 2, 3]}), rows=1, use_legacy_format=legacy)
    assert tb.read(data).to_dict() == {"x": [1, 2, 3]}
    for size in range(0, len(data), 4):
        with pytest.raises(tb.FormatError):
            tb.read_arrow(data[:size])


def test_the_whole_batches_of_a_cut_stream_can_be_kept():
    with pytest.warns(tb.TabularWarning, match="cut short"):
        frame = tb.read(ipc(pa.table({"x": [1, 2, 3]}), rows=1)[:-12], on_error="skip")
    assert frame.to_dict() == {"x": [1, 2]}


def test_a_second_stream_is_not_dropped_silently():
    with pytest.raises(tb.FormatError, match="more data after the end"):
        tb.read(ipc(pa.table({"x": [1]})) * 2)


@pytest.mark.parametrize("offsets", [[0, 9, 4], [0, 2, 4000], [-2, 2, 4]])
def test_bad_offsets_name_their_batch_and_column(each_decoder, offsets):
    data = ipc(pa.table({"s": ["a", "b", "cd", "ef"]}), pa.ipc.new_file, rows=2)
    data = data.replace(*(np.array(x, np.int32).tobytes() for x in ([0, 2, 4], offsets)))
    with pytest.raises(tb.FormatError, match="record batch 2") as caught:
        tb.read(data)
    assert caught.value.offset
    with pytest.warns(tb.TabularWarning):
        assert tb.read(data, on_error="skip").to_dict() == {"s": ["a", "b"]}


def test_dictionaries_may_be_replaced_within_a_stream():
    chunks = [pa.array(words).dictionary_encode() for words in (["a", "b"], ["b", "c", "b"])]
    frame = tb.read(ipc(pa.table({"s": pa.chunked_array(chunks)})))
    assert frame.to_dict() == {"s": ["a", "b", "b", "c", "b"]}


def test_a_union_fails_only_when_it_is_read():
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])
    data = ipc(pa.table({"a": [1], "u": union, "b": [2]}))
    assert tb.read(data, columns=["b", "a"]).to_dict() == {"b": [2], "a": [1]}
    with pytest.raises(tb.FormatError, match=r"column 'u'.*union"):
        tb.read(data)


def test_more_rows_than_memory_holds_are_refused():
    rows = pa.Array.from_buffers(pa.null(), 2**50, [None])
    with pytest.raises(tb.LimitError, match="memory"):
        tb.read(ipc(pa.table({"x": rows}), allow_64bit=True))


@pytest.mark.parametrize("compression", ["none", "lz4", "zstd"])
def test_polars_and_we_read_each_other(tmp_path, compression):
    data = {"s": ["a", None], "l": [[1], None]}
    tb.Frame(data).write(tmp_path / "ours.arrow", compression=compression)
    theirs = pl.read_ipc(tmp_path / "ours.arrow")
    assert theirs.to_dict(as_series=False) == data
    theirs.write_ipc(tmp_path / "theirs", compression=compression.replace("none", "uncompressed"))
    assert tb.read_arrow(tmp_path / "theirs").to_dict() == data
