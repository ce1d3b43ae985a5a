import gzip

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tabular as tb
from tests.io.tensor_tables.support import every_dtype, is_refused, mutations
from tests.thresholds import set_thresholds

FLOAT = TensorProto.FLOAT
WEIGHT = np.arange(4096, dtype=np.float32).reshape(64, 64)


def tensor(name, values, dtype=np.float32):
    return numpy_helper.from_array(np.array(values, dtype), name)


def constant(name, **value):
    return helper.make_node("Constant", [], [name], **value)


def model_of(nodes=(), initializers=(), inputs=(), outputs=(), **graph):
    graph = helper.make_graph(nodes, "g", inputs, outputs, initializers, **graph)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def linear():
    nodes = [
        helper.make_node("Gemm", ["x", "w"], ["h"], name="fc", alpha=1.0),
        helper.make_node("Add", ["h", "b"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, FLOAT, ["batch", 64]) for name in "xy")
    return model_of(nodes, [tensor("b", [0.5] * 64), tensor("w", WEIGHT)], [x], [y])


def everywhere():
    """A model with a tensor in every kind of place."""

    def branch(value):
        nodes = [
            constant("c", value=tensor("", [value])),
            helper.make_node("Neg", ["outer"], ["o"]),
        ]
        return helper.make_graph(nodes, "b", [], [], [tensor(f"only{value}", [value])])

    def sparse(name, indices):
        return helper.make_sparse_tensor(
            tensor(name, [7, 8]), tensor("", indices, np.int64), [2, 2]
        )

    nodes = [
        constant("c", value=tensor("ignored", [3])),
        constant("f", value_float=0.5),
        constant("fs", value_floats=[1.0, 2.0]),
        constant("i", value_int=4),
        constant("is", value_ints=[5, 6]),
        constant("s", value_string="é"),
        constant("ss", value_strings=["a", "b"]),
        constant("sv", sparse_value=sparse("", [[0, 0], [1, 0]])),
        helper.make_node("If", ["q"], ["r"], "if", then_branch=branch(1), else_branch=branch(2)),
    ]
    four_bits = tensor("int4", [-8, 7, 1], ml_dtypes.int4)
    model = model_of(
        nodes, [tensor("outer", [9]), four_bits], sparse_initializer=[sparse("sp", [1, 3])]
    )
    model.functions.append(
        helper.make_function("my", "Scale", [], [], [constant("c", value_int=2)], [])
    )
    return model


EVERYWHERE = {
    "outer": [9],
    "int4": [-8, 7, 1],
    "sp": [[0, 7], [0, 8]],
    "c": [3],
    "f": 0.5,
    "fs": [1, 2],
    "i": 4,
    "is": [5, 6],
    "sv": [[7, 0], [8, 0]],
    "only2": [2],
    "if/else_branch/c": [2],
    "only1": [1],
    "if/then_branch/c": [1],
    "Scale/c": 2,
}


def saved(path, model, external=None):
    options = {"save_as_external_data": True, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, path, **(options | {"location": external} if external else {}))
    return path


def values(path, **options):
    return {name: x.numpy().tolist() for name, x in tb.load_tensors(path, **options).items()}


def pointing_at(path, location, **place):
    model = linear()
    onnx.external_data_helper.set_external_data(model.graph.initializer[1], location, **place)
    model.graph.initializer[1].ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    return path


def test_tensors_are_found_wherever_they_are(tmp_path):
    path = saved(tmp_path / "m.onnx", everywhere())
    assert values(path) == EVERYWHERE
    listed = {row["name"]: row for row in tb.read(path).to_dicts()}
    assert (listed["int4"]["dtype"], listed["outer"]["node"]) == ("int8", "Neg_1")
    assert (listed["ss"]["dtype"], listed["ss"]["min"]) == ("string", None)
    assert tb.read(path, key="ss").to_dict() == {"ss": ["a", "b"]}


def test_values_in_the_typed_fields(tmp_path):
    arrays = {x.name: np.array([0, 1, 1], x.numpy) for x in tb.dtypes.DTYPES}
    kinds = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in arrays.items()}
    protos = [helper.make_tensor(name, kinds[name], [3], x) for name, x in arrays.items()]
    protos.append(helper.make_tensor("long", FLOAT, [64, 64], WEIGHT))
    found = tb.load_tensors(saved(tmp_path / "m.onnx", model_of([], protos)))
    for name, array in {**arrays, "long": WEIGHT}.items():
        assert found[name].numpy().tobytes() == array.tobytes()


