"""The CSV writer. It quotes the cells that need it, so that they read back to the same values."""

from __future__ import annotations

import codecs
import warnings
from collections.abc import Mapping
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tabular.column import Batch, BytesColumn, Column, DictionaryColumn, FixedColumn, Schema, types
from tabular.column.dictionary import decode
from tabular.column.from_python import from_python
from tabular.column.hashing import short_word
from tabular.column.to_python import to_python
from tabular.devices.cpu import empty
from tabular.dtypes import DataType
from tabular.errors import SchemaError, TabularWarning
from tabular.formats.protocol import WriteOptions
from tabular.functions.scalar.case_when import choose_by
from tabular.jit import Array, Scalar, i64, kernel, u8, u64
from tabular.jit.language import bitmask, likely, load_vector
from tabular.text.formatting import to_text
from tabular.text.formatting.column_text import is_scalar
from tabular.text.formatting.digits import SLACK, word_of, write_until, write_word
from tabular.text.formatting.record_text import TextField, is_plain_number
from tabular.text.formatting.scalar_text import date_text
from tabular_io.cell_shapes import NULL_WORDS, kind_of
from tabular_io.csv.round_trip import Misreadings
from tabular_io.csv.settings import SPACES, checked_settings
from tabular_io.text_writer import TextWriter, refusing_binary

_LINE_END = b"\n"
#: A separator that starts with one of these, a letter or a digit can turn up in a number or a date.
_IN_SCALARS = b"+-.:"
_LANES = 64
_END_ROWS, _JUDGED_COLUMNS = 10, 100
_QUOTE, _SPACE = b'" '
_NULL_WORDS = tuple(map(word_of, NULL_WORDS))
# A space, a comment, the other kind of quote, and the first byte of a byte-order mark.
_RISKY_STARTS = tuple(b" #'\xef")
_FORMULA_STARTS = tuple(b"=+-@\t\r")
_PLAIN, _QUOTED, _DEFUSED = range(3)


class CsvWriter(TextWriter):
    """The settings are `sep`, `header` and `excel`."""

    def __init__(self, path: Path, schema: Schema, options: WriteOptions) -> None:
        separator, header, excel = _checked(options.settings)
        self._separator, self._lossy = separator, options.lossy
        # Left bare, the words in a single column could pass for columns lined up with spaces.
        also = ord(" " if len(schema) == 1 else '"')
        self._quoting = Quoting(separator[0], also, excel)
        self._quotes_scalars = separator[:1].isalnum() or separator[0] in _IN_SCALARS
        self._typed = [name for name, kind in schema.items() if _reads_as_typed(kind)]
        self._is_lone_text = len(schema) == 1 and not self._typed
        self._dictionaries: dict[str, tuple[BytesColumn, BytesColumn]] = {}
        self._owes_blank_line = False
        labels = self._labels(schema) if header and schema else []
        self._misreadings = Misreadings(path, list(schema) if labels else [], labels, separator)
        names = separator.join(labels) + _LINE_END * bool(labels)
        super().__init__(path, codecs.BOM_UTF8 * excel + names)

    def encode_rows(self, batch: Batch) -> Array:
        if not batch.columns:
            raise SchemaError("CSV cannot hold rows that have no columns")
        mixed = self._mixed_at_ends(batch)
        cells = {name: self._cells(name, x, name in mixed) for name, x in batch.columns.items()}
        self._misreadings.note_rows(batch, cells)
        if (blank := _null_rows(batch)) is not None:
            self._misreadings.has_blank_rows = not (self._typed or self._is_lone_text)
            if self._typed:
                # A column's other values are what show that it is not text.
                name = min(self._typed, key=lambda name: batch[name].null_count == len(batch))
                cells[name] = choose_by(blank, from_python(['""']), to_text(cells[name]))
                self._misreadings.padded.add(name)
        *first, last = cells.values()
        fields = [*(TextField(text, self._separator) for text in first), TextField(last, _LINE_END)]
        return self.joined(fields, len(batch))

    def placed(self, rows: Array) -> Array:
        if not self._is_lone_text:
            return rows
        # A blank line is a null only between rows, so the last one waits to see what follows.
        owed = np.frombuffer(_LINE_END * self._owes_blank_line, np.uint8)
        self._owes_blank_line = not rows[-2:].tobytes().strip(_LINE_END)
        return np.concatenate([owed, rows[: len(rows) - self._owes_blank_line]])

    def ending(self) -> bytes:
        return self._separator + _LINE_END if self._owes_blank_line else b""

    def close(self) -> None:
        super().close()
        for message in () if self._lossy else self._misreadings.messages():
            warnings.warn(message, TabularWarning, stacklevel=2)

    def _labels(self, schema: Schema) -> list[bytes]:
        quoting = Quoting(self._quoting.separator, excel=self._quoting.excel)
        names = quoted(decode(from_python(schema, types.string)), quoting)
        data, offsets = names.data.numpy().tobytes(), names.offsets.numpy().tolist()
        cells = (data[start:stop] for start, stop in pairwise(offsets))
        # Quotes tell a reader that a name such as 2024 is not a value.
        return [x if x[:1] == b'"' or kind_of(x.decode()) == "text" else b'"%s"' % x for x in cells]

    def _mixed_at_ends(self, batch: Batch) -> set[str]:
        """The columns of text with both words and numbers in the first rows, or in the last.

        The words could pass for units or a footer, unless quotes mark the numbers as text.
        """
        mixed: set[str] = set()
        for edge, start in (0, 0), (len(batch) - 1, max(len(batch) - _END_ROWS, 0)):
            masks = (batch[name].valid for name in self._typed)
            if edge < 0 or any(valid is None or valid[edge] for valid in masks):
                continue
            self._misreadings.has_untyped_ends = True
            for name, column in islice(batch.columns.items(), _JUDGED_COLUMNS):
                if column.type is types.string:
                    texts = to_python(column.slice(start, min(start + _END_ROWS, len(batch))))
                    kinds = {kind_of(text.strip()) for text in texts if text} - {None}
                    mixed |= {name} if "text" in kinds and len(kinds) > 1 else set()
        return mixed

    def _cells(self, name: str, column: Column, is_mixed: bool) -> Column:
        if is_mixed:
            return quoted(to_text(column), self._quoting._replace(always=True))
        if isinstance(column, DictionaryColumn) and column.type is types.string:
            # Batches tend to share a dictionary.
            known = self._dictionaries.get(name)
            if known is None or known[0] is not column.dictionary:
                known = column.dictionary, quoted(column.dictionary, self._quoting)
                self._dictionaries[name] = known
            return DictionaryColumn(column.codes, known[1], column.validity)
        if isinstance(column, FixedColumn) and not self._quotes_scalars:
            if is_plain_number(column.type):
                return column
            if column.type is types.date:
                return date_text(column)
        with refusing_binary(name, "CSV"):
            text = to_text(column, lossy=self._lossy)
        if not _reads_as_typed(column.type):
            return quoted(text, self._quoting._replace(excel=self._defuses(column.type)))
        return quoted(text, self._quoting._replace(excel=False)) if self._quotes_scalars else text

    def _defuses(self, kind: DataType) -> bool:
        return self._quoting.excel and not isinstance(kind, types.Decimal)


