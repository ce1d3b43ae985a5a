"""The trace cache: a function on tensors is traced and compiled once for each signature.

Every eager operation is such a function, so `fuse` adds nothing but a larger graph.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

from tabular.devices import CPU
from tabular.dtypes import DType
from tabular.errors import SchemaError
from tabular.ops.definition import Op
from tabular.tensors.executable import Executable
from tabular.tensors.from_host import as_tensor, is_array
from tabular.tensors.graph import Argument, Graph, Value
from tabular.tensors.tensor import Tensor
from tabular.tensors.tracing import Trace, Traced, map_tensors, recording, state, tensors_in

P = ParamSpec("P")
R = TypeVar("R")

_MOST_SIGNATURES = 1024
_PLAIN_KINDS = {Op, DType, int, bool, str, type(None)}
_NUMBERS = (float, complex, np.generic)


class Compiled(NamedTuple):
    executable: Executable
    #: What the function returned when it was traced, with stand-ins for its tensors.
    returned: Any

    def run(self, tensors: Sequence[Tensor]) -> Any:
        results = self.executable.run(tensors)
        if isinstance(self.returned, Tensor):
            return results[0] if results else None
        remaining = iter(results)
        return map_tensors(lambda _: next(remaining), self.returned)


class TraceCache:
    """A function with its executables. Inside a trace, calling it simply adds to that trace."""

    def __init__(
        self, function: Callable[..., Any], fast: bool = False, most: int = _MOST_SIGNATURES
    ) -> None:
        self._function, self._fast, self._most = function, fast, most
        self._compiled: dict[Hashable, Compiled] = {}

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if state.trace is not None:
            return self._function(*arguments, **named)
        tensors: list[Tensor] = []
        return self.compiled(arguments, named, tensors).run(tensors)

    def compiled(
        self,
        arguments: Any,
        named: Mapping[str, Any],
        tensors: list[Tensor],
        context: Hashable = (),
    ) -> Compiled:
        """The executable for these arguments, whose tensors are added to `tensors`."""
        key = signature(arguments, tensors), signature(named, tensors) if named else (), context
        try:
            found = self._compiled.get(key)
        except TypeError as error:
            raise SchemaError(
                f"arguments must be tensors, hashable values, or lists, tuples and dicts of "
                f"those; found an {error}"
            ) from None
        if found is None:
            graph, returned = trace(self._function, arguments, named, tensors)
            found = Compiled(Executable(graph, self._fast), returned)
            for oldest in list(self._compiled)[: -self._most]:
                self._compiled.pop(oldest, None)
            self._compiled[key] = found
        return found


def signature(tree: Any, tensors: list[Tensor]) -> Any:
    """All that a trace can depend on in some arguments. Their tensors are added to `tensors`."""
    kind: Any = type(tree)
    if kind is Tensor:
        tensors.append(tree)
        return tree.dtype, tree.shape, tree.strides, tree.device
    if kind in _PLAIN_KINDS:
        return kind, tree
    if kind is tuple or isinstance(tree, (tuple, list)):
        parts = [kind]
        for item in tree:
            if type(item) is Tensor:  # as above, since this is half the work of a small op
                tensors.append(item)
                parts.append((item.dtype, item.shape, item.strides, item.device))
            else:
                parts.append(signature(item, tensors))
        return tuple(parts)
    if isinstance(tree, _NUMBERS):
        return kind, repr(tree)  # 0.0 equals -0.0, and NaN does not equal itself
    if kind is Traced:
        tree.refuse()
    if is_array(tree):
        return signature(as_tensor(tree), tensors)
    if isinstance(tree, Mapping):
        return (dict, *[(key, signature(item, tensors)) for key, item in tree.items()])
    return kind, tree


def trace(
    function: Callable[..., Any], arguments: Any, named: Mapping[str, Any], tensors: list[Tensor]
) -> tuple[Graph, Any]:
    """The graph of one call whose tensors are `tensors`, and what the function returned."""
    values = [
        Value(Argument(position, tensor.strides), (), tensor.dtype, tensor.shape)
        for position, tensor in enumerate(tensors)
    ]
    with recording(record := Trace()):
        for tensor in tensors:
            record.use(tensor.device)
        remaining = iter(values)
        arguments, named = map_tensors(
            lambda _: Traced(next(remaining), is_aliased=True), (arguments, named)
        )
        returned = function(*arguments, **named)
        outputs = [record.value_of(as_tensor(each)) for each in tensors_in(returned)]
    return Graph(
        tuple(values), tuple(outputs), tuple(record.checks), record.device or CPU
    ), returned


def traceable(tensors: int = 1) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Lets a tensor function be written as if it were always traced.

    Its first `tensors` arguments may be given as anything that `as_tensor` takes.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        stage = TraceCache(function)

        @wraps(function)
        def call(*arguments: Any, **named: Any) -> Any:
            options = {name: _as_option(value) for name, value in named.items()}
            rest = map(_as_option, arguments[tensors:])
            return stage(*map(as_tensor, arguments[:tensors]), *rest, **options)

        return cast(Callable[P, R], call)

    return decorate


def _as_option(value: Any) -> Any:
    """An axis or a count may come as an array, but the trace needs its values."""
    return value.tolist() if isinstance(value, (Tensor, np.ndarray)) else value
