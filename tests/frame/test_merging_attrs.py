"""A table made from several is not labelled with an attr in which they differ."""

import numpy as np
import pytest

import tabular as tb


def readings(values, units, **attrs):
    frame = tb.Frame({"t": values}, attrs={"site": "roof", **attrs})
    return frame.with_attrs({"long_name": "air", "units": units}, column="t")


def read_shards(a, b, folder):
    a.write(folder / "a.parquet")
    b.write(folder / "b.parquet")
    return tb.read(folder / "*.parquet")


def in_sql(query):
    return lambda a, b, _: tb.sql(query, {"a": a, "b": b}).collect()


@pytest.fixture(
    params=[
        lambda a, b, _: tb.concat([a, b]),
        lambda a, b, _: tb.concat([a.lazy(), b.lazy()], how="diagonal").collect(),
        in_sql("select t from a union all select t from b"),
        in_sql("select t from a union by name select t from b"),
        read_shards,
    ]
)
def stack(request, tmp_path):
    return lambda a, b: request.param(a, b, tmp_path)


def test_a_unit_that_differs_is_dropped_with_a_warning(stack):
    with pytest.warns(tb.TabularWarning, match="'units' of column 't'.*'°C'.*'K'") as caught:
        both = stack(readings([20], "°C", run=1), readings([293.5], "K", run=2))
    assert len(caught) == 1
    assert (both.attrs, both["t"].attrs) == ({"site": "roof"}, {"long_name": "air"})


def test_attrs_that_agree_stay_though_the_type_widens(stack):
    axis = np.array([1.0, np.nan])
    both = stack(readings([20], "K", axis=axis), readings([0.5], "K", axis=axis.copy(), note="x"))
    assert (set(both.attrs), both["t"].attrs["units"]) == ({"site", "axis", "note"}, "K")


def test_an_axis_that_differs_is_dropped_with_a_warning(stack):
    with pytest.warns(tb.TabularWarning, match="'wavelength'"):
        both = stack(*(readings([1], "K", wavelength=np.arange(size)) for size in (2, 3)))
    assert both.attrs == {"site": "roof"}


def test_a_unit_does_not_spread_to_rows_without_one(stack):
    with pytest.warns(tb.TabularWarning, match="missing"):
        assert "units" not in stack(readings([20], "°C"), tb.Frame({"t": [293]}))["t"].attrs


def test_a_part_without_values_has_no_say():
    kelvin = readings([1], "K")
    for other in (tb.Frame({"u": [1]}), tb.Frame({"t": [None]}), tb.Frame({"t": [1]}).head(0)):
        assert tb.concat([other, kelvin], how="diagonal")["t"].attrs == kelvin["t"].attrs


def test_unpivot_and_frames_side_by_side():
    other = readings([2], "K", site="cellar").rename({"t": "u"})
    wide = tb.concat([readings([1], "°C"), other], how="horizontal")
    assert (wide.attrs, wide["t"].attrs["units"], wide["u"].attrs["units"]) == ({}, "°C", "K")
    with pytest.warns(tb.TabularWarning, match="column 'value'"):
        assert wide.unpivot()["value"].attrs == {"long_name": "air"}


@pytest.mark.parametrize("how", ["inner", "left", "right", "full", "asof"])
def test_keys_that_become_one(how):
    def join(a, b):
        return a.join_asof(b, on="t") if how == "asof" else a.join(b, "t", how, coalesce=True)

    assert join(readings([1], "s"), readings([1], "s"))["t"].attrs["units"] == "s"
    with pytest.warns(tb.TabularWarning, match="'units' of key 't'"):
        assert join(readings([1], "s"), readings([1], "ms"))["t"].attrs == {"long_name": "air"}


def test_a_join_keeps_the_left_attrs_but_no_disputed_unit():
    a, b = (tb.Frame({"k": [1]}, attrs={"units": x, "file": x}) for x in ("m", "ft"))
    with pytest.warns(tb.TabularWarning, match="'units'"):
        assert a.join(b, "k").attrs == {"file": "m"}
    assert tb.sql("from a join b using (k)", {"a": a, "b": b}).attrs == {"file": "m"}


@pytest.mark.parametrize("how", ["inner", "left", "right", "full"])
def test_using_drops_a_unit_that_its_keys_differ_in(how):
    a, b = (tb.Frame({"k": [1]}).with_attrs({"units": x}, column="k") for x in ("m", "ft"))
    query = f"from a {how} join b using (k)"
    with pytest.warns(tb.TabularWarning, match="'units' of key 'k'"):
        assert tb.sql(query, {"a": a, "b": b}).collect()["k"].attrs == {}
    if how != "full":
        assert tb.sql(query, {"a": a, "b": a}).collect()["k"].attrs == {"units": "m"}
