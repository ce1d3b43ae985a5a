"""Finds the examples on a page of the manual, and runs each as its language asks.

On the line before a fence, `<!-- not run: REASON -->` leaves the block out, and
`<!-- needs: MODULE -->` runs it only where that module is installed.
"""

import doctest
import io
import linecache
import re
import shlex
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest

import tabular as tb
from tabular.cli import tabular

ROOT = Path(__file__).parents[2]
_BLOCK = re.compile(r"^(?:<!-- (.*?) -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
# No test may reach another machine. The one bucket that the examples name is kept in memory.
_ADDRESS = re.compile(r"\b(?!s3://|memory://)\w+://|--cluster|Client\(\s*[\"']")


class Block(NamedTuple):
    line: int
    language: str
    text: str


def blocks_of(page):
    """The blocks that can be run here."""
    text = page.read_text(encoding="utf-8")
    for found in _BLOCK.finditer(text):
        mark, _, detail = (found[1] or "").partition(": ")
        if mark != "not run" and (mark != "needs" or find_spec(detail)):
            yield Block(text.count("\n", 0, found.start(3)), found[2], found[3])


class Reader:
    """Follows one page from the top. Its Python examples share the namespace of `module`."""

    def __init__(self, page, module, monkeypatch, capfd):
        self.page, self.module, self.monkeypatch, self.capfd = page, module, monkeypatch, capfd

    def follow(self, block):
        is_transcript = block.text.startswith("$ ")
        if block.language == "text" and not is_transcript:
            return
        where = f"{self.page.name}:{block.line}"
        assert not _ADDRESS.search(block.text), f"{where} has an address; mark it as not run"
        if block.language == "python":
            self._doctest(block) if block.text.startswith(">>> ") else self._script(block)
        elif block.language == "sh" or is_transcript:
            for command, following in _commands(block.text, is_transcript):
                self._shell(command, following)
        elif block.language == "sql":
            names = re.findall(r"\$(\w+)", block.text)
            tb.sql(block.text, params={name: vars(self.module)[name] for name in names}).collect()
        elif block.language == "toml":
            self._install(tomllib.loads(block.text)["project"]["entry-points"])
        else:
            pytest.fail(f"{where}: no way to run a block of {block.language!r}")

    def _doctest(self, block):
        parts = block.text, {}, self.page.name, str(self.page), block.line
        examples = doctest.DocTestParser().get_doctest(*parts)
        examples.globs = vars(self.module)
        report = []
        outcome = doctest.DocTestRunner().run(examples, out=report.append, clear_globs=False)
        assert not outcome.failed, "".join(report)

    def _script(self, block):
        # A kernel is compiled from its source, which `inspect` finds through linecache.
        name, source = f"<{self.page.name}:{block.line}>", "\n" * block.line + block.text
        linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
        exec(compile(source, name, "exec"), vars(self.module))

    def _install(self, groups):
        """As pip would for a package whose one module holds this page's definitions."""
        Path("example-1.dist-info").mkdir(exist_ok=True)
        Path("example-1.dist-info/METADATA").write_text("Name: example\nVersion: 1\n")
        with open("example-1.dist-info/entry_points.txt", "a") as listing:
            for group, entries in groups.items():
                print(f"[{group}]", *map(" = ".join, entries.items()), sep="\n", file=listing)
        self.monkeypatch.syspath_prepend(Path.cwd())
        forget_plugins()

    def _shell(self, words, following):
        typed = "".join(line[4:] for line in following if line.startswith("tb> "))
        if words[0] == "echo":
            typed, words = words[1], words[words.index("|") + 1 :]
        if words[0] == "tabular":
            printed = self._tabular(words[1:], typed)
            assert typed or not following or printed == "".join(following), printed
        else:
            _check_spelling(words)

    def _tabular(self, arguments, typed):
        self.capfd.readouterr()
        with self.monkeypatch.context() as patch, pytest.raises(SystemExit) as ending:
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
            patch.setattr(sys.stdout, "isatty", lambda: True)
            patch.setenv("COLUMNS", "88")
            patch.setenv("NO_COLOR", "1")
            tabular.main(arguments, prog_name="tabular")
        printed = self.capfd.readouterr()
        assert ending.value.code == 0, (arguments, printed)
        return printed.out


def forget_plugins():
    from tabular.formats.registry import plugin_formats

    plugin_formats.cache_clear()


def _commands(text, is_transcript):
    """Each command's words, and in a transcript the lines up to the next one."""
    if is_transcript:
        for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, *following = part.splitlines(keepends=True)
            while command.count('"') % 2 or command.endswith("\\\n"):
                command += following.pop(0)
            yield shlex.split(command.replace("\\\n", ""), comments=True), following
    else:
        lines = text.replace("\\\n", "").splitlines()
        yield from ((words, []) for line in lines if (words := shlex.split(line, comments=True)))


def _check_spelling(words):
    """Commands that set up or test the project cannot run inside a test, but must name what is."""
    if words[0] == "make":
        assert re.search(rf"^{words[1]}:", (ROOT / "Makefile").read_text(), re.MULTILINE), words
    else:
        assert words[:2] == ["pip", "install"] and words[2].startswith("."), words
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        assert set(re.findall(r"\w+", words[2])) <= set(project["optional-dependencies"]), words
