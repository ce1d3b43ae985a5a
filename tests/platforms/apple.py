"""Runs pytest here, then compiles and links for Apple Silicon each kernel that the tests used.

Nothing is run for that CPU. LLVM is told what it would find on a Mac: a name and no features.
"""

import sys

import llvmlite.binding as llvm
import pytest

from tabular.jit import backend, kernel, u32, u64
from tabular.jit.build import Build
from tabular.jit.language import crc32c

# A kernel that calls anything else fails to link.
LIBSYSTEM = ["___chkstk_darwin", "_bzero", "_memcpy", "_memmove", "_memset", "_memset_pattern16"]


@kernel
def checksum(word):
    return crc32c(u32(0), u64(word))


def record_builds():
    builds, start = [], Build.__init__

    def record(self, *arguments):
        builds.append(arguments)
        start(self, *arguments)

    Build.__init__ = record
    return builds


def pose_as_a_mac():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.get_process_triple = lambda: "arm64-apple-darwin23.6.0"
    llvm.get_host_cpu_name = lambda: "apple-m1"
    llvm.get_host_cpu_features = llvm.FeatureMap
    for remembered in (backend._host_features, backend.host_description, backend._host_machine):
        remembered.cache_clear()


def link_object(code, name, linker, number):
    assert code[:8] == bytes.fromhex("cffaedfe0c000001"), f"{name} is not Mach-O for arm64"
    library = llvm.JITLibraryBuilder().add_object_img(code).export_symbol(f"_tabular_{name}")
    for symbol in LIBSYSTEM:
        library.import_symbol(symbol, 1 << 40)
    assert library.link(linker, f"apple{number}")[f"_tabular_{name}"]


def main():
    recorded = record_builds()
    if status := pytest.main(sys.argv[1:]):
        sys.exit(status)
    builds = list(recorded)
    # JITLink goes by each object's own format. A linker made for Darwin needs Apple's unwinder.
    linker = llvm.create_lljit_compiler(backend._host_machine(), use_jit_link=True)
    pose_as_a_mac()
    assert "crc32cx" in checksum.assembly(1)
    for number, (source, *rest) in enumerate(builds):
        build = Build(source, *rest)
        forms = {"draft": backend.draft_object_file, "host": backend.object_file}
        for form, generate in forms.items():
            link_object(build.compiled(form, generate)[1], source.name, linker, f"{number}{form}")
    print(f"{len(builds)} kernels compiled and linked for apple-m1, as drafts and optimised")


main()
