"""Tensors and frames on a GPU, with the data there already.

Fused chains and a sum run on 100M float32 beside eager CuPy. The second case of each pair is beside
a plain copy that moves as many bytes, so its ratio is the share of the card's bandwidth that we
reach. Queries run on 20M rows beside our own engine on the CPU, and are no part of the mean.
"""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

import tabular as tb
from tabular.devices import get_device
from tests.benchmarks.formulas import gelu, haversine, swish
from tests.benchmarks.frames_on_device import frame_cases
from tests.benchmarks.harness import Case


def cases(settings):
    try:
        device = get_device("cuda")
    except tb.DeviceError as error:
        print(f"\ncuda: skipped, since there is no GPU: {error}")
        return
    cupy = device.namespace
    random, rows = np.random.default_rng(settings.seed), int(100_000_000 * settings.scale)
    x, y = random.standard_normal((2, rows), np.float32)
    angles = [random.uniform(-n, n, rows).astype(np.float32) for n in (60, 80) * 2]
    yield from pair(cupy, "y*sigmoid(x) + x*x", swish, x, y)
    yield from pair(cupy, "gelu", gelu, x)
    yield from pair(cupy, "haversine", haversine, *angles)
    yield from pair(cupy, "sum(x*x)", lambda xp, x: xp.sum(x * x), x)
    for case in frame_cases(device, int(20_000_000 * settings.scale), settings.seed):
        yield replace(case, ours=awaited(cupy, case.ours))


def awaited(cupy, call):
    def run():
        result = call()
        cupy.cuda.Device().synchronize()
        return result

    return run


def pair(cupy, name, formula, *arrays):
    def agree(ours, theirs):
        np.testing.assert_allclose(ours.numpy(), theirs.get(), rtol=1e-3, atol=1e-3)

    eager = SimpleNamespace(
        **{name: getattr(cupy, name) for name in ("sin", "cos", "sqrt", "tanh", "sum")},
        asin=cupy.arcsin,
        sigmoid=lambda x: 1 / (1 + cupy.exp(-x)),
    )
    fused = tb.fuse(lambda *tensors: formula(tb, *tensors))
    tensors, theirs = [tb.tensor(x, device="cuda") for x in arrays], list(map(cupy.asarray, arrays))
    ours = awaited(cupy, lambda: fused(*tensors))
    yield Case(name, ours, {"CuPy": awaited(cupy, lambda: formula(eager, *theirs))}, agree)
    moved = sum(x.nbytes for x in arrays) + ours().nbytes
    block = cupy.zeros(math.ceil(moved / 2), np.uint8)  # a copy reads each byte and writes it
    target = cupy.empty_like(block)
    peers = {"copy": awaited(cupy, lambda: target.data.copy_from_device(block.data, block.nbytes))}
    yield Case(f"{name}, share of bandwidth", ours, peers, lambda *_: None, counts=False)
