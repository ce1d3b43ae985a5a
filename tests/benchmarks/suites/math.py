"""Single functions on one thread, and reductions by rows on all, over 4096 x 4096 float32."""

import numpy as np
import torch

import tabular as tb
from tabular.devices.pool import thread_count, using_threads
from tests.benchmarks.harness import Case


def agree(ours, theirs):
    scale = float(abs(np.asarray(ours)).mean())
    np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=1e-5, atol=1e-5 * scale)


def numpy_softmax(x):
    weights = x - x.max(1, keepdims=True)
    np.exp(weights, out=weights)
    weights /= weights.sum(1, keepdims=True)
    return weights


def function_case(name, array, counts=True):
    ours, theirs = tb.from_numpy(array), torch.from_numpy(array)
    peers = {
        "NumPy": lambda: getattr(np, name)(array),
        "PyTorch": lambda: getattr(torch, name)(theirs),
    }
    label = f"{name}, {array.dtype}"
    return Case(label, lambda: getattr(tb, name)(ours), peers, agree, counts=counts)


def cases(settings):
    shape = (max(int(4096 * settings.scale), 1), 4096)
    array = 3 * np.random.default_rng(settings.seed).standard_normal(shape, np.float32)
    threads = thread_count()
    torch.set_num_threads(1)
    with using_threads(1):
        for x in (array, array.astype(np.float64)):
            for name in ("exp", "log", "tanh", "sin"):
                yield function_case(name, abs(x) + 0.01 if name == "log" else x, x is array)
    torch.set_num_threads(threads)

    ours, theirs = tb.from_numpy(array), torch.from_numpy(array)
    peers = {"NumPy": lambda: numpy_softmax(array), "PyTorch": lambda: torch.softmax(theirs, 1)}
    yield Case("softmax by rows", lambda: tb.softmax(ours), peers, agree)
    peers = {"NumPy": lambda: array.sum(1), "PyTorch": lambda: theirs.sum(1)}
    yield Case("sum by rows", lambda: ours.sum(1), peers, agree)
    peers = {"NumPy": lambda: array.sum(0), "PyTorch": lambda: theirs.sum(0)}
    yield Case("sum by columns", lambda: ours.sum(0), peers, agree, counts=False)
