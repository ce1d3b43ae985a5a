"""Page pruning by Parquet's column index and offset index, which may be absent or damaged."""

from __future__ import annotations

import numpy as np

from tabular.formats.scan.pruning import ZoneMap
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular_io.parquet.footer import Field
from tabular_io.parquet.layout import ColumnLayout
from tabular_io.parquet.statistics import read_zones
from tabular_io.parquet.thrift import ABSENT, FieldPath, StructParser

# Whether each page is all null, its lowest and highest value, and its counts of nulls and of NaN.
_LISTS: dict[FieldPath, int] = {(1,): 0, (2,): 1, (3,): 2, (5,): 3, (8,): 4}
_COLUMN_INDEX = StructParser(_LISTS, row_lists=_LISTS)
# Each page's first row.
_OFFSET_INDEX = StructParser({(1, 3): 0}, row_lists=[(1,)])


def page_zones(file: File, column: ColumnLayout, chunk: list[int], rows: int) -> ZoneMap | None:
    """The zone map of the pages of a chunk of so many rows, if it has a sound index."""
    try:
        offsets = _read_part(file, chunk[Field.OFFSET_INDEX], chunk[Field.OFFSET_INDEX_SIZE])
        firsts = _OFFSET_INDEX.parse(offsets, len(offsets) // 6 + 1)[1:, 0]
        data = _read_part(file, chunk[Field.COLUMN_INDEX], chunk[Field.COLUMN_INDEX_SIZE])
        table = _COLUMN_INDEX.parse(data, 5 * len(firsts) + 1)[1:]
    except ValueError:
        return None
    is_null, lowest, highest, nulls, nans = (each[each != ABSENT] for each in table.T)
    if not 0 < len(firsts) == len(is_null) == len(lowest) == len(highest):
        return None
    page_rows = np.append(firsts[1:], rows) - firsts
    if firsts[0] or firsts.min() < 0 or page_rows.min() <= 0:
        return None
    unknown = np.full(len(firsts), -1)
    nulls, nans = (each if len(each) == len(firsts) else unknown for each in (nulls, nans))
    places = np.where(is_null == 0, [lowest, highest], ABSENT)
    # Some writers call a page null if it has no bounds, so only the count says that it is.
    return read_zones(column, page_rows, nulls, nans, data, places)


def _read_part(file: File, offset: int, size: int) -> bytes:
    if not 0 < offset < offset + size <= file.size:
        raise ValueError("it lies outside the file")
    return file.read(offset, size)


def passing_ranges(verdicts: list[tuple[Array, Array]]) -> Array:
    """The starts and stops of the rows left, given each column's pages and which are ruled out."""
    stops = [np.cumsum(page_rows) for page_rows, _ in verdicts]
    cuts = np.unique(np.concatenate([[0], *stops]))
    is_left = np.ones(len(cuts) + 1, np.bool_)
    is_left[[0, -1]] = False
    for own, (_, is_out) in zip(stops, verdicts, strict=True):
        is_left[1:-1] &= ~is_out[np.searchsorted(own, cuts[:-1], "right")]
    return np.compress(is_left[1:] != is_left[:-1], cuts).reshape(-1, 2)
