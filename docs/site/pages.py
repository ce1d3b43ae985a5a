"""An MkDocs hook for the pages that have no file: the home page, the reference and their style.

The reference lists just what `tests/release/surface.txt` records as public.
"""

from __future__ import annotations

import inspect
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from pygments.formatters import HtmlFormatter

import tabular as tb

ROOT = Path(__file__).parents[2]
#: By page: its title, and how the names of its modules start. The first page that fits is taken.
PAGES = {
    "plugins": ("Plug-ins", ("devices", "frame.plugin_formats")),
    "files": ("Reading and writing", ("formats", "frame.read")),
    "tensors": ("Tensors", ("tensors", "frame.shorthands")),
    "frames": ("Frames and SQL", ("frame", "query")),
    "expressions": ("Expressions", ("plan", "selectors")),
    "types": ("Types", ("column", "dtypes")),
    "models": ("Models", ("models",)),
    "errors": ("Errors", ("errors",)),
}
STYLE = """
.doc-contents { margin-left: 1.5em; }
h3.doc-heading { font-size: 1.2em; }
"""
NAMESPACES = ("bin", "dt", "image", "list", "name", "str", "struct", "tensor")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    made = {
        "index.md": readme.replace("](docs/", "]("),
        "site.css": STYLE + HtmlFormatter().get_style_defs(".highlight"),
        **_reference(),
    }
    for name, content in made.items():
        files.append(File.generated(config, name, content=content))
    return files


def _reference() -> dict[str, str]:
    record = (ROOT / "tests" / "release" / "surface.txt").read_text(encoding="utf-8")
    members = defaultdict(list)
    for owner, name in re.findall(
        r"^([\w.\[\]]+)\.([a-zA-Z]\w*|__call__)\b(?![.\[])", record, re.M
    ):
        members[owner].append(name)
    texts = {page: f"# {title}\n\n" for page, (title, _) in PAGES.items()}
    for heading, (module, name) in (_exported() | _reached()).items():
        inside = f"{module}.{name}".removeprefix("tabular.")
        page = next(page for page, (_, starts) in PAGES.items() if inside.startswith(starts))
        listed = members[heading.replace("(...)", "[]")] or members[heading.removeprefix("tb.")]
        options = {"heading": heading, "toc_label": heading, "members": listed}
        options["merge_init_into_class"] = f"\n{heading}(" in record
        texts[page] += f"::: {module}.{name}\n    options: {options}\n\n"
    return {f"reference/{page}.md": text for page, text in texts.items()}


def _exported() -> dict[str, tuple[str, str]]:
    names = sorted(tb.__all__, key=lambda name: not inspect.isclass(getattr(tb, name)))
    return {f"tb.{name}": (tb._HOMES[name][0], name) for name in names}


def _reached() -> dict[str, tuple[str, str]]:
    """The classes that have no public name, by the call that gives them."""
    x = tb.col("x")
    samples: dict[str, Any] = {
        **{f"Expr.{n}": getattr(x, n) for n in NAMESPACES},
        "Frame.group_by(...)": tb.Frame({"x": [1]}).group_by("x"),
        "Frame.batches(...)": tb.Frame({"x": [1]}).batches(1),
        "tb.fft": tb.fft,
        "Frame.plot": tb.Frame({"x": [1]}).plot,
        "Frame.plot.line(...)": tb.Frame({"x": [1]}).plot.line(),
        "tb.fuse(...)": tb.fuse(abs),
        "tb.when(...)": tb.when(x),
        "tb.when(...).then(...)": tb.when(x).then(1),
    }
    return {call: (type(x).__module__, type(x).__name__) for call, x in samples.items()}
