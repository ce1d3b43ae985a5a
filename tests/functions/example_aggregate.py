"""A new aggregate, declared in one place. The tests run it everywhere."""

import numpy as np

from tabular.functions.aggregate.definition import Accumulator, Statistic, aggregate
from tabular.functions.aggregate.sums import add_float, merge_float
from tabular.jit import f64, kernel
from tabular.jit.language import load


def load_declarations():
    """Sent to a worker, which imports this module to find it."""


@kernel
def _update(rows, at, position, x):
    add_float(rows, at, position, f64(x) * f64(x))


@kernel
def _finish(rows, at, count, out, i, least):
    out[i] = load(rows, at, f64) / count
    return count >= least


@aggregate("mean_square", order_sensitive=False, sql=["mean_square"])
class MeanSquare(Statistic):
    """The mean of the squares; null with fewer than `least` values."""

    def __init__(self, least: int = 1):
        self.least = least

    def accumulator(self, x):
        return Accumulator(1, _update, merge_float, _finish, self.least)


@aggregate("longest_step", order_sensitive=True, sql=["longest_step"])
class LongestStep(Statistic):
    """The greatest distance from one value to the next, or 0."""

    def reduce_rows(self, rows, x):
        starts, order = rows.arrange()
        groups = np.split(x.values.numpy()[order].astype(float), starts[1:-1])
        steps = np.array([np.abs(np.diff(each)).max(initial=0) for each in groups])
        return type(x)(self.bind(x.type), steps)
