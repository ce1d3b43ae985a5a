"""`range` and `generate_series` as tables, made a morsel at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from tabular import dtypes
from tabular.column import Batch, FixedColumn, Schema
from tabular.errors import SchemaError
from tabular.formats.protocol import Morsel, Request, Table
from tabular.memory.workspace import Workspace

_MORSEL_ROWS = 1 << 17


class RangeTable(Table):
    """Whole numbers up to a stop, which `generate_series` includes and `range` does not."""

    def __init__(self, name: str, bounds: Sequence[int]) -> None:
        if not 1 <= len(bounds) <= 3 or 0 in bounds[2:]:
            raise SchemaError(f"write {name}([start, ]stop[, step]), with a step that is not 0")
        start, stop, step = [*[0] * (len(bounds) == 1), *bounds, 1][:3]
        stop += (name == "generate_series") * (1 if step > 0 else -1)
        self.name, self._start, self._step = name, start, step
        self._count = max(0, -((start - stop) // step))

    @property
    def schema(self) -> Schema:
        return Schema({self.name: dtypes.int64})

    @property
    def row_count(self) -> int:
        return self._count

    def morsels(self, request: Request) -> Iterator[Morsel]:
        for row in range(0, self._count, _MORSEL_ROWS):
            yield partial(self._rows, row, min(_MORSEL_ROWS, self._count - row), request)

    def _rows(self, first: int, count: int, request: Request, workspace: Workspace) -> Batch:
        values = np.arange(count) * self._step + (self._start + first * self._step)
        batch = Batch({self.name: FixedColumn(dtypes.int64, values)})
        return batch if request.columns is None else batch.select(request.columns)
