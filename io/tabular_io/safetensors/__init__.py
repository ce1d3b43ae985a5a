"""safetensors: the length of a JSON header, the header, then each tensor's bytes."""

from __future__ import annotations

import re

from tabular_io.tensor_tables import deferred_format

MOST_HEADER_BYTES = 100_000_000
# A checkpoint in shards comes with a JSON file that says which shard has each tensor.
_INDEX = re.compile(rb'\s*\{\s*("metadata"\s*:\s*\{.*?\}\s*,\s*)?"weight_map"\s*:\s*\{', re.S)


def is_index(head: bytes) -> bool:
    """Whether a file that is to be read as safetensors starts as JSON does, and with no length."""
    return head.lstrip().startswith(b"{") and b"\0" not in head[:8]


def recognises(head: bytes) -> bool:
    if is_index(head):
        return b'.safetensors"' in head and _INDEX.match(head) is not None
    has_length = 2 <= int.from_bytes(head[:8], "little") <= MOST_HEADER_BYTES
    return has_length and re.match(rb'\s*\{\s*["}]', head[8:]) is not None


FORMATS = (
    deferred_format(
        "safetensors", [".safetensors"], recognises, __name__, read_settings=["allow_external"]
    ),
)
