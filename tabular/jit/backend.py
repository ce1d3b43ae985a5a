"""LLVM itself: optimising a module, turning it into an object file or PTX, and loading it."""

from __future__ import annotations

from functools import cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm

from tabular.jit.errors import KernelCompileError

_PTX_TRIPLE = "nvptx64-nvidia-cuda"
_library_numbers = count()
# LLVM unloads a library when its tracker is collected.
_loaded_libraries: list[Any] = []


@cache
def _host_features() -> Any:
    try:
        return llvm.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot ask on every platform; the CPU's name then decides
        return llvm.FeatureMap()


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
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=_host_features().flatten(),
        opt=level,
        reloc="pic",
        codemodel="small",
        jit=True,
    )


@cache
def _gpu_machine(architecture: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(_PTX_TRIPLE).create_target_machine(cpu=architecture, opt=3)


@cache
def _linker() -> Any:
    # ORC raises on a missing symbol, where MCJIT would crash.
    return llvm.create_lljit_compiler(_host_machine(), suppress_errors=True)


def _parsed(text: str, machine: Any) -> Any:
    module = llvm.parse_assembly(text)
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
    passes.getModulePassManager().run(module, passes)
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


def load(code: bytes, symbol: str) -> int:
    """Link an object file into this process and return the address of its function."""
    library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    try:
        tracker = library.export_symbol(symbol).link(_linker(), f"k{next(_library_numbers)}")
    except RuntimeError as error:
        raise KernelCompileError(f"cannot link {symbol}: {error}") from error
    _loaded_libraries.append(tracker)
    return int(tracker[symbol])
