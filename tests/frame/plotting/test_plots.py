"""Plots: what the figure and the terminal show, and what the engine's reductions keep."""

import datetime as dt
import io
import re
import sys
from decimal import Decimal

import numpy as np
import pytest

import tabular as tb
from tabular import col
from tabular.frame.plotting import points
from tabular.frame.plotting.chart import Axis
from tabular.frame.plotting.ticks import find_ticks
from tests.thresholds import set_thresholds

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
NAN = float("nan")


def axes_of(plot):
    return plot.figure.axes[0]


def traces_of(plot):
    return plot._chart.traces


def test_a_line_is_in_the_order_of_x_and_has_gaps():
    frame = tb.Frame({"x": [5, 1, 2, 3, 4, None, 6], "y": [NAN, 1, 2, None, 4, 9, float("inf")]})
    plot = frame.plot.line("x", "y")
    line, lone = axes_of(plot).lines
    np.testing.assert_equal(line.get_xydata().T, [range(1, 7), [1, 2, NAN, 4, NAN, NAN]])
    assert lone.get_xydata().tolist() == [[4, 4]]
    assert plot.figure.get_supxlabel() == "not drawn: 1 row whose x is null or not finite"
    rows = [line for line in plot.to_text(52, 12).splitlines() if line.endswith("│")]
    assert not "".join(line[-38:-22] for line in rows).strip()
    assert "".join(line[-22:-1] for line in rows).strip()


