"""NumPy's files: .npy holds one array, and .npz is a zip archive of them. Nothing is unpickled."""

from __future__ import annotations

from tabular_io.tensor_tables import deferred_format, first_member

MAGIC = b"\x93NUMPY"
_EMPTY_ZIP = b"PK\x05\x06"


def recognises_npy(head: bytes) -> bool:
    return head.startswith(MAGIC)


def recognises_npz(head: bytes) -> bool:
    return (first_member(head) or b"").endswith(b".npy") or head.startswith(_EMPTY_ZIP)


FORMATS = (
    deferred_format("npy", [".npy"], recognises_npy, __name__),
    deferred_format("npz", [".npz"], recognises_npz, __name__),
)
