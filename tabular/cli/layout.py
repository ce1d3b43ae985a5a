"""Text tables and trees for reports. The cells given here have been made safe to print."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from tabular.cli.terminal import output_width, show
from tabular.frame.cell_text import screen_width, shortened

GAP = "  "
_NARROWEST_TEXT = 8


def grid_width(rows: Sequence[Sequence[str]]) -> int:
    """The width of some rows when nothing is cut."""
    return sum(_widths(rows)) + len(GAP) * (len(rows[0]) - 1)


def show_grid(rows: Sequence[Sequence[str]], numbers: Collection[int] = ()) -> None:
    """Print a heading and rows. The columns in `numbers` go to the right, and are never cut."""
    widths = _widths(rows)
    texts = [k for k in range(len(widths)) if k not in numbers]
    for _ in range(grid_width(rows) - output_width()):
        widest = max(texts, key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= _NARROWEST_TEXT:
            break
        widths[widest] -= 1

    def line(cells: Sequence[str]) -> str:
        fitted = (padded(x, widths[k], right=k in numbers) for k, x in enumerate(cells))
        return GAP.join(fitted).rstrip(" ")

    show(line(rows[0]), "bold")
    show(line(["─" * width for width in widths]), "dim")
    for row in rows[1:]:
        show(line(row))


def padded(text: str, width: int, right: bool = False) -> str:
    text = shortened(text, width)
    padding = " " * (width - screen_width(text))
    return padding + text if right else text + padding


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(screen_width, cells)) for cells in zip(*rows, strict=True)]


def tree_lines(paths: Mapping[str, str]) -> list[str]:
    """Paths with slashes as a tree, each followed by its remark.

    >>> print(*tree_lines({"run/a": "3 rows", "run/b": "4 rows", "meta": "1 row"}), sep="\\n")
    ├─ run
    │  ├─ a  3 rows
    │  └─ b  4 rows
    └─ meta  1 row
    """
    root: dict[str, Any] = {}
    for path, remark in paths.items():
        node = root
        for part in [part for part in path.split("/") if part] or ["/"]:
            node = node.setdefault(part, {})
        node[""] = remark
    lines = list(_branches(root, ""))
    width = max((screen_width(label) for label, _ in lines), default=0)
    return [(padded(label, width) + GAP + remark).rstrip() for label, remark in lines]


def _branches(node: Mapping[str, Any], margin: str) -> Iterator[tuple[str, str]]:
    names = [name for name in node if name]
    for name in names:
        fork, trunk = ("└─ ", "   ") if name == names[-1] else ("├─ ", "│  ")
        yield margin + fork + name, node[name].get("", "")
        yield from _branches(node[name], margin + trunk)
