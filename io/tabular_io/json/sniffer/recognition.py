"""Format detection: telling JSON from the start of a file."""

from __future__ import annotations

import json
import re

from tabular_io.text_encoding import UTF_8, unicode_encoding

# In any Unicode encoding, so that other formats are ruled out before one is detected.
_OPENING = re.compile(rb"[\xef\xbb\xbf\xfe\xff]{0,3}[\0\s\xfe\xff]*[\[{]")
_SPACE = " \t\r\n"
_KEY = re.compile(r'[\[\s]*\{\s*"(?:[^"\\\n]|\\.)*"\s*:')
# No token is so long that a cut through it would be noticed earlier than this.
_LONGEST_CUT_TOKEN = 12


def recognises(head: bytes) -> bool:
    """Whether these first bytes are those of a JSON object or array, even a damaged one.

    >>> recognises(b'[{"id": 1}, {"i'), recognises(b"[1, 2]\\n"), recognises(b"[1],[2]\\n3,4\\n")
    (True, True, False)
    """
    if not _OPENING.match(head):
        return False
    encoding = unicode_encoding(head) or UTF_8
    text = head.decode(encoding, "replace").removeprefix("\ufeff").lstrip(_SPACE)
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
