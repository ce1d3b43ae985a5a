"""GGUF, the models of llama.cpp: typed metadata, then tensors that are mostly quantised."""

from __future__ import annotations

from tabular_io.tensor_tables import read_only_format


def recognises(head: bytes) -> bool:
    """The magic, and a small version in either byte order."""
    return head.startswith(b"GGUF") and head[4:8].count(0) == 3


FORMATS = (
    read_only_format("gguf", [".gguf"], recognises, __name__, ["allow_external", "dequantize"]),
)
