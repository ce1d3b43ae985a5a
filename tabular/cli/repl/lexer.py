"""Syntax highlighting of what is being typed, in whichever language it is."""

from __future__ import annotations

import keyword
import re
from collections.abc import Callable, Container, Iterator

from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.formatted_text.utils import split_lines
from prompt_toolkit.lexers import Lexer
from prompt_toolkit.styles import Style

from tabular.cli.repl.entries import PYTHON_TEXT, SQL_TEXT, language_of
from tabular.query.api import keywords

# The terminal's own palette, which suits a light background as well as a dark one.
STYLE = Style.from_dict(
    {
        "prompt": "ansiblue bold",
        "hint": "ansibrightblack",
        "keyword": "ansigreen bold",
        "text": "ansiyellow",
        "number": "ansimagenta",
        "function": "ansicyan",
        "comment": "ansibrightblack italic",
    }
)
_SQL_WORDS = {word.lower() for phrase in keywords() for word in phrase.split()} - {"name"}
_SQL_WORDS |= {"create", "drop", "table", "view", "if", "summarize"}
_WORD = re.compile(r"(?P<number>\d[\w.]*)|(?P<word>\w+)(?P<call>(?=\())?|\W+")
# The editor spells out control characters itself, but not those that reorder text.
_REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")


class ReplLexer(Lexer):
    def __init__(self, variables: Container[str]) -> None:
        self._variables = variables

    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        text = _REORDERING.sub("\ufffd", document.text)
        match language_of(text, self._variables):
            case "command":
                name, space, rest = text.partition(" ")
                parts = [("class:keyword", name), ("", space + rest)]
            case "sql":
                parts = list(_parts(text, SQL_TEXT, lambda word: word.lower() in _SQL_WORDS))
            case _:
                parts = list(_parts(text, PYTHON_TEXT, keyword.iskeyword))
        lines = list(split_lines(parts))
        return lambda number: lines[number] if number < len(lines) else []


def _parts(
    text: str, quoted: re.Pattern[str], is_keyword: Callable[[str], bool]
) -> Iterator[tuple[str, str]]:
    position = 0
    for found in quoted.finditer(text):
        yield from _words(text[position : found.start()], is_keyword)
        yield "class:comment" if found["comment"] else "class:text", found[0]
        position = found.end()
    yield from _words(text[position:], is_keyword)


def _words(code: str, is_keyword: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    for found in _WORD.finditer(code):
        if found["word"] and is_keyword(found[0]):
            yield "class:keyword", found[0]
        elif found["call"] is not None:
            yield "class:function", found[0]
        else:
            yield "class:number" if found["number"] else "", found[0]
