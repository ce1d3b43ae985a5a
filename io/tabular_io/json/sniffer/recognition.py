"""Telling JSON, and its encoding, from the start of a file."""

from __future__ import annotations

import codecs
import json
import re

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_SPACE = " \t\r\n"
_KEY = re.compile(r'[\[\s]*\{\s*"(?:[^"\\\n]|\\.)*"\s*:')
# No token is so long that a cut through it would be noticed earlier than this.
_LONGEST_CUT_TOKEN = 12


def encoding_of(head: bytes) -> tuple[str, int]:
    """The encoding, and the size of its byte order mark. JSON starts with ASCII, so zeros tell."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding, len(mark)
    return json.detect_encoding(head), 0


def recognises(head: bytes) -> bool:
    """Whether these first bytes are those of a JSON object or array, even a damaged one.

    >>> recognises(b'[{"id": 1}, {"i'), recognises(b"[1, 2]\\n"), recognises(b"[1],[2]\\n3,4\\n")
    (True, True, False)
    """
    encoding, mark = encoding_of(head)
    text = head[mark:].decode(encoding, "replace").lstrip(_SPACE)
    if not text.startswith(("{", "[")):
        return False
    if _KEY.match(text):
        return True
    try:
        _, end = json.JSONDecoder(parse_int=str).raw_decode(text)
    except json.JSONDecodeError as error:
        near_end = error.pos + _LONGEST_CUT_TOKEN >= len(text) > 4 * _LONGEST_CUT_TOKEN
        return near_end or (error.msg.startswith("Unterminated") and "\n" not in text[error.pos :])
    except RecursionError:
        return True
    return text[end:].lstrip(_SPACE)[:1] in ("", text[0])
