"""Run the REPL on a pseudo-terminal, and save its screen as docs/repl.svg.

From the root of the repository: python -m docs.make_repl_picture
"""

import os
from html import escape
from itertools import groupby
from pathlib import Path

from pyte.screens import Char

from tests.cli.terminal import Terminal

ROOT = Path(__file__).parents[1]
ARGUMENTS = ["flights.csv", "examples.tfrecord", "model.onnx"]
#: Each entry, and how its output ends.
ENTRIES = [
    (
        "select carrier, count(*) as trips, round(avg(delay), 1) as delay\r"
        "from flights group by all order by delay desc limit 3;",
        "3 rows, 3 columns",
    ),
    ('examples.filter(col("label") == 2).head(2)', "2 rows, 4 columns"),
    (".describe select origin, delay, fare from flights", r"fare .*"),
]
COLUMNS, CELL_WIDTH, LINE_HEIGHT, MARGIN = 92, 8.4, 18, 16
BACKGROUND, MENU = "#1e222a", "#3a4150"
COLOURS = {
    "default": "#d7dae0",
    "blue": "#61afef",
    "green": "#98c379",
    "brown": "#e5c07b",
    "magenta": "#c678dd",
    "cyan": "#56b6c2",
    "brightblack": "#7f8794",
}


def capture():
    os.chdir(ROOT / "samples")
    settings = {"TABULAR_HISTORY": ""}
    with Terminal(*ARGUMENTS, rows=50, columns=COLUMNS, **settings) as terminal:
        terminal.wait_for(r"tb>\Z")
        for line, ending in ENTRIES:
            terminal.enter(line, ending)
        terminal.type("from model select name, m\t", r"mean +float64")
        lines = terminal.text.count("\n") + 1
        last = next(k for k in reversed(range(lines)) if " mean " in terminal.screen.display[k])
        return [[terminal.screen.buffer[y][x] for x in range(COLUMNS)] for y in range(last + 1)]


def drawn(cells, line):
    """Each word is placed by its column, so that any monospaced font keeps the alignment."""
    top = MARGIN + line * LINE_HEIGHT

    def look(column):
        cell = cells[column]
        return cell.fg, cell.bg != "default", cell.bold, cell.data == " "

    for (colour, is_menu, is_bold, is_blank), run in groupby(range(len(cells)), look):
        columns = list(run)
        x, width = f"{MARGIN + columns[0] * CELL_WIDTH:.1f}", len(columns) * CELL_WIDTH
        if is_menu:
            size = f'width="{width + 0.5:.1f}" height="{LINE_HEIGHT + 0.5}"'
            yield f'<rect x="{x}" y="{top}" {size} fill="{MENU}"/>'
        if not is_blank:
            style = f' fill="{COLOURS[colour]}"' if colour in COLOURS.keys() - {"default"} else ""
            style += ' font-weight="bold"' * is_bold
            text = escape("".join(cells[column].data for column in columns))
            yield f'<text x="{x}" y="{top + 14}" textLength="{width:.1f}"{style}>{text}</text>'


def main():
    prompt = [Char(letter) for letter in f"$ tabular {' '.join(ARGUMENTS)}"]
    lines = [prompt, *capture()]
    width, height = round(COLUMNS * CELL_WIDTH) + 2 * MARGIN, len(lines) * LINE_HEIGHT + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" fill="{COLOURS["default"]}" font-size="14"'
        ' font-family="Menlo, Consolas, DejaVu Sans Mono, monospace">',
        "<title>The tabular REPL</title>",
        f'<rect width="{width}" height="{height}" rx="8" fill="{BACKGROUND}"/>',
        *("".join(drawn(cells, line)) for line, cells in enumerate(lines)),
        "</svg>\n",
    ]
    (ROOT / "docs" / "repl.svg").write_text("\n".join(parts), encoding="utf-8")


if __name__ == "__main__":
    main()
