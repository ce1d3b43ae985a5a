"""Weighing batches, and gathering them into loads of a size that can be worked on."""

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


def weight(batch: Batch) -> int:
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


def gather(
    batches: Iterator[Batch], most: int, shrink: Shrink | None = None, nothing: Batch | None = None
) -> Rows:
    """The rows as one batch if they weigh at most so much, or `nothing` if there are none."""
    held: deque[Batch] = deque()
    total = 0
    for batch in filter(len, batches):
        own = weight(batch)
        fits = total + own <= most
        if shrink and not fits:
            # Unless that frees half the room, it would only have to be done again and again.
            held = deque([shrink(joined(held))] if held else [])
            total = sum(map(weight, held))
            if fits := 2 * total <= most:
                batch = shrink(batch) if total + own > most else batch
                fits = total + (own := weight(batch)) <= most
        held.append(batch)
        total += own
        if not fits:
            return _draining(held, batches)
    return joined(held) if held else Batch({}) if nothing is None else nothing


def as_batches(rows: Rows) -> Iterator[Batch]:
    return _draining(deque([rows]), iter(())) if isinstance(rows, Batch) else rows


def joined(held: deque[Batch]) -> Batch:
    """Some batches as one. They are taken out, so that their memory is free at once."""
    batch = Batch.concat(list(held))
    held.clear()
    return batch


def _draining(held: deque[Batch], rest: Iterator[Batch]) -> Iterator[Batch]:
    while held:
        yield held.popleft()
    yield from rest


def cut(batches: Iterator[Batch], most: int) -> Iterator[Batch]:
    """The same rows, in batches that are not empty and weigh at most about so much."""
    for batch in filter(len, batches):
        step = -(-len(batch) // max(round(weight(batch) / most), 1))
        for start in range(0, len(batch), step):
            yield batch.slice(start, start + step)


def in_loads(batches: Iterator[Batch], size: int) -> Iterator[Batch]:
    """The same rows, in batches that weigh about so much."""
    held: deque[Batch] = deque()
    total = 0
    for batch in cut(batches, size):
        held.append(batch)
        total += (own := weight(batch))
        del batch
        if total + own > size:  # another like it would not fit
            total = 0
            yield joined(held)
    if held:
        yield joined(held)


def buffer_tail(batches: Iterator[Batch], schema: Schema, rows: int) -> Batch:
    """At least the last so many rows. Earlier ones are dropped as later ones come."""
    held, count = deque([Batch.empty(schema)]), 0
    for batch in batches:
        held.append(batch)
        count += len(batch)
        while count - len(held[0]) >= rows:
            count -= len(held.popleft())
    return joined(held)
