"""Chains of elementwise maths on 20M float32. Every side makes a new array for its result."""

import timeit

import numexpr
import numpy as np
import polars as pl
import torch

import tabular as tb
from tabular.devices import CPU
from tests.benchmarks.formulas import GELU_SCALE, RADIANS, gelu, haversine, swish
from tests.benchmarks.harness import Case, Timed


class NumPyMaths:
    sin, cos, asin, sqrt, tanh = np.sin, np.cos, np.asin, np.sqrt, np.tanh

    @staticmethod
    def sigmoid(x):
        return 1 / (1 + np.exp(-x))


class PolarsMaths:
    sin, cos, asin = pl.Expr.sin, pl.Expr.cos, pl.Expr.arcsin
    sqrt, tanh = pl.Expr.sqrt, pl.Expr.tanh

    @staticmethod
    def sigmoid(x):
        return 1 / (1 + (-x).exp())


# Named float32 constants keep numexpr from working in float64.
CONSTANTS = {"half": 0.5, "scale": GELU_SCALE, "cubic": 0.044715, "r": RADIANS, "h": RADIANS / 2}
NUMEXPR = {
    swish: "b / (1 + exp(-a)) + a * a",
    gelu: "half * a * (1 + tanh(scale * (a + cubic * (a * a * a))))",
    haversine: "12742 * arcsin(sqrt("
    "sin((c - a) * h) ** 2 + cos(a * r) * cos(c * r) * sin((d - b) * h) ** 2))",
}


def agree(ours, theirs):
    np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=1e-3, atol=1e-3)


def chain(formula, *arrays, name=None, torch_form=None, counts=True):
    fused = tb.fuse(lambda *tensors: formula(tb, *tensors))
    tensors, theirs = [tb.from_numpy(x) for x in arrays], [torch.from_numpy(x) for x in arrays]
    named = dict(zip("abcd", arrays, strict=False))
    variables = named | {key: np.float32(value) for key, value in CONSTANTS.items()}
    query = pl.DataFrame(named).lazy().select(formula(PolarsMaths, *map(pl.col, named)))
    peers = {
        "NumPy": lambda: formula(NumPyMaths, *arrays),
        "numexpr": lambda: numexpr.evaluate(NUMEXPR[formula], variables),
        "Polars": lambda: query.collect(engine="streaming").to_series(),
        "PyTorch": lambda: formula(torch, *theirs),
    }
    if torch_form:
        peers["PyTorch, built in"] = lambda: torch_form(*theirs)
    return Case(name or formula.__name__, lambda: fused(*tensors), peers, agree, counts=counts)


def per_call(call, number=20_000):
    return lambda: Timed(timeit.timeit(call, number=number) / number, call())


def cases(settings):
    random, rows = np.random.default_rng(settings.seed), int(20_000_000 * settings.scale)
    x, y = random.standard_normal((2, rows), np.float32)
    yield chain(swish, x, y, name="y*sigmoid(x) + x*x")
    yield chain(gelu, x, torch_form=lambda x: torch.nn.functional.gelu(x, approximate="tanh"))
    yield chain(haversine, *(random.uniform(-n, n, rows).astype(np.float32) for n in (60, 80) * 2))

    array = np.arange(10, dtype=np.float32)
    small = tb.tensor(array)
    peers = {"NumPy": per_call(lambda: array + array)}
    yield Case("one op on 10 elements", per_call(lambda: small + small), peers, agree, counts=False)
    peers = {"NumPy view": per_call(array.view)}
    yield Case("Tensor.read", per_call(lambda: small.read(CPU)), peers, agree, counts=False)
