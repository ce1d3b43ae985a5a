"""Heat maps and pictures of tensor cells."""

from __future__ import annotations

import math

import numpy as np

from tabular import dtypes
from tabular.column import types
from tabular.errors import SchemaError
from tabular.frame.plotting.chart import Axis, Chart, Trace, peaks, shrink_image
from tabular.frame.plotting.scales import PlotData, check_size, collected, floats
from tabular.jit import Array
from tabular.plan.expr.constructors import col, row_count
from tabular.thresholds import thresholds


def image_chart(data: PlotData, row: int | None) -> Chart:
    cells = data.variables["x"]
    notes: list[str] = []
    if not isinstance(kind := cells.type, types.TensorType):
        advice = "; list.to_tensor makes one" if isinstance(kind, types.List) else ""
        raise SchemaError(f"{cells} is {kind}, but an image needs a tensor column{advice}")
    shape = kind.shape if len(kind.shape) < 3 else tuple(n for n in kind.shape if n != 1)
    is_picture = len(shape) == 3 and shape[2] in (3, 4)
    if not math.prod(shape) or kind.dtype.is_complex or (len(shape) > 2 and not is_picture):
        raise SchemaError(
            f"{cells} is {kind}, but an image needs real numbers of shape (n), (height, width) "
            "or (height, width, 3 or 4); slice or transpose the cells, or take their abs()"
        )
    if is_stack := row is None and len(shape) < 2:
        image, height = _stack_rows(data)
    else:
        row = row or 0
        found = collected(data.query.slice(row, 1))
        if not len(found) or (row < 0 and len(collected(data.query.tail(-row))) < -row):
            raise SchemaError(f"{cells} has no row {row}")
        if found["x"].null_count():
            raise SchemaError(f"{cells} is null in row {row}; choose another row")
        image = floats(found["x"]).reshape((1, 1, *shape)[-max(len(shape), 2) :])
        height = len(image)
    check_size(cells, np.nanmax(np.abs(image), initial=0))
    width, side = image.shape[1], thresholds.plot_image_side
    if is_picture:
        image, notes = _as_colours(image, kind.dtype is dtypes.uint8)
    image = shrink_image(image, side, side)
    if image.shape[:2] != (height, width):
        how = "means" if is_picture else "peaks"
        notes.append(f"{height:,} × {width:,} values, as the {how} of their blocks")
    edges = np.array([-0.5, width - 0.5]), np.array([height - 0.5, -0.5])
    axes = Axis("element" if is_stack else "", "whole"), Axis("row" if is_stack else "", "whole")
    traces = [Trace(cells.label, *edges, image)] if height else []
    title = "" if is_stack else f"{cells.bare_label}, row {row}"
    return Chart("image", *axes, traces, notes, cells.label, title=title)


def _stack_rows(data: PlotData) -> tuple[Array, int]:
    """Vectors as the rows of one image, and their number. Past a limit, blocks of them."""
    query = data.query.select(col("x").tensor.flatten())
    rows = collected(query.select(row_count())).item()
    if rows <= (side := thresholds.plot_image_side):
        return floats(collected(query)["x"]), rows
    blocks = query.with_row_index().group_by(col("index") * side // rows)
    ends = blocks.agg(low=col("x").min(skip_nan=True), high=col("x").max(skip_nan=True))
    found = collected(ends.sort("index"))
    low, high = floats(found["low"]), floats(found["high"])
    return peaks(np.fmin(low, high), np.fmax(low, high)), rows


def _as_colours(image: Array, is_bytes: bool) -> tuple[Array, list[str]]:
    """Channels from 0 to 1. Others than bytes are stretched to that if they lie outside it."""
    low, high = np.nanmin(image, initial=0), np.nanmax(image, initial=1)
    if is_bytes or (low, high) == (0, 1):
        return np.nan_to_num(image / 255 if is_bytes else image), []
    return np.nan_to_num((image - low) / (high - low)), [f"colours run from {low:g} to {high:g}"]
