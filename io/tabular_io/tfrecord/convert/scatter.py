"""The kernel that moves the values of a block's entries into the buffers of its columns."""

from __future__ import annotations

from tabular.jit import Array, i64, kernel, u32
from tabular.jit.language import copy, likely, load, load_vector, store, view
from tabular_io.tfrecord.protobuf.entries import KINDS, Entries, FeatureKind
from tabular_io.tfrecord.protobuf.wire import read_varint, sound_field

#: The words of a sink, which describes one level of one column. `VALID` to `DATA` say where its
#: buffers start in the arena, in bytes. The rest count what has been written.
WIDTH, BY_STEP, VALID, ENDS, VALUES, DATA, _STEPS, _ITEMS, _BYTES, SINK_WORDS = range(10)
#: The `WIDTH` of a list, whose rows do not all have one size.
RAGGED = -1
#: The route of a slot that nobody wants.
NOWHERE = -1
#: A short string is copied as one vector, so this many bytes after `DATA`'s last may be spoilt.
OVERRUN = 32


@kernel
def scatter_values(
    data: Array, entries: Entries, ends: Array, routes: Array, sinks: Array, arena: Array
) -> None:
    """Send each entry to the sink that starts at word `routes[slot]`.

    The arena starts as zeros. Offsets are written only where a row has something; see `fill_gaps`.
    """
    for row in range(len(ends) - 1):
        for entry in range(ends[row], ends[row + 1]):
            slot = entries.slots[entry]
            if routes[slot] != NOWHERE:
                sink = sinks[routes[slot] : routes[slot] + SINK_WORDS]
                kind, count = slot & (KINDS - 1), i64(entries.counts[entry])
                item = _make_room(sink, arena, row, kind, count)
                if likely(count > 0):
                    _put_values(data, entries.starts[entry], kind, count, sink, arena, item)


@kernel
def _make_room(sink: Array, arena: Array, row: int, kind: int, count: int) -> int:
    """Mark the entry's row or step as present, and return the position of its first item."""
    position, width = row, int(sink[WIDTH])
    if sink[BY_STEP]:
        position = sink[_STEPS]
        sink[_STEPS] = position + 1
    if width != RAGGED:
        assert count == width or count == 0, "a feature does not fit its column"
        arena[sink[VALID] + position] = count > 0
        return position * width
    item = int(sink[_ITEMS])
    sink[_ITEMS] = item + count
    store(arena, sink[ENDS] + 8 * (position + 1), item + count)
    arena[sink[VALID] + position] = kind != FeatureKind.UNSET
    return item


@kernel
def _put_values(
    data: Array, position: int, kind: int, count: int, sink: Array, arena: Array, item: int
) -> None:
    values = sink[VALUES]
    if kind == FeatureKind.FLOAT:
        if count == 1:
            store(arena, values + 4 * item, load(data, position, u32))
        else:
            copy(arena, values + 4 * item, data, position, 4 * count)
    elif kind == FeatureKind.INT:
        for k in range(item, item + count):
            value, position = read_varint(data, position)
            store(arena, values + 8 * k, value)
    elif kind != FeatureKind.STEPS:
        used, target = sink[_BYTES], sink[DATA]
        for k in range(item, item + count):
            start, size = sound_field(data, position)
            if size <= OVERRUN:
                store(arena, target + used, load_vector(data, start, OVERRUN))
            else:
                copy(arena, target + used, data, start, size)
            position, used = start + size, used + size
            store(arena, values + 8 * (k + 1), used)
        sink[_BYTES] = used


@kernel
def fill_gaps(arena: Array, spans: Array) -> None:
    """Give rows that have nothing the offset of the row before. `spans` are starts and stops."""
    for k in range(0, len(spans), 2):
        offsets, latest = view(arena[spans[k] : spans[k + 1]], i64), 0
        for i in range(len(offsets)):
            latest = max(latest, offsets[i])
            offsets[i] = latest
