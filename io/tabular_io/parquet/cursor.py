"""The cursor: one thread's place in one column, as a record of words that all the decoders share.

Each decoder is a routine: a kernel of the cursor alone, compiled by itself when a page first needs
it, and called by its address. So a query compiles no decoder twice, and none that it does not use.
A routine that needs Python says so in `NEED` and returns, and is then run again from its start.
A failed `assert` in a routine means a damaged page.
"""

from __future__ import annotations

from enum import IntEnum, auto
from typing import cast

from tabular.jit import Array, i64, kernel, u8
from tabular.jit.compiled import FAULT_WORDS
from tabular.jit.language import address_of, array_at, call_bound, select

#: Decoders read and write whole vectors, so every buffer has this many bytes past its contents.
SLACK = 256
#: The most pages of a column that are decompressed in one call.
BATCH_PAGES = 16


class _Counted(IntEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last: list[int]) -> int:
        return last[-1] + 1 if last else 0


class Routine(_Counted):
    NEXT_PIECE = auto()
    OPEN_PAGE = auto()
    CRC32 = auto()
    SNAPPY = auto()
    LZ4 = auto()
    INDEX_LEVELS = auto()
    UNPACK = auto()
    PICK = auto()
    PLAIN_TEXT = auto()
    SPLIT_TEXT = auto()
    CHECK_UTF8 = auto()
    FROM_INT32 = auto()
    CHECK_INT64 = auto()
    TO_DECIMAL = auto()
    DELTA_INTEGERS = auto()
    DELTA_TEXT = auto()
    JOIN_STREAMS = auto()


class Need(_Counted):
    NOTHING = auto()
    #: The window is to hold `AMOUNT` bytes from `NEXT_PAGE` on.
    READ = auto()
    #: The buffer `WHICH` is to hold `AMOUNT` bytes.
    ROOM = auto()
    #: The routine `WHICH` is to be compiled.
    LINK = auto()
    #: `SOURCE` is to be decompressed to `AMOUNT` bytes, which `BATCH` is to list.
    DECOMPRESS = auto()
    #: The routine `WHICH` has failed.
    FAULT = auto()


class Buffer(_Counted):
    WINDOW = auto()
    #: The bitmap and the ranks of a page with nulls.
    LEVELS = auto()
    DECOMPRESSED = auto()
    #: A page in a rare encoding, as plain values.
    TRANSCODED = auto()
    #: Plain values in the column's own layout, where the stored one differs.
    CONVERTED = auto()
    #: The lengths of a page of delta-encoded text.
    LENGTHS = auto()
    DICTIONARY = auto()
    #: The starts and then the stops of a dictionary's strings.
    SPANS = auto()
    #: The strings of a block that lies in several pages. It keeps its contents when it grows.
    JOINED = auto()


class Run(_Counted):
    """The words of a stream in the hybrid of run-length encoding and bit packing."""

    NEXT = auto()
    END = auto()
    WIDTH = auto()
    #: The numbers of the current run's first value, and of the one after its last.
    START = auto()
    STOP = auto()
    #: The address of a packed run, or else the complement of the repeated value.
    DATA = auto()


