import h5py
import numpy as np
import pytest
from scipy import sparse

import tabular as tb
from tests.thresholds import set_thresholds

DENSE = np.array([[0, 0, 0], [1, 0, 2], [0, 0, 0], [3, 4, 0]], np.float32)


def encoded(parent, name, encoding, **members):
    group = parent.create_group(name)
    group.attrs["encoding-type"] = encoding
    for member, values in members.items():
        group[member] = values
    return group


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "cells.h5ad", "w") as file:
        obs = encoded(file, "obs", "dataframe", _index=["a", "b", "c", "d"], old=[1, 0, -1, 1])
        encoded(obs, "type", "categorical", codes=[1, 0, -1, 1], categories=["B", "T"])
        encoded(obs, "n", "nullable-integer", values=[5, 0, 7, 8], mask=[False, True, False, False])
        obs["__categories/old"] = [0.5, 1.5]
        obs["old"].attrs["categories"] = obs["__categories/old"].ref
        for name, matrix in ("X", sparse.csr_array(DENSE)), ("layers/a", sparse.csc_array(DENSE)):
            parts = {part: getattr(matrix, part) for part in ("data", "indices", "indptr")}
            encoded(file, name, f"{matrix.format}_matrix", **parts).attrs["shape"] = DENSE.shape
    return tmp_path / "cells.h5ad"


def test_encoded_groups_are_columns(path):
    assert tb.read(path, key="obs").to_dict() == {
        "_index": ["a", "b", "c", "d"],
        "n": [5, None, 7, 8],
        "old": [1.5, 0.5, None, 1.5],
        "type": ["T", "B", None, "T"],
    }
    with pytest.raises(tb.SchemaError, match=r"3 tables.*'X', 'layers/a', 'obs'"):
        tb.read(path)


@pytest.mark.parametrize("key", ["X", "layers/a"])
def test_a_sparse_matrix_is_its_entries(path, key):
    set_thresholds(tensor_morsel_bytes=20)
    for frame in tb.read(path, key=key), tb.scan(path, key=key).collect():
        assert frame.columns == ["row", "column", "value"]
        assert sorted(frame.rows()) == [(1, 0, 1), (1, 2, 2), (3, 0, 3), (3, 1, 4)]


def test_asking_for_hdf5_gives_the_stored_datasets(path):
    assert tb.read_hdf5(path, key="X").columns == ["data", "indices"]
    assert tb.read_hdf5(path, key="obs")["old"].to_list() == [1, 0, -1, 1]
    assert tb.load_tensors(path)["obs/type/codes"].tolist() == [1, 0, -1, 1]


@pytest.mark.parametrize(
    ("key", "dataset"), [("obs", "obs/type/codes"), ("X", "X/indices"), ("X", "X/indptr")]
)
def test_an_index_out_of_range_is_damage(path, key, dataset):
    with h5py.File(path, "r+") as file:
        file[dataset][1] = 9
    with pytest.raises(tb.FormatError, match=dataset.removesuffix("/codes")):
        tb.read(path, key=key)
