"""Whole-file compression, as streams of chunks so that memory stays bounded."""

from __future__ import annotations

import io
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, Any, Protocol

from tabular.devices.pool import parallel_stream
from tabular.errors import LimitError
from tabular.thresholds import thresholds

SUFFIXES = {
    ".gz": "gzip",
    ".gzip": "gzip",
    ".bgz": "gzip",
    ".zz": "zlib",
    ".zlib": "zlib",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".bz2": "bzip2",
    ".xz": "xz",
}
_HEADER_BYTES = 1 << 17
# An archive may unpack to this much, or else to so many times its size.
_ANY_UNPACKED_BYTES, _MOST_EXPANSION = 1 << 28, 200
_MAGIC = {
    "gzip": rb"\x1f\x8b\x08",
    "zlib": rb"\x78[\x01\x9c\xda]",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zip": rb"PK\x03\x04",
}
_ANY_MAGIC = re.compile(b"|".join(b"(?P<%s>%s)" % (k.encode(), x) for k, x in _MAGIC.items()))


class DamagedStreamError(Exception):
    """Compressed data is corrupt or, if `cut`, right as far as it goes."""

    def __init__(self, codec: str, cause: object = None) -> None:
        self.cut = cause is None
        fault = "ends early; the file is cut short" if self.cut else f"is corrupt ({cause})"
        super().__init__(f"the {codec} data {fault}")


class UnreadableArchiveError(DamagedStreamError):
    """A ZIP archive that is whole, but is not just one file."""

    def __init__(self, reason: str) -> None:
        self.cut, self.args = False, (reason,)


def compression_by_suffix(name: str) -> str | None:
    return SUFFIXES.get(name[name.rfind(".") :].lower())


def without_compression_suffix(name: str) -> str:
    return name[: name.rfind(".")] if compression_by_suffix(name) else name


def compression_by_magic(head: bytes) -> str | None:
    """The codec whose mark the bytes start with. A format's length field can look the same."""
    if found := _ANY_MAGIC.match(head):
        return found.lastgroup
    return "zlib" if _is_rarer_zlib(head) else None


def _is_rarer_zlib(head: bytes) -> bool:
    """The other zlib headers, such as `x^` and `hb`, also start ordinary text."""
    if len(head) < 8 or head[0] & 0x8F != 8 or int.from_bytes(head[:2]) % 31:
        return False
    trial = zlib.decompressobj()
    try:
        return bool(trial.decompress(head[:4096], thresholds.stream_chunk_bytes)) and (
            trial.eof or re.search(rb"[\0-\x08]", head[:4096]) is not None
        )
    except zlib.error:
        return False


def chunks_of(stream: IO[Any]) -> Iterator[bytes]:
    """The rest of a stream. Text becomes UTF-8."""
    while chunk := stream.read(thresholds.stream_chunk_bytes):
        yield chunk.encode(errors="surrogateescape") if isinstance(chunk, str) else chunk


def decompress(chunks: Iterator[bytes], codec: str) -> Iterator[bytes]:
    """Every member of a compressed stream. Anything but zeros after the last one is damage."""
    if codec == "zstd":
        return _decompress_zstd(chunks)
    if codec == "zip":
        return _unzip(chunks)
    if codec == "bzip2":
        import bz2

        return _decompress_members(chunks, codec, bz2.BZ2Decompressor, OSError)
    if codec == "xz":
        import lzma

        return _decompress_members(chunks, codec, lzma.LZMADecompressor, lzma.LZMAError)
    from isal import igzip_lib

    flag = igzip_lib.DECOMP_GZIP if codec == "gzip" else igzip_lib.DECOMP_ZLIB
    start = partial(igzip_lib.IgzipDecompressor, flag)
    fault: Any = igzip_lib.IsalError  # its stub declares an instance
    return _decompress_members(chunks, codec, start, fault)


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


