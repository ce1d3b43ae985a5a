"""`@kernel`: specialising a function on its arguments, compiling it once, and calling it."""

from __future__ import annotations

import hashlib
import linecache
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

from tabular.jit import drafts
from tabular.jit.build import Build
from tabular.jit.compiled import MachineCode, Ptx
from tabular.jit.drafts import Draft
from tabular.jit.scalars import Array
from tabular.jit.signature import Fixed, Signature, split
from tabular.jit.source import KernelSource

if TYPE_CHECKING:
    from tabular.jit.emitter import Target

P = ParamSpec("P")
R = TypeVar("R")

#: Whether every access is bounds-checked.
CHECKED = os.environ.get("TABULAR_CHECKED", "0") not in ("", "0")

#: The most generated kernels to keep loaded, and the most signatures of any one kernel.
MOST_LOADED = 512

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


class BoundCall(NamedTuple):
    """A kernel with its arguments packed once, for compiled code to call; see `call_bound`."""

    code: MachineCode
    arguments: bytes
    #: What `arguments` point into.
    arrays: list[Array]
    #: If `code` is only a draft, that which knows when to replace it.
    draft: Draft | None


class Kernel(Generic[P, R]):
    """A function in the kernel language. It is compiled for each signature on first call."""

    def __init__(self, function: Callable[P, R], checked: bool = CHECKED) -> None:
        self.source = KernelSource(cast(FunctionType, function))
        self.__doc__ = function.__doc__
        self._checked = checked
        self._constants = [k for k, constant in enumerate(self.source.is_constant) if constant]
        self._arity = len(self.source.parameters)
        self._loaded: dict[Signature, MachineCode | Draft] = {}

    def __repr__(self) -> str:
        return f"<kernel {self.source.name}>"

    def __call__(self, *arguments: P.args, **named: P.kwargs) -> R:
        if _mode.plain_python:
            return cast(R, self.source.function(*arguments, **named))
        words: list[Any] = []
        arrays: list[Array] = []
        signature = self._signature(arguments, named, words, arrays)
        code = self._loaded.get(signature) or self._load(signature, drafts.suits(arrays))
        result: R = code.run(words, arrays)
        return result

    def bind(self, arguments: tuple[Any, ...], rows: int) -> BoundCall:
        """A call that is to see about so many rows in all. Its arguments may be registers."""
        words: list[Any] = []
        arrays: list[Array] = []
        signature = self._signature(arguments, {}, words, arrays)
        is_small = drafts.ENABLED and rows <= drafts.LARGEST_ARRAY
        loaded = self._loaded.get(signature) or self._load(signature, is_small)
        draft = loaded if isinstance(loaded, Draft) else None
        code = loaded.code_after(0, is_small) if isinstance(loaded, Draft) else loaded
        if arrays:
            code.check_writable(arrays)
        is_drafted = draft and not draft.is_replaced
        return BoundCall(code, code.pack(*words), arrays, draft if is_drafted else None)

    def prepare(self, *arguments: P.args, **named: P.kwargs) -> Callable[[list[Array]], R]:
        """This call, to be made again and again on other memory.

        It then takes just its arrays, in order. Each must be contiguous and have at least the bytes
        of the one that it replaces, whose type and length it is seen to have.
        """
        words: list[Any] = []
        arrays: list[Array] = []
        signature = self._signature(arguments, named, words, arrays)
        code = self._loaded.get(signature) or self._load(signature, drafts.suits(arrays))
        codes = code.interface.argument_codes
        places = list(enumerate(at for at, letter in enumerate(codes) if letter == "P"))

        def call(others: list[Array]) -> R:
            own = words.copy()
            for number, at in places:
                own[at] = id(others[number])
            result: R = code.run(own, others)
            return result

        return call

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
        build = self._build(self._signature(arguments, named, [], []), "ptx")
        with _compiling:
            return build.ptx(architecture)

    def assembly(self, *arguments: P.args, **named: P.kwargs) -> str:
        """The CPU assembly for arguments of these types, to read while tuning."""
        with _compiling:
            return self._build(self._signature(arguments, named, [], [])).assembly()

    def _signature(
        self, given: tuple[Any, ...], named: dict[str, Any], words: list[Any], arrays: list[Array]
    ) -> Signature:
        if named or len(given) != self._arity:
            given = self.source.bind(given, named)
        if not self._constants:
            return split(given, words, arrays)
        arguments = list(given)
        for position in self._constants:
            arguments[position] = Fixed(given[position])
        return split(arguments, words, arrays)

    def _load(self, signature: Signature, is_small: bool) -> MachineCode | Draft:
        with _compiling:
            if signature not in self._loaded:
                build = self._build(signature)
                if is_small and (draft := build.draft()):
                    code = build.loaded(draft)
                    optimise = partial(_optimise, weakref.ref(self), signature, build, code)
                    self._keep(signature, Draft(code, optimise))
                else:
                    self._keep(signature, build.optimised_code)
            return self._loaded[signature]

    def _keep(self, signature: Signature, code: MachineCode | Draft) -> None:
        # A kernel that takes generated kernels meets new signatures for ever.
        if signature not in self._loaded and len(self._loaded) >= MOST_LOADED:
            del self._loaded[next(iter(self._loaded))]
        self._loaded[signature] = code

    def _build(self, signature: Signature, target: Target = "cpu") -> Build:
        return Build(self.source, signature, target, self._checked)


def _optimise(
    owner: weakref.ref[Kernel[..., Any]], signature: Signature, build: Build, draft: MachineCode
) -> MachineCode:
    """A draft holds its kernel weakly, or both would wait for the cycle collector."""
    with _compiling:
        build.optimised_code.replaced = draft
        if kept := owner():
            kept._keep(signature, build.optimised_code)
        return build.optimised_code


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
    function.__source__ = text
    weakref.finalize(function, linecache.cache.pop, file, None)
    return Kernel(function)


def _as_numpy(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_as_numpy, value))
    if isinstance(value, np.ndarray):
        return value.reshape(-1)
    return np.asarray(value)[()] if isinstance(value, int | float) else value
