"""Putting quotes round the cells that a reader could otherwise take for something else."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabular.column import BytesColumn, types
from tabular.column.hashing import short_word
from tabular.devices.cpu import empty
from tabular.jit import Array, Scalar, i64, kernel, u8, u64
from tabular.jit.language import bitmask, likely, load_vector
from tabular.text.formatting.digits import SLACK, word_of, write_bytes, write_word
from tabular_io.csv.sniffer.cell_shapes import NULL_WORDS

_LANES = 32
_QUOTE, _SPACE = b'" '
_NULL_WORDS = tuple(map(word_of, NULL_WORDS))
# A space, a comment, the other kind of quote, and the first byte of a byte-order mark.
_RISKY_STARTS = tuple(b" #'\xef")
_FORMULA_STARTS = tuple(b"=+-@\t\r")
_PLAIN, _QUOTED, _DEFUSED = range(3)


class Quoting(NamedTuple):
    """The first byte of the separator, a further byte to guard, and whether to defuse formulas."""

    separator: int
    also: int = _QUOTE
    excel: bool = False


def quoted(text: BytesColumn, quoting: Quoting) -> BytesColumn:
    """The strings as CSV cells. If none needs quotes, it is the same column."""
    offsets, data, (start, stop) = text.offsets.numpy(), text.data.numpy(), text.span
    forms = empty(len(text), np.uint8)
    _choose_forms(offsets, data, quoting, forms)
    if not np.any(forms if text.valid is None else forms * text.valid):
        return text
    count, quotes = np.count_nonzero(forms), np.count_nonzero(data[start:stop] == _QUOTE)
    out = empty(int(stop - start + quotes + 3 * count + SLACK), np.uint8)
    starts = empty(len(offsets), np.int64)
    _write_cells(offsets, data, forms, out, starts)
    return BytesColumn(types.string, starts, out, text.validity)


@kernel
def _is_special(byte: Scalar, quoting: Quoting) -> Scalar:
    """Every separator that a reader may try counts, so that none can pass for the real one."""
    separates = (byte == ord(",")) | (byte == ord(";")) | (byte == ord("|")) | (byte < _SPACE)
    chosen = (byte == u8(quoting.separator)) | (byte == u8(quoting.also))
    return separates | chosen | (byte == _QUOTE)


@kernel
def _has_special(data: Array, start: int, stop: int, quoting: Quoting) -> bool:
    while likely(start + _LANES <= len(data)):
        found = bitmask(_is_special(load_vector(data, start, _LANES), quoting))
        if found or stop - start <= _LANES:
            return bool(found & ~(~u64(0) << u64(stop - start)))
        start += _LANES
    while start < stop and not _is_special(data[start], quoting):
        start += 1
    return start < stop


@kernel
def _is_formula(data: Array, start: int, stop: int) -> bool:
    while start < stop and data[start] == _SPACE:
        start += 1
    return start < stop and data[start] in _FORMULA_STARTS


@kernel
def _choose_forms(offsets: Array, data: Array, quoting: Quoting, forms: Array) -> None:
    for row in range(len(forms)):
        start, stop = offsets[row], offsets[row + 1]
        needs_quotes = start == stop or _has_special(data, start, stop, quoting)
        needs_quotes = needs_quotes or (data[start] in _RISKY_STARTS) | (data[stop - 1] == _SPACE)
        if not needs_quotes and stop - start <= 8:
            needs_quotes = short_word(data, start, stop - start) in _NULL_WORDS
        is_formula = quoting.excel and _is_formula(data, start, stop)
        forms[row] = u8(_DEFUSED if is_formula else _QUOTED if needs_quotes else _PLAIN)


@kernel
def _write_cells(offsets: Array, data: Array, forms: Array, out: Array, starts: Array) -> None:
    position = starts[0] = 0
    for row in range(len(forms)):
        pending, stop, form = offsets[row], offsets[row + 1], i64(forms[row])
        # A form's number is the length of its opening.
        position = write_word(out, position, _QUOTE | ord("'") << 8, form)
        for at in range(pending, stop if form else pending):
            if data[at] == _QUOTE:
                position = write_bytes(out, position, data, pending, at + 1)
                pending = at
        position = write_bytes(out, position, data, pending, stop)
        position = starts[row + 1] = write_word(out, position, _QUOTE, min(form, 1))
