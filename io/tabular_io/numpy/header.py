"""The header of an npy array, and the trailer in which our metadata follows its data.

NumPy allows no further keys in the header, and never reads past the data.
"""

from __future__ import annotations

import ast
import re
from math import prod
from typing import IO, Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.errors import LimitError
from tabular_io.numpy import MAGIC
from tabular_io.tensor_tables.stored import check_shape

TRAILER_MAGIC = b"\x93TABULAR"
# Room for a hundred thousand fields. Parsing takes several hundred times as much memory.
_MOST_HEADER_BYTES = 4 << 20
_ALIGNMENT = 64


class NpyHeader(NamedTuple):
    """`length` is where the data starts."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    column_major: bool
    length: int

    @property
    def end(self) -> int:
        return self.length + prod(self.shape) * self.dtype.itemsize


def read_header(stream: IO[bytes], size: int) -> NpyHeader:
    """The header of the `size` bytes of an npy file. Raises `ValueError` if it is not sound."""
    start = stream.read(8)
    if len(start) < 8 or not start.startswith(MAGIC):
        raise ValueError("it does not start as an npy file does" if start else "it is empty")
    if (version := start[6]) not in (1, 2, 3):
        raise ValueError(f"it is of npy version {version}, and only 1 to 3 are known")
    width = 2 if version == 1 else 4
    length = int.from_bytes(stream.read(width), "little")
    if 8 + width + length > size:
        raise ValueError("it is cut short inside its header")
    if length > _MOST_HEADER_BYTES:
        raise ValueError(f"its header has {length:,} bytes; the most is {_MOST_HEADER_BYTES:,}")
    text = stream.read(length).decode("utf-8" if version == 3 else "latin-1")
    header = NpyHeader(*_parse(text), 8 + width + length)
    if header.end > size:
        raise ValueError(
            f"it is cut short: {header.dtype.name}{list(header.shape)} ends at byte "
            f"{header.end:,}, but there are {size:,}"
        )
    return header


def header_bytes(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """A header in the oldest version that can hold it."""
    descr = np.lib.format.dtype_to_descr(dtype)
    text = f"{{'descr': {descr!r}, 'fortran_order': False, 'shape': {shape!r}, }}"
    body = text.encode()
    if len(body) + _ALIGNMENT > _MOST_HEADER_BYTES:
        raise LimitError("there are too many columns for an npy header; write npz instead")
    version = 3 if not text.isascii() else 2 if len(body) > 65_000 else 1
    width = 2 if version == 1 else 4
    body += b" " * (-(len(body) + 9 + width) % _ALIGNMENT) + b"\n"
    return MAGIC + bytes([version, 0]) + len(body).to_bytes(width, "little") + body


def _parse(text: str) -> tuple[np.dtype[Any], tuple[int, ...], bool]:
    try:
        fields = _literal(text)
        dtype, shape, order = _dtype(fields["descr"]), fields["shape"], fields["fortran_order"]
    except (SyntaxError, TypeError, LookupError, MemoryError, RecursionError) as error:
        raise ValueError(f"its header is damaged ({error}): {text.strip()!r:.120}") from None
    if dtype.hasobject:
        raise ValueError(
            "it holds Python objects, which are stored as a pickle, and unpickling runs code; "
            "save it again with a plain dtype"
        )
    if not isinstance(order, bool) or dtype.shape:
        raise ValueError(f"its header is damaged: {text.strip()!r:.120}")
    return dtype, check_shape(shape, dtype.itemsize), order


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except SyntaxError:
        # Python 2 wrote its long integers with a suffix.
        return ast.literal_eval(re.sub(r"(?<=\d)L(?=\s*[,)])", "", text))


def _dtype(descr: Any) -> np.dtype[Any]:
    # NumPy writes this for ml_dtypes' float8_e5m2 alone, and cannot read it back.
    if descr in ("<f1", "|f1"):
        return dtypes.float8_e5m2.numpy
    return np.lib.format.descr_to_dtype(descr)
