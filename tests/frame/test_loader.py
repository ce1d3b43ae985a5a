import _thread
import gc
import json
import shutil
import subprocess
import sys
import threading
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import tabular as tb
from tabular import col
from tabular.devices.pool import prefetch, using_threads
from tabular.formats.scan.schema_merge import Conformer
from tabular.frame.loader import row_ranges, sampler
from tests.thresholds import set_thresholds, small

ROWS = 401
FRAME = tb.Frame({"id": np.arange(ROWS), "label": np.arange(ROWS) * 8 // ROWS})


def ids(batches):
    return [int(value) for batch in batches for value in batch["id"]]


def shards(folder, suffix="arrow", count=8):
    folder.mkdir(exist_ok=True)
    FRAME.write(folder / f"part.{suffix}", shards=count)
    return tb.scan(folder / "part*")


@pytest.fixture
def small_ranges(monkeypatch):
    """Several ranges in a file, blocks in a range, and groups of ranges."""
    monkeypatch.setattr(row_ranges, "_RECORD_RANGE_BYTES", 300)
    for name, size in {"MORSEL_BYTES": 100, "BLOCKS_BYTES": 500, "OPEN_LARGE_RANGES": 3}.items():
        monkeypatch.setattr(sampler, f"_{name}", size)


@pytest.fixture
def read(monkeypatch):
    """The rows that are read from files, by their columns."""
    counts, conform = Counter(), Conformer.conformed

    def counted(self, batch, *rest):
        counts[tuple(batch.columns)] += len(batch)
        return conform(self, batch, *rest)

    monkeypatch.setattr(Conformer, "conformed", counted)
    return counts


def test_a_frame_keeps_the_released_order():
    frame = FRAME.head(10)
    assert ids(frame.batches(4, shuffle=True, seed=0)) == [4, 6, 2, 7, 3, 5, 9, 0, 8, 1]
    assert ids(frame.lazy().batches(4, shuffle=True, seed=0, shard=(1, 3))) == [6, 3, 0]
    assert ids(frame.batches(3, shuffle=True, seed=0, shard=(0, 3), drop_last=True)) == [4, 7, 9]
    assert ids(frame.batches(4, shard=(1, 3))) == [1, 4, 7]
    assert ids(frame.batches(4, shuffle=True, seed=0, epoch=1))[:4] != [4, 6, 2, 7]


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl.gz", "tfrecord"])
def test_shards_sorted_by_class_are_mixed_from_the_start(tmp_path, suffix):
    rows = shards(tmp_path, suffix)
    batches = list(rows.batches(32, shuffle=True, seed=0, buffer_rows=32))
    assert all(len(set(batch["label"])) >= 6 for batch in batches[:10])
    assert sorted(ids(batches)) == list(range(ROWS))
    parts = [rows.batches(32, shuffle=True, seed=k, shard=(k, 3)) for k in range(3)]
    assert sorted(x for part in parts for x in ids(part)) == list(range(ROWS))


def test_the_order_does_not_depend_on_threads_or_on_how_a_file_is_split(tmp_path, small_ranges):
    def order(**options):
        rows = tb.scan(tmp_path / "part*")
        return ids(rows.batches(8, shuffle=True, shard=(1, 2), buffer_rows=20, **options))

    shards(tmp_path, "jsonl", 2)
    with using_threads(1):
        first = order(seed=1, prefetch=0)
    set_thresholds(**small("json_split", "json_read"))
    shards(tmp_path, "jsonl", 2)
    with using_threads(3):
        assert order(seed=1) == first
    assert order(seed=2) != first and sorted(order(seed=2)) == sorted(first)
    assert sorted(order(seed=1, epoch=1)) != sorted(first)


def same(column):
    return column.map_batches(lambda x: x, tb.int64)


QUERIES = {
    "plain": lambda t: t,
    "filter": lambda t: t.filter(col("id") % 3 > 0, col("label") != 2),
    "late filter": lambda t: t.with_columns(same(col("id"))).filter(col("id") % 3 > 0),
    "union": lambda t: tb.concat([t.filter(col("id") > 99), FRAME.head(50).lazy()]),
    "explode": lambda t: t.select(id=tb.concat_list("id", -1 - col("id"))).explode("id"),
    "index": lambda t: t.with_row_index("n", 5).select(id=col("id") + col("n")),
    "blocking": lambda t: t.unique("id").select(same(col("id"))),
    "frame": lambda t: FRAME,
}


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", QUERIES)
def test_ranks_get_every_row_once_and_as_many_batches(tmp_path, small_ranges, name, shuffle):
    query = QUERIES[name](shards(tmp_path, count=4))
    expected = sorted(query.lazy().collect()["id"])
    size = len(expected) // 3  # so that a rank with one row more has one batch more

    def ranks(**options):
        options |= {"shuffle": shuffle, "seed": 5, "buffer_rows": 90}
        return [list(query.batches(size, shard=(k, 3), **options)) for k in range(3)]

    for batches in ranks(), (even := ranks(even=True)):
        assert sorted(x for rank in batches for x in ids(rank)) == expected
    assert {len(rank) for rank in even} == {1 + bool(len(expected) % 3)}
    whole = ranks(drop_last=True)
    assert [[len(batch["id"]) for batch in rank] for rank in whole] == [[size]] * 3
    assert len({x for rank in whole for x in ids(rank)}) == 3 * size


def test_ranks_that_cannot_be_even_all_say_so():
    for rank in range(2):
        with pytest.raises(tb.ComputeError, match="drop_last=True"):
            list(FRAME.head(3).batches(1, shard=(rank, 2), even=True))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_rank_reads_and_decodes_only_its_share(tmp_path, read, shuffle):
    decoded = []
    rows = shards(tmp_path).with_columns(
        col("id").map_elements(lambda x: decoded.append(x) or x, int)
    )
    own = ids(rows.batches(8, shuffle=shuffle, shard=(1, 4)))
    assert sorted(decoded) == sorted(own) and len(own) == 100
    assert read["id", "label"] <= 151
    read.clear()
    list(rows.filter(col("label") % 8 < 8).batches(8, shuffle=shuffle, shard=(1, 4), even=True))
    assert read["id", "label"] <= 151 and read["label",] >= ROWS


def test_rows_are_decoded_after_the_shuffle_and_a_few_at_a_time(tmp_path):
    decoded = []
    image = col("id").map_elements(
        lambda x: decoded.append(x) or np.zeros(1 << 17), "float64[131072]"
    )
    with using_threads(2):
        batches = shards(tmp_path).select("id", image=image).batches(2, shuffle=True)
        assert set(ids([next(batches)])) <= set(decoded)
        batches.close()
    assert len(decoded) < 40


@pytest.mark.parametrize(("shuffle", "shard"), [(False, (0, 1)), (False, (1, 2)), (True, (1, 2))])
@pytest.mark.parametrize("name", QUERIES)
def test_a_pass_resumes_where_it_stopped(tmp_path, small_ranges, name, shuffle, shard):
    query = QUERIES[name](shards(tmp_path, count=4))
    options = {"shuffle": shuffle, "seed": 3, "shard": shard, "buffer_rows": 60, "even": True}
    batches = query.batches(35, **options)
    states, given = [batches.state()], []
    for batch in batches:
        given.append(ids([batch]))
        states.append(json.loads(json.dumps(batches.state())))
    for k in 0, len(given) // 2, len(given) - 1, len(given):
        resumed = query.batches(35, resume=states[k], **options)
        assert [ids([batch]) for batch in resumed] == given[k:]
        assert resumed.state() == states[-1]


@pytest.mark.parametrize("shuffle", [False, True])
def test_resuming_skips_what_was_given(tmp_path, small_ranges, read, shuffle):
    decoded = []
    rows = shards(tmp_path).select(col("id").map_elements(lambda x: decoded.append(x) or x, int))
    batches = rows.batches(10, shuffle=shuffle, buffer_rows=20)
    given = ids(islice(batches, 36))
    batches.close()
    read.clear(), decoded.clear()
    rest = ids(rows.batches(10, shuffle=shuffle, buffer_rows=20, resume=batches.state()))
    assert sorted(given + rest) == list(range(ROWS))
    assert sorted(decoded) == sorted(rest) and read["id",] <= 151


def test_a_state_fits_only_its_own_data_and_settings(tmp_path):
    rows = shards(tmp_path / "a")
    state = rows.batches(8, seed=1).state()
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert len(ids(tb.scan(tmp_path / "b/*").batches(8, resume=state))) == ROWS
    FRAME.with_columns(col("id") + 1).write(tmp_path / "b/part.arrow", shards=8)
    for other in tb.scan(tmp_path / "b/*"), rows.filter(col("id") > 0), FRAME:
        with pytest.raises(tb.SchemaError, match="the data or the query has changed"):
            other.batches(8, resume=state)
    with pytest.raises(tb.SchemaError, match="the data or the query has changed"):
        FRAME.reverse().batches(8, resume=FRAME.batches(8).state())
    with pytest.raises(tb.SchemaError, match="saved with epoch=0, and this pass has epoch=1"):
        rows.batches(8, epoch=1, resume=state)
    with pytest.raises(tb.SchemaError, match=r"what state\(\) gave"):
        rows.batches(8, resume={})
    with pytest.raises(tb.SchemaError, match="maintain_order"):
        rows.group_by("id").len().batches(8).state()


def test_a_state_knows_long_constants_and_the_packed_length():
    rows = tb.Frame({"t": ["a"], "ids": [[1]]}).lazy()
    queries = [
        *(rows.filter(col("t").is_in([*map(str, range(k, k + 99))])) for k in (0, 1)),
        *(rows.filter(col("t") != letter * 99) for letter in "ab"),
        *(rows.pack_sequences("ids", n, separator=x) for n, x in [(4, None), (8, None), (8, 0)]),
    ]
    assert len({query.batches(1, pad=0).state()["data"] for query in queries}) == len(queries)


@pytest.mark.parametrize("clause", ["order by random()", "where random() < 0.5"])
def test_ranks_cannot_share_rows_that_each_draws_for_itself(clause):
    with pytest.raises(tb.SchemaError, match="shards would overlap"):
        tb.sql(f"select id from range(9) t(id) {clause}").batches(2, shard=(0, 2))


def test_the_buffer_of_a_stream_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(sampler, "_BUFFER_BYTES", 0)
    rows = FRAME.with_columns(text=tb.lit("x" * 10_000)).lazy().slice(1, 300)
    order = ids(rows.batches(10, shuffle=True, seed=0, buffer_rows=100))
    assert sorted(order[:10]) == list(range(1, 11)) and sorted(order) == list(range(1, 301))


def test_skipped_records_are_left_out_of_every_rank(tmp_path):
    for k in range(2):
        (tmp_path / f"{k}.jsonl").write_text(f'{{"id": {k}}}\nbad\n{{"id": {k + 2}}}\n')
    rows = tb.scan(tmp_path / "*.jsonl", on_error="skip")
    with pytest.warns(tb.TabularWarning, match="skipped 2"):
        parts = [ids(rows.batches(1, shuffle=True, shard=(k, 2))) for k in range(2)]
    assert sorted(parts[0] + parts[1]) == [0, 1, 2, 3]


def test_lines_and_whole_files_are_shared_out(tmp_path):
    for k in range(5):
        (tmp_path / f"{k}.txt").write_text(f"{k}\n{k + 5}\n")
    lines = tb.scan(tmp_path, format="lines").select(id=col("line").cast(int))
    files = tb.scan(tmp_path, format="files").filter(~col("path").str.ends_with("3.txt"))
    files = files.select(id=col("bytes").map_elements(lambda data: int(data[:1]), int))
    for rows, expected in (lines, list(range(10))), (files, [0, 1, 2, 4]):
        parts = [rows.batches(2, shuffle=True, shard=(k, 2), even=True) for k in range(2)]
        assert sorted(ids(parts[0]) + ids(parts[1])) == expected
        assert parts[0].state()["position"]


def prefetchers():
    return [x for x in threading.enumerate() if x.name == "tabular-prefetch"]


def test_prefetching_runs_ahead_and_stops_with_its_iterator(tmp_path):
    reached, before = threading.Event(), prefetchers()
    watch = col("id").map_elements(lambda x: reached.set() or x if x == 300 else x, int)
    with using_threads(1):
        batches = FRAME.lazy().select(watch).batches(256)
        next(batches)
        assert reached.wait(60)
    batches.close()
    batches = shards(tmp_path).batches(2, shuffle=True, buffer_rows=8)
    next(batches)
    assert len(prefetchers()) == len(before) + 2
    del batches
    assert prefetchers() == before


def test_the_garbage_collector_may_end_a_pass_on_a_thread_that_works_for_it():
    def collect_when_dropped():
        threading.current_thread().name = "tabular-1"
        dropped.wait(60)
        gc.collect()

    def items():
        yield 0
        worker.join()

    dropped, worker = threading.Event(), threading.Thread(target=collect_when_dropped, daemon=True)
    worker.start()
    cycle = [prefetch(items(), 2)]
    cycle.append(cycle)
    assert next(cycle[0]) == 0
    del cycle
    dropped.set()
    for thread in worker, *prefetchers():
        thread.join(20)
        assert not thread.is_alive()


def test_ctrl_c_stops_the_work():
    seen, before = [], prefetchers()

    def slow(x):
        seen.append(x)
        if x == 0:
            _thread.interrupt_main()
        threading.Event().wait(0.05)
        return x

    batches = FRAME.lazy().select(col("id").map_elements(slow, int)).batches(ROWS)
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert prefetchers() == before and len(seen) < ROWS
    assert batches.state()["position"] == 0


def test_a_program_may_exit_in_the_middle_of_a_pass():
    program = "import tabular as tb; b = tb.Frame({'x': range(99)}).batches(1); next(b)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


def test_lists_are_padded_to_a_fixed_length():
    frame = tb.Frame({"a": [[1], [2, 3, 4]], "b": [[5], []]})
    batch = next(frame.batches(2, pad=0, pad_to={"a": 4}))
    assert (batch["a"].tolist(), batch["b"].shape) == ([[1, 0, 0, 0], [2, 3, 4, 0]], (2, 1))
    batch = next(frame.batches(2, pad=0, pad_to=2, truncate=True))
    assert (batch["a"].tolist(), batch["b"].tolist()) == ([[1, 0], [2, 3]], [[5, 0], [0, 0]])
    assert batch["a_mask"].tolist() == [[True, False], [True, True]]
    with pytest.raises(tb.ComputeError, match=r"'a' has a list of 3 items.*truncate=True"):
        next(frame.batches(2, pad=0, pad_to=2))
    with pytest.raises(tb.SchemaError, match="give pad_to="):
        frame.batches(2, pad=0, truncate=True)
