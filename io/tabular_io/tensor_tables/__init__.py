"""What the formats of named arrays share: checkpoints, HDF5, ONNX, npy and npz."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from tabular.formats.protocol import Format, deferred, open_each

_INDEX = rb'(?s)\s*\{\s*("metadata"\s*:\s*\{.*?\}\s*,\s*)?"weight_map"\s*:\s*\{'


def is_index(head: bytes) -> bool:
    """Whether a file that is to be read as a checkpoint starts as JSON does, and with no length."""
    return head.lstrip().startswith(b"{") and b"\0" not in head[:8]


def is_index_of(head: bytes, suffix: bytes) -> bool:
    """Whether it is the index of a checkpoint's shards, whose names end so."""
    return is_index(head) and suffix + b'"' in head and re.match(_INDEX, head) is not None


def first_member(head: bytes) -> bytes | None:
    """The name of a ZIP archive's first member; None if it is no such archive."""
    is_zip = head.startswith(b"PK\3\4")
    return head[30 : 30 + int.from_bytes(head[26:28], "little")] if is_zip else None


def read_only_format(
    name: str,
    suffixes: Sequence[str],
    recognises: Callable[[bytes], bool],
    package: str,
    read_settings: Sequence[str] = (),
) -> Format:
    """A format of models, whose one table lists the tensors. Its `reader` is imported when used."""
    return Format(
        name,
        suffixes,
        recognises,
        open=open_each(deferred(f"{package}.reader", "open_table")),
        keys=_listing_key,
        load_tensors=deferred(f"{package}.reader", "load_tensors"),
        read_settings=("mmap", *read_settings),
    )


def _listing_key(*_: object) -> list[str]:
    return ["tensors"]


def deferred_format(
    name: str,
    suffixes: Sequence[str],
    recognises: Callable[[bytes], bool],
    package: str,
    read_settings: Sequence[str] = (),
    write_settings: Sequence[str] = (),
) -> Format:
    """A format that imports the `reader` and `writer` modules of `package` when first used."""
    reader, writer = f"{package}.reader", f"{package}.writer"
    return Format(
        name,
        suffixes,
        recognises,
        open=open_each(deferred(reader, "open_table")),
        keys=deferred(reader, "keys"),
        load_tensors=deferred(reader, "load_tensors"),
        writer=deferred(writer, f"{name}_writer"),
        save_tensors=deferred(writer, f"save_{name}"),
        read_settings=("mmap", *read_settings),
        write_settings=write_settings,
    )
