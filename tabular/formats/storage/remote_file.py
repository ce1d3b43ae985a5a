"""A file in an object store, read by ranges."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from tabular.formats.storage.file import File, Part, as_bytes, changed
from tabular.formats.storage.spool import Spool
from tabular.formats.storage.stores import Store, concurrently, shown_url
from tabular.thresholds import thresholds

Range = tuple[int, int]

# Headers and footers are read a few bytes at a time, so small reads go by blocks, which are kept.
_BLOCK_BYTES = 1 << 16
_KEPT_BLOCKS = 512
_VERSION_FIELDS = ("ETag", "etag", "generation", "mtime", "LastModified", "created", "modify")


def version_of(details: Mapping[str, Any]) -> str:
    """What changes when a file does, from fsspec's account of it."""
    mark = next(filter(None, map(details.get, _VERSION_FIELDS)), "")
    return f"{details['size']} {mark.timestamp() if isinstance(mark, datetime) else mark}"


def is_transcoded(details: Mapping[str, Any]) -> bool:
    """Whether GCS or Azure decompresses it on the way, so that its size and ranges do not apply."""
    azure = details.get("content_settings") or {}
    return (details.get("contentEncoding") or azure.get("content_encoding")) == "gzip"


class RemoteFile(File):
    """It pickles. Every read is of the version that was listed, or fails."""

    def __init__(self, store: Store, key: str, name: str, details: Mapping[str, Any]) -> None:
        self.url = shown_url(store.url_of(key))
        self.name = name
        self.size = int(details["size"])
        self.identity = self.url, self.size, version_of(details)
        self._object = _Object(store, key, name, self.identity)
        self._copies: list[File] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_copies": []}

    @property
    def path(self) -> Path:
        """A local copy, which is downloaded on first use."""
        if not self._copies:
            self._copies.append(Spool(self.name, self.chunks()).file())
        return self._copies[0].path

    def chunks(self) -> Iterator[bytes]:
        """They grow: a preview wants only the start, and a download wants parallel requests."""
        offset, size = 0, _BLOCK_BYTES
        while offset < self.size:
            yield self.read(offset, size)
            offset, size = offset + size, min(4 * size, 4 * thresholds.store_request_bytes)

    def beside(self, location: str) -> RemoteFile | None:
        """The file at a path from this one's folder, if it is there."""
        store, key = self._object._store, f"{self._object._key.rpartition('/')[0]}/{location}"
        with store.errors("read", name := shown_url(store.url_of(key))):
            try:
                details = store.info(key)
            except FileNotFoundError:
                return None
        return RemoteFile(store, key, name, details) if details["type"] == "file" else None

    def check_unchanged(self) -> None:
        if not self._copies:
            self._object.check_unchanged()

    def read_each(self, parts: Iterable[Part]) -> None:
        if self._copies:
            return self._copies[0].read_each(parts)
        views = [(offset, view) for offset, buffer in parts if len(view := as_bytes(buffer))]
        ranges = [(offset, offset + len(view)) for offset, view in views]
        if len(ranges) == 1 and len(views[0][1]) <= _BLOCK_BYTES:
            [(start, stop)] = self._checked(ranges)
            blocks = range(start // _BLOCK_BYTES, (stop - 1) // _BLOCK_BYTES + 1)
            held = _PrefetchedFile(
                self, [(k * _BLOCK_BYTES, _block(self._object, k)) for k in blocks]
            )
        else:
            held = self._fetch(self._checked(ranges))
        for offset, view in views:
            held.fill(offset, view)

    def fetched(self, ranges: Iterable[Range]) -> File:
        inside = [(start, stop) for start, stop in ranges if 0 <= start < stop <= self.size]
        return self._fetch(inside)

    def _checked(self, ranges: Sequence[Range]) -> Sequence[Range]:
        for start, stop in ranges:
            if start < 0 or stop > self.size:
                raise self.ends_early(min(max(start, 0), self.size))
        return ranges

    def _fetch(self, ranges: Sequence[Range]) -> _PrefetchedFile:
        requests = list(requests_for(ranges))
        starts = (start for start, _ in requests)
        return _PrefetchedFile(self, list(zip(starts, self._object.get(requests), strict=True)))


def requests_for(ranges: Iterable[Range]) -> Iterator[Range]:
    """The ranges in order, near ones joined and long ones cut so that they download in parallel."""
    joined: list[list[int]] = []
    for start, stop in sorted(ranges):
        if joined and start <= joined[-1][1] + thresholds.store_gap_bytes:
            joined[-1][1] = max(joined[-1][1], stop)
        else:
            joined.append([start, stop])
    for start, stop in joined:
        for offset in range(start, stop, thresholds.store_request_bytes):
            yield offset, min(offset + thresholds.store_request_bytes, stop)


class _PrefetchedFile(File):
    """A remote file, with some runs of its bytes in memory."""

    def __init__(self, whole: RemoteFile, runs: Sequence[tuple[int, bytes]]) -> None:
        self.url, self.name, self.size = whole.url, whole.name, whole.size
        self.identity = whole.identity
        self._whole = whole
        self._starts, self._runs = [start for start, _ in runs], [run for _, run in runs]

    @property
    def path(self) -> Path:
        return self._whole.path

    def read_each(self, parts: Iterable[Part]) -> None:
        for offset, buffer in parts:
            self.fill(offset, as_bytes(buffer))

    def fill(self, offset: int, view: memoryview) -> None:
        while len(view):
            k = bisect_right(self._starts, offset) - 1
            found = memoryview(self._runs[k])[offset - self._starts[k] :] if k >= 0 else b""
            if not (count := min(len(found), len(view))):
                return self._whole.read_each([(offset, view)])
            view[:count] = found[:count]
            offset, view = offset + count, view[count:]


class _Object:
    """One version of one object."""

    def __init__(self, store: Store, key: str, name: str, identity: tuple[str, int, Any]) -> None:
        self._store, self._key, self._name = store, key, name
        _, self.size, self._version = identity
        self._opened: tuple[int, Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": None}

    def get(self, ranges: Sequence[Range]) -> list[bytes]:
        with self._store.errors("read", self._name):
            system = self._store.system
            # s3fs makes each request conditional on the version. Others are asked afterwards.
            is_conditional = "s3" in system.protocol
            handle = self._handle() if is_conditional else None

            def get_one(bounds: Range) -> bytes:
                found: bytes = (
                    handle._fetch_range(*bounds) if handle else system.cat_file(self._key, *bounds)
                )
                if len(found) != bounds[1] - bounds[0]:
                    raise OSError(f"{len(found):,} bytes came, of {bounds[1] - bounds[0]:,}")
                return found

            try:
                runs = concurrently(get_one, ranges) if ranges[1:] else list(map(get_one, ranges))
            except OSError:
                self.check_unchanged()
                raise
            if not is_conditional:
                self.check_unchanged()
            return runs

    def _handle(self) -> Any:
        if self._opened is None or self._opened[0] != os.getpid():
            self._store.system.invalidate_cache()
            handle = self._store.system.open(self._key, "rb", cache_type="none")
            self._compare(handle.details)
            self._opened = os.getpid(), handle
        return self._opened[1]

    def check_unchanged(self) -> None:
        with self._store.errors("read", self._name):
            self._store.system.invalidate_cache()
            self._compare(self._store.system.info(self._key))

    def _compare(self, details: Mapping[str, Any]) -> None:
        if version_of(details) != self._version:
            raise changed(self._name)


@lru_cache(_KEPT_BLOCKS)
def _block(source: _Object, number: int) -> bytes:
    start = number * _BLOCK_BYTES
    return source.get([(start, min(start + _BLOCK_BYTES, source.size))])[0]
