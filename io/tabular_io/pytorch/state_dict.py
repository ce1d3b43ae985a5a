"""Flattens what `torch.save` pickled into named tensors and attrs, as `model.fc.weight`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.errors import FormatError, LimitError
from tabular.formats.protocol import ReadOptions
from tabular.formats.storage.file import File
from tabular_io.pickles import (
    NUMPY_BUILDERS,
    PERSISTENT_ID,
    PickledCall,
    as_text,
    pairs,
    rebuild,
    short_name,
)
from tabular_io.pytorch.views import (
    DTYPES,
    Storage,
    StorageId,
    saved_view,
    storage_dtype,
    storage_id,
)
from tabular_io.tensor_tables.stored import Stored

_TENSORS = {f"torch._utils._rebuild_tensor{version}" for version in ("", "_v2", "_v3")}
# Their first argument is the tensor.
_WRAPPERS = {
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_device_tensor_from_cpu_tensor",
    "torch.nn.parameter.Parameter",
}
_WITH_ATTRIBUTES = {"torch._tensor._rebuild_from_type", "torch._tensor._rebuild_from_type_v2"}
_DICTS = {"collections.OrderedDict", "collections.defaultdict", "collections.Counter"}
_SEQUENCES = {"set", "frozenset", "torch.Size", "collections.deque"}
_KNOWN = {
    *(*_TENSORS, *_WRAPPERS, *_WITH_ATTRIBUTES, *_DICTS, *_SEQUENCES, *DTYPES, *NUMPY_BUILDERS),
    *("torch.Tensor", "torch.device", "numpy.dtype", "numpy.ndarray", "_codecs.encode"),
    *("bytes", "bytearray", "complex", "list", "dict", "int", "long", "float"),
}
_UNREAD_TENSORS = {
    "torch._utils._rebuild_sparse_tensor": ("sparse", "save it after .to_dense()"),
    "torch._utils._rebuild_qtensor": ("quantised", "save it after .dequantize()"),
    "torch._utils._rebuild_nested_tensor": ("nested", "save its parts, from .unbind()"),
    "torch._utils._rebuild_meta_tensor_no_storage": ("meta", "it has no values"),
}
# What a value costs the budget, beside its name and its text.
_VALUE_COST = 64
#: Stands for a value that has gone to `arrays` and `attrs`, or has been left out.
_PLACED: Any = object()


def _plain_name(name: str) -> str:
    return short_name(name.removeprefix("builtins.").removeprefix("__builtin__."))


def _is_known(name: str) -> bool:
    return _plain_name(name) in _KNOWN or storage_dtype(name) is not None


def foreign_names(file: File, names: Iterable[str]) -> FormatError | None:
    """The refusal of a pickle that names anything but tensors and plain containers."""
    if not (foreign := [name for name in names if not _is_known(name)]):
        return None
    skip = 'To read the rest, pass on_error="skip".'
    if unread := next((name for name in foreign if name in _UNREAD_TENSORS), None):
        kind, advice = _UNREAD_TENSORS[unread]
        return FormatError(file.name, f"it holds a {kind} tensor ({unread}); {advice}", detail=skip)
    listed = ", ".join(map(repr, foreign[:5])) + ", ..." * (len(foreign) > 5)
    reason = f"its pickle names {listed}, and only tensors and plain containers are read"
    detail = f"Nothing was run. A whole model must be saved as its state_dict(). {skip}"
    return FormatError(file.name, reason, detail=detail)


class Flattener:
    """A container with no tensor in it stays whole, as one attr.

    A pickle can name one container many times over, so what it may unfold to is bounded by its
    `steps` and its `size`.
    """

    def __init__(
        self,
        file: File,
        storage_of: Callable[[StorageId], Storage],
        options: ReadOptions,
        steps: int,
        size: int,
    ) -> None:
        self.arrays: dict[str, Stored] = {}
        self.attrs: dict[str, Any] = {}
        self._file, self._storage_of, self._limits = file, storage_of, options.limits
        self._budget = (4 << 20) + 4 * (steps * _VALUE_COST + size)
        self._bare_name = ""

    def add(self, saved: Any, bare_name: str) -> None:
        """A value that is in no container gets `bare_name`."""
        self._bare_name = as_text(bare_name)
        try:
            if (value := self._value(saved, None, 0)) is not _PLACED:
                self._place(self.attrs, None, value)
        except RecursionError:
            raise LimitError(f"{self._file.name}: its pickle is nested too deeply") from None

    def _place(self, where: dict[str, Any], path: str | None, value: Any) -> Any:
        if (name := self._bare_name if path is None else path) in where:
            raise ValueError(f"two of its values would be named {name!r:.200}")
        where[name] = value
        return _PLACED

    def _spend(self, cost: int) -> None:
        self._budget -= cost
        if self._budget < 0:
            raise LimitError(f"{self._file.name}: its pickle unfolds to far more than it stores")

    def _value(self, node: Any, path: str | None, depth: int) -> Any:
        text = len(node) if isinstance(node, str | bytes | bytearray) else 0
        self._spend(_VALUE_COST + len(path or "") + text)
        self._limits.check("nesting", depth, self._file.name)
        match node:
            case dict():
                keys = [self._key(key, depth) for key in node]
                return self._container(keys, node.values(), path, depth)
            case list() | tuple():
                found = self._container(range(len(node)), node, path, depth)
                return found if found is _PLACED else type(node)(found.values())
            case PickledCall():
                return self._called(node, path, depth)
            case str():
                return as_text(node)
            case int() if node.bit_length() > 4096:
                raise ValueError("it holds an integer of over 4,096 bits")
        return node

    def _key(self, key: Any, depth: int) -> Any:
        if isinstance(key, tuple):
            return ".".join(str(self._key(part, depth)) for part in key)
        if isinstance(key, PickledCall) and not _is_known(key.name):
            return key.name
        value = self._value(key, "", depth + 1)
        if not isinstance(value, str | bytes | int | float | None):
            raise ValueError("a pickled dict has a key that is not a plain value")
        return as_text(value) if isinstance(value, bytes) else value

    def _container(
        self, keys: Iterable[Any], nodes: Iterable[Any], path: str | None, depth: int
    ) -> Any:
        prefix, found = "" if path is None else f"{path}.", {}
        for key, node in zip(keys, nodes, strict=True):
            if key in found:
                raise ValueError(f"two of its values would be named {f'{prefix}{key}'!r:.200}")
            found[key] = self._value(node, f"{prefix}{key}", depth + 1)
        if path is not None and not any(value is _PLACED for value in found.values()):
            return found
        for key, value in found.items():
            if value is not _PLACED:
                self._place(self.attrs, f"{prefix}{key}", value)
        return _PLACED

    def _called(self, call: PickledCall, path: str | None, depth: int) -> Any:
        name = _plain_name(call.name)
        inner: Any
        if name != PERSISTENT_ID and not _is_known(call.name):
            return _PLACED  # the caller chose to skip it
        match call.arguments:
            case None:
                return name
            case _ if name in _TENSORS:
                return self._tensor(call, path)
            case (pointer,) if name == PERSISTENT_ID:
                if not (stored := storage_id(pointer)):
                    return _PLACED  # the legacy form refers so to a module's class
                inner = PickledCall(
                    "torch._utils._rebuild_tensor", (call, 0, (stored.count,), (1,))
                )
            case (first, *_) if name in _WRAPPERS:
                inner = first
            case (PickledCall(function), _, tuple(arguments), *_) if name in _WITH_ATTRIBUTES:
                inner = PickledCall(function, arguments)
            case arguments if name in _DICTS:
                given = arguments[0] if arguments and name != "collections.defaultdict" else {}
                self._spend(len(call.items))
                inner = self._as_dict(given) | pairs(call.items)
            case arguments if name in _SEQUENCES:
                given = arguments[0] if arguments and isinstance(arguments[0], list | tuple) else ()
                inner = [*given, *call.items]
            case (str(kind), *index) if name == "torch.device":
                inner = ":".join([kind, *(str(x) for x in index[:1] if isinstance(x, int))])
            case (float(real), float(imaginary)) if name == "complex":
                return complex(real, imaginary)
            case (bytes() | str() as data, *_) if name in ("bytearray", "numpy.dtype"):
                inner = data
            case () if name in ("bytearray", "bytes"):
                return b""
            case _ if name in NUMPY_BUILDERS:
                return self._numpy(call, path, depth)
            case _:
                raise ValueError(f"{path or self._bare_name!r:.200} is a damaged {name}")
        return self._value(inner, path, depth + 1)

    def _as_dict(self, given: Any) -> dict[Any, Any]:
        """Python 2 pickled an `OrderedDict` as a list of pairs."""
        if isinstance(given, dict):
            return given
        if isinstance(given, list) and all(isinstance(x, list) and len(x) == 2 for x in given):
            self._spend(len(given))
            return pairs([part for pair in given for part in pair])
        raise ValueError("a pickled dict is damaged")

    def _tensor(self, call: PickledCall, path: str | None) -> Any:
        label = f"tensor {self._bare_name if path is None else path!r:.200}"
        try:
            array = saved_view(call, self._storage_of, f"{self._file.name}, {label}")
        except ValueError as error:
            raise ValueError(f"{label}: {error}") from None
        return self._place(self.arrays, path, array)

    def _numpy(self, call: PickledCall, path: str | None, depth: int) -> Any:
        if isinstance(call.state, tuple) and isinstance(cells := (None, *call.state)[-1], list):
            return self._value(cells, path, depth + 1)  # an array of objects
        value = rebuild(call, NUMPY_BUILDERS[short_name(call.name)])
        if isinstance(value, np.ndarray) and value.dtype.name in dtypes.BY_NAME:
            return self._place(self.arrays, path, Stored(value.dtype, value.shape, value.copy))
        if isinstance(value, np.ndarray | np.generic):
            self._spend(value.nbytes + _VALUE_COST * max([value.size, *value.shape]))
            value = value.astype(str).ravel().tolist() if value.ndim else str(value)
        return self._value(value, path, depth + 1)
