"""Make the sample files beside this script, or in the folder given. All the data is made up."""

import datetime as dt
import sys
from pathlib import Path

import numpy as np

import tabular as tb

CARRIERS = {"AX": 4, "BQ": 11, "CV": 1, "DZ": 18, "EK": 7}  # each one's usual delay, in minutes
AIRPORTS = {
    "AMS": (0, 0),
    "BCN": (-220, -1220),
    "DUB": (-750, 120),
    "OSL": (380, 850),
    "VIE": (850, -460),
}


def flights(random, rows=400):
    """A cancelled flight has no delay."""
    carriers = random.choice(list(CARRIERS), rows).tolist()
    routes = [random.choice(list(AIRPORTS), 2, replace=False).tolist() for _ in range(rows)]
    cancelled = (random.random(rows) < 0.04).tolist()
    delays = [round(random.exponential(CARRIERS[carrier] + 10) - 12) for carrier in carriers]
    distances = [round(np.hypot(*np.subtract(AIRPORTS[a], AIRPORTS[b]))) for a, b in routes]
    days = np.sort(random.integers(0, 90, rows)).tolist()
    return tb.Frame(
        {
            "date": [dt.date(2025, 1, 1) + dt.timedelta(day) for day in days],
            "carrier": carriers,
            "flight": [f"{number:04}" for number in random.integers(1, 3000, rows)],
            "origin": [origin for origin, _ in routes],
            "dest": [dest for _, dest in routes],
            "distance": distances,
            "delay": [
                None if gone else delay for delay, gone in zip(delays, cancelled, strict=True)
            ],
            "fare": np.round(25 + np.array(distances) * random.uniform(0.04, 0.15, rows), 2),
            "cancelled": cancelled,
        }
    )


def events(random, rows=30):
    start = dt.datetime(2025, 3, 1, tzinfo=dt.UTC)
    seconds = np.cumsum(random.integers(1, 900, rows)).tolist()
    return tb.Frame(
        {
            "at": [start + dt.timedelta(seconds=second) for second in seconds],
            "action": random.choice(["view", "search", "buy"], rows).tolist(),
            "user": [
                {"id": int(n), "plan": "pro" if n % 3 else None}
                for n in random.integers(1, 9, rows)
            ],
            "tags": [["new", "sale", "gift"][:count] for count in random.integers(0, 4, rows)],
        }
    )


def examples(random, rows=50):
    labels = random.integers(0, 3, rows)
    return tb.Frame(
        {
            "label": labels,
            "name": [["cat", "dog", "owl"][label] for label in labels],
            "embedding": (random.normal(size=(rows, 8)) + labels[:, None]).astype(np.float32),
            "tokens": [
                random.integers(0, 99, count).tolist() for count in random.integers(1, 6, rows)
            ],
        }
    )


def signals(random, rows=16, samples=32):
    cycles = random.integers(1, 8, rows)
    tones = np.exp(2j * np.pi * cycles[:, None] * np.arange(samples) / samples)
    noisy = tones + random.normal(0, 0.1, tones.shape)
    return tb.Frame({"cycles": cycles, "iq": noisy.astype(np.complex64)})


def weights(random):
    shapes = {
        "hidden.weight": (8, 16),
        "hidden.bias": (16,),
        "out.weight": (16, 3),
        "out.bias": (3,),
    }
    return {name: random.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}


def save_model(arrays, path):
    """A classifier of two layers, which takes the embeddings of `examples`."""
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    nodes = [
        helper.make_node("Gemm", ["embedding", "hidden.weight", "hidden.bias"], ["h"], "hidden"),
        helper.make_node("Relu", ["h"], ["a"], "relu"),
        helper.make_node("Gemm", ["a", "out.weight", "out.bias"], ["scores"], "out"),
    ]
    graph = helper.make_graph(
        nodes,
        "classifier",
        [helper.make_tensor_value_info("embedding", TensorProto.FLOAT, ["rows", 8])],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["rows", 3])],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    opsets = [helper.make_opsetid("", 21)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def make_samples(folder):
    tables = {
        flights: ["flights.csv", "flights.parquet"],
        events: ["events.jsonl", "events.json", "events.arrows"],
        examples: ["examples.tfrecord", "examples.arrow"],
        signals: ["signals.npz", "signals.h5"],
    }
    for make, names in tables.items():
        frame = make(np.random.default_rng(0))
        for name in names:
            frame.write(folder / name)
    arrays = weights(np.random.default_rng(0))
    save_model(arrays, folder / "model.onnx")
    halved = {name: array.astype(tb.bfloat16.numpy) for name, array in arrays.items()}
    tb.save_tensors(halved, folder / "weights.safetensors")
    tb.save_tensors({"bias": arrays["hidden.bias"]}, folder / "bias.npy")


if __name__ == "__main__":
    make_samples(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
