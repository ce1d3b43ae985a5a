"""ORDER BY and top-N on normalised keys of any type.

Top-N keeps no heap: it sorts only the rows up to a threshold that a sample gives.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import isqrt

import numpy as np

from tabular.column import Batch, BytesColumn, Column
from tabular.column.take import gather, take_all, true_rows
from tabular.devices.pool import parallel_ranges
from tabular.engine.keys.normalisation import numeric_key
from tabular.engine.keys.packing import KeyLayout, KeyRange
from tabular.engine.operators.sort.radix_sort import leading_text_words, order_text, order_words
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.jit import Array
from tabular.plan.terms import SortKey

# Looking for a threshold pays when there are this many times more rows than are wanted.
_TOP_N_RATIO = 16


def sort_batch(batch: Batch, keys: Sequence[SortKey], limit: int | None = None) -> Batch:
    """The rows in order, or the first `limit` of them."""
    columns = evaluate([key.term for key in keys], batch)
    if limit is None or _TOP_N_RATIO * (limit + 64) > len(batch):
        return batch.take(sort_order(columns, keys)[:limit])
    candidates = _top_n_candidates(columns[0], keys[0], limit)
    order = sort_order(take_all(columns, candidates), keys)
    return batch.take(gather(candidates, order[:limit]))


def sort_order(columns: Sequence[Column], keys: Sequence[SortKey]) -> Array:
    """The int32 rows in a stable order. `keys` say which way each column goes."""
    if len(columns) == 1 and isinstance(columns[0], BytesColumn):
        order = order_text(columns[0], keys[0].descending)
        return _place_nulls(order, columns[0].valid, keys[0].nulls_last)
    return order_words(sort_words(columns, keys))


def sort_words(columns: Sequence[Column], keys: Sequence[SortKey]) -> Array:
    """Words, of shape `(words, rows)`, that compare as the rows do."""
    numeric = [numeric_key(column, ordered=True) for column in columns]
    directed = [
        KeyRange.of(column)._replace(descending=key.descending, nulls_last=key.nulls_last)
        for column, key in zip(numeric, keys, strict=True)
    ]
    return KeyLayout(directed).encode(numeric, len(columns[0]))


def _place_nulls(order: Array, valid: Array | None, nulls_last: bool) -> Array:
    """An order that took no notice of nulls, with them moved to one end."""
    if valid is None:
        return order
    present, nulls = gather(order, true_rows(gather(valid, order))), true_rows(~valid)
    return np.concatenate([present, nulls] if nulls_last else [nulls, present], dtype=np.int32)


def _top_n_candidates(column: Column, key: SortKey, limit: int) -> Array:
    """Rows that include the first `limit`: those not after the `limit`-th of a sample."""
    if isinstance(column, BytesColumn):
        words = leading_text_words(column, key.descending)
    else:
        numeric = numeric_key(column, ordered=True).with_validity(None)
        whole = KeyRange(0, (1 << 64) - 1, False, key.descending)
        words = KeyLayout([whole]).encode([numeric], len(column))[0]
    if column.valid is not None:
        words[~column.valid] = (1 << 64) - 1 if key.nulls_last else 0
    sample = words[:: max(isqrt(len(words) // (limit + 1)), 1)]
    threshold = np.partition(sample, limit)[limit]
    within = np.empty(len(words), np.bool_)
    parallel_ranges(lambda a, b: np.less_equal(words[a:b], threshold, out=within[a:b]), len(words))
    return true_rows(within)
