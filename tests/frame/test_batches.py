import datetime as dt
import sys

import numpy as np
import pytest

import tabular as tb
from tabular import dtypes
from tabular.devices.pool import using_threads

ROWS = 103


@pytest.fixture(params=["frame", "scan"])
def rows(request, tmp_path):
    frame = tb.Frame({"id": np.arange(ROWS), "twice": 2 * np.arange(ROWS)})
    if request.param == "frame":
        return frame
    for part, (start, stop) in enumerate([(0, 40), (40, 41), (41, ROWS)]):
        frame[start:stop].write(tmp_path / f"{part}.arrow")
    return tb.scan(tmp_path / "*.arrow")


def ids(batches):
    return [int(value) for batch in batches for value in batch["id"]]


def test_batches_keep_the_order_and_have_one_size(rows):
    assert [len(batch["id"]) for batch in rows.batches(25)] == [25, 25, 25, 25, 3]
    assert ids(rows.batches(25)) == list(range(ROWS))
    assert ids(rows.batches(25, drop_last=True)) == list(range(100))
    assert list(rows.head(0).batches(4, shuffle=True)) == []


def test_a_seed_decides_the_shuffle(rows):
    def order(seed):
        return ids(rows.batches(8, shuffle=True, seed=seed, buffer_rows=20))

    first = order(1)
    with using_threads(3):
        assert order(1) == first
    assert sorted(first) == list(range(ROWS)) != first != order(2)
    assert order(None) != order(None)
    assert all((b["twice"] == 2 * b["id"]).all() for b in rows.batches(8, shuffle=True))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("world", [2, 4, 13])
def test_shards_hold_every_row_once(rows, world, shuffle):
    def shards(**options):
        options |= {"shuffle": shuffle, "seed": 5, "buffer_rows": 9}
        return [ids(rows.batches(2, shard=(rank, world), **options)) for rank in range(world)]

    assert sorted(np.concatenate(shards())) == list(range(ROWS))
    whole = shards(drop_last=True)
    assert {len(shard) for shard in whole} == {ROWS // (2 * world) * 2}
    assert len(set(np.concatenate(whole))) == sum(map(len, whole))


def test_shards_that_could_overlap_are_refused():
    frame = tb.Frame({"id": [1, 2]})
    with pytest.raises(tb.SchemaError, match="seed"):
        frame.batches(1, shuffle=True, shard=(0, 2))
    with pytest.raises(tb.SchemaError, match="maintain_order"):
        frame.lazy().group_by("id").agg(n=tb.col("id").count()).batches(1, shard=(0, 2))


def test_a_query_is_read_only_as_far_as_it_is_used():
    seen = []
    counted = tb.concat([tb.Frame({"id": [part]}).lazy() for part in range(50)]).map_batches(
        lambda frame: seen.append(1) or frame, streamable=True
    )
    with using_threads(2):
        assert next(counted.batches(2, prefetch=0))["id"].tolist() == [0, 1]
    assert len(seen) < 10


def every_dtype():
    values = np.array([[0, 1], [1, 1], [1, 0]])
    return tb.Frame({dtype.name: values.astype(dtype.numpy) for dtype in dtypes.DTYPES})


def test_dtypes_are_exact_and_writing_leaves_the_frame_alone():
    frame = every_dtype()
    for name, array in next(frame.batches(3)).items():
        assert (array.dtype.name, array.shape) == (name, (3, 2))
        array[...] = 0
    assert all(column.to_numpy().any() for column in frame)


def test_torch_gets_exact_dtypes():
    torch = pytest.importorskip("torch")
    frame = every_dtype().with_columns(text=tb.lit("é"))
    batch = next(frame.batches(3, framework="torch"))
    assert batch.pop("text") == ["é"] * 3
    for name, tensor in batch.items():
        assert tensor.dtype is getattr(torch, name)
        assert tensor.tolist() == [[0, 1], [1, 1], [1, 0]]
        tensor.zero_()
        assert frame[name].to_numpy().any()


def test_lists_are_padded_and_masked():
    frame = tb.Frame(
        {"ids": [[9], [1, 2], [], [3]], "words": [[], ["a"], ["b", "c"], []]},
        {"ids": tb.List(tb.int16)},
    )[1:]
    first, last = frame.batches(2, pad={"ids": -1, "words": ""})
    assert (first["ids"].tolist(), first["ids"].dtype) == ([[1, 2], [-1, -1]], np.int16)
    assert first["ids_mask"].tolist() == [[True, True], [False, False]]
    assert first["words"].tolist() == [["a", ""], ["b", "c"]]
    assert (last["ids"].tolist(), last["words"].shape) == ([[3]], (1, 0))
    cells = tb.Frame({"x": [[[1, 2]], []]}, {"x": "list<float32[2]>"})
    assert next(cells.batches(2, pad=7))["x"].tolist() == [[[1, 2]], [[7, 7]]]


@pytest.mark.parametrize("values", [[1, None], ["a", None], [[1], None], [[1, None]]])
def test_a_null_is_an_error(values):
    with pytest.raises(tb.ComputeError, match="'x' has a null"):
        list(tb.Frame({"x": values}).batches(2, pad=0))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"x": [[1]]}, {}, "pad=0"),
        ({"x": [[1]]}, {"pad": 0.5}, "cannot be padded with 0.5"),
        ({"x": [[1]]}, {"pad": 2**63}, "cannot be padded"),
        ({"x": [[1]]}, {"pad": "0"}, "cannot be padded"),
        ({"x": [[1]]}, {"pad": {"y": 0}}, "no column 'y'"),
        ({"x": [[1]], "x_mask": [1]}, {"pad": 0}, "would replace"),
        ({"x": [{"a": 1}]}, {}, "cannot hold"),
        ({"x": [dt.date.min]}, {"framework": "torch"}, "torch batch cannot hold"),
        ({"x": [1]}, {"framework": "pytorch"}, "did you mean 'torch'"),
        ({"x": [1]}, {"shard": (2, 2)}, "rank < world"),
        ({"x": [1]}, {"size": 0}, "from 1 up"),
    ],
)
def test_a_bad_request_fails_at_once(data, options, message):
    with pytest.raises(tb.SchemaError, match=message):
        tb.Frame(data).batches(**{"size": 1, **options})


def test_a_missing_framework_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(tb.TabularError, match="pip install tensorflow"):
        tb.Frame({"x": [1]}).batches(1, framework="tensorflow")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forking_data_loader_sees_every_row_once(rows):
    data = pytest.importorskip("torch.utils.data")

    class Rows(data.IterableDataset):
        def __iter__(self):
            worker = data.get_worker_info()
            shard = worker.id, worker.num_workers
            return rows.batches(16, shuffle=True, seed=0, shard=shard, framework="torch")

    assert len(ids(rows.batches(16, shuffle=True))) == ROWS  # the threads exist before the fork
    loader = data.DataLoader(
        Rows(), batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=120
    )
    assert sorted(ids(loader)) == list(range(ROWS))
