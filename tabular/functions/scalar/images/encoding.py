"""Encoding tensor cells as image files."""

from __future__ import annotations

import io
from typing import Any

from tabular.column import Column, FixedColumn, types
from tabular.column.from_python import from_python
from tabular.devices.pool import parallel_ranges, stop_if_interrupted
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import null_if_any, require, require_choice
from tabular.functions.scalar.images.pillow import IMAGE_COST, image_of
from tabular.jit import Array

#: For each format, its longest side and the numbers of channels that each dtype may have.
_FORMATS: dict[str, tuple[int, dict[str, tuple[int, ...]]]] = {
    "png": (2**31 - 1, {"uint8": (1, 2, 3, 4), "uint16": (1,)}),
    "jpeg": (65_500, {"uint8": (1, 3)}),
    "webp": (16_383, {"uint8": (1, 2, 3, 4)}),
    "tiff": (2**31 - 1, {"uint8": (1, 2, 3, 4), "uint16": (1,), "int32": (1,), "float32": (1,)}),
}
_JPEG_QUALITY = 95


def _file_type(kind: DataType, *, format: str, quality: int | None) -> DataType:
    require_choice("an image's format", format, _FORMATS)
    if quality is not None and not (format in ("jpeg", "webp") and 1 <= quality <= 100):
        raise SchemaError("quality= is from 1 to 100, and only for JPEG and WebP")
    if not (isinstance(kind, types.TensorType) and len(kind.shape) in (2, 3)):
        require(kind, False, "cells of (height, width) or (height, width, channels)")
        return types.binary
    height, width, channels, *_ = *kind.shape, 1
    longest, held = _FORMATS[format]
    if channels not in held.get(kind.dtype.name, ()):
        choices = "; ".join(f"{name} with {', '.join(map(str, x))}" for name, x in held.items())
        raise SchemaError(f"{format} cannot hold {kind}; with the channels last, it has {choices}")
    if not 1 <= min(height, width) <= max(height, width) <= longest:
        raise SchemaError(f"{format} cannot hold {kind}: a side has from 1 to {longest:,} pixels")
    return types.binary


def encode_pixels(pixels: Array, format: str, quality: int | None = None) -> bytes:
    settings: dict[str, Any] = {}
    if format == "jpeg":
        settings = {"quality": quality or _JPEG_QUALITY}
    elif format == "webp":
        settings = {"quality": quality} if quality else {"lossless": True, "exact": True}
    image_of(pixels).save(out := io.BytesIO(), format, **settings)
    return out.getvalue()


@null_if_any("image.encode", _file_type, is_parallel=True)
def encode(cells: FixedColumn, *, format: str, quality: int | None) -> Column:
    pixels, valid = cells.values.numpy(), cells.valid
    files: list[bytes | None] = [None] * len(cells)

    def run(start: int, stop: int) -> None:
        for row in range(start, stop):
            stop_if_interrupted()
            if valid is None or valid[row]:
                files[row] = encode_pixels(pixels[row], format, quality)

    parallel_ranges(run, len(cells), IMAGE_COST)
    return from_python(files, types.binary)
