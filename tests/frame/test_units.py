"""Which computed columns keep the `units` attr of the column that they are of."""

import pytest

import tabular as tb
from tabular import col

x = col("x")
FRAME = tb.Frame({"t": [0, 1, 2, 5], "x": [1, None, 4, 8]}).with_attrs(
    {"units": "K", "valid_range": [0, 9]}, column="x"
)


@pytest.mark.parametrize(
    "kept",
    [
        *(x.mean(), x.min(), x.max(), x.median(), x.first(), x.max_by("t"), x.mean().over("t")),
        *(x.rolling_mean(2), x.shift(), x.forward_fill(), x.fill_null(0), x.cast(tb.float32)),
        *(x.interpolate(), x.ewm_mean(alpha=0.5), x.cast(tb.int8)),
    ],
    ids=str,
)
def test_a_value_on_the_same_scale_keeps_only_its_units(kept):
    assert FRAME.lazy().select(y=kept).schema.column_attrs == {"y": {"units": "K"}}


@pytest.mark.parametrize(
    "other",
    [
        *(x * 2, x > 1, x.sum(), x.var(), x.count(), x.rank(), x.ewm_var(alpha=0.5), x.arg_max()),
        *(x.fill_null(col("t")), col("t").max_by(x), x.cast(tb.string), x.cast(tb.Timestamp())),
    ],
    ids=str,
)
def test_any_other_has_none(other):
    assert not FRAME.lazy().select(y=other).schema.column_attrs


def test_units_reach_the_result():
    resampled = FRAME.group_by_dynamic("t", every="2i").agg(x.mean())
    grouped = FRAME.lazy().group_by("t").agg(x.max()).collect()
    queried = tb.sql("select avg(x) as x from f", {"f": FRAME}).collect()
    for result in (resampled, grouped, queried, FRAME.select(x.mean())):
        assert result["x"].attrs == {"units": "K"}
