import io
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tabular as tb

MODEL = Path(__file__).with_name("model.keras")
#: Keras's own path of each weight that we name otherwise.
PATHS = {
    **{
        f"attend/{ours}_dense/{weight}": f"attend/{theirs}/{weight}"
        for ours, theirs in [
            *((x, x) for x in ("query", "key", "value")),
            ("output", "attention_output"),
        ]
        for weight in ("kernel", "bias")
    },
    **{
        f"both/{way}_layer/cell/{weight}": f"both/{way}_lstm/lstm_cell/{weight}"
        for way in ("forward", "backward")
        for weight in ("kernel", "recurrent_kernel", "bias")
    },
}


def test_weights_have_their_layers_names():
    tensors, expected = tb.load_tensors(MODEL), np.load(MODEL.with_name("weights.npz"))
    assert sorted(PATHS.get(name, name) for name in tensors) == sorted(expected)
    for name, tensor in tensors.items():
        assert tensor.tolist() == expected[PATHS.get(name, name)].tolist(), name
    assert tensors["hidden/kernel"].dtype is tb.bfloat16
    assert tensors.attrs["config"]["class_name"] == "Functional"
    assert tb.read(MODEL.read_bytes(), columns=["name"])["name"].to_list() == list(tensors)


def test_an_archive_with_no_weights_is_refused():
    with zipfile.ZipFile(MODEL) as old, zipfile.ZipFile(new := io.BytesIO(), "w") as archive:
        for name in "metadata.json", "config.json":
            archive.writestr(name, old.read(name))
    with pytest.raises(tb.FormatError, match=r"has no model\.weights\.h5"):
        tb.load_tensors(new.getvalue())
