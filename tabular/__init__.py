"""A dataframe and scientific-IO engine: types from the file, compute on compiled kernels.

The public names are listed once, in `__init__.pyi`. Each is imported when it is first used.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    alias.asname: (statement.module, alias.name)
    for statement in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(statement, ast.ImportFrom)
    for alias in statement.names
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        from tabular.plan.expr.suggestions import module_hint

        raise AttributeError(f"module 'tabular' has no attribute {name!r}{module_hint(name)}")
    module, original = _HOMES[name]
    if module == __name__:  # a submodule
        return import_module(f"{module}.{original}")
    value = globals()[name] = getattr(import_module(module), original)
    return value


def __dir__() -> list[str]:
    return __all__
