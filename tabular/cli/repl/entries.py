"""Input splitting: where one entry ends, and whether it is a dot command, SQL or Python."""

from __future__ import annotations

import ast
import codeop
import re
import warnings
from collections.abc import Container, Iterable, Iterator
from typing import Literal, NamedTuple

Language = Literal["command", "sql", "python"]

_SQL_START = re.compile(
    r"""[\s(]*(?:--|/\*|(select|from|with|values|create|drop|describe|summarize|explain|copy|show
    |insert|update|delete|alter|pivot|unpivot|pragma|set(?=\s+\w))\b(?!\.|\s*=|\s+[-+*/|&]=))""",
    re.IGNORECASE | re.VERBOSE,
)
#: Quoted text or a comment. `open` is one that is never closed.
SQL_TEXT = re.compile(
    r"""(?<!\w)[eE]'(?:\\.|[^'\\])*'|'[^']*'|"[^"]*"|(\$\w*\$).*?\1
    |(?P<comment>--[^\n]*|/\*.*?\*/)|(?P<open>(?:['"]|/\*|\$\$).*)""",
    re.DOTALL | re.VERBOSE,
)
#: The same in Python.
PYTHON_TEXT = re.compile(
    r"""("{3}|'{3}).*?\1|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'
    |(?P<comment>\#[^\n]*)|(?P<open>['"].*)""",
    re.DOTALL | re.VERBOSE,
)
_PYTHON_START = re.compile(r"\s*(from\s+[\w.]+\s+import\b|with\b[^\n']*:[ \t]*(\n|$))")
_BLOCK_START = re.compile(r"\s*(@|(if|for|while|def|class|try|with|async)\b|match\b.*:)")
_BLOCK_GOES_ON = re.compile(r"\s|$|#|(else|elif|except|finally)\b")


class ReplEntry(NamedTuple):
    text: str
    line: int


def language_of(text: str, variables: Container[str] = ()) -> Language:
    """SQL starts with one of its words, or ends with a semicolon and cannot be Python.

    >>> [language_of(x) for x in ("from t", "from os import sep", "selct 1;", "n = 1;", ".help")]
    ['sql', 'python', 'sql', 'python', 'command']
    """
    if re.match(r"\s*\.(?!\d|\.\.)", text):
        return "command"
    if (start := _SQL_START.match(text)) is None:
        looks_like_python = re.match(r"\s*[\w.]+\s*[=(.\[]", text) or _BLOCK_START.match(text)
        is_sql = text.rstrip().endswith(";") and not looks_like_python and not _parses(text)
        return "sql" if is_sql else "python"
    if _PYTHON_START.match(text):
        return "python"
    if start[1] in variables and not text.rstrip().endswith(";"):
        return "python" if _parses(text) else "sql"
    is_with = start[1] == "with" and (_parses(text) or _parses(f"{text}\n pass"))
    return "python" if is_with else "sql"


def _parses(text: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text.strip())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def bare_sql(text: str) -> str:
    """SQL without its comments, and with a question mark for each piece of quoted text."""
    return SQL_TEXT.sub(lambda found: " " if found["comment"] else "?", text).strip()


def is_complete(text: str, variables: Container[str] = ()) -> bool:
    """Whether more lines could not be part of it. Python that is wrong already is complete."""
    match language_of(text, variables):
        case "command":
            return True
        case "sql":
            return bare_sql(text)[-1:] in ("", ";")
    try:
        with warnings.catch_warnings(action="ignore"):
            return codeop.compile_command(text.lstrip(), symbol="exec") is not None
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        return True


def is_block(text: str, variables: Container[str] = ()) -> bool:
    """Whether it is a Python statement that an indented line could add to."""
    return bool(_BLOCK_START.match(text)) and language_of(text, variables) == "python"


def split_entries(lines: Iterable[str], variables: Container[str] = ()) -> Iterator[ReplEntry]:
    """Each entry, as soon as it is known to have ended. The last one need not be complete.

    >>> script = ["select", "  1;", "if x:", "", "  y = 1", "else: y = 2", ".tables"]
    >>> [entry.line for entry in split_entries(script)]
    [1, 3, 7]
    """
    text, first = "", 0
    for number, line in enumerate(lines, 1):
        line = line.rstrip("\r\n")
        if is_block(text, variables) and not _BLOCK_GOES_ON.match(line) and is_complete(text):
            yield ReplEntry(text, first)
            text = ""
        if text:
            text += f"\n{line}"
        elif line.strip() and not line.lstrip().startswith("#"):
            text, first = line, number
        if text and not is_block(text, variables) and is_complete(text, variables):
            yield ReplEntry(text, first)
            text = ""
    if text:
        yield ReplEntry(text, first)
