"""The code of one kernel for one signature: from the cache, or else from LLVM.

LLVM and the front end are imported late, since a cached kernel needs little of either.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from tabular.caching import cached_property
from tabular.jit import cache
from tabular.jit.compiled import Interface, MachineCode, Ptx
from tabular.jit.signature import Signature, describe_signature
from tabular.jit.source import KernelSource

if TYPE_CHECKING:
    from tabular.jit.emitter import Target

Code: TypeAlias = tuple[Interface, bytes]


class Build:
    """LLVM is not thread-safe, so the caller holds the lock on compiling."""

    #: The time that this process has spent compiling, for benchmarks to report.
    seconds = 0.0

    def __init__(
        self, source: KernelSource, signature: Signature, target: Target, checked: bool
    ) -> None:
        self._source, self._signature = source, signature
        self._target, self._checked = target, checked
        self._symbol = f"tabular_{source.name}"

    def optimised(self) -> Code:
        from tabular.jit import backend

        return self.compiled("host", backend.object_file)

    def draft(self) -> Code | None:
        """Unoptimised code, unless there is better already or its results could differ."""
        from tabular.jit import backend

        if cache.has(self._entry("host")):
            return None
        if found := cache.fetch(self._entry("draft")):
            return found
        # The optimiser chooses the order of such a sum, and so its last digits.
        may_reorder = " reassoc " in self._module[0]
        return None if may_reorder else self.compiled("draft", backend.draft_object_file)

    def loaded(self, code: Code) -> MachineCode:
        from tabular.jit import backend

        return MachineCode(self._source.name, code[0], backend.Library(code[1], self._symbol))

    @cached_property
    def optimised_code(self) -> MachineCode:
        """Loaded once, so that threads which replace one draft all keep the same code alive."""
        return self.loaded(self.optimised())

    def ptx(self, architecture: str) -> Ptx:
        interface, code = self.compiled(
            architecture, lambda _: self.assembly(architecture).encode()
        )
        return Ptx(code.decode(), self._symbol, interface)

    def assembly(self, architecture: str | None = None) -> str:
        from tabular.jit import backend

        return backend.assembly(self._module[0], architecture)

    def compiled(self, form: str, generate: Callable[[str], bytes]) -> Code:
        """What `generate` makes of the LLVM text. It is cached under the name of its `form`."""
        if found := cache.fetch(self._entry(form)):
            return found
        text, interface = self._module
        started = time.perf_counter()
        code = generate(text)
        Build.seconds += time.perf_counter() - started
        cache.keep(self._entry(form), interface, code)
        return interface, code

    def _entry(self, form: str) -> str:
        return f"{self._key}.{form}"

    @cached_property
    def _key(self) -> str:
        from tabular.jit import backend

        setting = f"{self._target} {self._checked} {backend.host_description()}"
        return cache.key(self._source.fingerprint, describe_signature(self._signature), setting)

    @cached_property
    def _module(self) -> tuple[str, Interface]:
        from tabular.jit.entry import build_module

        started = time.perf_counter()
        module = build_module(
            self._source, self._signature, self._symbol, self._target, self._checked
        )
        Build.seconds += time.perf_counter() - started
        return module
