"""ONNX models: their weights as tensors, and their graphs as tables. Nothing is run."""

from __future__ import annotations

from io import BytesIO

from tabular_io.onnx.wire import LENGTH_DELIMITED, VARINT, fields
from tabular_io.tensor_tables import deferred_format

GRAPH = 7
_WIRE_TYPES = {1: VARINT, 5: VARINT} | dict.fromkeys((2, 3, 4, 6, 7, 8, 14), LENGTH_DELIMITED)


def recognises(head: bytes) -> bool:
    """A protobuf has no magic number: look for a small IR version, then a model's fields."""
    if len(head) < 4 or head[0] != 0x08 or not 1 <= head[1] < 32:
        return False
    try:
        for field in fields(BytesIO(head), 0, 1 << 40):
            if _WIRE_TYPES.get(field.number) != field.wire_type:
                return False
            if field.number == GRAPH or field.stop > len(head) > 1024:
                return True
    except ValueError:
        pass
    return False


FORMATS = (
    deferred_format(
        "onnx",
        [".onnx"],
        recognises,
        __name__,
        read_settings=["allow_external"],
        write_settings=["like", "allow_external"],
    ),
)