@pytest.mark.parametrize("held", [10, 10**6])
def test_a_long_line_keeps_the_ends_and_peaks_of_each_bin(monkeypatch, held):
    set_thresholds(plot_most_drawn_rows=100, plot_most_held_rows=held)
    monkeypatch.setattr(points, "LINE_BINS", 16)
    random = np.random.default_rng(0)
    x, y, run = random.permutation(1025), random.normal(size=1025), random.integers(0, 2, 1025)
    y[(random.random(1025) < 0.1) | ((x > 300) & (x < 500))] = NAN
    frame = tb.Frame({"x": x, "y": y, "run": run}).lazy().with_columns(z=-col("y"))
    traces = traces_of(frame.plot.line("x", ["y", "z"], color="run"))
    assert [trace.label for trace in traces] == ["y, 0", "y, 1", "z, 0", "z, 1"]
    for trace, (sign, number) in zip(traces, [(1, 0), (1, 1), (-1, 0), (-1, 1)], strict=True):
        kept = set()
        for k in range(16):
            rows = np.flatnonzero((np.minimum(x // 64, 15) == k) & (run == number))
            rows = rows[np.argsort(x[rows])]
            if len(known := rows[~np.isnan(y[rows])]):
                kept |= {known[0], known[-1], known[y[known].argmin()], known[y[known].argmax()]}
            kept |= {rows[0], rows[-1]}
        rows = sorted(kept, key=x.__getitem__)
        np.testing.assert_equal([trace.x, trace.y], [x[rows], sign * y[rows]])


def test_a_large_scatter_counts_every_row_and_keeps_an_outlier_where_it_is():
    set_thresholds(plot_most_drawn_rows=100)
    x, y = np.random.default_rng(1).normal(size=(2, 5000))
    x[7], y[7], y[8] = 1000.5, -2000.25, NAN
    plot = tb.Frame({"x": x, "y": y}).plot.scatter("x", "y")
    (trace,) = traces_of(plot)
    assert len(trace.x) < 50 and trace.shade.sum() == 4999
    assert (1000.5, -2000.25, 1) in zip(trace.x, trace.y, trace.shade, strict=True)
    assert plot.figure.axes[1].get_ylabel() == "rows" and "rows in a cell" in plot.to_text()


def test_a_colour_of_many_numbers_is_a_scale():
    frame = tb.Frame({"x": np.arange(30.0), "heat": [None, *range(29)]})
    plot = frame.with_attrs({"units": "K"}, column="heat").plot.scatter("x", "x", color="heat")
    assert plot.figure.axes[1].get_ylabel() == "heat (K)" and not axes_of(plot).get_legend()
    assert len(axes_of(plot).collections[0].get_offsets()) == 30


@pytest.mark.parametrize("bins", [1, 7, 10, 30])
def test_a_histogram_counts_as_numpy_does(bins):
    values = np.random.default_rng(bins).integers(-10, 21, 500) / 10
    (trace,) = traces_of(tb.Series("x", [*values, None, NAN]).plot.hist(bins=bins))
    np.testing.assert_equal((trace.y, trace.x), np.histogram(values, bins))


@pytest.mark.parametrize(
    ("values", "edges", "counts"),
    [
        (
            [k / 10 for k in range(11)] + [1 / 3],
            [k / 10 for k in range(11)],
            [1, 1, 1, 2, *[1] * 5, 2],
        ),
        ([1, 3, 3], [0.5, 1.5, 2.5, 3.5], [1, 0, 2]),
        (list(range(100)), list(range(0, 101, 10)), [10] * 10),
        ([2.0, 2.0], [1.5, 2.5], [2]),
        ([[1], [1, 2], None], [0.5, 1.5, 2.5], [1, 1]),
        (np.array([[1, 2], [2, 2]]), [0.5, 1.5, 2.5], [1, 3]),
    ],
)
def test_default_bins_are_round(values, edges, counts):
    (trace,) = traces_of(tb.Series("x", values).plot.hist())
    assert (trace.x.tolist(), trace.y.tolist()) == (edges, counts)


def test_the_histogram_of_text_is_its_commonest_values():
    chart = tb.Series("x", [*"abbbcc", None, None, "d"]).plot.hist(bins=3)._chart
    assert (chart.x.names, chart.traces[0].y.tolist()) == (["b", "c", "null"], [3, 2, 2])
    assert chart.notes == ["not drawn: 2 rows with rarer values"]


def test_bars_keep_the_order_of_text_and_say_when_they_are_sums():
    frame = tb.Frame({"k": ["z", "null", None, "z"], "y": [1, None, -3, 4], "c": [*"pqpp"]})
    chart = frame.plot.bar("k", "y", color="c")._chart
    assert (chart.x.names, chart.y.label) == (["z", '"null"', "null"], "sum of y")
    np.testing.assert_equal([trace.y for trace in chart.traces], [[5, NAN, -3], [NAN] * 3])
    assert frame.head(3).plot.bar("k", "y")._chart.y.label == "y"
    assert frame.plot.bar("y")._chart.x.names == ["-3", "1", "4", "null"]


def test_an_image_is_a_cell_or_a_stack_of_vectors():
    cells = np.arange(24.0).reshape(2, 3, 4)
    frame = tb.Frame({"id": [1, 2], "grid": cells})
    for plot, expected in [
        (frame.plot.image(), cells[0]),
        (frame.lazy().plot.image("grid", -1), cells[1]),
        (tb.Series("v", cells[0]).plot.image(), cells[0]),
        (tb.Series("v", cells[0]).plot.image(row=2), cells[0, 2:]),
        (
            tb.Series("rgb", np.full((1, 2, 2, 3), 51, np.uint8)).plot.image(),
            np.full((2, 2, 3), 0.2),
        ),
    ]:
        np.testing.assert_equal(np.asarray(axes_of(plot).images[0].get_array()), expected)
        assert "▀" in plot.to_text(30, 10, colour=True)


@pytest.mark.parametrize("shape", [(1, 50, 40), (50, 40)])
def test_a_large_heat_map_keeps_its_peaks(shape):
    set_thresholds(plot_image_side=10)
    cells, expected = np.zeros((50, 40)), np.zeros((10, 10))
    cells[7, 7], cells[44, 30], cells[45, 31] = 9, -5, NAN
    expected[1, 1], expected[8, 7] = 9, -5
    (trace,) = traces_of(tb.Series("x", cells.reshape(shape)).plot.image())
    np.testing.assert_equal(trace.shade, expected)


def test_times_are_on_the_clocks_of_their_zone():
    moments = [
        dt.datetime(2024, 10, 26, 23, tzinfo=dt.UTC) + dt.timedelta(hours=k) for k in range(4)
    ]
    frame = tb.Frame({"v": [1, 2, 3, 4], "t": moments})
    plot = frame.with_columns(col("t").dt.convert_time_zone("Europe/Paris")).plot.line()
    assert axes_of(plot).get_xlabel() == "t (Europe/Paris)"
    assert axes_of(plot).get_xticklabels()[0].get_text() == "01:00"
    *_, ticks, label = plot.to_text(60, 12).splitlines()
    assert ticks.split() == ["01:00", "02:00", "02:00", "03:00"]
    assert label.strip() == "t (Europe/Paris), from 2024-10-27"


@pytest.mark.parametrize(
    ("axis", "low", "high", "labels"),
    [
        (Axis(""), 0.05, 0.35, ["0.1", "0.2", "0.3"]),
        (Axis(""), 1e12, 1.2e12, ["1e+12", "1.05e+12", "1.1e+12", "1.15e+12", "1.2e+12"]),
        (Axis("", "whole"), 2019, 2021, ["2019", "2020", "2021"]),
        (Axis("", "time"), 0, 0.4, [f"00:00:00.{k}00" for k in range(1, 5)]),
        (Axis("", "time"), 1, 86400 * 100, ["1970-02", "1970-03", "1970-04"]),
        (Axis("", "time"), -86400 * 3000, 86400 * 3000, ["1965", "1970", "1975"]),
        (Axis("", "clock"), 0, 3600, ["00:00", "00:15", "00:30", "00:45", "01:00"]),
    ],
)
def test_ticks(axis, low, high, labels):
    assert list(find_ticks(axis, low, high, 4).values())[-len(labels) :] == labels


@pytest.mark.parametrize(
    ("values", "label", "positions"),
    [
        ([dt.timedelta(0), dt.timedelta(minutes=90)], "x (min)", [0, 90]),
        ([dt.time(1), dt.time(2)], "x", [3600, 7200]),
        ([dt.date(1970, 1, 1), dt.date(1970, 1, 2)], "x", [0, 86400]),
        ([dt.date(1970, 1, 1), dt.date(9999, 12, 31)], "x (year)", [1970, 10000]),
        ([2**62, 2**62 + 1], f"x − {2**62}", [0, 1]),
        (np.array([10**18, 10**18 + 5], "M8[ns]"), "x (ns since 2001-09-09 01:46:40)", [0, 5]),
        ([Decimal("0.5"), Decimal("1.5")], "x", [0.5, 1.5]),
        (["b", "a"], "x", [0, 1]),
    ],
)
def test_each_type_has_an_axis(values, label, positions):
    frame = tb.Frame({"x": values, "y": [1.0, 2.0]})
    across, up = frame.plot.line("x", "y"), frame.plot.scatter("y", "x")
    assert axes_of(across).get_xlabel() == axes_of(up).get_ylabel() == label
    assert traces_of(across)[0].x == pytest.approx(positions, abs=0.01)
    assert label in across.to_text() and label in up.to_text()
    assert traces_of(histogram := frame.plot.hist("x"))[0].y.sum() == 2 and histogram.to_text()


def test_users_text_stays_text():
    odd, code = r"$\nosuch$", "\x1b]0;x\x07"
    frame = tb.Frame({odd: [odd, code, "漢字"], "_y": [1, 2, 3], code: ["_a", odd, code]})
    frame = frame.with_attrs({"units": odd + code}, column="_y")
    bars = frame.head(2).plot.bar(odd, "_y", color=code, title=odd + code)
    bars.save(io.BytesIO(), dpi=20)  # mathtext would raise
    legend = [text.get_text() for text in axes_of(bars).get_legend().get_texts()]
    assert legend == [odd, "_a"]
    for plot in (bars, frame.plot.bar(odd, "_y"), frame.plot.scatter(odd, code, color=code)):
        text = re.sub(r"\x1b\[[\d;]+m", "", plot.to_text(60, 12, colour=True))
        assert text.replace("\n", "").isprintable() and odd in text
    rows = [x for x in frame.plot.bar(odd, "_y").to_text(60).splitlines() if "┤" in x]
    assert [len(row) for row in rows] == [60, 60, 58]


@pytest.mark.parametrize("kind", ["line", "scatter", "bar", "hist"])
@pytest.mark.parametrize("rows", [0, 1, 2])
def test_no_values_or_one_value_is_still_a_plot(kind, rows):
    frame = tb.Frame({"x": [None, 1.0], "y": [None, 0.0], "c": [None, "a"]}).head(rows)
    plot = getattr(frame.plot, kind)(*["x", "y"][: 2 - (kind == "hist")], color="c")
    assert ("no values to draw" in repr(plot)) == (rows < 2)
    assert axes_of(plot).get_xlabel() == "x"


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda p: p.line("n", "n", color="text"), tb.LimitError, "'text' has more than 20 values"),
        (lambda p: p.line("n", ["n"] * 21), tb.LimitError, "21 y columns"),
        (lambda p: p.bar("n"), tb.LimitError, "200 bars"),
        (lambda p: p.line("text", "n"), tb.LimitError, "cast it"),
        (lambda p: p.hist("n", bins=10**9), tb.LimitError, "2,000 bins"),
        (lambda p: p.hist(col("n") * 1e305), tb.LimitError, "fill value"),
        (lambda p: p.line("m"), tb.SchemaError, "no column 'm'"),
        (lambda p: p.line("n", "cell"), tb.SchemaError, "as an image"),
        (lambda p: p.line("n", ["n", "text"]), tb.SchemaError, "only numbers"),
        (lambda p: p.line([1, 2]), tb.SchemaError, "names or expressions"),
        (lambda p: p.bar("n", "text"), tb.SchemaError, "height of a bar"),
        (lambda p: p.hist(), tb.SchemaError, "which column"),
        (lambda p: p.image("n"), tb.SchemaError, "tensor column"),
        (lambda p: p.image("cell", 300), tb.SchemaError, "no row 300"),
        (lambda p: p.image("cell", -301), tb.SchemaError, "no row -301"),
        (lambda p: p.line(colour="n"), TypeError, "did you mean 'color'"),
    ],
)
def test_what_cannot_be_drawn_is_refused(draw, error, message):
    frame = tb.Frame({"n": np.arange(300), "cell": np.ones((300, 2))})
    with pytest.raises(error, match=message):
        draw(frame.with_columns(text=col("n").cast(tb.string)).plot)


