"""A kernel's Python source: its syntax tree, the names it can see, and its fingerprint."""

from __future__ import annotations

import ast
import builtins
import hashlib
import linecache
import opcode
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tabular.caching import cached_property
from tabular.jit.errors import KernelCompileError

_LOAD_GLOBAL = opcode.opmap["LOAD_GLOBAL"]


class KernelSource:
    """The function under `@kernel`. One that is in no file carries its text as `__source__`."""

    def __init__(self, function: FunctionType) -> None:
        code = function.__code__
        self.function = function
        self.name = function.__name__
        self.file = code.co_filename
        self.parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        annotations = [str(function.__annotations__.get(name)) for name in self.parameters]
        self.is_constant = [text.startswith(("Const", "typing.Annotated")) for text in annotations]

    @cached_property
    def tree(self) -> ast.FunctionDef:
        lines = getattr(self.function, "__source__", "").splitlines(keepends=True)
        lines = lines or linecache.getlines(self.file, self.function.__globals__)
        tree = _parse_function(lines, self.function.__code__)
        if not isinstance(tree, ast.FunctionDef) or tree.name != self.name:
            raise KernelCompileError(f"cannot find the source of {self.name} in {self.file}")
        return tree

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        positional = self.parameters[: self.function.__code__.co_argcount]
        pairs = zip(reversed(positional), reversed(self.function.__defaults__ or ()), strict=False)
        return dict(pairs) | (self.function.__kwdefaults__ or {})

    def bind(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        """A call's arguments in the order of the parameters, with defaults filled in."""
        rest, given = self.parameters[len(arguments) :], {**self._defaults, **named}
        if len(arguments) > len(self.parameters) or not set(named) <= set(rest) <= set(given):
            raise KernelCompileError(f"{self.name} takes ({', '.join(self.parameters)})")
        return (*arguments, *(given[name] for name in rest))

    def resolve(self, name: str) -> Any:
        """The value of a name that is not a local variable."""
        code = self.function.__code__
        if name in code.co_freevars and self.function.__closure__:
            return self.function.__closure__[code.co_freevars.index(name)].cell_contents
        for scope in (self.function.__globals__, vars(builtins)):
            if name in scope and name not in code.co_varnames:
                return scope[name]
        raise KernelCompileError(f"{name!r} is not defined here")

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the code, its lines, and every kernel and constant that it uses.

        It is taken from the byte code, so that a cached kernel is found without parsing anything.
        """
        code = self.function.__code__
        parts = [self.file, code.co_firstlineno, code.co_linetable, code.co_code, code.co_consts]
        parts += [code.co_names, code.co_varnames, self.is_constant]
        used = [*self._used(), *self._defaults.values()]
        return hashlib.sha256(f"{parts}{[describe(value) for value in used]}".encode()).hexdigest()

    def _used(self) -> Iterator[Any]:
        code, scope = self.function.__code__, self.function.__globals__
        names = [*code.co_freevars, *(name for name in _global_names(code) if name in scope)]
        for value in map(self.resolve, names):
            if getattr(value, "source", None) is self:
                continue
            yield value
            if isinstance(value, ModuleType | type):
                members = vars(value)
                yield from (getattr(value, name) for name in code.co_names if name in members)


def _global_names(code: CodeType) -> dict[str, None]:
    """The globals that code reads. `co_names` alone would include the names of attributes."""
    operations, arguments = code.co_code[::2], code.co_code[1::2]
    names: dict[str, None] = {}
    at = -1
    while (at := operations.find(_LOAD_GLOBAL, at + 1)) >= 0:
        first = at
        while operations[first - 1] == opcode.EXTENDED_ARG:
            first -= 1
        names[code.co_names[int.from_bytes(arguments[first : at + 1]) >> 1]] = None
    return names


def describe(constant: Any) -> str:
    """Text that identifies a compile-time constant from one process to the next."""
    if isinstance(source := getattr(constant, "source", None), KernelSource):
        return source.fingerprint
    if isinstance(constant, np.ndarray):
        return f"{constant.dtype}:{hashlib.sha256(constant.tobytes()).hexdigest()}"
    if isinstance(constant, tuple):
        return f"{describe(type(constant))}({','.join(map(describe, constant))})"
    if isinstance(constant, type):
        tuple_layout = [getattr(constant, name, None) for name in ("_fields", "_field_defaults")]
        return f"{constant.__module__}.{constant.__qualname__}{tuple_layout}"
    if isinstance(constant, FunctionType | ModuleType):
        return constant.__name__
    return "field" if type(constant).__name__ == "_tuplegetter" else repr(constant)


def _parse_function(lines: list[str], code: CodeType) -> ast.stmt | None:
    """Just this function, at its own line numbers. Parsing whole files would take far longer."""
    first = code.co_firstlineno
    stop = max(last or line or first for line, last, _, _ in code.co_positions())
    if stop > len(lines):
        return None
    margin = lines[first - 1].removesuffix(lines[first - 1].lstrip())
    # Code that was optimised away has no position.
    while stop < len(lines) and (lines[stop].isspace() or lines[stop].startswith(f"{margin} ")):
        stop += 1
    above = "\n" * (first - 2) + "if True:\n" if margin else "\n" * (first - 1)
    try:
        found = ast.parse(above + "".join(lines[first - 1 : stop])).body[0]
    except (SyntaxError, IndexError):  # the file has changed since it was imported
        return None
    return found.body[0] if isinstance(found, ast.If) else found
