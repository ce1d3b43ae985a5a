"""Prints `tabular/ops/coefficients.py`. Run it with mpmath installed, then format the output.

Each polynomial is a weighted minimax fit by Remez exchange. Its coefficients are rounded one at a
time, lowest first, and the rest are fitted again to make up for each rounding.
"""

from itertools import groupby

import numpy as np

HEAD = '''"""Constants of the maths kernels, as printed by tests/ops/derive_coefficients.py.

A polynomial lists its highest power first. A split constant is the sum of its pieces.
"""

from typing import NamedTuple

Floats = tuple[float, ...]


class Coefficients(NamedTuple):
    """For one float type. Each comment says what the polynomial P stands in for."""
'''


def targets(mp):
    """By name: meaning, function, weight, interval, and the terms for float32 and float64."""
    root, one = mp.sqrt, lambda z: 1
    log_end, turn_end = (3 - 2 * root(2)) ** 2 * 1.001, (mp.pi / 4 + 0.01) ** 2

    def odd(function):
        return lambda z: (function(root(z)) / root(z) - 1) / z

    def exp_tail(r):
        return (mp.expm1(r) - r) / r**2

    def itself(z):
        return z

    return {
        "exp": ("exp(r) = 1 + r + r² P(r)", exp_tail, one, (-0.3467, 0.3467), (5, 11)),
        "fast_exp": (
            "exp(r) = 1 + r P(r)", lambda r: mp.expm1(r) / r, one, (-0.3467, 0.3467), (4, 9),
        ),
        "log": (
            "2 atanh(s) = 2s + s³ P(s²)",
            lambda z: 2 * odd(mp.atanh)(z), itself, (0, log_end), (3, 7),
        ),
        "long_log": (
            "2 atanh(s) = 2s + 2s³/3 + s⁵ P(s²)",
            lambda z: 2 * (odd(mp.atanh)(z) - mp.mpf(1) / 3) / z,
            lambda z: z * z, (0, log_end), (3, 8),
        ),
        "sin": ("sin(r) = r + r³ P(r²)", odd(mp.sin), itself, (0, turn_end), (3, 6)),
        "cos": (
            "cos(r) = 1 - r²/2 + r⁴ P(r²)",
            lambda z: (mp.cos(root(z)) - 1 + z / 2) / z**2, lambda z: z * z, (0, turn_end), (3, 6),
        ),
        "tanh": ("tanh(x) = x + x³ P(x²)", odd(mp.tanh), itself, (0, 0.625**2), (5, 12)),
        "asin": ("asin(x) = x + x³ P(x²)", odd(mp.asin), itself, (0, 0.25), (5, 12)),
        "atan": ("atan(x) = x + x³ P(x²)", odd(mp.atan), itself, (0, 1), (9, 20)),
        "erf": (
            "erf(x) = x + x P(x²)", lambda z: mp.erf(root(z)) / root(z) - 1, one, (0, 1), (7, 12),
        ),
        "erfc": (
            "erfc(1 + t) = exp(P(t))",
            lambda t: mp.log(mp.erfc(1 + t)), lambda t: mp.erfc(1 + t) + 1e-13, (0, 5), (7, 17),
        ),
    }  # fmt: skip


def minimax(mp, points, values, weights, powers):
    """The coefficients of these powers with the least greatest weighted error."""
    count = len(powers) + 1
    usable = [k for k, weight in enumerate(weights) if weight > max(weights) * 1e-7]
    chosen = [usable[(2 * k + 1) * len(usable) // (2 * count)] for k in range(count)]
    for _ in range(12):
        rows = [
            [*(points[k] ** power for power in powers), (-1) ** n / weights[k]]
            for n, k in enumerate(chosen)
        ]
        fit = list(mp.lu_solve(mp.matrix(rows), mp.matrix([values[k] for k in chosen])))[:-1]
        errors = [
            (mp.polyval(fit[::-1], x) * x ** powers[0] - value) * weight
            for x, value, weight in zip(points, values, weights, strict=True)
        ]
        runs = groupby(range(len(points)), lambda k, errors=errors: errors[k] > 0)
        peaks = [max((abs(errors[k]), k) for k in run) for _, run in runs]
        while len(peaks) > count:
            peaks.pop(0 if peaks[0] < peaks[-1] else -1)
        if len(peaks) < count or chosen == [k for _, k in peaks]:
            break
        chosen = [k for _, k in peaks]
    return fit


def polynomial(mp, function, weight, interval, terms, rounded):
    low, high = interval
    points = [low + (high - low) * mp.sin(mp.pi * (k + 0.5) / 600) ** 2 for k in range(300)]
    values, weights = [function(x) for x in points], [weight(x) for x in points]
    if low < 0:  # refitting needs an interval in which no power of x changes sign
        return tuple(map(rounded, minimax(mp, points, values, weights, range(terms))[::-1]))
    found = []
    for power in range(terms):
        found.append(rounded(minimax(mp, points, values, weights, range(power, terms))[0]))
        values = [value - found[-1] * x**power for x, value in zip(points, values, strict=True)]
    return tuple(found[::-1])


def split(value, pieces, rounded):
    found = []
    for _ in range(pieces):
        found.append(rounded(value))
        value -= found[-1]
    return tuple(found)


def main():
    from mpmath import mp

    mp.prec = 1400
    two_over_pi = f"{int(2 / mp.pi * 2**1216):x}"
    mp.prec = 240
    constants = {
        "ln2": (mp.ln2, 2),
        "log2_e": (1 / mp.ln2, 2),
        "log10_2": (mp.log10(2), 2),
        "log10_e": (1 / mp.ln10, 2),
        "half_pi": (mp.pi / 2, 3),
    }
    print(HEAD)
    print(*(f"    {name}: Floats" for name in constants), sep="\n")
    print(*(f"    {name}_terms: Floats  # {row[0]}" for name, row in targets(mp).items()), sep="\n")
    for column, (label, kind) in enumerate([("SINGLE", np.float32), ("DOUBLE", np.float64)]):

        def rounded(value, kind=kind):
            return float(kind(float(value)))

        print(f"{label} = Coefficients(")
        for name, (value, pieces) in constants.items():
            print(f"    {name}={split(+value, pieces, rounded)},")
        for name, (_, *problem, terms) in targets(mp).items():
            print(f"    {name}_terms={polynomial(mp, *problem, terms[column], rounded)},")
        print(")")
    print("#: 2/π, times 2 to the power of TWO_OVER_PI_BITS.\nTWO_OVER_PI = int(")
    print(*(f'    "{two_over_pi[at : at + 76]}"' for at in range(0, 304, 76)), sep="\n")
    print("    , 16)\nTWO_OVER_PI_BITS = 1216")


if __name__ == "__main__":
    main()
