"""The function catalog: declarations by name, whose modules are imported at first use."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from importlib import import_module
from itertools import chain
from typing import Any, Generic, TypeAlias, TypeVar

from tabular.errors import SchemaError, suggestion

D = TypeVar("D")

#: A function's names in SQL, or for each of them the options that it fixes; see `alias`.
SqlNames: TypeAlias = Collection[str] | Mapping[str, Mapping[str, Any]]
#: The families that have no names in SQL, and so are not imported in search of one.
_NOT_IN_SQL = ("bin", "image", "bins", "calendar", "seq", "series", "sketch", "stats")


def alias(*names: str, **options: Any) -> dict[str, Mapping[str, Any]]:
    """SQL names that fix some options: `alias("var_samp", ddof=1) | alias("var_pop", ddof=0)`."""
    return dict.fromkeys(names, options)


class Catalog(Generic[D]):
    """The declarations of one kind of function, which some modules of a package make.

    `modules` says which to try in turn for a name such as `"str.pad"`, by its prefix.
    """

    def __init__(self, kind: str, package: str, modules: Mapping[str, Iterable[str]]) -> None:
        self._kind, self._package, self._modules = kind, package, modules
        self._loaded: set[str] = set()
        self._declared: dict[str, D] = {}
        self._sql_names: dict[str, tuple[str, Mapping[str, Any]]] = {}

    def add(self, name: str, declaration: D, sql: SqlNames) -> None:
        if taken := {name} & self._declared.keys() or set(sql) & self._sql_names.keys():
            raise ValueError(f"the {self._kind} {min(taken)!r} is declared twice")
        self._declared[name] = declaration
        for word in sql:
            self._sql_names[word] = name, sql[word] if isinstance(sql, Mapping) else {}

    def get(self, name: str) -> D | None:
        for module in self._modules.get(name.rpartition(".")[0], ()):
            # Even for a known name, since another thread may be halfway through its module.
            self._load(module)
            if getattr(self._declared.get(name), "__module__", "").endswith(module):
                break
        return self._declared.get(name)

    def __getitem__(self, name: str) -> D:
        if (found := self.get(name)) is None:
            raise SchemaError(f"no {self._kind} {name!r}{suggestion(name, self._declared)}")
        return found

    def declarations(self) -> Mapping[str, D]:
        self._load(*chain(*self._modules.values()))
        return self._declared

    def sql_names(self) -> Collection[str]:
        self._load(*chain(*self._modules.values()))
        return self._sql_names.keys()

    def find_sql(self, word: str) -> tuple[str, Mapping[str, Any]] | None:
        """The name and the options that a word of SQL stands for, with few imports."""
        for module in chain(*(x for k, x in self._modules.items() if k not in _NOT_IN_SQL)):
            if word not in self._sql_names:
                self._load(module)
        return self._sql_names.get(word)

    def _load(self, *modules: str) -> None:
        for module in modules:
            if module not in self._loaded:
                import_module(f"{self._package}.{module}")
                self._loaded.add(module)
