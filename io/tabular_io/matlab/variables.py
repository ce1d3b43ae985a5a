"""A MAT-file's variables, each decoded by SciPy once its tags have been checked.

SciPy trusts the tags: one of the wrong type can crash the process, and a size can take all memory.
"""

from __future__ import annotations

import io
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from enum import IntEnum
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tabular.errors import FormatError, LimitError, TabularError
from tabular.formats.limits import Limits, check_fits_memory
from tabular.formats.storage.file import File
from tabular_io.matlab import HEADER_BYTES, recognises


class Class(IntEnum):
    """The classes of array that are not numeric."""

    CELL = 1
    STRUCT = 2
    OBJECT = 3
    CHAR = 4
    SPARSE = 5
    FUNCTION = 16
    OPAQUE = 17


_NUMERIC = dict(enumerate(("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), 6))
# The types of a data element.
_INT32, _UINT32, _SINGLE, _MATRIX, _COMPRESSED, _UTF8 = 5, 6, 7, 14, 15, 16
_PLAIN_TYPES = {*range(1, 8), 9, 12, 13, 16, 17, 18}
_COMPLEX, _LOGICAL = 1 << 11, 1 << 9
# It holds the flags, the shape and the name of any variable.
_START_BYTES = 1 << 12


class _Element(NamedTuple):
    type: int
    data: memoryview


class _Header(NamedTuple):
    flags: int
    shape: tuple[int, ...]
    name: str
    #: That of an object, such as "datetime".
    class_name: str = ""

    @property
    def kind(self) -> int:
        return self.flags & 0xFF


def _elements(data: memoryview, order: str) -> Iterator[_Element]:
    at = 0
    while at < len(data):
        kind, size = struct.unpack_from(f"{order}II", data, at)
        is_small = kind >> 16 != 0  # then the size and the data are inside the tag
        kind, size, start = (
            (kind & 0xFFFF, kind >> 16, at + 4) if is_small else (kind, size, at + 8)
        )
        if (is_small and (size > 4 or kind == _MATRIX)) or start + size > len(data):
            raise ValueError("an element runs past the end of its array")
        yield _Element(kind, data[start : start + size])
        at = start + 4 if is_small else start + size + -size % 8


def _take_header(elements: Iterator[_Element], order: str) -> _Header:
    def take() -> memoryview:
        if (element := next(elements, None)) is None or element.type not in _PLAIN_TYPES:
            raise ValueError("an array lacks its flags, its shape or its name")
        return element.data

    flags, _ = struct.unpack(f"{order}II", take())
    if flags & 0xFF == Class.OPAQUE:
        name, _, class_name = (str(take(), "latin-1") for _ in range(3))
        return _Header(flags, (), name, class_name)
    shape = tuple(np.frombuffer(take(), f"{order}i4").tolist())
    if not 2 <= len(shape) <= 32 or min(shape) < 0:
        raise ValueError(f"an array has the shape {shape!r:.60}")
    name = str(take(), "latin-1")
    class_name = str(take(), "latin-1") if flags & 0xFF == Class.OBJECT else ""
    return _Header(flags, shape, name, class_name)


class Variable:
    """One variable, whose element of so many bytes starts at `offset`."""

    def __init__(self, file: File, head: bytes, offset: int, limits: Limits) -> None:
        self._file, self._head, self._offset, self._limits = file, head, offset, limits
        self._order, self._label = "<" if head.endswith(b"IM") else ">", "a variable"
        with self._decoding():
            kind, size = struct.unpack(f"{self._order}II", file.read(offset, 8))
            self.stop, self._is_compressed = offset + 8 + size, kind == _COMPRESSED
            if self.stop > file.size:
                raise FormatError(file.name, "the file is cut short", offset=file.size)
            start = self._element(_START_BYTES)
            kind, self._size = struct.unpack_from(f"{self._order}II", start)
            if kind != _MATRIX:
                raise ValueError("it is not an array")
            header = _take_header(_elements(memoryview(start)[8:], self._order), self._order)
        self._header, self._label = header, f"variable {header.name!r}"
        self.name, self.shape, self.kind = header.name, header.shape, header.kind
        #: What it is, if it is nothing that can be read.
        self.refusal = _refusal(header)

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """That of a dense array of numbers or booleans."""
        if self.kind not in _NUMERIC:
            return None
        if self._header.flags & _COMPLEX:
            return np.dtype("c8" if _NUMERIC[self.kind] == "f4" else "c16")
        return np.dtype("?" if self._header.flags & _LOGICAL else _NUMERIC[self.kind])

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except TabularError:
            raise
        except MemoryError:
            raise LimitError(f"{self._file.name}: {self._label} does not fit in memory") from None
        except Exception as error:  # SciPy raises all kinds
            reason = f"{self._label} is damaged or unsupported: {error}"
            raise FormatError(self._file.name, reason, offset=self._offset) from error

    def _element(self, most: int, is_whole: bool = False) -> bytes:
        """Up to so many bytes of its element, inflated."""
        stored = self.stop - self._offset
        if not self._is_compressed:
            return self._file.read(self._offset, min(most, stored))
        packed = self._file.read(
            self._offset + 8, stored - 8 if is_whole else min(stored - 8, 2 * most)
        )
        data = (inflater := zlib.decompressobj()).decompress(packed, most + is_whole)
        if is_whole and (len(data) != most or not inflater.eof):
            raise ValueError("it does not inflate to the size that it declares")
        return data

    def load(self) -> Any:
        """The value as SciPy gives it, with numbers in the types of their classes."""
        where = f"{self._file.name}, {self._label}"
        self._limits.check("record_bytes", self._size if self._is_compressed else 0, where)
        check_fits_memory(3 * self._size, where)
        with self._decoding():
            element = self._element(8 + self._size, is_whole=True)
            has_complex = self._check(memoryview(element)[8:], where)
            # Casting a number to its class, SciPy drops any imaginary part.
            ignoring = warnings.catch_warnings(action="ignore") if has_complex else nullcontext()
            with ignoring:
                value = self._decode(element, mat_dtype=True)
            return _with_imaginary(value, self._decode(element, False)) if has_complex else value

    def _decode(self, element: bytes, mat_dtype: bool) -> Any:
        from scipy.io import loadmat

        codec = "utf-16-le" if self._order == "<" else "utf-16-be"
        source = io.BytesIO(self._head + element)
        found = loadmat(source, mat_dtype=mat_dtype, uint16_codec=codec, spmatrix=False)
        return found[self.name]

    def _check(self, matrix: memoryview, where: str) -> bool:
        """Raise unless each array has the elements that its class needs. Say if any is complex."""
        pending, has_complex, order = [(matrix, 0)], False, self._order
        while pending:
            matrix, depth = pending.pop()
            self._limits.check("nesting", depth, where)
            if not matrix:
                continue
            header = _take_header(elements := _elements(matrix, order), order)
            parts, size, is_complex = list(elements), prod(header.shape), header.flags & _COMPLEX
            plain, arrays = _expected_elements(header, parts, order)
            kinds = [part.type for part in parts]
            is_as_expected = len(parts) == plain + arrays and {*kinds[plain:]} <= {_MATRIX}
            if not (is_as_expected and {*kinds[:plain]} <= _PLAIN_TYPES) or len(matrix) % 8:
                raise ValueError("an array does not have the parts that its class needs")
            if header.kind != Class.SPARSE:
                is_backed = parts and size <= len(matrix)
                check_fits_memory(size * (8 if is_backed else 256), where)
            if header.kind == Class.CHAR and kinds[0] == _UTF8:
                str(parts[0].data, "utf-8")  # SciPy would replace what is not
            if is_complex and header.kind in _NUMERIC:
                has_complex, dtype = True, _NUMERIC[header.kind]
                if dtype[1] == "8" and (dtype != "f8" or kinds[0] in (_INT32, _UINT32, _SINGLE)):
                    raise ValueError("SciPy would round its complex numbers")
            pending += [(part.data, depth + 1) for part in parts[plain:]]
        return has_complex


def _expected_elements(header: _Header, parts: list[_Element], order: str) -> tuple[int, int]:
    """How many elements of plain data follow an array's header, and then how many arrays."""
    imaginary = bool(header.flags & _COMPLEX)
    match header.kind:
        case Class.CELL:
            return 0, prod(header.shape)
        case Class.STRUCT | Class.OBJECT:
            [name_bytes] = struct.unpack(f"{order}i", parts[0].data)
            return 2, prod(header.shape) * (len(parts[1].data) // max(name_bytes, 1))
        case Class.CHAR:
            return 1, 0
        case Class.SPARSE:
            return 3 + imaginary, 0
        case Class.FUNCTION | Class.OPAQUE:
            return 0, 1
    if header.kind not in _NUMERIC:
        raise ValueError(f"an array has the unknown class {header.kind}")
    return 1 + imaginary, 0


def _refusal(header: _Header) -> str | None:
    if header.kind == Class.FUNCTION:
        return "a function handle"
    is_object = header.kind in (Class.OBJECT, Class.OPAQUE)
    return f"an object of the class {header.class_name!r}" if is_object else None


def _with_imaginary(typed: Any, stored: Any) -> Any:
    """A value in the types of its classes, with the complex numbers of its stored form."""
    if not isinstance(typed, np.ndarray):
        return stored
    if stored.dtype.kind == "c":
        return stored.astype("c8" if typed.dtype == np.float32 else "c16")
    for name in typed.dtype.names or ():
        _with_imaginary(typed[name], stored[name])
    for at in np.ndindex(typed.shape) if typed.dtype == object else ():
        typed[at] = _with_imaginary(typed[at], stored[at])
    return typed


def list_variables(file: File, limits: Limits) -> dict[str, Variable]:
    if not recognises(head := file.read(0, HEADER_BYTES)):
        raise FormatError(file.name, "it is cut short, or is not a MAT-file of versions 5 to 7")
    found: dict[str, Variable] = {}
    offset = HEADER_BYTES
    while offset < file.size:
        variable = Variable(file, head, offset, limits)
        if variable.name in found:
            raise FormatError(file.name, f"it has two variables named {variable.name!r}")
        if variable.name:  # the nameless one holds the insides of objects
            found[variable.name] = variable
        offset = variable.stop
    return found
