"""Many row groups as one batch, without holding more than a column or so twice."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import closing
from itertools import accumulate, islice, product

import numpy as np

from tabular.column import Batch, Column, DictionaryColumn, FixedColumn, Schema, types
from tabular.column.concat import concat
from tabular.column.dictionary import DictionaryBuilder
from tabular.devices.pool import parallel_stream, thread_count
from tabular.dtypes import DataType
from tabular.formats.limits import check_fits_memory
from tabular.jit import Array
from tabular_io.arrow.arrow_table import pooled
from tabular_io.parquet.encodings import look_up
from tabular_io.parquet.row_groups import RowGroup, lanes


def read_whole(groups: Sequence[RowGroup], wanted: Schema) -> Batch:
    """All the rows. Numbers and codes go straight to their places; the rest is joined."""
    check_fits_memory(sum(group.least_bytes for group in groups), groups[0].file_name)
    bounds = list(accumulate((group.rows for group in groups), initial=0))
    names = groups[0].names
    filled = {
        name: _Filling(kind, bounds[-1])
        for name, kind in wanted.items()
        if types.fixed_layout(kind) or all(name in group.repetitive for group in groups)
    }
    joined = [name for name in names if name not in filled]
    shares = [*lanes(joined), *lanes([name for name in names if name in filled])]
    if groups[0].is_remote:
        shares = [names]  # so that neighbouring columns come in one request

    def decode(task: tuple[Sequence[str], int]) -> dict[str, list[Column]]:
        share, k = task
        places = {n: filled[n].values[bounds[k] : bounds[k + 1]] for n in share if n in filled}
        found = groups[k].decode(share, places)
        for name in places:
            filled[name].put(bounds[k], found.pop(name))
        return found

    columns: dict[str, Column] = {}
    tasks = product(shares, range(len(groups)))
    with closing(parallel_stream(decode, tasks, ahead=16 * thread_count())) as decoded:
        for share in shares:
            found = list(islice(decoded, len(groups)))
            for name in share:
                if name in filled:
                    columns[name] = filled[name].column()
                else:
                    columns[name] = concat([part for group in found for part in group.pop(name)])
    return Batch(columns, bounds[-1]).select(wanted)


class _Filling:
    """A column of values of one width, or of codes for text, whose parts threads put in place."""

    def __init__(self, kind: DataType, rows: int) -> None:
        layout = types.fixed_layout(kind)
        self.values = (
            pooled((rows, *layout[1]), layout[0].numpy) if layout else pooled((rows,), np.int32)
        )
        self._type = kind
        self._builder = None if layout else DictionaryBuilder(kind)
        self._adding = threading.Lock()
        self._validities: list[tuple[int, Array]] = []

    def put(self, row: int, parts: Sequence[Column]) -> None:
        for part in parts:
            place = self.values[row : row + len(part)]
            if isinstance(part, DictionaryColumn):
                look_up(self._codes(part.dictionary), part.codes.numpy().view(np.uint32), place)
            elif not isinstance(part, FixedColumn):
                place[:] = self._codes(part)
            elif not np.may_share_memory(place, part.values.numpy()):
                place[:] = part.values.numpy()
            if part.valid is not None:
                self._validities.append((row, part.valid))
            row += len(part)

    def _codes(self, text: Column) -> Array:
        assert self._builder is not None
        with self._adding:
            return self._builder.add(text)

    def column(self) -> Column:
        validity = None
        if self._validities:
            validity = np.ones(len(self.values), np.bool_)
            while self._validities:
                row, valid = self._validities.pop()
                validity[row : row + len(valid)] = valid
        if self._builder is None:
            return FixedColumn(self._type, self.values, validity)
        return DictionaryColumn(self.values, self._builder.dictionary(), validity)
