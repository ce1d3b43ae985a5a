"""Checks that two engines gave the same table."""

import polars as pl
import pyarrow as pa
from polars.testing import assert_frame_equal


def by_position(result):
    """Any engine's table in Polars, its columns named by position."""
    frame = result
    if not isinstance(result, pl.DataFrame):
        frame = pl.from_arrow(pa.table(result), rechunk=False)
    return frame.rename({name: str(k) for k, name in enumerate(frame.columns)})


def as_polars(result):
    """As `by_position`, with plain strings and float64 numbers."""
    frame = by_position(result)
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
        frame = by_position(result)
        if len(frame) > 1_000_000:
            frame = frame.filter(as_polars(frame.select(names)).hash_rows() % 16 == 0)
        frame = as_polars(frame)
        if empty_groups:
            frame = frame.with_columns(pl.exclude(names).fill_nan(0).fill_null(0))
        return frame.sort(names)

    expected = []  # one result of ours meets every peer's

    def check(ours, theirs):
        assert len(ours) == len(theirs)
        expected[:] = expected or [ordered(ours)]
        same_in_order(expected[0], ordered(theirs))

    return check
