"""The header of a GGUF file, with every count checked against the file's size.

`gguf.GGUFReader` maps the file, trusts its counts, and takes seconds over a vocabulary.
"""

from __future__ import annotations

import io
from typing import Any, Literal, NamedTuple

import numpy as np

from tabular.formats.limits import Limits
from tabular.formats.storage.file import File
from tabular_io.file_stream import FileStream
from tabular_io.tensor_tables.stored import check_shape

_NUMBERS = dict(enumerate(["u1", "i1", "u2", "i2", "u4", "i4", "f4", "?"]))
_NUMBERS |= {10: "u8", 11: "i8", 12: "f8"}
_STRING, _ARRAY = 8, 9


class TensorEntry(NamedTuple):
    """`shape` is in NumPy's order, the reverse of the file's. `offset` counts from the data."""

    shape: tuple[int, ...]
    code: int
    offset: int


class Header:
    """Raises `ValueError` if it is not sound."""

    def __init__(self, file: File, limits: Limits) -> None:
        self._file, self._limits = file, limits
        self._stream = io.BufferedReader(FileStream(file), 1 << 20)
        self._left = file.size
        if self._bytes(4) != b"GGUF":
            raise ValueError("it does not start as a GGUF file does")
        version = self._bytes(4)
        self.order: Literal["little", "big"] = "little" if version[0] else "big"
        if (number := int.from_bytes(version, self.order)) not in (2, 3):
            raise ValueError(f"it is of version {number}, and only 2 and 3 are known")
        tensor_count, value_count = self._count(24), self._count(13)
        self.metadata: dict[str, Any] = {}
        for _ in range(value_count):
            name = self._new_name(self.metadata)
            self.metadata[name] = self._value(self._integer(4), 0)
        self.tensors: dict[str, TensorEntry] = {}
        for _ in range(tensor_count):
            name = self._new_name(self.tensors)
            shape = check_shape(self._numbers("u8", self._integer(4))[:65].tolist()[::-1])
            self.tensors[name] = TensorEntry(shape, self._integer(4), self._integer(8))
        alignment = self.metadata.get("general.alignment", 32)
        if type(alignment) is not int or alignment < 1:
            raise ValueError(f"its alignment is {alignment!r:.20}")
        self.data_start = -((self._left - file.size) // alignment) * alignment

    def _bytes(self, size: int) -> bytes:
        if size > self._left:
            raise ValueError(f"the file is cut short: its header needs {size:,} more bytes")
        self._left -= size
        return self._stream.read(size)

    def _integer(self, size: int) -> int:
        return int.from_bytes(self._bytes(size), self.order)

    def _count(self, least_bytes: int) -> int:
        """A number of things, each of which takes at least so many bytes."""
        if (count := self._integer(8)) * least_bytes > self._left:
            raise ValueError(f"the file is cut short: it declares a length of {count:,}")
        return count

    def _numbers(self, code: str, count: int) -> Any:
        dtype = np.dtype(code).newbyteorder(self.order)
        self._limits.check("record_bytes", count * dtype.itemsize, self._file.name)
        return np.frombuffer(self._bytes(count * dtype.itemsize), dtype)

    def _text(self) -> str | bytes:
        data = self._bytes(self._integer(8))
        try:
            return data.decode()
        except UnicodeDecodeError:  # a token can be part of a character
            return data

    def _new_name(self, taken: dict[str, Any]) -> str:
        if not isinstance(name := self._text(), str) or name in taken:
            raise ValueError(f"the name {name!r:.80} is given twice, or is not text")
        return name

    def _value(self, code: int, depth: int) -> Any:
        if code == _STRING:
            return self._text()
        if code in _NUMBERS:
            return self._numbers(_NUMBERS[code], 1).item()
        if code != _ARRAY:
            raise ValueError(f"its metadata has a value of the unknown type {code}")
        self._limits.check("nesting", depth + 1, self._file.name)
        if (item := self._integer(4)) in _NUMBERS:
            return self._numbers(_NUMBERS[item], self._count(1)).tolist()
        return [self._value(item, depth + 1) for _ in range(self._count(8))]
