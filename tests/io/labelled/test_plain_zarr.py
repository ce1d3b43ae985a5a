import numpy as np
import pytest
import zarr

import tabular as tb
from tests.io.labelled.support import load, save, weather

IMAGES = np.arange(12).reshape(3, 2, 2)


@pytest.mark.parametrize("version", [2, 3])
def test_arrays_without_dimensions_have_a_row_for_each_first_index(version):
    zarr.save_array("one.zarr", IMAGES, zarr_format=version)
    assert tb.read("one.zarr").to_dict() == {"one": IMAGES.tolist()}
    arrays = {"image": IMAGES, "label": np.arange(3), "gain": np.ones(2)}
    zarr.save_group("all.zarr", zarr_format=version, **arrays)
    frame = tb.read("all.zarr")
    assert frame.to_dict() == {"image": IMAGES.tolist(), "label": [0, 1, 2]}
    assert frame.attrs["gain"].tolist() == [1, 1]
    assert tb.read("all.zarr", key="gain").to_dict() == {"gain": [1, 1]}


def test_one_variable_of_a_dataset_is_still_decoded():
    expected = load(path := save(weather(), "three.zarr")).t2m
    for frame in tb.read(path, key="t2m"), tb.read(f"{path}/t2m"):
        np.testing.assert_array_equal(frame["t2m"].to_numpy(), expected)


def test_the_default_fill_value_is_no_missing_label():
    group = zarr.create_group("a.zarr", zarr_format=2)
    names = {"_ARRAY_DIMENSIONS": ["lat"]}
    group.create_array("lat", data=np.array([-1.0, 0, 1]), fill_value=0, attributes=names)
    assert tb.read("a.zarr")["lat"].to_list() == [-1, 0, 1]


def test_anndata_is_refused_by_name():
    marks = {"encoding-type": "anndata", "encoding-version": "0.1.0"}
    zarr.create_group("a.zarr", attributes=marks).create_array("X", data=IMAGES[0])
    with pytest.raises(tb.FormatError, match="AnnData"):
        tb.read("a.zarr")
