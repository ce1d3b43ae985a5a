"""LLVM itself: optimising a module, turning it into an object file or PTX, and loading it."""

from __future__ import annotations

import weakref
from functools import cache, lru_cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm

from tabular.jit.errors import KernelCompileError

_PTX_TRIPLE = "nvptx64-nvidia-cuda"
_library_numbers = count()
# A linker keeps 9 kB of each library that it has unloaded, so it is replaced after this many. It
# is freed with the last of them.
_LIBRARIES_OF_A_LINKER = 64
# The trackers of libraries that nothing uses, each with its linker.
_unused: list[tuple[Any, Any]] = []


@cache
def _host_features() -> Any:
    features = llvm.get_host_cpu_features()
    # On Apple Silicon and under emulators LLVM lists nothing, and compiles by the CPU's name.
    # All of those have the CRC instructions, which Arm has required since v8.1.
    if llvm.get_process_triple().startswith(("arm64", "aarch64")) and not any(features.values()):
        features["crc"] = True
    return features


def _has_jitlink() -> bool:
    """Whether kernels are loaded by JITLink, which maps all of an object file in one piece.

    Windows has only the older RuntimeDyld. That maps each section wherever there is room, so code
    can land gigabytes from its constants, and a 32-bit offset between them aborts the process.
    """
    return "windows" not in llvm.get_process_triple()


def host_has(feature: str) -> bool:
    """Whether this CPU has a feature, by LLVM's name for it."""
    return bool(_host_features().get(feature))


@cache
def host_description() -> str:
    """Everything about LLVM and this CPU on which machine code depends."""
    cpu = f"{llvm.get_process_triple()} {llvm.get_host_cpu_name()} {_host_features().flatten()}"
    return f"{llvm.llvm_version_info} {cpu}"


@cache
def _host_machine(level: int = 3) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # On Windows "jitdefault" is ELF in the large code model, where every address has 64 bits.
    reloc, codemodel = ("pic", "small") if _has_jitlink() else ("static", "jitdefault")
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=_host_features().flatten(),
        opt=level,
        reloc=reloc,
        codemodel=codemodel,
        jit=True,
    )


@cache
def _gpu_machine(architecture: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(_PTX_TRIPLE).create_target_machine(cpu=architecture, opt=3)


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    # ORC raises on a missing symbol, where MCJIT would crash.
    machine = _host_machine()
    return llvm.create_lljit_compiler(machine, use_jit_link=_has_jitlink(), suppress_errors=True)


def _parsed(text: str, machine: Any) -> Any:
    # The global context would keep every constant and type that it had ever seen.
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return module


def _optimised(text: str, machine: Any) -> Any:
    module = _parsed(text, machine)
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = True
    # It merges unlike steps into one vector, and on AVX-512 LLVM then loses a mask beside a shift.
    tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    manager = passes.getModulePassManager()
    manager.run(module, passes)
    # Its own `close` inherits an empty `_dispose`, and leaks 55 kB.
    llvm.newpassmanagers.NewPassManager._dispose(manager)
    manager.detach()
    return module


def object_file(text: str) -> bytes:
    """Machine code for this CPU."""
    return bytes(_host_machine().emit_object(_optimised(text, _host_machine())))


def draft_object_file(text: str) -> bytes:
    """The same, with no optimisation."""
    return bytes(_host_machine(0).emit_object(_parsed(text, _host_machine(0))))


def assembly(text: str, architecture: str | None = None) -> str:
    """Assembly for this CPU, or PTX for a GPU architecture such as `sm_75`."""
    machine = _gpu_machine(architecture) if architecture else _host_machine()
    return str(machine.emit_assembly(_optimised(text, machine)))


class Library:
    """An object file, linked into this process for as long as this object lives."""

    def __init__(self, code: bytes, symbol: str) -> None:
        # Libraries are collected on any thread, but only here is the lock on compiling held.
        while _unused:
            _unused[0][0].close()
            del _unused[0]
        number = next(_library_numbers)
        linker = _linker(number // _LIBRARIES_OF_A_LINKER)
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        try:
            tracker = library.export_symbol(symbol).link(linker, f"k{number}")
        except RuntimeError as error:
            raise KernelCompileError(f"cannot link {symbol}: {error}") from error
        #: The address of its function.
        self.address = int(tracker[symbol])
        weakref.finalize(self, _unused.append, (tracker, linker)).atexit = False
