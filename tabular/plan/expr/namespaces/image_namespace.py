"""`Expr.image`: methods of image files and of their pixels."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tabular.dtypes import as_dtype
from tabular.errors import SchemaError
from tabular.functions.scalar.images.decoding import BOX_TYPE, MAX_PIXELS, Decoder
from tabular.functions.scalar.images.pillow import pillow
from tabular.plan.expr.base import ExprBase, whole_number
from tabular.plan.expr.constructors import col, lit
from tabular.plan.expr.namespaces.namespace import Namespace
from tabular.tensors.layout import as_integers

if TYPE_CHECKING:
    from tabular.plan.expr.expression import Expr


class ImageNamespace(Namespace):
    """JPEG, PNG, WebP and TIFF files in a binary column. It needs the `images` extra.

    >>> import numpy as np, tabular as tb
    >>> pictures = tb.Frame({"pixels": np.zeros((2, 30, 40, 3), np.uint8)})
    >>> files = pictures.select(png=tb.col("pixels").image.encode("png"))
    >>> files.select(tb.col("png").image.decode(size=(3, 4), mode="L")).schema["png"]
    uint8[3, 4, 1]
    """

    def decode(
        self,
        size: int | Sequence[int] | None = None,
        mode: Literal["RGB", "RGBA", "L", "LA", "P"] = "RGB",
        *,
        fit: Literal["stretch", "crop", "pad", "exact"] = "stretch",
        crop: float | Sequence[float] | str | Expr | None = None,
        resample: Literal["nearest", "bilinear", "bicubic", "lanczos"] | None = None,
        dtype: Any = "uint8",
        background: int | Sequence[int] | None = 255,
        frame: int | None = None,
        orient: bool = True,
        draft: bool = True,
        lossy: bool = False,
        max_pixels: int = MAX_PIXELS,
        strict: bool = True,
    ) -> Expr:
        """The pixels, as cells of (height, width, channels). `size` is (height, width), or a side.

        `crop` first takes a central share of each side, or a box of (top, left, height, width),
        which may be a column. `fit` then stretches that to `size`, crops it, pads it with zeros,
        or wants it exactly so. `resample` is bilinear, but nearest for a palette's indices, "P".
        `background` shows through transparent pixels; None just drops the alpha. `frame` picks a
        page or a frame, `orient` applies the EXIF orientation, and `draft` lets a large JPEG be
        decoded at a smaller size. Values that `dtype` cannot hold are an error, unless `lossy`
        keeps their top 8 bits. A broken image is an error, or null unless `strict`.
        """
        pillow()
        boxes, share = _crop(crop)
        settings = {
            "size": _sides(size),
            "mode": mode,
            "fit": fit,
            "crop": share,
            "resample": resample or ("nearest" if mode == "P" else "bilinear"),
            "dtype": as_dtype(dtype),
            "background": None if background is None else _colour(background),
            "frame": None if frame is None else whole_number("frame", frame),
            "orient": bool(orient),
            "draft": bool(draft),
            "lossy": bool(lossy),
            "max_pixels": whole_number("max_pixels", max_pixels),
            "strict": bool(strict),
        }
        # Plans and errors show each setting that is passed on.
        defaults = Decoder._field_defaults | {"strict": True}
        given = {name: x for name, x in settings.items() if x != defaults.get(name)}
        return self._call("image.decode", *boxes, **given)

    def info(self, *, strict: bool = True) -> Expr:
        """A struct of `format`, `height`, `width`, `mode`, `bits`, `frames` and `orientation`.

        Only the header is read. The height and the width are those of the upright picture.
        """
        pillow()
        return self._call("image.info", strict=bool(strict))

    def encode(self, format: str = "png", *, quality: int | None = None) -> Expr:
        """Each cell of (height, width) or (height, width, channels) as the bytes of a file.

        `"png"`, `"tiff"` and `"webp"` keep every value; `"jpeg"`, or WebP with a `quality`, not.
        """
        pillow()
        format = {"jpg": "jpeg", "tif": "tiff"}.get(name := str(format).lower(), name)
        quality = None if quality is None else whole_number("quality", quality)
        return self._call("image.encode", format=format, quality=quality)


def _sides(size: Any) -> tuple[int, ...]:
    sides = () if size is None else as_integers(size, "a side")
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise SchemaError(f"every cell has one shape, so give size=(height, width), not {size!r}")
    return (sides * 2)[:2]


def _colour(colour: Any) -> tuple[int, ...]:
    levels = as_integers(colour, "a level of background=")
    if len(levels) not in (1, 3) or not 0 <= min(levels) <= max(levels) <= 255:
        raise SchemaError(f"background= is a grey or (red, green, blue), up to 255, not {colour!r}")
    return (levels * 3)[:3]


def _crop(crop: Any) -> tuple[list[Expr], float]:
    """The box, if there is one, and the share of it to keep."""
    if isinstance(crop, str | ExprBase):
        boxes: Any = col(crop) if isinstance(crop, str) else crop
        return [boxes.cast(BOX_TYPE)], 1
    if crop is None or (isinstance(crop, Real) and 0 < float(crop) <= 1):
        return [], float(crop or 1)
    parts = list(crop) if isinstance(crop, Sequence | np.ndarray) else []
    if len(parts) != 4 or not all(isinstance(part, Real) for part in parts):
        raise SchemaError(f"crop= is a share up to 1, or (top, left, height, width), not {crop!r}")
    return [lit(np.array(parts, np.float64))], 1
