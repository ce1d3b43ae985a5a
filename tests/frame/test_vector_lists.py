import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tabular as tb
from tests.thresholds import small, using_thresholds

VECTORS = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_tensors_are_written_as_plain_lists_and_come_back(tmp_path, suffix):
    frame = tb.Frame(
        {
            "v": VECTORS,
            "grid": VECTORS.reshape(6, 2, 2),
            "half": VECTORS.astype(tb.bfloat16.numpy),
            "some": [[1, 2], None] * 3,
        },
        {"some": "int64[2]"},
    ).with_columns(inner=tb.struct("v"))
    frame.write(path := tmp_path / f"a.{suffix}", tensors_as_lists=True)
    table = pq.read_table(path) if suffix == "parquet" else pa.ipc.open_file(path).read_all()
    assert "extension" not in str(table.schema)
    assert table.schema.field("v").type.list_size == 4
    assert table["grid"].to_pylist() == VECTORS.tolist()
    for sizes in {}, small("parquet_least", "arrow_least_ranged"):
        with using_thresholds(**sizes):
            for found in tb.read(path), tb.scan(path).collect():
                assert (found.schema, found.to_dict()) == (frame.schema, frame.to_dict())


@pytest.mark.parametrize("kind", [pl.List(pl.Float32), pl.Array(pl.Float32, 4)])
def test_lists_as_polars_writes_them_are_vectors(tmp_path, kind):
    rows = [None, *VECTORS.tolist()]
    pl.DataFrame({"v": pl.Series(rows, dtype=kind)}).write_parquet(path := tmp_path / "a.parquet")
    tensors, v = tb.Frame({"v": rows}, {"v": "float32[4]"}), tb.col("v").tensor
    terms = {
        "norm": v.norm(),
        "cosine": v.cosine(VECTORS[0]),
        "softmax": v.softmax(),
        "last": v[-1],
        "square": v.reshape(2, 2),
    }
    for lists in tb.read(path).lazy(), tb.scan(path):
        assert lists.select(**terms).collect().to_dict() == tensors.select(**terms).to_dict()
        assert lists.nearest("v", VECTORS[:2], 2).collect().to_dict() == (
            tensors.nearest("v", VECTORS[:2], 2).to_dict()
        )
    schema = lists.select(**terms).schema
    assert (schema["softmax"].name, schema["square"].name) == ("list<float32>", "float32[2, 2]")
    assert lists.head(1).select(v.norm()).collect().rows() == [(None,)]
    norms = tb.sql(f"select norm(v) from '{path}'").collect().rows()
    assert norms == tensors.select(v.norm()).rows()


def test_each_list_has_its_own_length():
    frame = tb.Frame({"v": [[3.0, 4.0], None, [1.0, 2.0, 2.0], [0.0, 1.0]]})
    v, is_pair = tb.col("v").tensor, tb.col("v").list.len() == 2
    assert frame.select(a=v.norm(), b=v.flip()).to_dict() == {
        "a": [5, None, 3, 1],
        "b": [[4, 3], None, [2, 2, 1], [1, 0]],
    }
    with pytest.raises(tb.ComputeError, match=r"length of \[1.0, 2.0, 2.0\] does not fit"):
        frame.select(cosine := v.cosine(np.array([0.0, 1.0])))
    assert frame.select(c=tb.when(is_pair).then(cosine))["c"].to_list() == [0.8, None, None, 1]
    assert frame.filter(is_pair & (cosine > 0.9)).rows() == [([0, 1],)]


def test_a_list_that_is_no_vector_is_an_error_that_shows_it():
    frame = tb.Frame({"v": [None, [1.0, 2.0], [3.0, 4.0, 5.0]]})
    with pytest.raises(tb.ComputeError, match="row 2 of 'v' has 3 items, not 2"):
        frame.lazy().nearest("v", [1, 0]).collect()
    with pytest.raises(tb.ComputeError, match=r"a list has a null.*\[1.0, "):
        tb.Frame({"v": [[1.0, None]]}).select(tb.col("v").tensor.norm())
    with pytest.raises(tb.ComputeError, match="row 0 of 'v' has a null"):
        tb.Frame({"v": [[1.0, None]]}).nearest("v", [1, 0])
    with pytest.raises(tb.ComputeError, match="out of range"):
        frame.head(2).select(tb.col("v").tensor[5])
