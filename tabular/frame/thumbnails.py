"""Thumbnails for a notebook, of cells that are image files or are shaped like pictures."""

from __future__ import annotations

from base64 import b64encode
from contextlib import suppress

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, StructColumn, types
from tabular.column.to_python import to_python
from tabular.functions.scalar.images.decoding import Decoder
from tabular.functions.scalar.images.encoding import encode_pixels
from tabular.functions.scalar.images.pillow import (
    image_of,
    open_image,
    orientation_of,
    upright_size,
)

_SIDE = 96
# A smaller cell is more likely a matrix, whose numbers are wanted.
_LEAST_SIDE = 8


def thumbnail_html(column: Column, row: int) -> str | None:
    """None for a cell that is no picture, or if Pillow is missing. The PNG is always our own."""
    if column.valid is not None and not column.valid[row]:
        return None
    if isinstance(column, StructColumn):  # as Hugging Face stores images
        is_image = column.fields.keys() == {"bytes", "path"}
        return thumbnail_html(column.fields["bytes"], row) if is_image else None
    with suppress(Exception):  # a broken picture is shown as its bytes
        if isinstance(column, FixedColumn) and _is_picture(column):
            image = image_of(column.values.numpy()[row])
            image.thumbnail((_SIDE, _SIDE))
            return _tag(encode_pixels(np.asarray(image), "png"), f"{column.type}")
        if column.type is types.binary:
            return _of_file(to_python(column.slice(row, row + 1))[0])
    return None


def _is_picture(column: FixedColumn) -> bool:
    shape = column.values.shape[1:]
    has_channels = len(shape) > 1 and shape[2:] in [(), (1,), (3,), (4,)]
    return column.values.dtype is dtypes.uint8 and has_channels and min(shape[:2]) >= _LEAST_SIDE


def _of_file(data: bytes) -> str:
    image = open_image(data)
    height, width = upright_size(image, orientation_of(image))
    scale = min(_SIDE / max(height, width), 1)
    size = max(round(scale * height), 1), max(round(scale * width), 1)
    pixels = np.empty((*size, 3), np.uint8)
    Decoder(size, frame=0, lossy=True).decode(data, None, pixels)
    return _tag(encode_pixels(pixels, "png"), f"{image.format}, {height} by {width}")


def _tag(png: bytes, words: str) -> str:
    source = f"data:image/png;base64,{b64encode(png).decode()}"
    return f'<img src="{source}" alt="{words}" title="{words}" style="max-width: none">'
