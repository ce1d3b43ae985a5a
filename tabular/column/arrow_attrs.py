"""Attrs as JSON, so that they can travel in Arrow's metadata. Nothing in them is executed.

What JSON lacks is an object of one key, the tag, such as `{"bytes": "AAE="}`; so is a dict.
"""

from __future__ import annotations

import datetime as dt
import decimal
import math
import re
import warnings
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.errors import TabularWarning
from tabular.jit import Array
from tabular.tensors.tensor import Tensor, adopt


def encode_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attrs as plain JSON values. One that is not data is left out, with a warning."""
    encoded = {}
    for name, value in attrs.items():
        try:
            encoded[_encode(str(name))] = _encode(value)
        except (TypeError, RecursionError) as error:
            warnings.warn(f"the attr {name!r} is left out: {error}", TabularWarning, stacklevel=2)
    return encoded


def decode_attrs(encoded: Any) -> dict[str, Any]:
    """The inverse of `encode_attrs`. It raises `ValueError` for anything else."""
    try:
        return {name: _decode(value) for name, value in encoded.items()}
    except (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"malformed attrs: {error!r}") from None


def _encode(value: Any) -> Any:
    match value:
        case np.generic():
            return {"scalar": _encode_array(np.asarray(value))}
        case np.ndarray():
            return {"array": _encode_array(value)}
        case Tensor():
            return {"tensor": _encode_array(value.numpy())}
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case str() if not value.isascii() and re.search("[\ud800-\udbff][\udc00-\udfff]", value):
            raise TypeError("JSON would join two of its surrogates into one character")
        case None | int() | float() | str():
            return value
        case list():
            return [_encode(item) for item in value]
        case tuple():
            return {"tuple": _encode(list(value))}
        case Mapping():
            return {"dict": [_encode(list(pair)) for pair in value.items()]}
        case bytes() | bytearray():
            return {"bytes": b64encode(value).decode()}
        case complex():
            return {"complex": _encode([value.real, value.imag])}
        case decimal.Decimal():
            return {"decimal": str(value)}
        case dt.datetime():
            return {"datetime": value.isoformat()}
        case dt.date() | dt.time():
            return {"date" if isinstance(value, dt.date) else "time": value.isoformat()}
        case dt.timedelta():
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
    raise TypeError(f"a {type(value).__name__} cannot be stored")


def _encode_array(array: Array) -> list[Any]:
    items = array.ravel().tolist() if array.dtype.hasobject else array.tobytes()
    return [_describe(array.dtype), list(array.shape), _encode(items)]


def _describe(dtype: np.dtype[Any]) -> Any:
    if dtype.fields is not None:
        parts = {name: dtype.fields[name] for name in dtype.names or ()}
        fields = [[name, _describe(p[0].base), p[0].shape, p[1]] for name, p in parts.items()]
        return {"fields": fields, "itemsize": dtype.itemsize}
    if dtype.kind == "T":
        return "T"
    return dtype.name if dtype.name in dtypes.BY_NAME and dtype.isnative else dtype.str


def _described(description: Any) -> np.dtype[Any]:
    if isinstance(description, str):
        known = dtypes.BY_NAME.get(description)
        return np.dtype(description) if known is None else known.numpy
    fields = description["fields"]
    layout: Any = {
        "names": [field[0] for field in fields],
        "formats": [(_described(field[1]), tuple(field[2])) for field in fields],
        "offsets": [field[3] for field in fields],
        "itemsize": description["itemsize"],
    }
    structured: np.dtype[Any] = np.dtype(layout)
    return structured


def _decode_array(parts: list[Any]) -> Array:
    description, shape, items = parts
    dtype = _described(description)
    if isinstance(items, list):
        if not dtype.hasobject or dtype.itemsize > 1 << 16:
            raise ValueError(f"an array of {dtype} is stored as bytes")
        return (
            np.fromiter(items, dtype if dtype.kind != "T" else object).astype(dtype).reshape(shape)
        )
    return np.frombuffer(items, dtype).reshape(shape).copy()


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "scalar": lambda parts: _decode_array(parts)[()],
    "array": _decode_array,
    "tensor": lambda parts: adopt(_decode_array(parts)),
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "bytes": b64decode,
    "complex": lambda parts: complex(*parts),
    "decimal": decimal.Decimal,
    "datetime": dt.datetime.fromisoformat,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "timedelta": lambda parts: dt.timedelta(*parts),
}


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    [(tag, content)] = value.items()
    if tag in ("scalar", "array", "tensor"):
        return _DECODERS[tag]([content[0], content[1], _decode(content[2])])
    return _DECODERS[tag](_decode(content))
