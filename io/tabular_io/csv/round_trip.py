"""Round-trip checks: warnings about what would change if a written file were read back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tabular.column import Batch, BytesColumn, Column, DictionaryColumn
from tabular.column.dictionary import decode
from tabular.errors import FormatError, LimitError, SchemaError
from tabular.formats.limits import Limits
from tabular.formats.scan.detection import detect_compression, detect_format
from tabular.formats.storage.file import File
from tabular_io.cell_shapes import kind_of
from tabular_io.csv.settings import Settings
from tabular_io.csv.sniffer.csv_source import SEP_LINE, CsvSource, open_source
from tabular_io.table_finder import column_names
from tabular_io.text_encoding import UTF_8, is_text, unicode_encoding


class Misreadings:
    """Watches one write. `labels` are the `names` as the header spells them, if there is one."""

    def __init__(
        self, path: Path, names: Sequence[str], labels: Sequence[bytes], separator: bytes
    ) -> None:
        self._path, self._names, self._separator = path, names, separator
        self._header = separator.join(labels)
        self.has_blank_rows = False
        #: Whether some first or last row has no number or date to show that it is data.
        self.has_untyped_ends = False
        #: The columns that have `""` for a null, to keep a row from being blank.
        self.padded: set[str] = set()
        self._with_values: set[str] = set()
        self._with_empty_strings: set[str] = set()
        self._is_all_quoted = all(label.startswith(b'"') for label in labels)

    def note_rows(self, batch: Batch, cells: Mapping[str, Column]) -> None:
        """Take in some rows and their cells. This runs on any thread."""
        for name, column in batch.columns.items():
            if name not in self._with_values and column.null_count < len(batch):
                self._with_values.add(name)
            if self._is_all_quoted:
                self._note_quotes(name, cells[name])

    def _note_quotes(self, name: str, cells: Column) -> None:
        text = decode(cells) if isinstance(cells, DictionaryColumn) else cells
        if isinstance(text, BytesColumn) and not text.null_count:
            offsets = text.offsets.numpy()
            if np.all(text.data.numpy()[offsets[:-1]] == ord('"')):
                if np.any(np.diff(offsets) == len('""')):
                    self._with_empty_strings.add(name)
                return
        self._is_all_quoted = False

    def messages(self) -> Iterator[str]:
        """The warnings for the finished file. Names that make it unreadable are an error."""
        yield from self._about_recognition()
        if self.has_blank_rows:
            yield (
                "some rows are null in every column, and in a CSV of text they are blank rows,"
                " which reading skips; add a column of numbers, or write Parquet, to keep them"
            )
        for name in sorted(self.padded - self._with_values):
            yield (
                f'column {name!r} holds only nulls, and has "" in the rows that would be blank;'
                " give its type in schema= when reading, or those are empty strings"
            )
        if self._is_all_quoted and self._with_empty_strings:
            yield (
                f"the empty strings of column {min(self._with_empty_strings)!r} will be read as"
                " null, since every cell of the file needs quotes; write Parquet to keep them"
            )
        yield from self._about_names()

    def _about_recognition(self) -> Iterator[str]:
        file = File(self._path, "written.csv")
        head = file.read_head()
        if not SEP_LINE.match(head) and _is_utf8_text(head) and _is_detected_as_csv(file, head):
            return
        if self._header and (_is_utf8_text(head) or not _is_utf8_text(self._header)):
            raise SchemaError(
                f"a file with the header {self._header.decode()!r:.80} is not read as CSV;"
                " rename the columns, or pass lossy=True to write it all the same"
            )
        yield (
            "the first values make the file pass for something other than CSV;"
            " read it with format='csv' and encoding='utf-8', or write Parquet"
        )

    def _about_names(self) -> Iterator[str]:
        read = column_names([name.strip() for name in self._names])
        if changed := [pair for pair in zip(self._names, read, strict=True) if pair[0] != pair[1]]:
            yield (
                "the column name {!r} will be read as {!r}, since in CSV a name cannot be blank"
                " and the spaces around it do not count".format(*changed[0])
            )
        is_plain = all(kind_of(name.strip()) == "text" for name in self._names)
        if is_plain and not self.has_untyped_ends:
            return
        source = self._sniffed()
        if source and source.names == read and source.asides:
            settings = ", ".join(f"{aside.part.setting}=0" for aside in source.asides)
            yield f"{source.asides[0].place} could pass for no row; read the file with {settings}"
        elif self._names and not (source and source.names == read):
            yield (
                "the column names could pass for values;"
                " read the file with header=True and skip_rows=0"
            )

    def _sniffed(self) -> CsvSource | None:
        settings = Settings(sep=self._separator.decode())
        try:
            return open_source(File(self._path), settings, Limits())
        except (FormatError, LimitError):
            return None


def _is_utf8_text(head: bytes) -> bool:
    return is_text(head) and unicode_encoding(head) in (None, UTF_8)


def _is_detected_as_csv(file: File, head: bytes) -> bool:
    try:
        return not head or (not detect_compression(head) and detect_format(file).name == "csv")
    except FormatError:
        return False
