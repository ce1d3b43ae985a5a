"""The small computations that the optimiser asks for."""

from __future__ import annotations

import numpy as np

from tabular.column import Batch
from tabular.devices.cpu import empty
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.engine.pipeline.selection import Predicate
from tabular.errors import ComputeError
from tabular.plan.terms import Const, Term, columns_of

_SAMPLE_ROWS = 1024
# Steps of the golden ratio spread evenly, and fall in with no period of the data.
_SPREAD = np.sort(np.arange(_SAMPLE_ROWS) * 0.6180339887498949 % 1)


class Sampler:
    def constant(self, term: Term) -> Const | None:
        try:
            return Const(term.type, evaluate([term], Batch({}, 1))[0])
        except ComputeError:
            return None

    def selectivity(self, batch: Batch, condition: Term) -> float:
        sample = batch.select(columns_of([condition]))
        if len(batch) > _SAMPLE_ROWS:
            sample = sample.take((_SPREAD * len(batch)).astype(np.int64))
        passing = Predicate(condition).rows(sample, empty)
        return 1.0 if passing is None else max(len(passing), 0.5) / len(sample)
