"""Range checks of casts between dtypes."""

from __future__ import annotations

import numpy as np

from tabular import dtypes
from tabular.dtypes import DType
from tabular.ops.comparison import equal, isfinite
from tabular.ops.definition import real_dtype
from tabular.ops.graph import Node, cast, integer_range
from tabular.ops.rounding import trunc


def fits(node: Node, dtype: DType) -> Node | None:
    """Where `cast(node, dtype)` stays in range, or None if it always does.

    Rounding to a float and dropping a fraction are in range; dropping an imaginary part is not.
    """
    source = node.dtype
    if source is dtype or source.is_bool or dtype.is_bool:
        return None
    if source.is_complex and not dtype.is_complex:
        real = cast(node, real_dtype(source))
        is_real: Node = equal(node, real) | ~equal(real, real)
        in_range = fits(real, dtype)
        return is_real if in_range is None else is_real & in_range
    if dtype.is_integer:
        return _fits_integer(node, dtype)
    if dtype is dtypes.float8_e4m3fn:  # it has no infinity to keep
        kept: Node = isfinite(cast(node, dtype)) | ~equal(node, node)
        return kept
    if _largest(source) <= _largest(dtype):
        return None
    stays_finite: Node = isfinite(cast(node, dtype)) | ~isfinite(node)
    return stays_finite


def _fits_integer(node: Node, dtype: DType) -> Node | None:
    low, high = integer_range(dtype)
    if node.dtype.is_float:
        whole: Node = trunc(cast(node, dtypes.float64))
        return (whole >= float(low)) & (whole < float(high + 1))
    least, greatest = integer_range(node.dtype)
    if low <= least and greatest <= high:
        return None
    return (node >= max(low, least)) & (node <= min(high, greatest))


def _largest(dtype: DType) -> float:
    if dtype.is_integer:
        return float(integer_range(dtype)[1])
    if dtype.is_small_float:
        import ml_dtypes

        return float(ml_dtypes.finfo(dtype.numpy).max)  # type: ignore[no-untyped-call]
    return float(np.finfo(dtype.numpy).max)
