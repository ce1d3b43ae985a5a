"""sqlglot's parser for DuckDB, as a class that ours can inherit from.

`sqlglot[c]` puts compiled modules beside their sources, and a compiled class takes no subclass.
The parser's two modules are then loaded again, privately, from those sources. Tokens and tree nodes
stay compiled, and other users of sqlglot notice nothing.
"""

from __future__ import annotations

import builtins
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import sqlglot
from sqlglot.parsers import duckdb
from sqlglot.parsers.duckdb import DuckDBParser

__all__ = ["DuckDBParser"]


def _load_source(name: str, parser: ModuleType | None = None) -> ModuleType:
    """A module of sqlglot run as Python. To it, `from sqlglot import parser` gives `parser`."""

    def import_module(module: str, *arguments: Any) -> Any:
        found = builtins.__import__(module, *arguments)
        return SimpleNamespace(**vars(found) | {"parser": parser}) if found is sqlglot else found

    path = Path(sqlglot.__file__).parent.joinpath(*name.split(".")).with_suffix(".py")
    spec = spec_from_file_location(f"sqlglot.{name}", path)
    assert spec is not None and spec.loader is not None
    module = module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_module}
    spec.loader.exec_module(module)
    return module


def load_interpreted_parser() -> Any:
    return _load_source("parsers.duckdb", _load_source("parser")).DuckDBParser


if not duckdb.__file__.endswith(".py"):
    DuckDBParser = load_interpreted_parser()  # type: ignore[misc]