class At(_Counted):
    """The words of a cursor. It is the register file of its routines, so it starts as one."""

    SELF = FAULT_WORDS + 1
    SELF_LENGTH = auto()
    #: The packed arguments of any routine.
    ARGUMENTS = auto()
    NEED = auto()
    WHICH = auto()
    AMOUNT = auto()
    # What is passed to a routine.
    SOURCE = auto()
    SOURCE_SIZE = auto()
    TARGET = auto()
    TARGET_SIZE = auto()
    STREAM = auto()
    FIRST = auto()
    COUNT = auto()
    # The column. `CHUNKS` is the address of its chunk in the first row group.
    CHUNKS = auto()
    CHUNKS_STRIDE = auto()
    MORSELS = auto()
    #: The bytes of a value in a vector; 0 for text.
    WIDTH = auto()
    IS_STRING = auto()
    #: If `IS_BOUNDED`, a value must lie in this range, of two words at each end.
    IS_BOUNDED = auto()
    LOWEST = auto()
    HIGHEST = cast(int, LOWEST) + 2
    # The bytes of a file that are at hand. `ORIGIN` is where its offset 0 would be.
    WINDOW_GROUP = HIGHEST + 2
    WINDOW_START = auto()
    WINDOW_STOP = auto()
    ORIGIN = auto()
    #: What `read_at` takes, and the index of its file, or -1.
    DESCRIPTOR = auto()
    DESCRIPTOR_FILE = auto()
    # The chunk.
    GROUP = auto()
    GROUP_ROWS = auto()
    CHUNK_STOP = auto()
    MAX_DEFINITION = auto()
    #: The address of the dictionary's values, and their number. Without any, there is a blank one.
    DICTIONARY = auto()
    DICTIONARY_COUNT = auto()
    DICTIONARY_SIZE = auto()
    DICTIONARY_SPANS = auto()
    # The page. Its rows are counted in its row group.
    PAGE = auto()
    NEXT_PAGE = auto()
    PAGE_ROW = auto()
    NEXT_ROW = auto()
    #: The row after the last that was read.
    UNREAD_ROW = auto()
    #: The row that is sought, and the stored size of the last page that was seen.
    SOUGHT = auto()
    LAST_SIZE = auto()
    #: The offsets of the last page that was verified, and of the one decompressed to `BODY`.
    VERIFIED = auto()
    DECOMPRESSED = auto()
    BODY = auto()
    IS_CODED = auto()
    HAS_NULLS = auto()
    #: Plain values: their address and their bytes.
    VALUES = auto()
    VALUES_SIZE = auto()
    BITMAP = auto()
    RANKS = auto()
    #: So many of the page's strings take so many bytes.
    STRINGS_READ = auto()
    STRINGS_SIZE = auto()
    IS_UNCHECKED = auto()
    # The block. Its places are those in `SELECTION`, or if that is 0 all of them.
    MORSEL = auto()
    BLOCK_START = auto()
    SELECTION = auto()
    SELECTED = auto()
    DONE = auto()
    SCRATCH = auto()
    SCRATCH_ROWS = auto()
    #: Where a piece's codes, spans, validity and levels go; 0 for nowhere.
    CODES = auto()
    SPANS = auto()
    VALID = auto()
    LEVELS = auto()
    #: The bytes in `Buffer.JOINED`, and whether any row of the block is coded or plain.
    JOINED_SIZE = auto()
    ANY_CODED = auto()
    ANY_PLAIN = auto()
    # The piece: the block's rows in one page. Row `k` has the value `SHIFT + PICKS[k]`, or
    # `SHIFT + k` if `PICKS` is 0, of the dictionary if `IS_LOOKUP` and else of the page.
    PIECE_ROWS = auto()
    IS_LOOKUP = auto()
    SHIFT = auto()
    PICKS = auto()
    #: The dictionary of booleans, and that of a chunk without one.
    BOOLEANS = auto()
    BLANK = auto()
    CODE_RUNS = cast(int, BLANK) + 2
    DEFINITION_RUNS = CODE_RUNS + len(Run)
    REPETITION_RUNS = DEFINITION_RUNS + len(Run)
    #: Pages that were decompressed together: the offset of each, and its place from `BATCH_DATA`.
    BATCH_GROUP = REPETITION_RUNS + len(Run)
    BATCH_DATA = auto()
    BATCH_COUNT = auto()
    BATCH = auto()
    #: Where the address and the size are of the thread's memory for small buffers.
    SPARE = cast(int, BATCH) + 2 * BATCH_PAGES
    #: For each `Buffer`, its address and its size.
    BUFFERS = auto()
    ROUTINES = cast(int, BUFFERS) + 2 * len(Buffer)
    END = ROUTINES + len(Routine)


class Morsel(_Counted):
    """The words that describe a morsel: some rows of one row group."""

    GROUP = auto()
    FIRST_ROW = auto()
    ROWS = auto()
    GROUP_ROWS = auto()
    FILE = auto()
    FILE_SIZE = auto()


@kernel
def ask(cursor: Array, need: int, which: int, amount: int) -> None:
    cursor[At.NEED], cursor[At.WHICH], cursor[At.AMOUNT] = need, which, amount


@kernel
def call(cursor: Array, routine: int) -> bool:
    """Run a routine, and say whether it finished."""
    address = cursor[At.ROUTINES + routine]
    if address:
        call_bound(address, address_of(cursor) + 8 * At.ARGUMENTS, cursor)
    if ((address == 0) | (cursor[0] != 0)) & (cursor[At.NEED] == 0):
        cursor[At.NEED], cursor[At.WHICH] = select(address, Need.FAULT, Need.LINK), routine
    return bool(cursor[At.NEED] == 0)


@kernel
def room(cursor: Array, buffer: int, size: int) -> int:
    """The address of a buffer of at least this size, or 0 if one had to be asked for."""
    if size < cursor[At.BUFFERS + 2 * buffer + 1]:
        return int(cursor[At.BUFFERS + 2 * buffer])
    spare, grown = array_at(cursor[At.SPARE], 2, i64), size + (size >> 1) + 4096 & -64
    if (grown + SLACK > spare[1]) | (buffer == Buffer.JOINED):
        ask(cursor, Need.ROOM, buffer, size)
        return 0
    address = cursor[At.BUFFERS + 2 * buffer] = spare[0]
    cursor[At.BUFFERS + 2 * buffer + 1] = grown
    spare[0], spare[1] = address + grown + SLACK, spare[1] - grown - SLACK
    return int(address)


@kernel
def bytes_at(address: int, size: int) -> Array:
    """Part of a buffer, and the slack after it."""
    return array_at(address, size + SLACK, u8)
