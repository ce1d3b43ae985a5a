"""safetensors: the length of a JSON header, the header, then each tensor's bytes."""

from __future__ import annotations

import re

from tabular_io.tensor_tables import deferred_format

MOST_HEADER_BYTES = 100_000_000
# A checkpoint in shards comes with a JSON file that says which shard has each tensor.
_INDEX = re.compile(rb'\s*\{\s*("metadata"\s*:\s*\{[^{}]*\}\s*,\s*)?"weight_map"\s*:\s*\{')


def is_index(head: bytes) -> bool:
    return _INDEX.match(head) is not None and b'.safetensors"' in head


def recognises(head: bytes) -> bool:
    has_length = 2 <= int.from_bytes(head[:8], "little") <= MOST_HEADER_BYTES
    return (has_length and re.match(rb'\s*\{\s*["}]', head[8:]) is not None) or is_index(head)


FORMATS = (
    deferred_format(
        "safetensors", [".safetensors"], recognises, __name__, read_settings=["allow_external"]
    ),
)
