"""safetensors: the length of a JSON header, the header, then each tensor's bytes."""

from __future__ import annotations

import re

from tabular_io.tensor_tables import deferred_format, is_index, is_index_of

MOST_HEADER_BYTES = 100_000_000


def recognises(head: bytes) -> bool:
    if is_index(head):
        return is_index_of(head, b".safetensors")
    has_length = 2 <= int.from_bytes(head[:8], "little") <= MOST_HEADER_BYTES
    return has_length and re.match(rb'\s*\{\s*["}]', head[8:]) is not None


FORMATS = (
    deferred_format(
        "safetensors", [".safetensors"], recognises, __name__, read_settings=["allow_external"]
    ),
)
