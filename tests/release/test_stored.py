"""What a release stored opens whole, and what a later release stores is refused, not misread."""

import pickle
from pathlib import Path

import pytest

import tabular as tb
from tabular.column import arrow_types
from tabular.frame import pickling as frame_pickling
from tabular.tensors import pickling as tensor_pickling
from tabular_io.tensor_tables import metadata
from tests.release import contents

STORED = Path(__file__).with_name("stored") / "0.1"


def opened(path, read):
    return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else read(path)


def spelt(values):
    """Text tells apart what == does not: -0.0, NaN, a float from an integer, a decimal's scale."""
    return {name: repr(value) for name, value in values.items()}


def test_every_stored_file_is_opened_and_every_type_is_stored():
    assert {path.name for path in STORED.iterdir()} == {*contents.FRAMES, *contents.TENSOR_FILES}
    kinds = tb.Schema({name: name for name in contents.EVERY_TYPE}).values()
    for value in (getattr(tb, name) for name in tb.__all__):
        if isinstance(value, tb.DataType):
            assert value in kinds
        elif isinstance(value, type) and issubclass(value, tb.DataType):
            assert any(isinstance(kind, value) for kind in kinds)


@pytest.mark.parametrize("name", contents.FRAMES)
def test_a_frame_opens_whole(name):
    frame, expected = opened(STORED / name, tb.read), contents.FRAMES[name]
    assert frame.columns == [kind.name for kind in frame.dtypes] == list(expected)
    assert spelt(frame.to_dict()) == spelt(expected)
    assert spelt(frame.attrs) == spelt(contents.ATTRS)
    noted = {column: dict(frame[column].attrs) for column in expected if frame[column].attrs}
    assert noted == contents.COLUMN_ATTRS


@pytest.mark.parametrize("name", contents.TENSOR_FILES)
def test_tensors_open_whole(name):
    tensors, expected = opened(STORED / name, tb.load_tensors), contents.TENSOR_FILES[name]
    assert [tensor.dtype.name for tensor in tensors.values()] == list(tensors) == list(expected)
    found = {dtype: tensor.tolist() for dtype, tensor in tensors.items()}
    assert spelt(found) == spelt({dtype: [list(pair)] for dtype, pair in expected.items()})


@pytest.fixture(scope="module")
def from_a_later_release(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrow_types, "METADATA_VERSION", 99)
        for module in (metadata, frame_pickling, tensor_pickling):
            patch.setattr(module, "VERSION", 99)
        contents.write(folder := tmp_path_factory.mktemp("later"))
    return folder


# ONNX has every dtype, so its tensors need no metadata of ours.
@pytest.mark.parametrize(
    "name", sorted({*contents.FRAMES, *contents.TENSOR_FILES} - {"tensors.onnx"})
)
def test_a_newer_version_is_refused(name, from_a_later_release):
    read = tb.read if name in contents.FRAMES else lambda path: dict(tb.load_tensors(path))
    with pytest.raises(tb.FormatError, match=r"version 99.*upgrade tabular"):
        opened(from_a_later_release / name, read)
