"""The page reader: finds the page that holds a row, and verifies, decompresses and opens it.

Pages on the way are passed by their headers. An open page is either a stream of codes or plain
values in the column's own layout, since other encodings are transcoded to that.
"""

from __future__ import annotations

from enum import IntEnum

from tabular.formats.storage.descriptor import read_at
from tabular.jit import Array, i64, kernel, u8, u32
from tabular.jit.language import (
    address_of,
    array_at,
    copy,
    leading_zeros,
    load,
    local_array,
    select,
)
from tabular_io.parquet.cursor import (
    At,
    Buffer,
    Morsel,
    Need,
    Routine,
    ask,
    call,
    room,
)
from tabular_io.parquet.rle import read_run, start_stream
from tabular_io.parquet.scan import Chunk, Physical
from tabular_io.parquet.varint import read_varint

_UNCOMPRESSED, _SNAPPY, _ZSTD, _LZ4 = 0, 1, 6, 7
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_2 = 0, 2, 3
_CHUNK_WORDS, _MORSEL_WORDS = len(Chunk), len(Morsel)
# parquet-mr before 1.2.9 left the header of the dictionary out of a chunk's size.
_UNCOUNTED_BYTES = 100
# What is read past a large page, a small one, and one that is decompressed with others.
_HEADER_BYTES, _AHEAD_BYTES, _BATCH_BYTES = 1 << 9, 1 << 15, 1 << 18
_TOO_MANY = "it has more values than the footer says"


class Encoding(IntEnum):
    PLAIN = 0
    PLAIN_DICTIONARY = 2
    RLE = 3
    BIT_PACKED = 4
    DELTA_BINARY_PACKED = 5
    DELTA_LENGTH_BYTE_ARRAY = 6
    DELTA_BYTE_ARRAY = 7
    RLE_DICTIONARY = 8
    BYTE_STREAM_SPLIT = 9


class Header(IntEnum):
    """Fields of `PageHeader` by id, and eight places on those of the struct for its kind."""

    KIND = 1
    PLAIN_SIZE = 2
    STORED_SIZE = 3
    CHECKSUM = 4
    VALUES = 9
    ENCODING = 10
    DEFINITION_ENCODING = 11
    REPETITION_ENCODING = 12
    ENCODING_2 = 12
    DEFINITION_SIZE_2 = 13
    REPETITION_SIZE_2 = 14
    IS_COMPRESSED_2 = 15


HEADER_WORDS = 16
ABSENT = -(1 << 40)
_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _STRUCT = 1, 2, 3, 7, 8, 12
_DEEPEST = 8


@kernel
def parse_header(data: Array, header: Array) -> int:
    """Fill in the `Header` from Thrift's compact protocol. Give its size.

    That is more than the data's if it is cut short, and -1 if it is malformed.
    """
    for k in range(HEADER_WORDS):
        header[k] = ABSENT
    outer = local_array(_DEEPEST, i64)
    position = depth = field = 0
    while position < len(data):
        step, kind = i64(data[position] >> 4), i64(data[position] & 15)
        position += 1
        if kind == 0:
            if depth == 0:
                return position
            depth -= 1
            field = outer[depth]
            continue
        field += step
        if step == 0:
            number, position = read_varint(data, position)
            field = number >> 1
        value = i64(kind == _TRUE)
        if kind == _STRUCT:
            if depth == _DEEPEST:
                return -1
            outer[depth], depth, field = field, depth + 1, 0
        elif (kind == _BYTE) | (kind == _DOUBLE):
            position += select(kind == _BYTE, 1, 8)
        elif kind > _FALSE:
            number, position = read_varint(data, position)
            if (kind > _BINARY) | (number >> 40 != 0):
                return -1
            value = number >> 1 ^ -(number & 1)
            position += select(kind == _BINARY, number, 0)
        if (depth < 2) & (0 < field < 8):
            header[8 * depth + field] = value
    return max(position, len(data)) + 1


