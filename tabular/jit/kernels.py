"""`@kernel`: specialising a function on its arguments, compiling it once, and calling it."""

from __future__ import annotations

import hashlib
import linecache
import os
import threading
import time
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, cast

import numpy as np

from tabular.jit import cache
from tabular.jit.compiled import Interface, MachineCode, Ptx
from tabular.jit.scalars import Array
from tabular.jit.signature import Fixed, describe_signature, split
from tabular.jit.source import Source

if TYPE_CHECKING:
    from tabular.jit.emitter import Target

P = ParamSpec("P")
R = TypeVar("R")

#: Whether every access is bounds-checked.
CHECKED = os.environ.get("TABULAR_CHECKED", "0") not in ("", "0")

# LLVM is not thread-safe. Holding the lock across a fork keeps the child's LLVM whole.
_compiling = threading.RLock()


def _renew_lock() -> None:
    global _compiling
    _compiling = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _compiling.acquire(),
        after_in_parent=lambda: _compiling.release(),
        after_in_child=_renew_lock,
    )


class _Mode(threading.local):
    plain_python = False


_mode = _Mode()


class Kernel(Generic[P, R]):
    """A function in the kernel language. It is compiled for each signature on first call."""

    #: The time that this process has spent compiling, for benchmarks to report.
    compile_seconds = 0.0

    def __init__(self, function: Callable[P, R], checked: bool = CHECKED) -> None:
        self.source = Source(cast(FunctionType, function))
        self.__doc__ = function.__doc__
        self._checked = checked
        self._constants = [k for k, constant in enumerate(self.source.is_constant) if constant]
        self._loaded: dict[tuple[Any, ...], MachineCode] = {}

    def __repr__(self) -> str:
        return f"<kernel {self.source.name}>"

    def __call__(self, *arguments: P.args, **named: P.kwargs) -> R:
        if _mode.plain_python:
            return cast(R, self.source.function(*arguments, **named))
        words: list[Any] = []
        arrays: list[Array] = []
        signature = self._signature(arguments, named, words, arrays)
        code = self._loaded.get(signature) or self._load(signature)
        result: R = code.run(words, arrays)
        return result

    def as_python(self, *arguments: P.args, **named: P.kwargs) -> R:
        """Run this kernel, and those that it calls, as plain Python on NumPy scalars."""
        pairs = zip(self.source.bind(arguments, named), self.source.is_constant, strict=True)
        typed = [value if constant else _as_numpy(value) for value, constant in pairs]
        _mode.plain_python = True
        try:
            with np.errstate(all="ignore"):
                keywords = dict(zip(self.source.parameters, typed, strict=True))
                return cast(R, self.source.function(**keywords))
        finally:
            _mode.plain_python = False

    def ptx(self, architecture: str, /, *arguments: P.args, **named: P.kwargs) -> Ptx:
        """This kernel for a GPU such as `sm_75`, specialised on arguments of these types."""
        from tabular.jit import backend

        def generate(text: str) -> bytes:
            return backend.assembly(text, architecture).encode()

        signature = self._signature(arguments, named, [], [])
        with _compiling:
            interface, code = self._compile(signature, "ptx", architecture, generate)
        return Ptx(code.decode(), self._symbol, interface)

    def assembly(self, *arguments: P.args, **named: P.kwargs) -> str:
        """The CPU assembly for arguments of these types, to read while tuning."""
        from tabular.jit import backend, entry

        signature = self._signature(arguments, named, [], [])
        with _compiling:
            text, _ = entry.build_module(self.source, signature, self._symbol, "cpu", self._checked)
            return backend.assembly(text)

    @property
    def _symbol(self) -> str:
        return f"tabular_{self.source.name}"

    def _signature(
        self, given: tuple[Any, ...], named: dict[str, Any], words: list[Any], arrays: list[Array]
    ) -> tuple[Any, ...]:
        if named or len(given) != len(self.source.parameters):
            given = self.source.bind(given, named)
        arguments = list(given)
        for position in self._constants:
            arguments[position] = Fixed(given[position])
        return tuple(split(arguments, words, arrays))

    def _load(self, signature: tuple[Any, ...]) -> MachineCode:
        with _compiling:
            from tabular.jit import backend

            if signature not in self._loaded:
                interface, code = self._compile(signature, "cpu", "host", backend.object_file)
                address = backend.load(code, self._symbol)
                self._loaded[signature] = MachineCode(self.source.name, interface, address)
            return self._loaded[signature]

    def _compile(
        self,
        signature: tuple[Any, ...],
        target: Target,
        architecture: str,
        generate: Callable[[str], bytes],
    ) -> tuple[Interface, bytes]:
        from tabular.jit import backend

        setting = f"{architecture} {self._checked} {backend.host_description()}"
        name = cache.key(self.source.fingerprint, describe_signature(signature), setting)
        if found := cache.fetch(name):
            return found
        from tabular.jit import entry

        started = time.perf_counter()
        text, interface = entry.build_module(
            self.source, signature, self._symbol, target, self._checked
        )
        code = generate(text)
        Kernel.compile_seconds += time.perf_counter() - started
        cache.keep(name, interface, code)
        return interface, code


def kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """Compile a function to machine code that runs without the GIL.

    >>> @kernel
    ... def total(values: Array) -> float:
    ...     result = 0.0
    ...     for i in range(len(values)):
    ...         result += values[i]
    ...     return result
    >>> total(np.array([0.5, 2.0]))
    2.5
    """
    return Kernel(function)


def kernel_from_source(text: str, names: Mapping[str, Any]) -> Kernel[..., Any]:
    """The kernel that `text` defines, with `names` as its globals.

    `text` must come from the engine alone: users' names and values are arguments, never source.
    """
    file = f"<kernel {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    defined: dict[str, Any] = {}
    exec(compile(text, file, "exec"), dict(names), defined)
    (function,) = defined.values()
    return Kernel(function)


def _as_numpy(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_as_numpy, value))
    if isinstance(value, np.ndarray):
        return value.reshape(-1)
    return np.asarray(value)[()] if isinstance(value, int | float) else value
