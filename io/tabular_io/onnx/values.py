"""The values of a model's tensors, whichever way they are stored."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tabular import dtypes
from tabular.errors import FormatError
from tabular.formats.limits import check_fits_memory
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular_io.onnx.model import PLAIN_CONSTANTS, RawRange, Weight, text
from tabular_io.tensor_tables.side_files import side_file
from tabular_io.tensor_tables.stored import Region, Stored, check_shape


def declared_dtype(data_type: int) -> np.dtype[Any]:
    """The dtype that a model declares, which may be one that only ml_dtypes has."""
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(data_type))
    except KeyError:
        raise ValueError(f"its data type, number {data_type}, is unknown") from None


def loaded_dtype(declared: np.dtype[Any]) -> np.dtype[Any]:
    """The narrowest of our dtypes that holds each value; `object` for text."""
    if declared.name in dtypes.BY_NAME or declared.hasobject:
        return declared
    return np.dtype({"i": np.int8, "u": np.uint8}.get(declared.name[0], np.float32))


def raw_bytes(span: RawRange) -> Array:
    return Region(span.file, span.offset, np.dtype(np.uint8), (span.length,)).read()


@dataclass
class Loader:
    """Its methods raise `ValueError` for a tensor that contradicts itself."""

    file: File
    allow_external: bool = False
    mmap: bool = False
    _side_files: dict[str, File] = field(default_factory=dict)

    def stored(self, weight: Weight) -> Stored:
        if isinstance(weight.holder, onnx.SparseTensorProto):
            return self._sparse(weight.holder)
        if isinstance(weight.holder, TensorProto):
            return self._dense(weight.holder, weight.span)
        name, data_type = PLAIN_CONSTANTS[weight.holder.name]
        value = getattr(weight.holder, name)
        is_list = weight.holder.name.endswith("s")
        array = np.array(list(value) if is_list else value, declared_dtype(data_type))
        return Stored(array.dtype, array.shape, array.copy)

    def external_span(self, tensor: TensorProto) -> RawRange:
        entries = {entry.key: text(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        what = f"tensor {text(tensor.name)!r} has external data"
        if location not in self._side_files:
            found = side_file(self.file, location, f"{what} in", self.allow_external)
            self._side_files[location] = found
        side = self._side_files[location]
        offset = int(entries.get("offset") or 0)
        length = int(entries.get("length") or 0) or _packed_size(tensor)
        if offset < 0 or length < 0 or offset + length > side.size:
            raise FormatError(
                self.file.name,
                f"{what} of {length:,} bytes at offset {offset:,} in {location!r}, "
                f"which has only {side.size:,}; is that file cut short?",
            )
        return RawRange(side, offset, length)

    def _dense(self, tensor: TensorProto, span: RawRange | None) -> Stored:
        declared = declared_dtype(tensor.data_type)
        dtype, shape = loaded_dtype(declared), check_shape(list(tensor.dims))
        if tensor.HasField("segment"):
            raise ValueError("it is stored in segments")
        is_plain = declared.name in dtypes.BY_NAME
        if tensor.data_location != TensorProto.EXTERNAL and span is None:
            return Stored(dtype, shape, lambda: _decoded(tensor, dtype))

        # A side file is looked for only when its data is wanted: the graph reads without it.
        def located() -> RawRange:
            found = span or self.external_span(tensor)
            if found.length != _packed_size(tensor) or declared.hasobject:
                raise ValueError(f"{found.length:,} bytes do not make {declared}{list(shape)}")
            return found

        def region() -> Region:
            return Region(*located()[:2], dtype, shape)

        def unpacked() -> Array:
            data = raw_bytes(located()).tobytes()
            return _decoded(
                TensorProto(data_type=tensor.data_type, dims=shape, raw_data=data), dtype
            )

        if not is_plain:
            return Stored(dtype, shape, unpacked)
        return Stored(
            dtype,
            shape,
            lambda: region().mapped() if self.mmap else region().read(),
            lambda start, stop: region().rows(start, stop),
        )

    def _sparse(self, sparse: onnx.SparseTensorProto) -> Stored:
        values, indices = self._dense(sparse.values, None), self._dense(sparse.indices, None)
        shape = check_shape(list(sparse.dims))
        if indices.dtype.kind != "i" or indices.shape not in (
            (values.size,),
            (values.size, len(shape)),
        ):
            raise ValueError(f"its indices do not fit its {values.size:,} sparse values")

        def dense() -> Array:
            check_fits_memory(prod(shape) * values.dtype.itemsize, self.file.name)
            places = indices.read()
            if places.ndim == 2:
                places = np.asarray(np.ravel_multi_index(tuple(places.T), shape))
            if places.size and not 0 <= places.min() <= places.max() < prod(shape):
                raise ValueError("one of its sparse indices is out of range")
            array = np.full(prod(shape), b"" if values.dtype.hasobject else 0, values.dtype)
            array[places] = values.read().ravel()
            return array.reshape(shape)

        return Stored(values.dtype, shape, dense)


def _packed_size(tensor: TensorProto) -> int:
    """The bytes of raw data that its shape calls for."""
    dtype = declared_dtype(tensor.data_type)
    # The types of fewer than eight bits say how many in their names, as int4 does.
    packed = re.fullmatch(r"(?:u?int|float)([246])(?:_.*)?", dtype.name)
    bits = int(packed[1]) if packed else 8 * dtype.itemsize
    return -(-prod(tensor.dims) * bits // 8)


def _decoded(tensor: TensorProto, dtype: np.dtype[Any]) -> Array:
    shape = tuple(tensor.dims)
    if dtype.hasobject:
        return np.array(list(tensor.string_data), object).reshape(shape)
    if prod(shape) > 4 * tensor.ByteSize():
        raise ValueError(f"it holds too few values for its shape {list(shape)}")
    try:
        array = numpy_helper.to_array(tensor)
    except (TypeError, IndexError) as error:
        raise ValueError(str(error)) from error
    return np.array(array, dtype, copy=None if array.flags.writeable else True)
