"""HTTP downloads, retried and resumed. They need only GET: no HEAD, ranges or Content-Length."""

from __future__ import annotations

import hashlib
import re
import socket
import string
import time
import warnings
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException, IncompleteRead, InvalidURL, responses
from typing import IO, Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, urlsplit, urlunsplit
from urllib.request import Request, urlopen

from tabular.errors import TabularError, TabularWarning
from tabular.formats.storage.compression import chunks_of
from tabular.formats.storage.file import AccessError, changed
from tabular.formats.storage.stores import StorageOptions, Store, shown_url, without_secrets

#: The seconds to wait before each retry. The count starts again whenever new bytes arrive.
RETRY_PAUSES = (0.2, 0.4, 0.8, 1.6)
_LONGEST_PAUSE = 15
_IDLE_SECONDS = 60
_CODINGS = {"gzip", "x-gzip", "deflate", "zstd"}
_CUT_SHORT = "the connection closed before the end"
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)\s*")


class Download:
    """The body at a URL. `version` is what earlier downloads saw of it, and is added to."""

    def __init__(self, url: str, options: StorageOptions, version: dict[str, str]) -> None:
        self._url, self._options, self._name = url, options, shown_url(url)
        self._version = version
        #: Whether the server has compressed the body for the journey. It is passed on like that.
        self.is_encoded = False
        self._can_resume = self._has_new_time = False
        self._size: int | None = None
        self._received = 0
        self._digest = hashlib.sha256()

    def chunks(self) -> Iterator[bytes]:
        """All the bytes, each once, or else an `AccessError`."""
        yield from self._retry_until_complete()
        digest = self._digest.hexdigest()
        if self._version.setdefault("digest", digest) != digest and self._has_new_time:
            raise changed(self._name)

    def _retry_until_complete(self) -> Iterator[bytes]:
        failures, unproven_ends, unproven_size = 0, 0, None
        while True:
            before = self._received
            try:
                is_proven = yield from self._request_rest()
            except Exception as error:
                failures = 1 if self._received > before else failures + 1
                if _is_transient(error) and self._received == self._size:
                    return  # only the mark of the end was lost
                if _is_transient(error) and failures <= len(RETRY_PAUSES):
                    time.sleep(max(RETRY_PAUSES[failures - 1], _retry_after(error)))
                    continue
                if self._received != unproven_size or _is_transient(error):
                    raise self._explain(error, failures) from OSError("the download failed")
                # A link that works once, or a body that is made anew each time.
                if _status(error) != 416:
                    self._warn_unproven()
                return
            # With neither a length nor chunks, a dropped connection looks like the end of the
            # body. So that end is believed once a second response has nothing to add.
            if is_proven or self._received == unproven_size:
                return
            unproven_ends, unproven_size = unproven_ends + 1, self._received
            # More bytes may be a body that grows, unless the server says that it is the same.
            if unproven_ends > (len(RETRY_PAUSES) if self._can_resume else 1):
                self._warn_unproven()
                return

    def _request_rest(self) -> Generator[bytes, None, bool]:
        """The bytes that have not come yet. The result is whether the response marked its end."""
        asked = {"Accept-Encoding": "identity"}
        if self._can_resume and self._received:
            asked["Range"] = f"bytes={self._received}-"
        with _get(self._url, self._options, asked) as (response, body):
            is_chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
            position, size = _extent(response, is_chunked)
            self._accept(response.headers, size)
            self._size = size = self._size if size is None else size
            if position not in (0, self._received):
                raise ValueError(f"the server sent the bytes from {position:,} on, unasked")
            if position and self._has_new_time:
                raise ConnectionError("the range may be of another version")
            repeated = hashlib.sha256()
            for chunk in chunks_of(body):
                # A server that ignores ranges starts again, and must repeat itself exactly.
                old = min(self._received - position, len(chunk))
                repeated.update(chunk[:old])
                position += len(chunk)
                is_caught_up = old and position >= self._received
                if is_caught_up and repeated.digest() != self._digest.digest():
                    raise changed(self._name)
                if new := chunk[old:]:
                    self._digest.update(new)
                    self._received = position
                    yield new
        if size is not None and position < size:
            raise ConnectionError(f"the download stopped {size - position:,} bytes short")
        is_proven = is_chunked or size is not None
        if position < self._received:
            raise changed(self._name) if is_proven else ConnectionError(_CUT_SHORT)
        return is_proven

    def _accept(self, headers: Mapping[str, str], size: int | None) -> None:
        etag, modified = headers.get("ETag", ""), headers.get("Last-Modified", "")
        coding = headers.get("Content-Encoding", "").strip().lower()
        if coding == "br":
            raise ValueError("the server compresses it with Brotli, though asked not to")
        for field, value in ("etag", etag.removeprefix("W/") or None), ("size", size):
            if value is not None and self._version.setdefault(field, str(value)) != str(value):
                raise changed(self._name)
        # The time can differ among mirrors, or be that of the request. Then the bytes decide.
        if modified and not etag:
            self._has_new_time |= self._version.setdefault("time", modified) != modified
        self.is_encoded = coding in _CODINGS
        # Otherwise nothing says that a later range is of these very bytes.
        is_marked = bool(etag or modified) and etag[:2] != "W/" and not self._has_new_time
        self._can_resume = is_marked and not self.is_encoded

    def _explain(self, error: Exception, attempts: int) -> TabularError:
        if isinstance(error, TabularError):
            return error
        status = _status(error)
        if status == 416:  # it has shrunk
            return changed(self._name)
        if status:
            said = f"HTTP {status} {responses.get(status, '')}".strip()
        elif isinstance(error, IncompleteRead):
            said = _CUT_SHORT
        else:
            said = str(error.reason if isinstance(error, URLError) else error)
            said = without_secrets(said or type(error).__name__, self._url, self._options)
        if status in (404, 410):
            return AccessError(self._name, f"there is no such file ({said})")
        if status in (401, 403):
            advice = "A token goes in storage_options={'headers': {'Authorization': ...}}."
            return AccessError(self._name, f"no permission to read it: {said}", detail=advice)
        tries = f", after {attempts} attempts" if attempts > 1 else ""
        return AccessError(self._name, f"cannot read it{tries}: {said}")

    def _warn_unproven(self) -> None:
        warnings.warn(
            f"{self._name} may be cut short: the server gives no length, and a second request "
            "did not give the same bytes",
            TabularWarning,
            stacklevel=2,
        )


