"""Integer parsing in any base."""

from __future__ import annotations

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import null_if_any, require_text
from tabular.functions.scalar.cast.failures import CastMode, settled
from tabular.functions.scalar.strings.string_kernels import Text, span, text_of
from tabular.jit import Array, i64, i128, kernel
from tabular.text.parsing.number_lexer import read_sign


def _integer_type(kind: DataType, base: int, strict: bool = True) -> DataType:
    require_text(kind)
    if type(base) is not int or not 2 <= base <= 36:
        raise SchemaError(f"the base must be 2 to 36, not {base!r}")
    return dtypes.int64


@null_if_any("str.to_integer", _integer_type)
def to_integer(text: BytesColumn, base: int, strict: bool = True) -> Column:
    values, ok = np.empty(len(text), np.int64), np.empty(len(text), np.bool_)
    _read_integers(text_of(text), base, values, ok)
    reason = f"it is not a whole number in base {base}, or is out of range"
    return settled(text, FixedColumn(dtypes.int64, values), ok, CastMode(strict, False), reason)


@kernel
def _read_integers(text: Text, base: int, values: Array, ok: Array) -> None:
    for i in range(len(values)):
        start, stop = span(text, i)
        negative, position = read_sign(text.data, start, stop)
        total, good = i128(0), position < stop
        while good and position < stop:
            byte = i64(text.data[position])
            digit = byte - ord("0") if byte <= ord("9") else (byte | 32) - ord("a") + 10
            total = total * base + (-digit if negative else digit)
            good = (0 if byte <= ord("9") else 10) <= digit < base and i64(total) == total
            position += 1
        values[i], ok[i] = i64(total), good