def _checked(settings: Mapping[str, Any]) -> tuple[bytes, bool, bool]:
    """The separator, whether to write a header, and whether the file is for a spreadsheet."""
    shared = checked_settings({name: settings.get(name) for name in ("sep", "header")})
    if shared.sep == SPACES or '"' in (shared.sep or ""):
        raise SchemaError(f"sep= cannot be {shared.sep!r} when writing; try ',' or a tab")
    if not isinstance(excel := settings.get("excel", False), bool):
        raise SchemaError(f"excel= must be True or False, not {excel!r}")
    return (shared.sep or ",").encode(), shared.header is not False, excel


def _reads_as_typed(kind: DataType) -> bool:
    """Whether a reader takes such a column for something other than text."""
    if isinstance(kind, types.Decimal):
        return kind.precision <= types.DECIMAL_DIGITS
    return kind is types.null or (is_scalar(kind) and not isinstance(kind, types.Duration))


def _null_rows(batch: Batch) -> Array | None:
    """Where every column is null, or None if that is nowhere."""
    blank = np.ones(1, np.bool_)
    for column in batch.columns.values():
        if column.valid is None or not (blank := blank & ~column.valid).any():
            return None
    return blank


class Quoting(NamedTuple):
    """The first byte of the separator, a further byte to guard, and whether to defuse formulas."""

    separator: int
    also: int = _QUOTE
    excel: bool = False
    always: bool = False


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
def _is_quote(byte: Scalar) -> Scalar:
    return byte == _QUOTE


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
        needs_quotes = quoting.always or start == stop or _has_special(data, start, stop, quoting)
        needs_quotes = needs_quotes or (data[start] in _RISKY_STARTS) | (data[stop - 1] == _SPACE)
        if not needs_quotes and stop - start <= 8:
            needs_quotes = short_word(data, start, stop - start) in _NULL_WORDS
        is_formula = quoting.excel and _is_formula(data, start, stop)
        forms[row] = u8(_DEFUSED if is_formula else _QUOTED if needs_quotes else _PLAIN)


@kernel
def _write_cells(offsets: Array, data: Array, forms: Array, out: Array, starts: Array) -> None:
    position = starts[0] = 0
    for row in range(len(forms)):
        at, stop, form = offsets[row], offsets[row + 1], i64(forms[row])
        # A form's number is the length of its opening.
        position = write_word(out, position, _QUOTE | ord("'") << 8, form)
        while True:
            position, at = write_until(out, position, data, at, stop, _is_quote)
            if likely(at == stop):
                break
            position, at = write_word(out, position, _QUOTE | _QUOTE << 8, 2), at + 1
        position = starts[row + 1] = write_word(out, position, _QUOTE, min(form, 1))
