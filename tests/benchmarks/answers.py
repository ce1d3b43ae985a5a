"""Checks that two engines gave the same table."""

import polars as pl
import pyarrow as pa
from polars.testing import assert_frame_equal


def as_polars(result):
    """Any engine's table with plain strings and float64 numbers, its columns named by position."""
    frame = result if isinstance(result, pl.DataFrame) else pl.from_arrow(pa.table(result))
    frame = frame.rename({name: str(k) for k, name in enumerate(frame.columns)})
    numbers = [name for name, kind in frame.schema.items() if kind.is_numeric()]
    return frame.with_columns(
        pl.col(pl.Categorical, pl.Enum).cast(pl.String), pl.col(numbers).cast(pl.Float64)
    )


def same_in_order(ours, theirs):
    assert_frame_equal(as_polars(ours), as_polars(theirs), rel_tol=1e-7, abs_tol=1e-9)


def same_rows(keys, empty_groups=False):
    """A check for rows in any order, which their first `keys` columns tell apart.

    Of a large table it compares the row count and the rows whose keys hash to a sixteenth.
    With `empty_groups`, null, NaN and 0 count as one: the engines differ on a group with no values.
    """
    names = [str(k) for k in range(keys)]

    def ordered(result):
        frame = as_polars(result)
        if len(frame) > 1_000_000:
            frame = frame.filter(pl.struct(names).hash() % 16 == 0)
        if empty_groups:
            frame = frame.with_columns(pl.exclude(names).fill_nan(0).fill_null(0))
        return frame.sort(names)

    def check(ours, theirs):
        assert len(ours) == len(theirs)
        same_in_order(ordered(ours), ordered(theirs))

    return check