def _decompress_members(
    chunks: Iterator[bytes], codec: str, start: Callable[[], _Decompressor], fault: type[Exception]
) -> Iterator[bytes]:
    member: _Decompressor | None = None
    for chunk in chunks:
        while member or (chunk := chunk.lstrip(b"\0")):
            # ISA-L misreads a gzip header of several fields unless it comes in one piece.
            while not member and len(chunk) < _HEADER_BYTES and (more := next(chunks, b"")):
                chunk += more
            member = member or start()
            try:
                plain = member.decompress(chunk, 4 * thresholds.stream_chunk_bytes)
            except fault as error:
                raise DamagedStreamError(codec, error) from None
            yield plain
            chunk = b""
            if member.eof:
                chunk, member = member.unused_data, None
            elif member.needs_input:
                break
    if member:
        raise DamagedStreamError(codec)


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def _decompress_zstd(chunks: Iterator[bytes]) -> Iterator[bytes]:
    import pyarrow as pa

    try:
        with pa.CompressedInputStream(pa.PythonFile(_ChunkReader(chunks), "r"), "zstd") as stream:
            yield from chunks_of(stream)
    except OSError as error:
        raise DamagedStreamError("zstd", None if "Truncated" in str(error) else error) from None


def check_unpacked_size(unpacked: int, packed: int, where: str) -> None:
    """Refuse a ZIP bomb, by the sizes that it states."""
    if unpacked > (most := max(_ANY_UNPACKED_BYTES, _MOST_EXPANSION * packed)):
        raise LimitError(
            f"{where}: it unpacks to {unpacked:,} bytes, but the limit for an archive of "
            f"{packed:,} bytes is {most:,}; if it is to be trusted, unpack it first"
        )


def _unzip(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The one file in an archive. Its directory comes last, so the archive is copied first."""
    import tempfile
    import zipfile

    with tempfile.TemporaryFile() as copy:
        copy.writelines(chunks)
        size = copy.tell()
        try:
            archive = zipfile.ZipFile(copy)
            # macOS and Windows add files of their own.
            litter = r"(^|/)(__MACOSX/|\._|\.DS_Store$|Thumbs\.db$|desktop\.ini$)|/$"
            members = [x for x in archive.infolist() if not re.search(litter, x.filename)]
            if len(members) != 1:
                names = ", ".join(repr(x.filename) for x in members[:10]) + ", ..." * (
                    len(members) > 10
                )
                raise UnreadableArchiveError(
                    f"it is a ZIP archive of {len(members)} files ({names}); "
                    "unpack it, or name one as zip://NAME::ARCHIVE"
                )
            if members[0].flag_bits & 1:
                raise UnreadableArchiveError("it is an encrypted ZIP archive; unpack it first")
            check_unpacked_size(
                members[0].file_size, size, f"{members[0].filename!r} in a ZIP archive"
            )
            with archive.open(members[0]) as stream:
                yield from chunks_of(stream)
        except (DamagedStreamError, LimitError):
            raise
        except Exception as error:  # each method of compression has an error of its own
            raise DamagedStreamError("ZIP", str(error) or "it ends early") from None


def compress(chunks: Iterable[bytes], codec: str) -> Iterator[bytes]:
    """The chunks as one compressed stream."""
    if codec in ("gzip", "zlib"):
        yield from _deflate(chunks, codec)
    elif codec == "zstd":
        import pyarrow as pa

        yield from parallel_stream(lambda chunk: pa.compress(chunk, codec, asbytes=True), chunks)
        yield pa.compress(b"", codec, asbytes=True)  # so that even no data gives a frame
    else:
        import bz2
        import lzma

        compressor = bz2.BZ2Compressor() if codec == "bzip2" else lzma.LZMACompressor()
        yield from map(compressor.compress, chunks)
        yield compressor.flush()


def _deflate(chunks: Iterable[bytes], codec: str) -> Iterator[bytes]:
    """Chunks are deflated in parallel, yet form one member: some readers stop after the first."""

    def deflated(chunk: bytes) -> tuple[bytes, bytes]:
        compressor = zlib.compressobj(wbits=-15)
        return chunk, compressor.compress(chunk) + compressor.flush(zlib.Z_SYNC_FLUSH)

    is_gzip = codec == "gzip"
    update = zlib.crc32 if is_gzip else zlib.adler32
    checksum, size = update(b""), 0
    yield b"\x1f\x8b\x08\0\0\0\0\0\0\xff" if is_gzip else b"\x78\x9c"
    for chunk, block in parallel_stream(deflated, chunks):
        checksum, size = update(chunk, checksum), size + len(chunk)
        yield block
    yield zlib.compressobj(wbits=-15).flush()
    yield struct.pack("<II", checksum, size % 2**32) if is_gzip else struct.pack(">I", checksum)
