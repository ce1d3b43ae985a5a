"""Checks variable-length data before the library reads it.

The global heap has no checksum in any version of the format. The library loops for ever on a
collection with an object of no size, fills as much memory as a handle claims, and crashes on a
variable-length type of an unknown kind.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from h5py import h5t

from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular_io.hdf5.heap import HANDLE, HEADER_BYTES, SIGNATURE

_ATTRIBUTE, _CONTINUATION = 0x0C, 0x10
_HEAP_OBJECT = struct.Struct("<H6xQ")


def check_type(stored: Any) -> None:
    match stored.get_class():
        case h5t.COMPOUND:
            for member in range(stored.get_nmembers()):
                check_type(stored.get_member_type(member))
        # The low bits of the flags, after two bytes of envelope and one of class, give the kind.
        case h5t.VLEN if stored.encode()[3] & 0x0F:
            raise ValueError("a variable-length type is damaged")
        case h5t.VLEN | h5t.ARRAY:
            check_type(stored.get_super())


def check_handles(file: File, handles: Array, checked: set[int]) -> None:
    """`checked` has the collections that are known to be sound, and gains those seen here."""
    if handles["length"].max(initial=0) > file.size:
        raise ValueError("a variable-length value claims to be longer than the file")
    for address in {*np.unique(handles["address"]).tolist()} - checked:
        header = file.read(address, HEADER_BYTES) if 0 < address < file.size else b""
        size = int.from_bytes(header[8:], "little")
        # The library refuses the others by itself.
        is_read = header.startswith(SIGNATURE) and size <= file.size - address
        if is_read and not _is_sound(file.read(address, size)):
            raise ValueError(f"the heap of variable-length values at offset {address:,} is damaged")
        checked.add(address)


def _is_sound(collection: bytes) -> bool:
    position = HEADER_BYTES
    while position + HEADER_BYTES <= len(collection):
        number, size = _HEAP_OBJECT.unpack_from(collection, position)
        # Object 0 is the free space, whose size counts its header.
        step = HEADER_BYTES + _padded(size) if number else size
        if not 0 < step <= len(collection) - position:
            return False
        position += step
    return True


def attribute_handles(file: File, address: int) -> Iterator[tuple[bytes, Array]]:
    """The name and the data, as if it were handles, of each attribute in an object's header."""
    for kind, body in _header_messages(file, address):
        if kind == _ATTRIBUTE and len(body) > 8 and body[0] in (1, 2, 3):
            sizes = struct.unpack_from("<3H", body, 2)  # of its name, its type and its dataspace
            start = 9 if body[0] == 3 else 8
            data = body[start + sum(map(_padded, sizes) if body[0] == 1 else sizes) :]
            name = body[start : start + sizes[0] - 1]
            yield name, np.frombuffer(data, HANDLE, len(data) // HANDLE.itemsize)


def _header_messages(file: File, address: int) -> Iterator[tuple[int, bytes]]:
    """The type and the body of each unshared message of a header that the library has accepted."""
    prefix = file.read(address, 40)
    if is_new := prefix.startswith(b"OHDR"):
        flags = prefix[5]
        at, width = 6 + 16 * bool(flags & 0x20) + 4 * bool(flags & 0x10), 1 << (flags & 3)
        blocks = [(address + at + width, int.from_bytes(prefix[at : at + width], "little"))]
        form = struct.Struct("<BHB2x" if flags & 4 else "<BHB")
    else:
        blocks = [(address + 16, int.from_bytes(prefix[8:12], "little"))]
        form = struct.Struct("<HHB3x")
    seen = set()
    while blocks:
        block, position = file.read(*blocks.pop()), 0
        while position + form.size <= len(block):
            kind, size, flags = form.unpack_from(block, position)
            body = block[position + form.size : (position := position + form.size + size)]
            if kind == _CONTINUATION and body not in seen:
                seen.add(body)
                start, length = (int.from_bytes(body[k : k + 8], "little") for k in (0, 8))
                # In the new form, a block has a signature before it and a checksum after.
                blocks.append((start + 4 * is_new, length - 8 * is_new))
            elif not flags & 2:
                yield kind, body


def _padded(size: int) -> int:
    return (size + 7) // 8 * 8
