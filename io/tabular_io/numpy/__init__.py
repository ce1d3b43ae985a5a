"""NumPy's files: .npy holds one array, and .npz is a zip archive of them. Nothing is unpickled."""

from __future__ import annotations

from tabular_io.tensor_tables import deferred_format

MAGIC = b"\x93NUMPY"
_ZIP_MEMBER = b"PK\x03\x04"
_EMPTY_ZIP = b"PK\x05\x06"


def recognises_npy(head: bytes) -> bool:
    return head.startswith(MAGIC)


def recognises_npz(head: bytes) -> bool:
    first_name = head[30 : 30 + int.from_bytes(head[26:28], "little")]
    is_arrays = head.startswith(_ZIP_MEMBER) and first_name.endswith(b".npy")
    return is_arrays or head.startswith(_EMPTY_ZIP)


FORMATS = (
    deferred_format("npy", [".npy"], recognises_npy, __name__),
    deferred_format("npz", [".npz"], recognises_npz, __name__),
)
