"""Compiled kernels on disk. A damaged or unwritable cache only costs time."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from tabular.jit.compiled import Interface

_DIGEST_SIZE = hashlib.sha256().digest_size
#: About how large the folder may grow.
MOST_BYTES = 1 << 29
_DISK_BLOCK = 4096


def folder() -> Path:
    """`TABULAR_CACHE_DIR`, or else a folder in the user's cache."""
    if chosen := os.environ.get("TABULAR_CACHE_DIR"):
        return Path(chosen)
    root = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
    return Path(os.path.expanduser(root), "tabular", "kernels")


def key(*parts: str) -> str:
    """The name of the entry for a kernel, given all that its code depends on but the compiler."""
    return hashlib.sha256("\n".join([_compiler_version(), *parts]).encode()).hexdigest()[:40]


@cache
def _compiler_version() -> str:
    digest = hashlib.sha256(sys.version.encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def has(name: str) -> bool:
    """Whether there is such an entry, whole or not."""
    return os.path.exists(os.path.join(folder(), name))


def fetch(name: str) -> tuple[Interface, bytes] | None:
    """An entry's interface and code, or None unless it is there and whole."""
    try:
        entry = (folder() / name).read_bytes()
    except OSError:
        return None
    checksum, body = entry[:_DIGEST_SIZE], entry[_DIGEST_SIZE:]
    # A cut object file would crash the loader.
    if checksum != _checksum(name, body):
        return None
    header, _, code = body.partition(b"\n")
    return Interface(*json.loads(header)), code


def keep(name: str, interface: Interface, code: bytes) -> None:
    """Store an entry, so that another process sees all of it or nothing."""
    body = json.dumps(interface).encode() + b"\n" + code
    partial = folder() / f"{name}.{os.urandom(6).hex()}.partial"
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        partial.write_bytes(_checksum(name, body) + body)
        partial.replace(folder() / name)
    except OSError:
        with suppress(OSError):
            partial.unlink()
    if name.startswith("00"):  # one entry in 256
        prune()


def prune() -> None:
    """If the entries take too much room, delete those that were read longest ago."""
    entries = []
    with suppress(OSError), os.scandir(folder()) as listing:
        # The user may have named a folder that holds other things.
        for entry in (x for x in listing if re.match(r"[0-9a-f]{40}\.(draft|host|sm_)", x.name)):
            with suppress(OSError):
                status = entry.stat()
                size = status.st_size + -status.st_size % _DISK_BLOCK
                entries.append((max(status.st_atime, status.st_mtime), size, entry.path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        if (total := total + size) > MOST_BYTES:
            with suppress(OSError):
                os.unlink(path)


def _checksum(name: str, body: bytes) -> bytes:
    return hashlib.sha256(name.encode() + body).digest()
