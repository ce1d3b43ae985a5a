"""Decoding images into tensor cells of one shape, and reading their headers."""

from __future__ import annotations

from functools import partial
from math import ceil, isclose, prod
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn, types
from tabular.column.from_python import from_python
from tabular.devices.cpu import empty
from tabular.devices.system_memory import installed_memory
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, LimitError, SchemaError
from tabular.functions.scalar.arguments import (
    null_if_any,
    require,
    require_choice,
    returning,
    values_of,
)
from tabular.functions.scalar.images.pillow import (
    TURNS,
    Turn,
    bits_of,
    for_each_image,
    frames_of,
    open_image,
    orientation_of,
    pillow,
    pixels_of,
    upright_size,
)
from tabular.functions.scalar.images.resample import (
    FILTERS,
    Box,
    is_plain_copy,
    resample,
    store_rounded,
)
from tabular.jit import Array

#: Half a gigabyte, as Pillow holds it.
MAX_PIXELS = 1 << 27
#: As in libpng. Resizing takes some 70 bytes for each pixel of a side, however thin the image.
_MAX_SIDE = 1_000_000
BOX_TYPE = types.TensorType(dtypes.float64, 4)

_CHANNELS = {"RGB": 3, "RGBA": 4, "L": 1, "LA": 2, "P": 1}
_FITS = ("stretch", "crop", "pad", "exact")
_DTYPES = ("uint8", "uint16", "int16", "int32", "float32")
_SAMPLE_FORMAT, _SIGNED = 339, 2
_INFO = types.Struct(
    {"format": types.string, "height": dtypes.int64, "width": dtypes.int64, "mode": types.string}
    | dict.fromkeys(("bits", "frames", "orientation"), dtypes.int64)
)


