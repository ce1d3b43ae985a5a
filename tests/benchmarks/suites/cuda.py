"""Fused chains and a sum on a GPU, on 100M float32 that are there already, beside eager CuPy.

The second case of each pair is beside a plain copy that moves as many bytes, so its ratio is the
share of the card's bandwidth that we reach.
"""

import math
from types import SimpleNamespace

import numpy as np

import tabular as tb
from tabular.devices import get_device
from tests.benchmarks.formulas import gelu, haversine, swish
from tests.benchmarks.harness import Case


def cases(settings):
    try:
        cupy = get_device("cuda").namespace
    except tb.DeviceError as error:
        print(f"\ncuda: skipped, since there is no GPU: {error}")
        return
    random, rows = np.random.default_rng(settings.seed), int(100_000_000 * settings.scale)
    x, y = random.standard_normal((2, rows), np.float32)
    angles = [random.uniform(-n, n, rows).astype(np.float32) for n in (60, 80) * 2]
    yield from pair(cupy, "y*sigmoid(x) + x*x", swish, x, y)
    yield from pair(cupy, "gelu", gelu, x)
    yield from pair(cupy, "haversine", haversine, *angles)
    yield from pair(cupy, "sum(x*x)", lambda xp, x: xp.sum(x * x), x)


def pair(cupy, name, formula, *arrays):
    def awaited(call):
        def run():
            result = call()
            cupy.cuda.Device().synchronize()
            return result

        return run

    def agree(ours, theirs):
        np.testing.assert_allclose(ours.numpy(), theirs.get(), rtol=1e-3, atol=1e-3)

    eager = SimpleNamespace(
        **{name: getattr(cupy, name) for name in ("sin", "cos", "sqrt", "tanh", "sum")},
        asin=cupy.arcsin,
        sigmoid=lambda x: 1 / (1 + cupy.exp(-x)),
    )
    fused = tb.fuse(lambda *tensors: formula(tb, *tensors))
    tensors, theirs = [tb.tensor(x, device="cuda") for x in arrays], list(map(cupy.asarray, arrays))
    ours = awaited(lambda: fused(*tensors))
    yield Case(name, ours, {"CuPy": awaited(lambda: formula(eager, *theirs))}, agree)
    moved = sum(x.nbytes for x in arrays) + ours().nbytes
    block = cupy.zeros(math.ceil(moved / 2), np.uint8)  # a copy reads each byte and writes it
    target = cupy.empty_like(block)
    peers = {"copy": awaited(lambda: target.data.copy_from_device(block.data, block.nbytes))}
    yield Case(f"{name}, share of bandwidth", ours, peers, lambda *_: None, counts=False)
