"""Streams whole columns through the sketch aggregate: a state for each morsel, merged in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from tabular.column import Batch, Column, FixedColumn
from tabular.devices.pool import parallel_stream
from tabular.dtypes import DataType
from tabular.engine.keys.group_ids import number_groups
from tabular.engine.keys.normalisation import numbers
from tabular.functions.aggregate.sketches import Profile, tally_by_sorting
from tabular.jit import Array

_MORSEL_BYTES = 16 << 20
_MORSEL_ROWS = 1 << 19
#: Fewer rows than this are sorted sooner than a hash table is set up.
_LEAST_HASHED = 1 << 10


def profile_batches(
    batches: Iterable[Batch], kinds: Mapping[str, DataType], advance: Callable[[int], None]
) -> tuple[int, dict[str, Profile]]:
    """The number of rows, and each column's profile, from one pass in bounded memory."""
    rows, profiles = 0, {name: Profile(kind) for name, kind in kinds.items()}

    def morsels() -> Iterator[tuple[str, Column]]:
        nonlocal rows
        for batch in batches:
            for name, column in batch.columns.items():
                step = min(_MORSEL_BYTES * len(column) // max(column.nbytes, 1), _MORSEL_ROWS)
                step = max(step, 1 if isinstance(column, FixedColumn) else 1 << 10)
                yield from ((name, column.slice(k, k + step)) for k in range(0, len(column), step))
            rows += len(batch)
            advance(len(batch))

    for name, part in parallel_stream(lambda x: (x[0], Profile.of(x[1], _tally)), morsels()):
        profiles[name] = profiles[name].merge(part)
    return rows, profiles


def _tally(hashes: Array) -> tuple[Array, Array]:
    if len(hashes) < _LEAST_HASHED:
        return tally_by_sorting(hashes)
    groups, first_rows = number_groups([numbers(hashes)], len(hashes))
    return first_rows, np.bincount(groups.ids)
