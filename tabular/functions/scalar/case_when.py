"""CASE WHEN: takes each row from one of two columns, in any layout."""

from __future__ import annotations

from math import gcd, prod

import numpy as np

from tabular.column import BytesColumn, Column, DictionaryColumn, FixedColumn, StructColumn, types
from tabular.column.broadcast import row_count, row_step
from tabular.column.concat import concat
from tabular.column.dictionary import DictionaryBuilder, decode
from tabular.column.take import repeat, take
from tabular.devices.cpu import CPU, empty
from tabular.devices.stack import recursive
from tabular.jit import Array, kernel
from tabular.jit.language import grid, select

_ALWAYS = np.ones(1, np.bool_)


def choose(condition: Column, if_true: Column, if_false: Column) -> Column:
    """Rows of `if_true` where the condition holds, and of `if_false` where it fails or is null."""
    mask = np.zeros(len(condition), np.bool_) if condition.valid is None else condition.valid
    if isinstance(condition, FixedColumn):
        values = condition.values.numpy()
        mask = values if condition.valid is None else values & mask
    return choose_by(mask, if_true, if_false)


def choose_by(mask: Array, if_true: Column, if_false: Column) -> Column:
    """`choose` by an array of booleans."""
    length, chosen = row_count(mask, if_true, if_false), np.count_nonzero(mask)
    if chosen in (0, len(mask)):
        only = if_true if chosen else if_false
        return only if len(only) == length else repeat(only, length)
    return _mixed(mask, if_true, if_false)


@recursive
def _mixed(mask: Array, a: Column, b: Column) -> Column:
    validity = None
    if a.valid is not None or b.valid is not None:
        validity = _where(mask, *(_ALWAYS if x.valid is None else x.valid for x in (a, b)))
    if isinstance(a, FixedColumn) and isinstance(b, FixedColumn):
        return FixedColumn(a.type, _where(mask, a.values.numpy(), b.values.numpy()), validity)
    if isinstance(a, StructColumn) and isinstance(b, StructColumn):
        fields = {name: _mixed(mask, field, b.fields[name]) for name, field in a.fields.items()}
        return StructColumn(fields, len(mask), validity)
    if types.is_text(a.type):
        if encoded := _shared_codes(a, b, len(mask)):
            dictionary, a_codes, b_codes = encoded
            return DictionaryColumn(_where(mask, a_codes, b_codes), dictionary, validity)
        a, b = decode(a), decode(b)
    rows = np.arange(len(mask))
    return take(concat([a, b]), _where(mask, rows * row_step(a), len(a) + rows * row_step(b)))


def _shared_codes(a: Column, b: Column, length: int) -> tuple[BytesColumn, Array, Array] | None:
    """One dictionary and both sides' codes into it, unless making it costs more than the rows."""
    if isinstance(a, DictionaryColumn) and isinstance(b, DictionaryColumn):  # noqa: SIM102
        if a.dictionary is b.dictionary:
            return a.dictionary, a.codes.numpy(), b.codes.numpy()
    entries = sum(len(x.dictionary if isinstance(x, DictionaryColumn) else x) for x in (a, b))
    if entries > length:
        return None
    builder = DictionaryBuilder(a.type)
    # What lies under a null may not be valid text, so it must stay out of the dictionary.
    a_codes, b_codes = (
        np.zeros(1, np.int32) if len(x) == 1 and x.null_count else builder.add(x) for x in (a, b)
    )
    return (builder.dictionary(), a_codes, b_codes) if len(builder) else None


def _where(mask: Array, a: Array, b: Array) -> Array:
    """`np.where` along the first axis, without its branches."""
    result = empty((len(mask), *a.shape[1:]), a.dtype)
    row_bytes = a.itemsize * prod(a.shape[1:])
    word = gcd(row_bytes, 8)
    x, y, out = (array.reshape(-1).view(f"u{word}") for array in (a, b, result))
    width = row_bytes // word
    steps = width * (len(a) != 1), width * (len(b) != 1)
    CPU.launch(_select, len(mask), mask, x, y, steps, width, out, cost=max(width, 1))
    return result


@kernel
def _select(
    start: int,
    stop: int,
    mask: Array,
    a: Array,
    b: Array,
    steps: tuple[int, int],
    width: int,
    out: Array,
) -> None:
    if width == 1:
        for i in grid(start, stop):
            out[i] = select(mask[i], a[i * steps[0]], b[i * steps[1]])
        return
    for i in grid(start, stop):
        for k in range(width):
            out[i * width + k] = select(mask[i], a[i * steps[0] + k], b[i * steps[1] + k])