class Decoder(NamedTuple):
    """The settings of `Expr.image.decode`. `crop` is the share of each side that is kept."""

    size: tuple[int, int]
    mode: str = "RGB"
    fit: str = "stretch"
    crop: float = 1
    resample: str = "bilinear"
    dtype: DType = dtypes.uint8
    background: tuple[int, ...] | None = (255, 255, 255)
    frame: int | None = None
    orient: bool = True
    draft: bool = True
    lossy: bool = False
    max_pixels: int = MAX_PIXELS

    def decode(self, data: bytes, box: Box | None, out: Array) -> None:
        image = self._open(data)
        orientation = orientation_of(image) if self.orient else 1
        height, width = upright_size(image, orientation)
        box, out = self._place(_checked(box, height, width), out)
        box, out = _as_stored(box, out, TURNS[orientation], height, width)
        if self.draft and self.resample != "nearest" and image.format == "JPEG":
            box = _draft(image, box, out, self.mode)
        pixels = self._pixels(image, bits_of(image, data))
        if pixels.shape[2] == 1 and out.shape[2] > 1:
            resample(pixels, box, self.resample, out[..., :1])
            out[..., 1:] = out[..., :1]
        elif self.mode.endswith("A"):
            self._resample_with_alpha(pixels, box, out)
        else:
            resample(pixels, box, self.resample, out)

    def _open(self, data: bytes) -> Any:
        image = open_image(data)
        self._check_size(image)  # an animation is decoded on the way to a later frame
        if image.format == "PNG":  # decoding alone ignores the checksums of the pixels
            open_image(data).verify()
        if self.frame is None and (frames := frames_of(image)) > 1:
            raise ComputeError(f"it has {frames} frames; choose one with frame=")
        if self.frame:
            if self.frame >= frames_of(image):
                raise ComputeError(f"it has no frame {self.frame}, counting from 0")
            image.seek(self.frame)
            self._check_size(image)
        return image

    def _check_size(self, image: Any) -> None:
        size = f"it is {image.height:,} by {image.width:,} pixels"
        if image.height * image.width > self.max_pixels:
            raise LimitError(
                f"{size}, but the limit is {self.max_pixels:,} in all; "
                "raise it with max_pixels=, or filter by image.info"
            )
        if max(image.size) > _MAX_SIDE:
            raise LimitError(f"{size}, but a side may have at most {_MAX_SIDE:,}")

    def _place(self, box: Box, out: Array) -> tuple[Box, Array]:
        """The part of the picture that is wanted, and the part of the cell that it fills."""
        height, width = self.size
        if self.crop < 1:
            box = self._centred(box, self.crop * box.height, self.crop * box.width)
        if self.fit == "exact" and not is_plain_copy(box, height, width):
            found = f"{box.height:g} by {box.width:g}"
            raise ComputeError(f"it is {found} pixels, but size= is {height} by {width}")
        if self.fit == "crop":
            scale = min(box.height / height, box.width / width)
            box = self._centred(box, scale * height, scale * width)
        if self.fit == "pad":
            scale = min(height / box.height, width / box.width)
            rows, columns = (max(round(scale * side), 1) for side in box[2:])
            top, left = (height - rows) // 2, (width - columns) // 2
            out[...] = 0
            out = out[top : top + rows, left : left + columns]
        return box, out

    def _centred(self, box: Box, height: float, width: float) -> Box:
        top, left = box.top + (box.height - height) / 2, box.left + (box.width - width) / 2
        if isclose(height, self.size[0]) and isclose(width, self.size[1]):
            return Box(max(top // 1, 0), max(left // 1, 0), *self.size)  # half a pixel would blur
        return Box(top, left, height, width)

    def _pixels(self, image: Any, bits: int) -> Array:
        """The values, as one channel or four."""
        sample_format = image.tag_v2.get(_SAMPLE_FORMAT, (1,))[0] if image.format == "TIFF" else 1
        if image.mode.startswith(("I", "F")) or (sample_format == _SIGNED and image.mode == "L"):
            return self._deep_grey(image, bits, sample_format == _SIGNED)
        if bits > 8 and not (self.lossy and self.dtype is dtypes.uint8):
            raise ComputeError(
                f"its colours have {bits} bits, of which Pillow gives only the top 8; "
                "accept that, as uint8, with lossy=True"
            )
        if self.mode == "P":
            if image.mode not in ("P", "L", "1"):
                raise ComputeError(f"it is {image.mode}, and has no palette")
            return np.asarray(image).astype(np.uint8, copy=False)[..., None]
        if self.mode.endswith("A"):
            grey = image.convert("RGBA").convert("LA") if self.mode == "LA" else image
            return np.asarray(grey.convert("RGBA"))
        if image.has_transparency_data:
            image = image.convert("RGBA")
            if self.background is not None:
                paper = pillow().new("RGBA", image.size, self.background)
                image = pillow().alpha_composite(paper, image)
        mode = "L" if image.mode in ("L", "1") else self.mode
        return pixels_of(image if image.mode == mode else image.convert(mode))

    def _deep_grey(self, image: Any, bits: int, is_signed: bool) -> Array:
        """Pillow's own conversion would clip these to 255."""
        values = np.asarray(image)
        if values.dtype.kind != "f":
            values = values.view(f"{values.dtype.byteorder}{'ui'[is_signed]}{values.itemsize}")
        if self.mode.endswith("A"):
            raise ComputeError(f"it is grey of {bits} bits, to which no alpha can be added")
        can_narrow = self.dtype is dtypes.uint8 and values.dtype.kind == "u"
        if self.lossy and can_narrow:
            values = values >> bits - 8
        with np.errstate(invalid="ignore"):
            held = values.astype(self.dtype.numpy)
        if not np.array_equal(held, values, equal_nan=True):
            raise ComputeError(
                f"it is {values.dtype.name}, from {np.nanmin(values)} to {np.nanmax(values)}, "
                f"which {self.dtype} cannot hold; choose another dtype="
                + ", or keep the top 8 bits with lossy=True"
                * can_narrow
            )
        return held[..., None]

    def _resample_with_alpha(self, pixels: Array, box: Box, out: Array) -> None:
        """Colours count by their opacity, or those that are hidden would bleed into an edge."""
        blended = np.empty((*out.shape[:2], 4), np.float32)
        if self.resample == "nearest" or is_plain_copy(box, *out.shape[:2]):
            resample(pixels, box, "nearest", blended)
        else:
            weighted = pixels.astype(np.float32)
            weighted[..., :3] *= weighted[..., 3:]
            resample(weighted, box, self.resample, blended)
            alpha = blended[..., 3:]
            blended[..., :3] /= np.where(alpha < 0.5, np.inf, alpha)
        store_rounded(blended if self.mode == "RGBA" else blended[..., 2:], out)


def _checked(box: Box | None, height: int, width: int) -> Box:
    if box is None:
        return Box(0, 0, height, width)
    if not (0 <= box.top < box.top + box.height <= height) or not (
        0 <= box.left < box.left + box.width <= width
    ):
        shown = ", ".join(f"{name} {value:g}" for name, value in box._asdict().items())
        raise ComputeError(f"the crop ({shown}) is no part of its {height} by {width} pixels")
    return box


def _as_stored(box: Box, out: Array, turn: Turn, height: int, width: int) -> tuple[Box, Array]:
    """A box of the picture as it is shown and a view of the cell, both as its pixels are stored."""
    if turn.flips_rows:
        box, out = box._replace(top=height - box.top - box.height), out[::-1]
    if turn.flips_columns:
        box, out = box._replace(left=width - box.left - box.width), out[:, ::-1]
    if turn.transposes:
        box, out = Box(box.left, box.top, box.width, box.height), out.swapaxes(0, 1)
    return box, out


def _draft(image: Any, box: Box, out: Array, mode: str) -> Box:
    """Have JPEG decoded at a half, a quarter or an eighth of its size, if that is large enough."""
    width, shrinkage = image.width, min(box.height / out.shape[0], box.width / out.shape[1])
    least = ceil(width / shrinkage), ceil(image.height / shrinkage)
    if shrinkage < 2 or (drafted := image.draft(mode, least)) is None:
        return box
    _, (_, _, drafted_width, _) = drafted
    return Box(*(side * drafted_width / width for side in box))


def _require_bytes(kind: DataType) -> None:
    require(kind, kind is types.binary, "the bytes of an image file")


def _cell_type(kind: DataType, *_: DataType, strict: bool = True, **options: Any) -> DataType:
    _require_bytes(kind)
    decoder = Decoder(**options)
    require_choice("mode", decoder.mode, _CHANNELS)
    require_choice("fit", decoder.fit, _FITS)
    require_choice("resample", decoder.resample, FILTERS)
    require_choice("dtype", decoder.dtype.name, _DTYPES)
    if decoder.mode == "P" and decoder.resample != "nearest":
        raise SchemaError("a palette's indices cannot be blended; leave out resample=")
    if prod(decoder.size) > decoder.max_pixels:
        raise LimitError(f"size= has more than max_pixels=, which is {decoder.max_pixels:,}")
    return types.TensorType(decoder.dtype, (*decoder.size, _CHANNELS[decoder.mode]))


# With `keeps_nulls`, a dictionary's unused entries would be decoded too.
_of_images = partial(null_if_any, can_fail=True, is_parallel=True, keeps_nulls=False)


@_of_images("image.decode", _cell_type, inflates=True)
def decode(
    encoded: BytesColumn, boxes: Column | None = None, *, strict: bool = True, **options: Any
) -> Column:
    decoder, kind = Decoder(**options), _cell_type(encoded.type, **options)
    assert isinstance(kind, types.TensorType)
    shape = len(encoded), *kind.shape
    if (nbytes := prod(shape) * kind.dtype.itemsize) > installed_memory():
        raise LimitError(
            f"{len(encoded):,} images of this size take {nbytes / 1e9:,.1f} GB, more than the "
            "memory; stream them from a lazy frame, with batches or write"
        )
    cells = empty(shape, kind.dtype.numpy)
    crops = None if boxes is None else np.broadcast_to(values_of(boxes), (len(cells), 4))

    def decode_row(row: int, data: bytes) -> None:
        decoder.decode(data, None if crops is None else Box(*crops[row].tolist()), cells[row])

    if (valid := for_each_image(encoded, decode_row, strict)) is not None:
        cells[~valid] = 0
    return FixedColumn(kind, cells, valid)


@_of_images("image.info", returning(_INFO, _require_bytes))
def info(encoded: BytesColumn, *, strict: bool) -> Column:
    rows: list[dict[str, Any] | None] = [None] * len(encoded)

    def describe(row: int, data: bytes) -> None:
        image = open_image(data)
        orientation = orientation_of(image)
        height, width = upright_size(image, orientation)
        facts = height, width, image.mode, bits_of(image, data), frames_of(image), orientation
        rows[row] = dict(zip(dict(_INFO.fields), (image.format.lower(), *facts), strict=True))

    for_each_image(encoded, describe, strict)
    return from_python(rows, _INFO)