@pytest.mark.parametrize("external", [None, "data.bin"])
@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "float4_e2m1fn", "float8_e4m3fnuz"])
def test_large_narrow_tensors_are_widened(tmp_path, name, external):
    numbers = [0, 1, 1] * 7001
    model = model_of([], [tensor("w", numbers, getattr(ml_dtypes, name))])
    assert values(saved(tmp_path / "m.onnx", model, external)) == {"w": numbers}


def test_the_graph_tables(tmp_path):
    path = saved(tmp_path / "m.onnx", linear())
    assert tb.read(path, key="nodes").rows() == [
        ("fc", "Gemm", "", ["x", "w"], ["h"], [("alpha", "1.0")], None),
        ("Add_1", "Add", "", ["h", "b"], ["y"], [], None),
    ]
    assert tb.read(path, key="inputs").rows() == [("x", "float32", [None, 64], ["batch", None])]
    assert tb.read(path, key="outputs")["name"].to_list() == ["y"]
    assert tb.read(path, columns=["name", "node"]).rows() == [("b", "Add_1"), ("w", "fc")]
    assert tb.read(path).attrs["opsets"] == {"ai.onnx": 21}
    nested = tb.read(saved(path, everywhere()), key="nodes")
    assert set(nested["graph"]) == {None, "if/then_branch", "if/else_branch", "Scale"}


