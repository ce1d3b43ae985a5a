"""The functions that expressions call by name, for all that the fused numeric loop cannot do."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TypeVar

from tabular.column import Column
from tabular.dtypes import DataType

F = TypeVar("F", bound=Callable[..., Column])

#: The module that defines the functions with each prefix. It is imported when first needed.
_MODULES = {
    "any": "tabular.functions.scalar.generic",
    "decimal": "tabular.functions.scalar.decimal_arithmetic",
    "dt": "tabular.functions.scalar.temporal",
    "list": "tabular.functions.scalar.lists",
    "str": "tabular.functions.scalar.strings",
    "struct": "tabular.functions.scalar.structs",
    "tensor": "tabular.functions.scalar.tensor_functions",
}


@dataclass(frozen=True)
class Function:
    """A function from rows to rows.

    `result_type(*types, **options)` raises `SchemaError` for arguments that do not fit.
    `apply(*columns, **options)` takes columns of one length, any of which may instead be a single
    row that stands for all. It deals with their nulls itself.

    If `keeps_nulls`, a null first argument gives a null. The engine then calls the function on the
    dictionary of an encoded first argument whose companions are all single rows.
    """

    name: str
    result_type: Callable[..., DataType]
    apply: Callable[..., Column]
    keeps_nulls: bool


_FUNCTIONS: dict[str, Function] = {}


def function(
    name: str, result_type: Callable[..., DataType], *, keeps_nulls: bool = True
) -> Callable[[F], F]:
    """Register a function under a name such as `"str.contains"`."""

    def register(apply: F) -> F:
        _FUNCTIONS[name] = Function(name, result_type, apply, keeps_nulls)
        return apply

    return register


def get_function(name: str) -> Function:
    if name not in _FUNCTIONS:
        import_module(_MODULES[name.partition(".")[0]])
    return _FUNCTIONS[name]