def test_saving_and_showing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    plot = tb.Series("x", [1, 2]).plot.line()
    axes_of(plot).set_title("added later")
    plot.save(tmp_path / "a.SVG")
    assert "added later" in (tmp_path / "a.SVG").read_text()
    assert plot._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(tb.SchemaError, match="png, svg"):
        plot.save(tmp_path / "a.csv")
    with pytest.raises(tb.FormatError, match="folder does not exist"):
        plot.save(tmp_path / "no" / "a.png")
    assert [path.name for path in tmp_path.iterdir()] == ["a.SVG"]


def test_only_a_picture_needs_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    plot = tb.Series("x", [1, 2]).plot.line()
    assert "┌" in repr(plot)
    with pytest.raises(tb.TabularError, match=r"pip install '\.\[plot\]'"):
        plot.save(io.BytesIO())


def test_log_axes_show_the_values_and_count_those_up_to_zero():
    frame = tb.Frame({"x": [1, 10, 100, 1000], "y": [0.01, 0.0, 1.0, 100.0]})
    plot = frame.plot.line("x", "y", log_x=True, log_y=True)
    assert axes_of(plot).get_xscale() == axes_of(plot).get_yscale() == "log"
    np.testing.assert_allclose(
        axes_of(plot).lines[0].get_xydata().T, [[1, 10, 100, 1000], [0.01, NAN, 1, 100]]
    )
    assert "0.01┤" in plot.to_text(80, 16) and "1 row whose y" in plot.to_text(80, 16)
    plot = tb.Series("x", [1, 2, 3, 1000]).plot.hist(bins=3, log_x=True, log_y=True)
    bars = [(x.get_x(), x.get_height()) for x in axes_of(plot).patches]
    np.testing.assert_allclose(bars, [(1, 3), (10, 0.5), (100, 1)])
    assert axes_of(plot).get_ylim()[0] == pytest.approx(0.5)
    with pytest.raises(tb.SchemaError, match="a log axis needs numbers"):
        tb.Frame({"x": ["a"], "y": [1]}).plot.scatter("x", "y", log_x=True)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (np.arange(-8.0, 9), tb.float64),
        (np.arange(1, 11) / 2, tb.float64),
        (np.arange(29, 58) / 100, tb.float64),
        (np.arange(192, 208) / 2, tb.bfloat16),
        (np.arange(256, 272) / 32, tb.bfloat16),
    ],
)
def test_rounded_floats_leave_no_empty_bins_between_them(values, kind):
    values = tb.Series("x", values.repeat(5000)).cast(kind)
    (trace,) = traces_of(values.plot.hist())
    assert trace.y.sum() == len(values) and trace.y.all()
    assert kind is tb.bfloat16 or set(trace.y) == {5000}


def test_the_bins_of_zoned_times_start_at_their_midnight():
    times = tb.Frame({"t": np.arange(0, 9 * 86_400, 3600)}).select(
        tb.from_epoch("t").dt.convert_time_zone("Asia/Kolkata")
    )
    (trace,) = traces_of(times.plot.hist())
    assert trace.x[:2].tolist() == [-19_800, 43_200 - 19_800]


def test_no_range_is_made_up():
    assert np.ptp(traces_of(tb.Series("x", [0.3, 0.1 + 0.2]).plot.hist())[0].x) > 1e-6
    assert "1e-09┤" in tb.Series("x", [1e-9, 1e-9]).plot.line().to_text()
    day = tb.Frame({"day": [dt.date(2024, 5, 1)], "y": [1]})
    assert np.ptp(axes_of(day.plot.line()).get_xlim()) == 4
    empty = day.head(0).plot.line()
    assert empty._repr_png_() and not len(axes_of(empty).get_xticks())
    assert axes_of(tb.Series("p", [1e-320, 1e299]).plot.line(log_y=True)).get_ylim()[1] > 1e298
