"""The bridge to Pillow: opening bytes with one of four decoders, and a call for each row."""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from tabular.column import BytesColumn
from tabular.devices.pool import parallel_ranges, stop_if_interrupted
from tabular.errors import ComputeError, LimitError, TabularError
from tabular.functions.scalar.binary import blame
from tabular.jit import Array

#: Pillow's own detection would try dozens more, one of which starts Ghostscript.
_MAGIC = re.compile(
    rb"(?P<Jpeg>\xff\xd8\xff)|(?P<Png>\x89PNG\r\n\x1a\n)|(?P<WebP>RIFF.{4}WEBP)"
    rb"|(?P<Tiff>II[*+]\0|MM\0[*+])",
    re.DOTALL,
)
_ORIENTATION, _BITS_PER_SAMPLE = 274, 258
#: The work for an image, in the elements of `parallel_ranges`.
IMAGE_COST = 1 << 16


class Turn(NamedTuple):
    """How stored pixels are shown: perhaps transposed, and then perhaps mirrored."""

    transposes: bool = False
    flips_rows: bool = False
    flips_columns: bool = False


#: By the EXIF orientation.
TURNS = {
    number: Turn(number > 4, number in (3, 4, 7, 8), number in (2, 3, 6, 7))
    for number in range(1, 9)
}


@cache
def pillow(module: str = "Image") -> Any:
    try:
        return import_module(f"PIL.{module}")
    except ImportError as error:
        raise TabularError(
            "images need Pillow; in a clone of tabular, run: pip install '.[images]'"
        ) from error


def format_of(head: bytes) -> str | None:
    return found.lastgroup if (found := _MAGIC.match(head)) else None


def open_image(data: bytes) -> Any:
    """An image of which only the header has been read."""
    if (format := format_of(data)) is None:
        start = f"it starts {data[:16]!r}" if data else "it is empty"
        raise ComputeError(f"it is not JPEG, PNG, WebP or TIFF; {start}")
    return getattr(pillow(f"{format}ImagePlugin"), f"{format}ImageFile")(io.BytesIO(data))


def orientation_of(image: Any) -> int:
    """That of EXIF, for the pixels that loading will give. A viewer too ignores damaged EXIF."""
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    try:
        # PNG's own method would decode the pixels.
        number = pillow().Image.getexif(image).get(_ORIENTATION)
    except Exception:
        return 1
    return int(number) if number in TURNS else 1


def bits_of(image: Any, data: bytes) -> int:
    """The bits of a sample in the file, which the image's mode may not show."""
    if image.format == "TIFF":
        return int(max(image.tag_v2.get(_BITS_PER_SAMPLE, (1,))))
    return data[24] if image.format == "PNG" else 8


def frames_of(image: Any) -> int:
    return int(getattr(image, "n_frames", 1))


def upright_size(image: Any, orientation: int) -> tuple[int, int]:
    """(height, width), as it is shown."""
    width, height = image.size
    return (width, height) if TURNS[orientation].transposes else (height, width)


def pixels_of(image: Any) -> Array:
    """Those of an L or RGB image. As in Pillow's memory, RGB has a fourth channel."""
    import pyarrow

    image.load()
    try:
        raw = pyarrow.array(image).buffers()[-1]  # no copy
    except ValueError:  # Pillow holds a large image in several blocks
        raw = image.tobytes("raw", "L" if image.mode == "L" else "RGBX")
    return np.frombuffer(raw, np.uint8).reshape(image.height, image.width, -1)


def image_of(cell: Array) -> Any:
    return pillow().fromarray(cell[..., 0] if cell.shape[2:] == (1,) else cell)


def for_each_image(
    column: BytesColumn, work: Callable[[int, bytes], object], strict: bool
) -> Array | None:
    """Call `work` on each row that is not null, on all threads. Gives where it succeeded."""
    offsets, data = column.offsets.numpy().tolist(), column.data.numpy()
    valid = np.ones(len(column), np.bool_) if column.valid is None else column.valid.copy()
    too_large = LimitError, pillow().DecompressionBombError

    def run(start: int, stop: int) -> None:
        for row in filter(valid.item, range(start, stop)):
            stop_if_interrupted()
            encoded = data[offsets[row] : offsets[row + 1]].tobytes()
            try:
                work(row, encoded)
            except too_large as error:
                raise blame(LimitError(f"cannot decode this image: {error}"), encoded) from None
            except MemoryError:
                raise
            except Exception as error:  # on damaged bytes, Pillow raises errors of every class
                if strict:
                    reason = f"cannot decode this image: {error}\nWith strict=False it is null."
                    raise blame(ComputeError(reason), encoded) from None
                valid[row] = False

    parallel_ranges(run, len(column), IMAGE_COST)
    return None if valid.all() else valid
