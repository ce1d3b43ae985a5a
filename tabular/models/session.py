"""An onnxruntime inference session, on NumPy arrays of exactly the model's declared dtypes."""

from __future__ import annotations

import ctypes
import os
import re
import threading
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakSet

import numpy as np

from tabular.column import types
from tabular.devices.pool import thread_count
from tabular.dtypes import DType
from tabular.errors import ComputeError, FormatError, SchemaError, TabularError
from tabular.formats.storage.sources import Input, reading_errors
from tabular.jit import Array
from tabular.models.ports import ELEMENT_CODES, ELEMENTS, Port, fitted, sizes_text

_ONLY_FATAL = 4


class RuntimeSession:
    """A loaded model. It is loaded afresh from its path after a fork or a pickle."""

    def __init__(self, source: str | Input) -> None:
        if isinstance(source, str):
            self._source: str | Input = os.path.abspath(source)
            self.path, name = os.path.abspath(source), source
            self._local_path = self.path
        else:
            self._source, self._download = source, source.file()  # holding it keeps its copy
            self.path = name = source.name
            self._local_path = str(self._download.path)
        self._loading = threading.Lock()
        self._loaded: Any = _load(self._local_path, name)
        _sessions.add(self)
        self.inputs = _ports(self._loaded.get_inputs())
        self.outputs = _ports(self._loaded.get_outputs())
        unfit = [each for each in self._loaded.get_inputs() if each.name not in self.inputs]
        if unfit := unfit or ([] if self.outputs else self._loaded.get_outputs()):
            reason = f"{unfit[0].name!r} is a {unfit[0].type}, which tabular has no tensor for"
            raise FormatError(name, reason)
        has_bare = any(not port.shape for port in self.inputs.values())
        self._ranked = _inputs_of_known_rank(self._local_path, name) if has_bare else set()

    def __reduce__(self) -> tuple[Any, ...]:
        return RuntimeSession, (self._source,)

    def run(self, given: Mapping[str, Array], wanted: Sequence[str]) -> list[Array]:
        """These outputs, for inputs that are first checked and cast."""
        for name, array in given.items():
            self.check_shape(name, array.shape)
        inputs = {name: self._wrap_input(name, array) for name, array in given.items()}
        with self._loading:
            loaded = self._loaded = self._loaded or _load(self._local_path, self.path)
        kinds = [self.outputs[name].dtype for name in wanted]
        try:
            if not any(map(_is_unknown_to_runtime, kinds)):
                return list(loaded.run(wanted, inputs))
            return list(map(_array_of, loaded.run_with_ort_values(wanted, inputs), kinds))
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise ComputeError(f"the model {self.path} failed: {_reason(error)}") from None

    def check_shape(self, name: str, given: Sequence[Any]) -> None:
        """Refuse a shape that an input cannot have. Only sizes that are numbers are compared."""
        declared = self.inputs[name].shape
        if not declared and name not in self._ranked:
            return
        pairs = zip(given, declared, strict=False)
        numbers = [pair for pair in pairs if all(isinstance(size, int) for size in pair)]
        if len(given) != len(declared) or any(ours != theirs for ours, theirs in numbers):
            raise SchemaError(
                f"input {name!r} must have the shape ({sizes_text(declared)}), "
                f"but has ({sizes_text(given)})"
            )

    def _wrap_input(self, name: str, array: Array) -> Any:
        port = self.inputs[name]
        array = fitted(name, port, array)
        if port.dtype is types.string:
            return array
        bits = array.view(f"u{array.itemsize}")
        wrap = _onnxruntime().OrtValue.ortvalue_from_numpy_with_onnx_type
        return wrap(bits, ELEMENT_CODES[port.dtype])


def _onnxruntime() -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise TabularError(
            "running a model needs onnxruntime; in a clone of tabular, run: pip install '.[models]'"
        ) from error
    return onnxruntime


def _load(path: str, name: str) -> Any:
    runtime = _onnxruntime()
    with reading_errors(name), open(path, "rb"):
        pass
    options = runtime.SessionOptions()
    options.log_severity_level = _ONLY_FATAL
    options.intra_op_num_threads = thread_count()
    # Between runs its threads would spin, on the cores that the rest of the query needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise FormatError(name, f"cannot load it as an ONNX model: {_reason(error)}") from None


def _reason(error: Exception) -> str:
    # An exported function's check is a node that is named after its message.
    if check := re.search(r"Name:'(.*) \(check \d+\)'", str(error)):
        return check[1]
    return str(error).split(" : ", 3)[-1].strip()


def _ports(declared: Sequence[Any]) -> dict[str, Port]:
    """Those that are tensors; the others are sequences, maps, or of dtypes that we lack."""
    known = {f"tensor({name})": kind for name, (kind, _) in ELEMENTS.items()}
    return {x.name: Port(known[x.type], tuple(x.shape)) for x in declared if x.type in known}


def _inputs_of_known_rank(path: str, name: str) -> set[str]:
    """To onnxruntime a single number looks like a tensor of unknown rank, and goes unchecked."""
    import onnx

    try:
        inputs = onnx.load(path, "protobuf", load_external_data=False).graph.input
    except Exception as error:
        raise FormatError(name, f"cannot load it as an ONNX model: {error}") from None
    return {each.name for each in inputs if each.type.tensor_type.HasField("shape")}


def _is_unknown_to_runtime(kind: object) -> bool:
    return isinstance(kind, DType) and kind.name.startswith(("bfloat", "float8"))


def _array_of(value: Any, kind: object) -> Array:
    if not isinstance(kind, DType):
        raise SchemaError("text cannot be given together with bfloat16 or float8; use output=")
    array = np.empty(value.shape(), kind.numpy)
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


_sessions: WeakSet[RuntimeSession] = WeakSet()
_inherited: list[Any] = []


def _set_aside_after_fork() -> None:
    """A child lacks the runtime's threads, for which both running and freeing would wait."""
    for session in _sessions:
        _inherited.append(session._loaded)
        session._loaded, session._loading = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_set_aside_after_fork)
