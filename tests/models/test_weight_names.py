from functools import partial

import numpy as np
import onnx
import pytest

import tabular as tb

W = np.array([[1, 2], [3, 4]], np.float32)
GAIN = tb.tensor(W * 2)


@pytest.fixture
def export(tmp_path):
    def export(function):
        tb.export_onnx(function, W, path := tmp_path / "model.onnx", dynamic=True)
        onnx.checker.check_model(path)
        assert tb.load_model(path)(W).tolist() == function(tb.tensor(W)).tolist()
        return {k: x.tolist() for k, x in tb.load_tensors(path).items() if k[0] != "#"}

    return export


def test_weights_from_a_file_keep_their_names(export, tmp_path):
    tb.save_tensors({"fc.w": W, "fc.b": W[0]}, path := tmp_path / "a.safetensors")
    weights = tb.load_tensors(path)
    b = weights["fc.b"]
    found = export(lambda x: x @ weights["fc.w"].T @ weights["fc.w"].T + b[None])
    assert found == {"fc.w": W.tolist(), "fc.b": [1, 2]}


def test_weights_are_named_by_key_attribute_or_variable(export):
    class Model:
        def __init__(self):
            self.layers = [{"w": W + 1}]

        def __call__(self, x):
            return x @ self.layers[0]["w"] @ GAIN

    assert export(Model()) == {"layers.0.w": (W + 1).tolist(), "GAIN": (W * 2).tolist()}
    one, other = {"fc": {"w": tb.tensor(W)}}, {"fc": {"w": W + 1}}
    assert [*export(lambda x: x @ one["fc"]["w"].T @ other["fc"]["w"])] == ["fc.w", "other.fc.w"]
    assert [*export(partial(lambda output, x: x @ output, W))] == ["output_2"]
