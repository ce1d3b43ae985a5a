"""Error recovery: the message for a bad record, and where the next record starts."""

from __future__ import annotations

import re
from typing import NamedTuple

from tabular.text.parsing.json_tokens import Fault
from tabular_io.json.sniffer.json_source import JsonSource
from tabular_io.text_encoding import UNDECODABLE

_REASONS = {
    Fault.NO_VALUE: "expected a JSON value, but found {}",
    Fault.BAD_NUMBER: "this number is not valid JSON: it has a leading zero or lacks a digit",
    Fault.CONTROL: "a string holds the control character {}, which JSON must escape",
    Fault.BAD_ESCAPE: "a string holds an invalid escape; a backslash itself is written \\\\",
    Fault.LONE_SURROGATE: "this escape is half of a surrogate pair, and so is not a character",
    Fault.NO_KEY: "expected a key in double quotes, but found {}",
    Fault.NO_COLON: "expected ':' after a key, but found {}",
    Fault.OBJECT_NOT_CLOSED: "expected ',' or '}}' after a value, but found {}",
    Fault.ARRAY_NOT_CLOSED: "expected ',' or ']' after a value, but found {}",
    Fault.NOT_AN_OBJECT: "expected an object like the others, but found {}",
    Fault.NOT_AN_ARRAY: "expected an array like the others, but found {}",
}
_CAUSES = {
    (b"//", b"/*", b"#"): "JSON has no comments",
    (b"```",): "remove the Markdown fence around the JSON",
    (
        b"'",
        b"None",
        b"True",
        b"False",
    ): "this looks like Python's notation; write it with json.dumps",
    (b"\xef\xbb\xbf",): "this is a byte order mark, so were files joined end to end?",
}
_DEEPEST_INDENT = 256
_WORD = re.compile(rb"[\w.+-]{1,20}|[\x00-\x7f]")
_STRUCTURE = re.compile(rb'"(?:[^"\\\n]|\\.)*+"?|[\[\]{},]')
_SEAM_IN_STRING = re.compile(rb'\} ?, ?(\{) ?"\Z')


class Damage(NamedTuple):
    """A bad record: the offset to blame and why, and its bytes."""

    offset: int
    reason: str
    data: bytes
    #: How many records of its block come before it, if that is known.
    rank: int | None = None


def describe(
    source: JsonSource, fault: Fault, offset: int, record: bytes, start: int
) -> tuple[int, str]:
    """The offset to blame, and the reason, for a fault in the record whose bytes are at `start`."""
    content = record.rstrip()
    last = start + len(content)
    if offset >= source.size:
        tail = _tail(source, offset)
        last = offset - len(tail) + len(tail.rstrip())
        return last, "the file ends before its JSON does; was it cut short (truncated)?"
    found = source.read(offset, 20)
    if fault is Fault.CONTROL and found[0] in b"\r\n":
        return offset, "a string has no closing quote on its line"
    if offset > last and len(content) > 1 and b"\n" not in content:
        # The walk ran on into the lines below, which may well be sound.
        return last, "the line ends before its record does"
    if fault is Fault.NOT_UTF8 or found.startswith(UNDECODABLE):
        hint = "if the file is in another encoding, name it: encoding='windows-1252', say"
        return offset, f"the text is not valid {source.encoding.upper()}; {hint}"
    word = _WORD.match(found)
    shown = repr(word[0].decode()) if word else f"the byte 0x{found[0]:02X}"
    return offset, _REASONS[fault].format(shown) + _likely_cause(source, fault, offset, found)


def _likely_cause(source: JsonSource, fault: Fault, offset: int, found: bytes) -> str:
    if fault in (Fault.NO_VALUE, Fault.NO_KEY) and found[0] in b"]}":
        after_comma = _tail(source, offset).rstrip().endswith(b",")
        return "; JSON allows no trailing comma" if after_comma else ""
    causes = (cause for starts, cause in _CAUSES.items() if found.startswith(starts))
    return next((f"; {cause}" for cause in causes), "")


def _tail(source: JsonSource, offset: int) -> bytes:
    """The last few bytes before an offset."""
    start = max(offset - _DEEPEST_INDENT, 0)
    return source.read(start, offset - start)


def next_line(source: JsonSource, start: int) -> int:
    """The start of the top-level value after the bad one at `start`, going by the indentation."""
    indent = len(_indent(source, start) or b"")
    return source.find(re.compile(rb"[\r\n][ \t]{0,%d}(?=[^\s\]},])" % indent), start)


def next_item(source: JsonSource, start: int) -> tuple[int, int]:
    """Where the bad item of an array at `start` ends, and where the next, or the `]`, starts."""
    indent = _indent(source, start)
    if indent is None or source.read(start, 1) != b"{":
        return _match_brackets(source, start)
    # Lines are surer than brackets, of which the item may lack some.
    closer = rb"|[ \t]{0,%d}(?=\][ \t]*(?:[\r\n,}]|\Z))" % max(len(indent) - 1, 0)
    following = source.find(re.compile(rb"[\r\n](?:%s(?=\{)%s)" % (indent, closer)), start)
    return following, following


def _indent(source: JsonSource, start: int) -> bytes | None:
    """The spaces in front of an offset, or None if more than those is on its line."""
    before = source.before(start, _DEEPEST_INDENT)
    return None if before.strip(b" \t") else before


def _match_brackets(source: JsonSource, start: int) -> tuple[int, int]:
    for window in source.windows(start):
        waiting, previous = bytearray(), b""
        for match in _STRUCTURE.finditer(window):
            token, end = match[0], start + match.start()
            if token == b"{" and previous == b"," and waiting == b"}":
                return end, end  # a key is due here, so the item lacks its last brace
            if seam := _SEAM_IN_STRING.search(token):
                return end + seam.start(1), end + seam.start(1)  # the item lacks a quote
            previous = token
            if token in (b"[", b"{"):
                waiting.append(token[0] + 2)
            elif token in (b"]", b"}") and token in waiting:
                del waiting[waiting.rindex(token) :]
            elif token in (b"]", b",") and not waiting:
                return end, end + (token == b",")
    return source.size, source.size
