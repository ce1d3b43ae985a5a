"""Measures the maths ops' errors in units in the last place. Run it to print the docs' table.

float32 is judged against float64, and float64 against the platform's extended precision.
"""

import math
import sys

import numpy as np

from tabular import dtypes
from tabular.devices import CPU
from tabular.ops.catalog import OPS
from tabular.ops.graph import Input
from tabular.ops.program import Program
from tabular.ops.writer import kernel_dtype

HAS_EXTENDED = np.finfo(np.longdouble).nmant > 60


def evaluate(build, *arrays):
    """The nodes that `build` makes from one input for each array, as arrays."""
    kinds = [dtypes.as_dtype(array.dtype) for array in arrays]
    nodes = build(*(Input(kind, slot) for slot, kind in enumerate(kinds)))
    outputs = [np.empty(len(arrays[0]), node.dtype.numpy) for node in nodes]
    CPU.run(Program(nodes), len(arrays[0]), as_stored(arrays), as_stored(outputs))
    return outputs


def as_stored(arrays):
    return [array.view(kernel_dtype(dtypes.as_dtype(array.dtype))) for array in arrays]


def erf(x):
    """By a series of positive terms, which loses nothing to cancellation."""
    total, square = np.ones_like(x), np.where(abs(x) <= 2.5, x * x, 0)
    for n in range(50, 0, -1):
        total = 1 + total * (2 * square) / (2 * n + 1)
    near = total * x * np.exp(-square) / np.sqrt(np.arctan(x.dtype.type(1)))
    tail = np.vectorize(math.erfc)(abs(x).astype(float)).astype(x.dtype)
    return np.where(abs(x) > 2.5, np.copysign(1 - tail, x), near)


def sigmoid(x):
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


UNARY = "exp log expm1 log1p sin cos tan tanh erf sigmoid exp2 log2 log10 sqrt cbrt asin acos atan"
UNARY = [*UNARY.split(), "sinh", "cosh", "asinh", "acosh", "atanh"]
BINARY = ["pow", "atan2", "hypot"]


def reference(name):
    return {"erf": erf, "sigmoid": sigmoid}.get(name) or getattr(np, name)


def samples(dtype, count, seed=0):
    """Floats of every size, dense where the functions bend, and the special ones."""
    random, info = np.random.default_rng(seed), np.finfo(dtype)
    any_bits = np.frombuffer(random.bytes(count * info.bits // 8), dtype)
    spans = [random.uniform(-span, span, count) for span in (1, 2, 8, 110, 750)]
    sizes = random.choice([-1, 1], count) * 2.0 ** random.uniform(-40, 45, count)
    near_one = 1 + sizes / 2.0**45
    quarter_turns = np.round(2.0 ** random.uniform(0, 45, count)) * (np.pi / 2)
    edges = [0, 0.5, 1, 2, 3, info.max, info.tiny, info.smallest_subnormal, np.inf, np.nan]
    hardest_angle = [6381956970095103 * 2.0**797, 16367173 * 2.0**72]
    with np.errstate(all="ignore"):
        groups = [any_bits, *spans, sizes, near_one, quarter_turns, hardest_angle]
        return np.concatenate([*groups, edges, np.negative(edges)], dtype=dtype)


def ulps(found, exact):
    """Each error; infinite where a NaN, an infinity or the sign of a zero is wrong."""
    with np.errstate(all="ignore"):
        rounded, info = exact.astype(found.dtype), np.finfo(found.dtype)
        place = np.ldexp(exact.dtype.type(1), np.frexp(exact)[1] - info.nmant - 1)
        error = abs(found - exact) / np.maximum(place, info.smallest_subnormal)
    identical = (found == rounded) & (np.signbit(found) == np.signbit(rounded))
    identical |= np.isnan(found) & np.isnan(rounded)
    special = ~np.isfinite(rounded) | ~np.isfinite(found) | (exact == 0)
    return np.where(special, np.where(identical, 0, np.inf), error)


def worst_errors(names, *arrays):
    """For each op, its greatest error and the operands that gave it."""
    results = evaluate(lambda *nodes: [OPS[name](*nodes) for name in names], *arrays)
    wider = np.float64 if arrays[0].dtype == np.float32 else np.longdouble
    for name, found in zip(names, results, strict=True):
        with np.errstate(all="ignore"):
            errors = ulps(found, reference(name)(*((x * 1).astype(wider) for x in arrays)))
        yield name, (float(errors.max()), [array[errors.argmax()] for array in arrays])


def pairs(dtype, count):
    """Operands for the binary ops: shuffled samples, and every pair of special values."""
    x = samples(dtype, count)
    y = np.random.default_rng(1).permutation(x)
    return np.append(x, np.repeat(x[-20:], 20)), np.append(y, np.tile(x[-20:], 20))


def measure(dtype, count):
    found = dict(worst_errors(UNARY, samples(dtype, count)))
    return found | dict(worst_errors(BINARY, *pairs(dtype, count)))


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 200_000
    single, double = measure(np.float32, count), measure(np.float64, count)
    print("| Function | float32 | float64 |\n|---|---|---|")
    for name in single:
        print(f"| {name} | {single[name][0]:.2f} | {double[name][0]:.2f} |")
