"""Keras's `.keras` archive: a ZIP of a model's configuration and an HDF5 file of its weights."""

from __future__ import annotations

from tabular_io.tensor_tables import first_member, read_only_format

WEIGHTS = "model.weights.h5"


def recognises(head: bytes) -> bool:
    is_marked = b"keras_version" in head or WEIGHTS.encode() in head
    is_started = first_member(head) in (b"metadata.json", b"config.json")
    return is_started and is_marked and b"config.json" in head


FORMATS = (read_only_format("keras", [".keras"], recognises, __name__),)
