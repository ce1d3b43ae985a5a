"""`Plot`: a chart that can be saved, shown in a notebook or printed."""

from __future__ import annotations

import os
import shutil
from importlib.util import find_spec
from io import BytesIO
from typing import TYPE_CHECKING, Any

from tabular.caching import cached_property
from tabular.errors import FormatError, SchemaError, TabularError
from tabular.formats.commit.targets import Target, destination_of, writing_errors
from tabular.frame.plotting.chart import Chart
from tabular.plan.expr.base import whole_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PICTURE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "webp", "tif", "tiff", "eps")
_MOST_COLUMNS, _MOST_LINES = 120, 28


class Plot:
    """What `frame.plot` makes. A notebook shows it as a picture, and a terminal as text."""

    def __init__(self, chart: Chart) -> None:
        self._chart = chart

    @cached_property
    def figure(self) -> Figure:
        """The matplotlib figure, which pyplot knows nothing of. Changes to it are saved and shown.

        >>> import tabular as tb
        >>> plot = tb.Frame({"loss": [4, 2, 1]}).plot.line()
        >>> plot.figure.axes[0].set_ylim(0, 5)
        (0.0, 5.0)
        """
        require_matplotlib()
        from tabular.frame.plotting.figure import make_figure

        return make_figure(self._chart)

    def save(self, target: Target, *, format: str | None = None, **settings: Any) -> None:
        """Write the picture, whole or not at all, as its suffix says: PNG, SVG, PDF or JPEG.

        A file object with no suffix gets PNG. `settings` are those of matplotlib's `savefig`,
        such as `dpi`, and `storage_options` for a URL.
        """
        destination = destination_of(target, settings.pop("storage_options", None))
        if not destination.file_name:
            raise FormatError(destination.name, "cannot write it: it is a folder")
        format = picture_format(destination.name, format, hasattr(target, "write"))
        figure = self.figure
        with writing_errors(destination.name):
            destination.prepare()
            scratch = destination.staging_folder()
            try:
                figure.savefig(
                    path := scratch.path / destination.file_name, format=format, **settings
                )
                destination.publish([path])
            finally:
                scratch.remove()

    def to_text(
        self, width: int | None = None, height: int | None = None, *, colour: bool = False
    ) -> str:
        """The plot in characters, by default as large as suits the terminal.

        >>> import tabular as tb
        >>> print(tb.Series("pet", ["cat", "dog", "cat"]).plot.bar().to_text(32))
        pet
              ┌────────────────────────┐
        cat  2┤████████████████████████│
        dog  1┤█████████████           │
              └┬───────────┬──────────┬┘
               0           1          2
                      rows
        """
        from tabular.frame.plotting.terminal import draw_text

        size = shutil.get_terminal_size()
        if width is None:
            width = min(max(size.columns, 30), _MOST_COLUMNS)
        if height is None:
            height = min(max(size.lines - 2, 10), _MOST_LINES)
        width, height = whole_number("width", width, 30), whole_number("height", height, 10)
        return draw_text(self._chart, width, height, colour)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_png_(self) -> bytes:
        self.figure.savefig(picture := BytesIO(), format="png")
        return picture.getvalue()


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise TabularError(
            "a picture needs matplotlib; in a clone of tabular, run: pip install '.[plot]'"
        )


def picture_format(name: str, asked: str | None = None, is_stream: bool = False) -> str:
    suffix = os.path.splitext(name)[1][1:]
    format = (asked or suffix or "png" * is_stream).lower()
    if format not in PICTURE_FORMATS:
        known = ", ".join(PICTURE_FORMATS)
        raise SchemaError(f"cannot save a plot as {asked or name!r}; the formats are {known}")
    return format
