"""Input buffering: measuring batches' memory footprint, and regrouping them to fit a buffer."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator

from tabular.column import Batch, Column, DictionaryColumn, ListColumn, Schema, StructColumn

#: What an operator adds for each row: a key's word, a position, a slot in a table.
ROW_BYTES = 16

#: Gives fewer rows, in order, that can stand for those of a batch.
Shrink = Callable[[Batch], Batch]
#: An operator's input: all in memory, or too much for that and still coming.
Rows = Batch | Iterator[Batch]


def footprint(batch: Batch) -> int:
    """The bytes that a batch counts for."""
    return ROW_BYTES * len(batch) + sum(map(_own_bytes, batch.columns.values()))


def _own_bytes(column: Column) -> int:
    match column:
        case DictionaryColumn() if len(column) < len(column.dictionary):
            # Other batches share the dictionary, and count the rest of it.
            return len(column) * (4 + column.dictionary.nbytes // len(column.dictionary))
        case ListColumn():
            return column.offsets.nbytes + _own_bytes(column.items.slice(*column.span))
        case StructColumn():
            return sum(map(_own_bytes, column.fields.values()))
    return column.nbytes


def buffer_rows(
    batches: Iterator[Batch], most: int, shrink: Shrink | None = None, nothing: Batch | None = None
) -> Rows:
    """The rows as one batch if they take at most so many bytes, or `nothing` if there are none."""
    held: deque[Batch] = deque()
    total = 0
    for batch in filter(len, batches):
        own = footprint(batch)
        fits = total + own <= most
        if shrink and not fits:
            # Unless that frees half the room, it would only have to be done again and again.
            held = deque([shrink(concat_and_release(held))] if held else [])
            total = sum(map(footprint, held))
            if fits := 2 * total <= most:
                batch = shrink(batch) if total + own > most else batch
                fits = total + (own := footprint(batch)) <= most
        held.append(batch)
        total += own
        if not fits:
            return _drain(held, batches)
    return concat_and_release(held) if held else Batch({}) if nothing is None else nothing


def fold_rows(batches: Iterator[Batch], schema: Schema, most: int, shrink: Shrink) -> Batch:
    """Rows that stand for all, shrunk whenever they take so many bytes, or twice what was kept."""
    held, total = deque([Batch.empty(schema)]), 0
    for batch in batches:
        held.append(batch)
        if (total := total + footprint(batch)) > most:
            held.append(shrink(concat_and_release(held)))
            most = max(most, 2 * (total := footprint(held[0])))
    return concat_and_release(held)


def as_batches(rows: Rows) -> Iterator[Batch]:
    return _drain(deque([rows]), iter(())) if isinstance(rows, Batch) else rows


def concat_and_release(held: deque[Batch]) -> Batch:
    """Some batches as one. They are taken out, so that their memory is free at once."""
    batch = Batch.concat(list(held))
    held.clear()
    return batch


def _drain(held: deque[Batch], rest: Iterator[Batch]) -> Iterator[Batch]:
    while held:
        yield held.popleft()
    yield from rest


def split_batches(batches: Iterator[Batch], most: int) -> Iterator[Batch]:
    """The same rows, in batches that are not empty and take at most about so many bytes."""
    for batch in filter(len, batches):
        step = -(-len(batch) // max(round(footprint(batch) / most), 1))
        for start in range(0, len(batch), step):
            yield batch.slice(start, start + step)


def rebuffer(batches: Iterator[Batch], size: int) -> Iterator[Batch]:
    """The same rows, in batches that take about so many bytes."""
    held: deque[Batch] = deque()
    total = 0
    for batch in split_batches(batches, size):
        held.append(batch)
        total += (own := footprint(batch))
        del batch
        if total + own > size:  # another like it would not fit
            total = 0
            yield concat_and_release(held)
    if held:
        yield concat_and_release(held)


def buffer_tail(batches: Iterator[Batch], schema: Schema, rows: int) -> Batch:
    """At least the last so many rows. Earlier ones are dropped as later ones come."""
    held, count = deque([Batch.empty(schema)]), 0
    for batch in batches:
        held.append(batch)
        count += len(batch)
        while count - len(held[0]) >= rows:
            count -= len(held.popleft())
    return concat_and_release(held)
