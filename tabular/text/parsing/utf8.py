"""Checking that bytes are UTF-8."""

from __future__ import annotations

import numpy as np

from tabular.jit import Array, Scalar, kernel, u8, u64
from tabular.jit.language import bitmask, can_permute, load_vector, permute, select, unroll

_LANES = 32
# For each byte from 0xC0 on, the lowest that may follow it, and how many may.
_SECONDS = {0xE0: (0xA0, 32), 0xED: (0x80, 32), 0xF0: (0x90, 48), 0xF4: (0x80, 16)}
_LOWEST, _CHOICES = np.array(
    [_SECONDS.get(lead, (0x80, 64 * (0xC2 <= lead < 0xF4))) for lead in range(0xC0, 0x100)],
    np.uint8,
).T.copy()


@kernel
def first_invalid(data: Array, start: int, stop: int) -> int:
    """Where the first sequence that is not UTF-8 starts, or -1 if all of the span is.

    As in Python, surrogates, overlong forms and a character cut off at `stop` are invalid.
    """
    position = start
    while position < stop:
        if position >= start + 3:
            position = _skip_valid(data, position, stop)
        pause = min(position + _LANES + 4, stop)
        while position < pause:
            size = sequence_size(data, position, stop)
            if size == 0:
                return position
            position += size
    return -1


@kernel
def sequence_size(data: Array, position: int, stop: int) -> int:
    """How many bytes the character at a position takes, or 0 if they are not UTF-8."""
    lead = data[position]
    if lead < 0x80:
        return 1
    size = 2 + int(lead >= 0xE0) + int(lead >= 0xF0)
    if position + size > stop or _is_bad_pair(lead, data[position + 1]) or lead < 0xC0:
        return 0
    continues = data[position + 1] & 0xC0 == 0x80 and data[position + size - 1] & 0xC0 == 0x80
    return int(select(continues and data[position + size // 2] & 0xC0 == 0x80, size, 0))


@kernel
def _is_bad_pair(lead: Scalar, second: Scalar) -> Scalar:
    """Whether a pair starts an overlong form, a surrogate or something past U+10FFFF."""
    overlong = (lead & 0xFE == 0xC0) | (lead == 0xE0) & (second < 0xA0)
    overlong |= (lead == 0xF0) & (second < 0x90)
    too_high = (lead > 0xF4) | (lead == 0xF4) & (second > 0x8F)
    return overlong | too_high | (lead == 0xED) & (second > 0x9F)


@kernel
def _skip_valid(data: Array, start: int, stop: int) -> int:
    """The start of a character up to which all is valid, going by whole vectors."""
    position = _skip_by_tables(data, start, stop) if can_permute(u8, 64) else start
    while position + _LANES <= stop:
        here, third_last = (
            load_vector(data, position, _LANES),
            load_vector(data, position - 3, _LANES),
        )
        if bitmask((here | third_last) >= 0x80):
            last = load_vector(data, position - 1, _LANES)
            second_last = load_vector(data, position - 2, _LANES)
            must_continue = (last >= 0xC0) | (second_last >= 0xE0) | (third_last >= 0xF0)
            if bitmask((must_continue ^ (here & 0xC0 == 0x80)) | _is_bad_pair(last, here)):
                break
        position += _LANES
    if position > start:  # the last character may run on past what was checked
        position -= 1
        while data[position] & 0xC0 == 0x80:
            position -= 1
    return position


@kernel
def _skip_by_tables(data: Array, position: int, stop: int) -> int:
    """Pass valid bytes 256 at a time, so that text with ASCII between its words seldom branches."""
    lowest, choices = load_vector(_LOWEST, 0, 64), load_vector(_CHOICES, 0, 64)
    while position + 256 <= stop:
        bits, errors = load_vector(data, position - 3, 64), u64(0)
        for part in unroll(4):
            bits |= load_vector(data, position + 64 * part, 64)
        at = select(bitmask(bits >= 0x80), position, position + 256)
        while at < position + 256:
            here, last = load_vector(data, at, 64), load_vector(data, at - 1, 64)
            must_continue = (last >= 0xC0) | (load_vector(data, at - 2, 64) >= 0xE0)
            must_continue |= load_vector(data, at - 3, 64) >= 0xF0
            is_bad = (last >= 0xC0) & (here - permute(lowest, last) >= permute(choices, last))
            errors, at = errors | bitmask(must_continue ^ (here & 0xC0 == 0x80) | is_bad), at + 64
        if errors:
            break
        position += 256
    return position
