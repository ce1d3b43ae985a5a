"""Object stores and other file systems behind a URL, through fsspec."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote, unquote

from tabular.errors import FormatError, SchemaError, TabularError
from tabular.formats.storage.file import AccessError

T = TypeVar("T")
R = TypeVar("R")
StorageOptions: TypeAlias = Mapping[str, Any] | None

_URL = re.compile(r"(\w+::)*[a-zA-Z][\w+.-]+://")
_LOGIN = re.compile(
    r"""(?x)
    (?<=://) [^/:\[]* : (?!:|\d+/) (?:(?!::).)* @  # a password may hold any character
    | (?<=s3://) [^/:]* : \d (?:(?!::).)* @        # a bucket has no port, so this is one too
    | (?: (?<=http://) | (?<=https://) ) [^/]* @   # on the web, a lone user name is a token
    """
)
_WEB_URL = re.compile(r"(?i)https?://")
_QUERY = re.compile(r"\?\w[^/]*?=.*")
# On the web a question mark is never a wildcard.
_WEB_QUERY = re.compile(r"(?is)(https?://[^?#]*)([?#].*)")
_SECRET_OPTION = re.compile(r"(?i)secret|token|password|key|credential|connection_string|auth")
# These have no folders, and an object appears whole or not at all.
_OBJECT_STORES = {"s3", "gs", "gcs", "abfs", "az"}
# Their drivers return from a copy only once it is complete.
_SYNCHRONOUS_COPIES = {"s3", "gs", "gcs"}
_PACKAGES = {
    "s3": "s3fs",
    "s3a": "s3fs",
    "gs": "gcsfs",
    "gcs": "gcsfs",
    "abfs": "adlfs",
    "az": "adlfs",
}
_REQUESTS_AT_ONCE = 16


def is_url(name: str) -> bool:
    return _URL.match(name) is not None


def is_web_url(name: str) -> bool:
    return _WEB_URL.match(name) is not None


def is_denied(error: BaseException) -> bool:
    """Whether a store answered 403, which each driver reports in its own way."""
    return (
        isinstance(error, PermissionError)
        or getattr(error, "errno", None) == errno.EACCES
        or getattr(error, "status_code", None) == 403  # adlfs
        or (isinstance(error, OSError) and str(error).startswith("Forbidden"))  # gcsfs
    )


def shown_url(url: str) -> str:
    """The URL without its password or its query, which may be a token."""
    return _QUERY.sub("", _WEB_QUERY.sub(r"\1", _LOGIN.sub("", url)))


def without_secrets(text: str, url: str, options: StorageOptions = None) -> str:
    """Another library's message, less whatever `shown_url` hides and the secrets in `options`."""
    hidden = [*_LOGIN.findall(url), *_QUERY.findall(url)]
    hidden += [query for _, query in _WEB_QUERY.findall(url) if query[1:]]
    parts = [part for whole in hidden for part in re.split(r"[:@/?&=]", whole) if len(part) > 3]
    secrets = {*hidden, *parts, *map(unquote, parts), *_secret_options(options or {})}
    secrets |= {quote(part, errors="replace") for part in parts}
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _secret_options(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secret_options(value)
        elif isinstance(value, str) and value and _SECRET_OPTION.search(name):
            yield value
        elif isinstance(value, str) and is_url(value):
            yield from _LOGIN.findall(value)


def select_options(url: str, options: StorageOptions) -> dict[str, Any]:
    """The options, less those nested under the name of a protocol that this URL does not use."""
    if not isinstance(options, Mapping | None):
        raise SchemaError("storage_options= maps fsspec's option names to their values")
    unused = {*_PACKAGES, "http", "https"} - {*re.findall(r"(?:^|::)(\w+)(?=://|::)", url)}
    given = (options or {}).items()
    return {name: x for name, x in given if not (name in unused and isinstance(x, Mapping))}


class Store:
    """The file system that a URL names, and the `path` in it. It connects anew in each process."""

    def __init__(self, url: str, options: StorageOptions = None) -> None:
        self.url, self.options = url, select_options(url, options)
        self.name = shown_url(url)
        self._connected: tuple[int, Any] | None = None
        self.path = self._connect()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_connected": None}

    @property
    def system(self) -> Any:
        if self._connected is None or self._connected[0] != os.getpid():
            self._connect()
        assert self._connected is not None
        return self._connected[1]

    @property
    def is_local(self) -> bool:
        return self.url.startswith(("file://", "local://"))

    @property
    def is_chain(self) -> bool:
        return "::" in self.url or "target_protocol" in self.options

    @property
    def holds_objects(self) -> bool:
        return not _OBJECT_STORES.isdisjoint(self._protocols)

    @property
    def copies_synchronously(self) -> bool:
        return not _SYNCHRONOUS_COPIES.isdisjoint(self._protocols)

    @property
    def serves_ranges(self) -> bool:
        """Archives, FTP and the like seek slowly, or for one thread at a time."""
        return self.holds_objects or "memory" in self._protocols

    @property
    def _protocols(self) -> Iterable[str]:
        protocol = self.system.protocol
        # A chain, such as a cache in front of a store, goes by the name of the store.
        return [] if "::" in self.url else [protocol] if isinstance(protocol, str) else protocol

    def _connect(self) -> str:
        import fsspec

        # fsspec would take "::" in a web address for a chain.
        url = self.url.partition("::")[0] if is_web_url(self.url) else self.url
        try:
            system, path = fsspec.core.url_to_fs(url, **self.options)
        except Exception as error:
            reason = without_secrets(str(error), self.url, self.options)
            protocol = self.url.partition("://")[0].rpartition("::")[2]
            if isinstance(error, ImportError) and protocol in _PACKAGES:
                reason = f"{protocol}:// needs a driver: pip install {_PACKAGES[protocol]}"
            raise FormatError(self.name, f"cannot open it: {reason}") from None
        self._connected = os.getpid(), system
        return str(path)

    def url_of(self, path: str) -> str:
        """The whole URL, with its login, of another path in this store."""
        own = self.path.strip("/")
        # In "zip://*.csv::s3://bucket/a.zip" the path is in the first link.
        end = self.url.find("::", self.url.index("://"))
        link, outer = (self.url, "") if end < 0 else (self.url[:end], self.url[end:])
        if path == self.path:
            return self.url
        if (at := link.rfind(own)) < 0:
            return str(self.system.unstrip_protocol(path))
        start = link[:at] if own else link.removesuffix("/") + "/"
        return start + path.lstrip("/") + outer

    @contextmanager
    def errors(self, action: str, name: str | None = None) -> Iterator[None]:
        """Report whatever the driver raises as a `FormatError`. `action` is "read" or "write"."""
        try:
            yield
        except TabularError:
            raise
        except Exception as error:
            reason, detail = self._explained(error, action)
            reason = without_secrets(reason, self.url, self.options)
            # The driver's own error may quote the URL, so a traceback must not show it.
            raise AccessError(name or self.name, reason, detail=detail) from OSError(reason)

    def _explained(self, error: Exception, action: str) -> tuple[str, str | None]:
        said = _message_of(error)
        if isinstance(error, FileNotFoundError):
            if missing := self.missing_bucket():
                return missing, None
            if action == "read":
                return "there is no such file", None
        if "Invalid bucket name" in said:
            advice = "Credentials go in the environment or in storage_options=, not in the URL."
            return "no bucket can have this name", advice if _LOGIN.search(self.url) else None
        if is_denied(error) or "Credentials" in type(error).__name__:
            advice = "Give credentials that allow this, in the environment or in storage_options=."
            if is_denied(error) and action == "read" and self.holds_objects:
                advice += (
                    " Without permission to list the bucket (s3:ListBucket), a folder and a"
                    " missing file get this answer too."
                )
            return f"no permission to {action} it: {said}", advice
        return f"cannot {action} it: {said}", None

    def info(self, path: str) -> Mapping[str, Any]:
        """The driver's details of a path. An older s3fs has none for an empty bucket."""
        try:
            return dict(self.system.info(path))
        except FileNotFoundError:
            if self.holds_objects and "/" not in path.strip("/") and self.system.exists(path):
                return {"type": "directory"}
            raise

    def listing_denied(self, error: Exception) -> AccessError:
        said = without_secrets(_message_of(error), self.url, self.options)
        return AccessError(
            self.name,
            f"no permission to read it: a glob or a folder has to be listed ({said})",
            detail="Name each file, or give credentials that may list the bucket (s3:ListBucket).",
        )

    def missing_bucket(self) -> str | None:
        """The reason to give, if the bucket is known not to exist."""
        bucket = self.path.partition("/")[0]
        try:
            if self.holds_objects:
                self.system.invalidate_cache()
                self.info(bucket)
        except FileNotFoundError:
            return f"there is no bucket {bucket!r}"
        except Exception:  # the error that led here explains more
            return None
        return None


def _message_of(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error) or type(error).__name__


def concurrently(request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`list(map(...))` of calls that mostly wait. Even after Ctrl-C, none is left running."""
    from concurrent.futures import ThreadPoolExecutor

    threads = ThreadPoolExecutor(_REQUESTS_AT_ONCE, "tabular-request")
    try:
        return list(threads.map(request, items))
    finally:
        threads.shutdown(cancel_futures=True)
