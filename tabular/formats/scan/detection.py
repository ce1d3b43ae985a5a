"""Format and compression detection by magic bytes. The suffix only breaks ties."""

from __future__ import annotations

import re

from tabular.errors import FormatError
from tabular.formats import registry
from tabular.formats.protocol import Format
from tabular.formats.scan import other_formats
from tabular.formats.storage.compression import compression_by_magic, without_compression_suffix
from tabular.formats.storage.file import File

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_TEXT_FORMATS = ("csv", "json", "jsonl")
# No other format's first line is a list of names.
_PLAIN_TABLE = re.compile(rb'[\w "./()-]*([,;\t|][\w "./()-]*)+\r?\n')


def detect_compression(head: bytes) -> str | None:
    """The codec of a file that starts so, if any."""
    codec = compression_by_magic(head)
    if codec is None:
        return None
    if codec == "zip":  # some formats are ZIP archives
        is_format = any(
            format.recognises(head)
            for format in registry.built_in_formats()
            if not format.of_records
        )
        return None if is_format or other_formats.by_magic(head) else codec
    # These start with a length or a name, which can spell any magic number.
    plain = filter(None, map(registry.built_in_format, ("tfrecord", "safetensors", "webdataset")))
    return None if any(format.recognises(head) for format in plain) else codec


def detect_format(file: File, head: bytes | None = None) -> Format:
    """The format of a decompressed file that is not empty, whose `head` may have been read."""
    head = head or file.read_head()
    named = registry.format_by_suffix(file.name)
    if named and named.name == "json" and (indexed := _indexed_format(file, head)):
        return indexed
    if named and named.name != "csv" and named.recognises(head):
        return named
    for format in registry.built_in_formats():
        if format.name != "csv" and format.recognises(head):
            return format
    # In a store, each place to look is a request.
    is_worth_it = file.url is None or named is None or named.name not in _TEXT_FORMATS
    if is_worth_it and _has_late_hdf5_signature(file, head):
        return registry.get_format("hdf5")
    # Compiling the patterns would slow the start of every query on a CSV file.
    if not _PLAIN_TABLE.match(head) and (reason := other_formats.by_magic(head)):
        return _plugin_for(head) or _refuse(file, reason)
    return _last_resort(file, head, named)


def _indexed_format(file: File, head: bytes) -> Format | None:
    """The format of the shards, if this JSON file is a checkpoint's index."""
    for suffix, name in (".safetensors", "safetensors"), (".bin", "pytorch"):
        if file.name.endswith(f"{suffix}.index.json") or (
            b'"weight_map"' in head and registry.get_format(name).recognises(head)
        ):
            return registry.get_format(name)
    return None


def _last_resort(file: File, head: bytes, named: Format | None) -> Format:
    csv = registry.get_format("csv")
    is_text = csv.recognises(head)
    if named is csv and is_text:
        return csv
    if plugin := _plugin_for(head):
        return plugin
    if is_text and (named is None or _is_plainly_delimited(head)):
        return csv
    if named is None or named is csv:
        known = ", ".join(registry.BUILT_IN)
        reason = f"it is not text, nor in any known format ({known}); it starts {head[:12]!r}"
        return _refuse(file, other_formats.by_name(without_compression_suffix(file.name)) or reason)
    if is_text and named.name in registry.BUILT_IN and named.name not in _TEXT_FORMATS:
        return _refuse(file, f"it is named as {named.name}, but holds text: {head[:40]!r}")
    # Its start is damaged, and its own reader can best say how.
    return named


def _plugin_for(head: bytes) -> Format | None:
    return next((format for format in registry.plugin_formats() if format.recognises(head)), None)


def _refuse(file: File, reason: str) -> Format:
    raise FormatError(file.name, reason)


def _has_late_hdf5_signature(file: File, head: bytes) -> bool:
    """A user block of 512 bytes times any power of two may come first."""
    offsets = (1 << power for power in range(9, file.size.bit_length()))
    found = (head[at : at + 8] if at < len(head) else file.read(at, 8) for at in offsets)
    return _HDF5_SIGNATURE in found


def _is_plainly_delimited(head: bytes) -> bool:
    lines = re.sub(rb'"[^"]*"', b"", head).splitlines()[:5]
    if len(lines) < 2 or lines[0].lstrip().startswith((b"{", b"[")):
        return False
    counts = ({line.count(separator) for line in lines if line} for separator in b",;\t|")
    return any(len(found) == 1 and 0 not in found for found in counts)