def test_external_data_is_kept_to_the_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (outside := tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    (folder / "link.bin").symlink_to(outside)
    for location in ["../w.bin", str(outside), "link.bin"]:
        path = pointing_at(folder / "m.onnx", location)
        with pytest.raises(tb.FormatError, match=r"(?s)outside.*allow_external"):
            values(path)
        assert values(path, allow_external=True)["w"] == WEIGHT.tolist()
        assert len(tb.read(path, key="nodes")) == 2
    (packed := tmp_path / "m.onnx.gz").write_bytes(
        gzip.compress(pointing_at(path, "w.bin").read_bytes())
    )
    assert values(packed)["w"] == WEIGHT.tolist()
    with pytest.raises(tb.FormatError, match="local file"):
        values(path.read_bytes())


def test_a_cache_that_links_each_file_to_a_blob_store_opens(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshots" / "main").mkdir(parents=True)
    (blobs / "1f").write_bytes(WEIGHT.tobytes())
    (model := snapshot / "m.onnx").symlink_to(pointing_at(blobs / "2e", "w.bin"))
    (snapshot / "w.bin").symlink_to("../../blobs/1f")
    assert values(model)["w"] == WEIGHT.tolist()
    (private := tmp_path / "private").mkdir()
    (private / "key").write_bytes(WEIGHT.tobytes())
    (snapshot / "w.bin").unlink()
    (snapshot / "w.bin").symlink_to(private / "key")
    with pytest.raises(tb.FormatError, match="outside"):
        values(model)


@pytest.mark.parametrize(
    ("location", "place", "message"),
    [
        ("gone.bin", {}, "missing"),
        (".", {}, "missing"),
        ("w.bin", {"offset": 8}, "cut short"),
        ("w.bin", {"length": 8}, "do not make"),
    ],
)
def test_external_data_that_is_not_there(tmp_path, location, place, message):
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    with pytest.raises(tb.FormatError, match=message):
        values(pointing_at(tmp_path / "m.onnx", location, **place))


def test_every_cut_is_refused(tmp_path):
    data = model_of([constant("c", value_int=1)], [tensor("w", [1])]).SerializeToString()
    for size in range(len(data)):
        (path := tmp_path / "m.onnx").write_bytes(data[:size])
        with pytest.raises(tb.FormatError):
            tb.load_tensors(path, format="onnx")


def test_mutated_models_give_a_result_or_our_error(tmp_path):
    refused = 0
    for mutated in mutations(everywhere().SerializeToString(), 600, seed=3):
        (path := tmp_path / "m.onnx").write_bytes(mutated)
        refused += is_refused(lambda path=path: (tb.read(path, key="nodes"), tb.read(path)))
    assert 200 < refused < 600


def test_the_onnx_package_accepts_what_we_write(tmp_path):
    tb.save_tensors(arrays := every_dtype(), path := tmp_path / "m.onnx")
    onnx.checker.check_model(path)
    for proto in onnx.load(path).graph.initializer:
        assert numpy_helper.to_array(proto).tobytes() == arrays[proto.name].tobytes()


@pytest.mark.parametrize("external", [None, "old.bin"])
@pytest.mark.parametrize("changed", ["b", "w"])
def test_changed_weights_go_into_a_copy_that_runs(tmp_path, external, changed):
    (folder := tmp_path / "old").mkdir()
    old = saved(folder / "m.onnx", linear(), external)
    weights = {"w": WEIGHT, "b": np.full(64, 0.5, np.float32)}
    weights[changed] = weights[changed] * 2
    tb.save_tensors({changed: weights[changed]}, new := tmp_path / "new.onnx", like=old)
    onnx.checker.check_model(new)
    [y] = ReferenceEvaluator(str(new)).run(None, {"x": np.eye(64, dtype=np.float32)})
    np.testing.assert_array_equal(y, weights["w"] + weights["b"])


def test_a_copy_with_the_same_weights_has_the_same_model(tmp_path):
    old = saved(tmp_path / "m.onnx", linear())
    tb.save_tensors(tb.load_tensors(old), old, like=old)
    assert onnx.load(old) == linear()


@pytest.mark.parametrize("external", [None, "old.bin"])
def test_weights_can_be_replaced_wherever_they_are(tmp_path, external):
    (folder := tmp_path / "old").mkdir()
    old = saved(folder / "m.onnx", everywhere(), external)
    tb.save_tensors({}, new := tmp_path / "new.onnx", like=old)
    assert values(new) == EVERYWHERE
    changed = {name: np.asarray(x.numpy() // 2) for name, x in tb.load_tensors(old).items()}
    tb.save_tensors(changed, new, like=old)
    assert values(new) == {name: array.tolist() for name, array in changed.items()}
    assert onnx.load(new).graph.initializer[1].data_type == TensorProto.INT4


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"outter": np.ones(1, np.float32)}, "did you mean 'outer'"),
        ({"outer": np.ones(2, np.float32)}, r"float32\[2\].*float32\[1\]"),
        ({"outer": np.ones(1)}, r"float64\[1\].*float32\[1\]"),
        ({"int4": np.array([8, 0, 0], np.int8)}, "too narrow"),
        ({"ss": np.ones(2)}, "string"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, weights, message):
    old = saved(tmp_path / "m.onnx", everywhere())
    with pytest.raises(tb.SchemaError, match=message):
        tb.save_tensors(weights, tmp_path / "new.onnx", like=old)
    assert list(tmp_path.iterdir()) == [old]


def test_weights_past_the_protobuf_limit_go_to_a_side_file(tmp_path):
    set_thresholds(onnx_protobuf_bytes=10_000)
    tb.save_tensors({"small": np.ones(2), "w": WEIGHT, "v": -WEIGHT}, path := tmp_path / "m.onnx")
    assert sorted(x.name for x in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    theirs = {x.name: numpy_helper.to_array(x).tolist() for x in onnx.load(path).graph.initializer}
    assert (
        values(path) == theirs == {"small": [1, 1], "w": WEIGHT.tolist(), "v": (-WEIGHT).tolist()}
    )