def _extent(response: Any, is_chunked: bool) -> tuple[int, int | None]:
    """Where in the file a response starts, and the size of the file if it is given."""
    if response.status == 206:
        if not (part := _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))):
            raise ValueError("the server sent a part of it, and did not say of how much")
        return int(part[1]), int(part[2])
    length = response.headers.get("Content-Length", "").strip()
    return 0, int(length) if length.isdecimal() and not is_chunked else None


@contextmanager
def _get(
    url: str, options: StorageOptions, headers: dict[str, str]
) -> Iterator[tuple[Any, IO[bytes]]]:
    """A response and its body. Options and logins are fsspec's, which needs aiohttp."""
    if not options and "@" not in urlsplit(url).netloc:
        try:
            response = urlopen(Request(_escape(url), headers=headers), timeout=_IDLE_SECONDS)
        except HTTPError as error:
            error.close()
            raise
        with response:
            yield response, response
        return
    system = Store(url, options).system
    request = {"headers": {**system.kwargs.get("headers", {}), **headers}, "auto_decompress": False}
    if "timeout" not in system.kwargs | system.client_kwargs:
        from aiohttp import ClientTimeout

        # By default aiohttp gives a whole download five minutes.
        request["timeout"] = ClientTimeout(sock_connect=_IDLE_SECONDS, sock_read=_IDLE_SECONDS)
    # Given a size, and no blocks, fsspec makes one GET and nothing else.
    with system.open(url, block_size=0, size=1, **request) as body:
        yield body.r, body


def _escape(url: str) -> str:
    """Percent-encode what a request cannot hold. The rest stays as it is, since it may be signed.

    >>> _escape("http://host/é 100%+a%20b.csv?q=* ?#top")
    'http://host/%C3%A9%20100%25+a%20b.csv?q=*%20?'
    """
    scheme, host, path, query, _ = urlsplit(url.strip())
    path = re.sub(r"%(?![0-9a-fA-F]{2})", "%25", path)
    host = host if host.isascii() else host.encode("idna").decode()
    whole = urlunsplit((scheme, host, path, query, ""))
    return quote(whole, safe=string.punctuation, errors="surrogateescape")


def _status(error: Exception) -> int | None:
    """The HTTP status behind an error of urllib, fsspec or aiohttp."""
    return 404 if isinstance(error, FileNotFoundError) else getattr(error, "status", None)


def _is_transient(error: Exception) -> bool:
    if status := _status(error):
        return status in (408, 429) or (status >= 500 and status != 501)
    cause = getattr(error, "reason", None) if isinstance(error, URLError) else error
    cause = getattr(cause, "os_error", cause)
    if isinstance(cause, socket.gaierror):
        return cause.errno == socket.EAI_AGAIN
    if isinstance(cause, ValueError | InvalidURL | TabularError):  # a bad certificate is one
        return False
    is_of_aiohttp = type(cause).__module__.startswith("aiohttp")
    return is_of_aiohttp or isinstance(cause, OSError | HTTPException)


def _retry_after(error: Exception) -> int:
    seconds = (getattr(error, "headers", None) or {}).get("Retry-After", "")
    return min(int(seconds), _LONGEST_PAUSE) if seconds.isdecimal() else 0
