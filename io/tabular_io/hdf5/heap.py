"""A reader of HDF5's global heap, which holds variable-length strings.

h5py makes a Python object for each string, and a damaged heap can crash or hang the HDF5 library.

A dataset holds a handle for each string: its length, the address of a collection, and its number
there. A collection is a 16-byte header, then for each object a 16-byte header and its bytes.
"""

from __future__ import annotations

import numpy as np

from tabular.column import BytesColumn
from tabular.devices.cpu import empty
from tabular.formats.limits import check_fits_memory
from tabular.formats.storage.file import File
from tabular.jit import Array, i64, kernel
from tabular_io.tensor_tables.arrays import offsets_of, text_column

HANDLE = np.dtype([("length", "<u4"), ("address", "<i8"), ("number", "<u4")])
SIGNATURE = b"GCOL\1"
HEADER_BYTES = 16
_NUMBERS = 1 << 16


def read_strings(file: File, handles: Array) -> BytesColumn:
    """The strings of these handles, in a file with 8-byte addresses and no user block."""
    lengths = handles["length"].astype(np.int64)
    rows = np.flatnonzero(lengths)
    addresses = handles["address"][rows]
    if (addresses[1:] < addresses[:-1]).any():
        order = np.argsort(addresses, kind="stable")
        rows, addresses = rows[order], addresses[order]
    firsts = np.flatnonzero(np.diff(addresses, prepend=~addresses[:1]))
    heap, bounds = _collections(file, addresses[firsts].tolist())
    offsets = offsets_of(lengths)
    check_fits_memory(int(offsets[-1]), file.name)
    data, places = empty(int(offsets[-1]), np.uint8), np.zeros(_NUMBERS, np.int64)
    runs, numbers = np.append(firsts, len(rows)), np.ascontiguousarray(handles["number"])
    if not _copy(heap, bounds, runs, rows, numbers, offsets, data, places):
        raise ValueError("the heap that holds its strings is damaged")
    return text_column(offsets, data)


def _collections(file: File, addresses: list[int]) -> tuple[Array, Array]:
    """These collections end to end, and where each starts."""
    sizes, end = [], 0
    with open(file.path, "rb", buffering=0) as stream:
        for address in addresses:
            stream.seek(max(min(address, file.size), 0))
            header = stream.read(HEADER_BYTES)
            sizes.append(size := int.from_bytes(header[8:], "little"))
            if (
                not header.startswith(SIGNATURE)
                or address < end
                or not HEADER_BYTES <= size <= file.size - address
            ):
                raise ValueError(
                    f"the heap that holds its strings is damaged at offset {address:,}"
                )
            end = address + size
        check_fits_memory(sum(sizes), file.name)
        heap, bounds = empty(sum(sizes), np.uint8), offsets_of(np.array(sizes, np.int64))
        for address, start, size in zip(addresses, bounds.tolist(), sizes, strict=False):
            file.read_into(address, heap[start : start + size])
    return heap, bounds


@kernel
def _number_at(heap: Array, position: int, size: int) -> int:
    value = 0
    for k in range(size):
        value |= i64(heap[position + k]) << (8 * k)
    return value


@kernel
def _copy(
    heap: Array,
    bounds: Array,
    runs: Array,
    rows: Array,
    numbers: Array,
    offsets: Array,
    data: Array,
    places: Array,
) -> bool:
    """Copy the strings of `rows[runs[k]:runs[k + 1]]` from collection `k`. False if one is bad."""
    for k in range(len(bounds) - 1):
        position = bounds[k] + HEADER_BYTES
        while position + HEADER_BYTES <= bounds[k + 1]:
            number, size = _number_at(heap, position, 2), _number_at(heap, position + 8, 8)
            if number == 0 or size < 0 or size > bounds[k + 1] - position - HEADER_BYTES:
                break
            places[number] = position
            position += HEADER_BYTES + (size + 7) // 8 * 8
        for at in range(runs[k], runs[k + 1]):
            row = rows[at]
            if numbers[row] >= _NUMBERS or places[numbers[row]] <= bounds[k]:
                return False
            place, length = places[numbers[row]], offsets[row + 1] - offsets[row]
            if _number_at(heap, place + 8, 8) != length:
                return False
            source, target = place + HEADER_BYTES, offsets[row]
            for byte in range(length):
                data[target + byte] = heap[source + byte]
    return True
