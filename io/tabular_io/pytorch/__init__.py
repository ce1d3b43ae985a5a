"""PyTorch checkpoints: a pickle of views into storages, in a ZIP archive or in the legacy form."""

from __future__ import annotations

from tabular_io.tensor_tables import first_member, is_index_of, read_only_format

# The legacy form starts with a pickle of this number.
_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


def is_legacy(head: bytes) -> bool:
    return head.startswith(b"\x80") and _MAGIC in head[:24]


def recognises(head: bytes) -> bool:
    if (name := first_member(head)) is None:
        return is_legacy(head) or is_index_of(head, b".bin")
    is_padded_by_torch = b"/" in name and head.startswith(b"FB", 30 + len(name))
    is_zipped_again = name.endswith(b"/") and name + b"data.pkl" in head
    return name.endswith(b"/data.pkl") or is_padded_by_torch or is_zipped_again


# `.bin` is as often anything else.
FORMATS = (
    read_only_format("pytorch", [".pt", ".pth", ".ckpt"], recognises, __name__, ["allow_external"]),
)
