"""Between instants and what the clocks of a time zone show."""

from __future__ import annotations

import numpy as np

from tabular.column import types
from tabular.column.to_python import time_zone
from tabular.jit import Array

_DAY = 86_400
# Zones have no rules before year 1, and repeat theirs every 400 years long before the last.
_FIRST_SECOND, _LAST_SECOND = -62_000_000_000, 200_000_000_000
_CYCLE = 146_097 * _DAY


def to_wall_clock(ticks: Array, kind: types.Timestamp) -> Array:
    """The ticks of naive timestamps that read as the zone's clocks do at these instants."""
    if kind.tz in (None, "UTC"):
        return ticks
    per_second = types.TICKS_PER_SECOND[kind.unit]
    shift = _offsets(ticks // per_second, str(kind.tz)) * per_second
    limits = np.iinfo(np.int64)
    room = limits.min - np.minimum(shift, 0), limits.max - np.maximum(shift, 0)
    return np.asarray(np.clip(ticks, *room) + shift)


def from_wall_clock(ticks: Array, kind: types.Timestamp) -> tuple[Array, Array]:
    """The instants at which the zone's clocks show these, and which of them are in range.

    Of a time that comes twice it is the first. A skipped time is read by the clocks from before
    the change, so that a day whose midnight is skipped starts at its first instant.
    """
    if kind.tz in (None, "UTC"):
        return ticks, np.ones(1, np.bool_)
    zone, per_second = str(kind.tz), types.TICKS_PER_SECOND[kind.unit]
    seconds = ticks // per_second
    before, after = _offsets(seconds - _DAY, zone), _offsets(seconds + _DAY, zone)
    changed = _offsets(seconds - before, zone) != before
    offsets = np.where(changed & (_offsets(seconds - after, zone) == after), after, before)
    instants = ticks - offsets * per_second
    return instants, (instants < ticks) == (offsets > 0)


def _offsets(seconds: Array, zone: str) -> Array:
    """How many seconds the zone is east of UTC at each instant."""
    if (fixed := time_zone(zone).utcoffset(None)) is not None:
        return np.full(len(seconds), int(fixed.total_seconds()))
    import pyarrow as pa
    import pyarrow.compute as pc

    folded = _LAST_SECOND - _CYCLE + (seconds - _LAST_SECOND) % _CYCLE
    known = np.maximum(np.where(seconds < _LAST_SECOND, seconds, folded), _FIRST_SECOND)
    instants = pa.Array.from_buffers(
        pa.timestamp("s", zone), len(known), [None, pa.py_buffer(known)]
    )
    local = pc.local_timestamp(instants)
    return np.asarray(np.frombuffer(local.buffers()[1], np.int64, len(known)) - known)