@kernel
def split_page(header: Array) -> tuple[int, int, bool]:
    """The bytes of levels that lead a page, or -1; the plain bytes after; and if compressed."""
    is_second, size = header[Header.KIND] == _DATA_PAGE_2, header[Header.PLAIN_SIZE]
    repetition_size = select(is_second, header[Header.REPETITION_SIZE_2], 0)
    definition_size = select(is_second, header[Header.DEFINITION_SIZE_2], 0)
    levels = repetition_size + definition_size
    is_sound = (repetition_size | definition_size >= 0) & (size < 1 << 31)
    is_sound &= levels <= min(size, header[Header.STORED_SIZE])
    is_stored = (is_second & (header[Header.IS_COMPRESSED_2] == 0)) | (size == levels)
    return select(is_sound, levels, -1), size - levels, ~is_stored


@kernel
def open_page(cursor: Array) -> None:
    """Open the data page that holds the row `SOUGHT` of the row group of `MORSEL`."""
    morsel = array_at(
        cursor[At.MORSELS] + 8 * _MORSEL_WORDS * cursor[At.MORSEL], _MORSEL_WORDS, i64
    )
    group = morsel[Morsel.GROUP]
    chunk = array_at(cursor[At.CHUNKS] + cursor[At.CHUNKS_STRIDE] * group, _CHUNK_WORDS, i64)
    if cursor[At.GROUP] != group:
        _start_chunk(cursor, morsel, chunk)
    header = local_array(HEADER_WORDS, i64)
    while cursor[At.SOUGHT] >= cursor[At.NEXT_ROW]:
        cursor[At.PAGE_ROW] = cursor[At.NEXT_ROW]
        page = cursor[At.PAGE] = cursor[At.NEXT_PAGE]
        left = cursor[At.CHUNK_STOP] - page
        assert left > 0, "the column has fewer values than the footer says"
        is_here = (cursor[At.WINDOW_GROUP] == group) & (cursor[At.WINDOW_START] <= page)
        held = min(select(is_here, max(cursor[At.WINDOW_STOP] - page, 0), 0), left)
        size = parse_header(array_at(cursor[At.ORIGIN] + page, held, u8), header)
        assert 0 < size <= left, "its header is malformed"
        needed, is_wanted, stored, rows = min(2 * size, left), True, 0, 0
        if size <= held:
            kind, stored = header[Header.KIND], header[Header.STORED_SIZE]
            assert 0 <= stored <= left - size, "it reaches past the end of its column"
            is_data, is_dictionary = kind in (_DATA_PAGE, _DATA_PAGE_2), kind == _DICTIONARY_PAGE
            rows = select(is_data, header[Header.VALUES], 0)
            assert 0 <= rows <= cursor[At.GROUP_ROWS] - cursor[At.NEXT_ROW], _TOO_MANY
            assert ~is_dictionary | (page == chunk[Chunk.START]), "a dictionary is out of place"
            is_wanted = is_dictionary | (cursor[At.SOUGHT] < cursor[At.NEXT_ROW] + rows)
            needed, cursor[At.LAST_SIZE] = size + stored, stored
        if is_wanted & (needed > held):
            if not _move_window(cursor, morsel, chunk, needed):
                return
            continue
        if is_wanted and not _open(cursor, chunk, header, cursor[At.ORIGIN] + page + size):
            return
        cursor[At.NEXT_PAGE] += size + stored
        cursor[At.NEXT_ROW] += rows


