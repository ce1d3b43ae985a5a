"""Reads a GGUF model, whole or split. The `gguf` package knows the quantised types."""

from __future__ import annotations

import re
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_map
from tabular.errors import FormatError, SchemaError, TabularError
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import ReadOptions, Table
from tabular.formats.scan.checkpoints import GGUF_SPLIT
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular.tensors.tensor import Tensor
from tabular.thresholds import thresholds
from tabular_io.gguf.header import Header, TensorEntry
from tabular_io.shard_index import find_shard
from tabular_io.tensor_tables.stored import Region, Stored, StoredTensors, blaming
from tabular_io.tensor_tables.tables import choose_table

_PLAIN = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    "BF16": "bfloat16",
}


@dataclass(frozen=True)
class _Quantised(Stored):
    """Listed as it is stored. Its statistics are those of the values that it stands for."""

    scheme: str = ""
    stored_bytes: int = 0

    @property
    def type_name(self) -> str:
        return self.scheme

    @property
    def nbytes(self) -> int:
        return self.stored_bytes


class _Model(StoredTensors):
    def __getitem__(self, name: str) -> Tensor:
        self.refuse_if_quantised(name)
        return super().__getitem__(name)

    def refuse_if_quantised(self, name: str | None) -> None:
        if isinstance(array := self.arrays.get(name or ""), _Quantised):
            raise SchemaError(
                f"{name!r} in {self.file.name} is quantised, as {array.scheme}; "
                "for its values as float32, pass dequantize=True"
            )


def load_tensors(file: File, options: ReadOptions) -> _Model:
    """The first file of a split model stands for all of them, as it does in llama.cpp."""
    arrays, metadata = _load_one(file, options)
    count = metadata.get("split.count")
    if type(count) is int and count > 1 and metadata.get("split.no") == 0:
        named = GGUF_SPLIT.fullmatch(re.split(r"[/\\]", file.name)[-1])
        if not named or int(named["count"]) != count:
            reason = f"it is the first of {count:,} files, so its name must end as"
            raise FormatError(file.name, f"{reason} -00001-of-{count:05}.gguf")
        for number in range(1, count):
            location = f"{named['stem']}-{number + 1:05}-of-{count:05}.gguf"
            shard = find_shard(file, location, "the model goes on in", options)
            more, marks = _load_one(shard, options)
            if (marks.get("split.no"), marks.get("split.count")) != (number, count):
                raise FormatError(shard.name, f"it is not part {number + 1} of {count} of a model")
            if repeated := more.keys() & arrays.keys():
                raise FormatError(shard.name, f"the tensor {min(repeated)!r} is in two parts")
            arrays |= more
        if (declared := metadata.get("split.tensors.count", len(arrays))) != len(arrays):
            reason = f"its parts have {len(arrays):,} tensors, but it declares {declared!r:.20}"
            raise FormatError(file.name, reason)
        metadata = {key: x for key, x in metadata.items() if not key.startswith("split.")}
    return _Model(file, arrays, metadata)


def open_table(file: File, options: ReadOptions) -> Table:
    (model := load_tensors(file, options)).refuse_if_quantised(options.key)
    return choose_table(model, options, as_columns=False)


def _load_one(file: File, options: ReadOptions) -> tuple[dict[str, Stored], dict[str, Any]]:
    try:
        import gguf
    except ImportError as error:
        raise TabularError(
            f"{file.name}: reading GGUF needs the gguf package; "
            "in a clone of tabular, run: pip install '.[gguf]'"
        ) from error
    with blaming(file, "this GGUF file"):
        header = Header(file, options.limits)
    arrays = {}
    for name, entry in header.tensors.items():
        with blaming(file, f"tensor {name!r}"):
            arrays[name] = _stored(gguf, file, header, entry, options)
    return arrays, header.metadata


def _stored(
    gguf: Any, file: File, header: Header, entry: TensorEntry, options: ReadOptions
) -> Stored:
    if entry.code not in gguf.GGML_QUANT_SIZES:
        raise ValueError(f"its type, number {entry.code}, is unknown to this version of gguf")
    scheme, shape = gguf.GGMLQuantizationType(entry.code), entry.shape
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[scheme]
    if (1, *shape)[-1] % block_size:
        raise ValueError(f"its rows, of shape {shape}, are not whole blocks of {scheme.name}")
    start, count = header.data_start + entry.offset, prod(shape) // block_size
    if count and (stop := start + count * block_bytes) > file.size:
        raise ValueError(f"the file is cut short: the tensor ends at byte {stop:,}")
    if scheme.name in _PLAIN:
        dtype = dtypes.BY_NAME[_PLAIN[scheme.name]].numpy
        stored = Region(file, start, dtype, shape).stored(bool(options.settings.get("mmap")))
        if header.order == "little":
            return stored
        return stored.converted(dtype, lambda x: x.view(f"u{block_bytes}").byteswap().view(dtype))
    blocks = Region(file, start, np.dtype(np.uint8), (count, block_bytes))

    def read() -> Array:
        if header.order == "big":
            raise ValueError(f"{scheme.name} cannot be dequantised from a big-endian file")
        check_fits_memory(4 * prod(shape), file.name)
        values = empty((count, block_size), np.float32)
        step = max(thresholds.tensor_statistics_elements // block_size, 1)

        def fill(at: int) -> None:
            # As one row, since gguf loops in Python over every 16 of them.
            row = blocks.rows(at, min(at + step, count)).reshape(1, -1)
            with np.errstate(all="ignore"):
                values[at : at + step] = gguf.dequantize(row, scheme).reshape(-1, block_size)

        try:
            parallel_map(fill, range(0, count, step))
        except NotImplementedError:
            raise ValueError(f"this version of gguf cannot dequantise {scheme.name}") from None
        return values.reshape(shape)

    if options.settings.get("dequantize"):
        return Stored(np.dtype(np.float32), shape, read)
    return _Quantised(np.dtype(np.float32), shape, read, None, scheme.name, count * block_bytes)