@kernel
def _move_window(cursor: Array, morsel: Array, chunk: Array, needed: int) -> bool:
    """Have the window hold at least so many bytes from `PAGE` on."""
    page = cursor[At.PAGE]
    if cursor[At.DESCRIPTOR_FILE] == morsel[Morsel.FILE]:
        # Large pages come singly, with the next header, so that one that is passed is never read.
        most = select(chunk[Chunk.CODEC] == _ZSTD, _BATCH_BYTES, _AHEAD_BYTES)
        ahead = select(cursor[At.LAST_SIZE] > most // 4, _HEADER_BYTES, most)
        size = min(needed + ahead, cursor[At.CHUNK_STOP] - page)
        cursor[At.WINDOW_GROUP] = -1
        address = room(cursor, Buffer.WINDOW, size)
        if not address:
            return False
        if read_at(cursor[At.DESCRIPTOR], page, array_at(address, size, u8)):
            cursor[At.WINDOW_GROUP], cursor[At.ORIGIN] = cursor[At.GROUP], address - page
            cursor[At.WINDOW_START], cursor[At.WINDOW_STOP] = page, page + size
            return True
    ask(cursor, Need.READ, 0, needed)
    return False


@kernel
def _start_chunk(cursor: Array, morsel: Array, chunk: Array) -> None:
    start, size, file_size = chunk[Chunk.START], chunk[Chunk.STORED_SIZE], morsel[Morsel.FILE_SIZE]
    cursor[At.GROUP], cursor[At.GROUP_ROWS] = morsel[Morsel.GROUP], morsel[Morsel.GROUP_ROWS]
    cursor[At.PAGE] = cursor[At.NEXT_PAGE] = start
    cursor[At.PAGE_ROW] = cursor[At.NEXT_ROW] = cursor[At.LAST_SIZE] = 0
    assert (start > 0) & (size > 0) & (size <= file_size - start), "it lies outside the file"
    assert chunk[Chunk.VALUES] == morsel[Morsel.GROUP_ROWS], (
        "the column and its row group differ in length"
    )
    cursor[At.CHUNK_STOP] = min(start + size + _UNCOUNTED_BYTES, file_size)
    cursor[At.MAX_DEFINITION] = chunk[Chunk.MAX_DEFINITION]
    cursor[At.VERIFIED] = cursor[At.DECOMPRESSED] = 0
    cursor[At.DICTIONARY] = cursor[At.DICTIONARY_SPANS] = address_of(cursor) + 8 * At.BLANK
    cursor[At.DICTIONARY_COUNT] = cursor[At.DICTIONARY_SIZE] = 0
    if chunk[Chunk.PHYSICAL] == Physical.BOOLEAN:
        cursor[At.DICTIONARY], cursor[At.DICTIONARY_COUNT] = address_of(cursor) + 8 * At.BOOLEANS, 2


@kernel
def _open(cursor: Array, chunk: Array, header: Array, stored: int) -> bool:
    """Open a page whose bytes are at the address `stored`."""
    stored_size = header[Header.STORED_SIZE]
    if (header[Header.CHECKSUM] != ABSENT) & (cursor[At.VERIFIED] != cursor[At.PAGE]):
        cursor[At.SOURCE], cursor[At.SOURCE_SIZE] = stored, stored_size
        cursor[At.FIRST] = header[Header.CHECKSUM]
        if not call(cursor, Routine.CRC32):
            return False
        cursor[At.VERIFIED] = cursor[At.PAGE]
    is_second, is_dictionary = (
        header[Header.KIND] == _DATA_PAGE_2,
        header[Header.KIND] == _DICTIONARY_PAGE,
    )
    levels_size, size, is_packed = split_page(header)
    assert levels_size >= 0, "its sizes do not add up"
    cursor[At.SOURCE], cursor[At.SOURCE_SIZE] = stored + levels_size, stored_size - levels_size
    codec = select(is_packed, chunk[Chunk.CODEC], _UNCOMPRESSED)
    buffer = select(is_dictionary, Buffer.DICTIONARY, Buffer.DECOMPRESSED)
    if not _decompress(cursor, codec, size, buffer):
        return False
    body, count = cursor[At.BODY], header[Header.VALUES]
    encoding = header[select(is_second, Header.ENCODING_2, Header.ENCODING)]
    if is_dictionary:
        assert encoding in (Encoding.PLAIN, Encoding.PLAIN_DICTIONARY), "its encoding is unknown"
        assert chunk[Chunk.PHYSICAL] != Physical.BOOLEAN, "booleans have a dictionary"
        encoding = i64(Encoding.PLAIN)
    else:
        taken = _open_levels(cursor, chunk, header, stored, body, size)
        if cursor[At.HAS_NULLS] and not call(cursor, Routine.INDEX_LEVELS):
            return False
        body, size = body + taken, size - taken
    cursor[At.VALUES], cursor[At.VALUES_SIZE] = body, size
    cursor[At.STRINGS_READ] = cursor[At.STRINGS_SIZE] = 0
    is_boolean = chunk[Chunk.PHYSICAL] == Physical.BOOLEAN
    is_coded = encoding in (Encoding.PLAIN_DICTIONARY, Encoding.RLE_DICTIONARY)
    cursor[At.IS_CODED] = i64(is_coded | is_boolean)
    if is_coded | is_boolean:
        is_plain = encoding == Encoding.PLAIN
        assert is_boolean == (is_plain | (encoding == Encoding.RLE)), "its encoding is unknown"
        # Codes follow their width, and run-length booleans their size. Nulls alone need neither.
        skipped = min(select(is_coded, 1, select(is_plain, 0, 4)), size)
        width = i64(array_at(body, 1, u8)[0]) if is_coded & (size > 0) else 1
        assert width <= 32, "its codes are too wide"
        start_stream(cursor[At.CODE_RUNS :], body + skipped, size - skipped, width, is_plain)
        return True
    if not _make_plain(cursor, chunk, int(encoding), count):
        return False
    return not is_dictionary or _keep_dictionary(cursor, count)


@kernel
def _decompress(cursor: Array, codec: int, size: int, buffer: int) -> bool:
    """Point `BODY` at the plain form of `SOURCE`."""
    if codec == _UNCOMPRESSED:
        assert size <= cursor[At.SOURCE_SIZE], "its sizes do not add up"
        cursor[At.BODY] = cursor[At.SOURCE]
    elif codec not in (_SNAPPY, _LZ4):
        for k in range(
            select(cursor[At.BATCH_GROUP] == cursor[At.GROUP], cursor[At.BATCH_COUNT], 0)
        ):
            if cursor[At.BATCH + 2 * k] == cursor[At.PAGE]:
                cursor[At.BODY] = cursor[At.BATCH_DATA] + cursor[At.BATCH + 2 * k + 1]
                return True
        ask(cursor, Need.DECOMPRESS, 0, size)
        return False
    elif cursor[At.DECOMPRESSED] != cursor[At.PAGE]:
        cursor[At.WHICH], cursor[At.AMOUNT] = buffer, size
        if not call(cursor, select(codec == _SNAPPY, Routine.SNAPPY, Routine.LZ4)):
            return False
        cursor[At.DECOMPRESSED] = cursor[At.PAGE]
    return True


@kernel
def _open_levels(
    cursor: Array, chunk: Array, header: Array, stored: int, body: int, size: int
) -> int:
    """Start the streams of levels, and give how many bytes of the body they take."""
    count, taken, has_nulls = header[Header.VALUES], 0, False
    # Repetition levels come first, as 0, and then definition levels.
    kind = i64(chunk[Chunk.LIST_DEFINITION] == 0)
    while kind <= i64(chunk[Chunk.MAX_DEFINITION] > 0):
        highest = select(kind, chunk[Chunk.MAX_DEFINITION], 1)
        width, is_packed = 64 - leading_zeros(highest), False
        if header[Header.KIND] == _DATA_PAGE_2:
            address = stored + kind * header[Header.REPETITION_SIZE_2]
            length = header[Header.REPETITION_SIZE_2 - kind]
        else:
            encoding = header[Header.REPETITION_ENCODING - kind]
            is_packed = encoding == Encoding.BIT_PACKED
            assert is_packed | (encoding == Encoding.RLE), "the encoding of its levels is unknown"
            stated = i64(load(array_at(body + taken, 4, u8), 0, u32))
            address = body + taken + select(is_packed, 0, 4)
            length = select(is_packed, count * width + 7 >> 3, stated)
            taken = address + length - body
            assert taken <= size, "its levels are cut short"
        runs = select(kind, At.DEFINITION_RUNS, At.REPETITION_RUNS)
        start_stream(cursor[runs:], address, length, width, is_packed)
        has_nulls = True
        if not is_packed:
            repeats, data, _ = read_run(address, address + length, width)
            has_nulls = (repeats < count) | (data != ~highest)
        kind += 1
    cursor[At.HAS_NULLS], cursor[At.COUNT] = i64(has_nulls), count
    return taken


@kernel
def _make_plain(cursor: Array, chunk: Array, encoding: int, count: int) -> bool:
    """Have `VALUES` be plain, and in the layout of a vector. There are at most `count`."""
    physical = chunk[Chunk.PHYSICAL]
    is_text, is_bytes = physical == Physical.BYTE_ARRAY, physical == Physical.FIXED_LEN_BYTE_ARRAY
    is_narrow = physical in (Physical.INT32, Physical.FLOAT)
    width = select(is_text, 0, select(is_bytes, chunk[Chunk.TYPE_LENGTH], select(is_narrow, 4, 8)))
    # These routines take `VALUES`, of `SOURCE_SIZE` bytes each, and leave their result there.
    cursor[At.SOURCE_SIZE], cursor[At.COUNT], cursor[At.FIRST] = width, count, encoding
    if encoding != Encoding.PLAIN:
        routine = -1
        if (encoding == Encoding.BYTE_STREAM_SPLIT) & ~is_text:
            routine = Routine.JOIN_STREAMS
        elif encoding == Encoding.DELTA_BINARY_PACKED:
            routine = select(
                physical in (Physical.INT32, Physical.INT64), Routine.DELTA_INTEGERS, -1
            )
        elif encoding in (Encoding.DELTA_LENGTH_BYTE_ARRAY, Encoding.DELTA_BYTE_ARRAY):
            routine = select(is_text | is_bytes, Routine.DELTA_TEXT, -1)
        assert routine >= 0, "its encoding is unknown"
        if not call(cursor, routine):
            return False
    if not cursor[At.IS_BOUNDED]:
        return True
    cursor[At.SOURCE_SIZE], cursor[At.FIRST] = width, i64(is_bytes)
    cursor[At.COUNT] = min(count, cursor[At.VALUES_SIZE] // width)
    routine = select(is_narrow, Routine.FROM_INT32, Routine.CHECK_INT64)
    return call(cursor, select(is_bytes | (cursor[At.WIDTH] > 8), Routine.TO_DECIMAL, routine))


@kernel
def _keep_dictionary(cursor: Array, count: int) -> bool:
    """Have the plain `VALUES` outlast their page, and find where its strings are."""
    width, size = cursor[At.WIDTH], cursor[At.VALUES_SIZE]
    assert 0 <= count * select(width, width, 4) <= size, "it has fewer values than its header says"
    kept = cursor[At.BUFFERS + 2 * Buffer.DICTIONARY]
    if cursor[At.VALUES] != kept:
        if cursor[At.BODY] == kept:
            cursor[At.DECOMPRESSED] = 0  # since it is about to be overwritten
        kept = room(cursor, Buffer.DICTIONARY, size)
        if not kept:
            return False
        copy(array_at(kept, size, u8), 0, array_at(cursor[At.VALUES], size, u8), 0, size)
    if count == 0:
        return True
    if width == 0:
        spans = room(cursor, Buffer.SPANS, 16 * count)
        if not spans:
            return False
        cursor[At.FIRST], cursor[At.COUNT] = 0, count
        cursor[At.TARGET], cursor[At.TARGET_SIZE] = spans, count
        if not call(cursor, Routine.SPLIT_TEXT):
            return False
        if cursor[At.IS_UNCHECKED] and not call(cursor, Routine.CHECK_UTF8):
            return False
        cursor[At.DICTIONARY_SPANS] = spans
    cursor[At.DICTIONARY], cursor[At.DICTIONARY_COUNT], cursor[At.DICTIONARY_SIZE] = (
        kept,
        count,
        size,
    )
    return True
