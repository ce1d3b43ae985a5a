"""Loading machine code into a process whose address space is crowded, and unloading it."""

import subprocess
import sys

import pytest

# One free page lies 5 GiB from the next that the system would hand out, so a loader
# that maps a kernel's sections one by one puts them out of reach of a 32-bit offset.
SCATTERED = """
import ctypes, mmap, sys
from ctypes import c_size_t
import numpy as np
from tabular.jit import drafts, kernel_from_source

SOURCE = '''def pick(k, x):
    if k == 0: x += TABLE[k + 1]
    elif k == 1: x *= 1.25
    elif k == 2: x -= TABLE[k] * x
    elif k == 3: x /= 0.75
    elif k == 4: x = x * x + 2.5
    return x
'''

def check_new_kernel(offset):
    pick = kernel_from_source(SOURCE, {"TABLE": np.arange(8.0) + offset})
    assert [pick(k, 3.0) for k in range(6)] == [4 + offset, 3.75, -3 - 3 * offset, 4, 11.5, 3]

if sys.platform == "win32":
    system = ctypes.windll.kernel32
    system.VirtualAlloc.restype = c_size_t
    reserve = lambda size: system.VirtualAlloc(None, c_size_t(size), 0x2000, 1)
    release = lambda address, size: system.VirtualFree(c_size_t(address), c_size_t(0), 0x8000)
else:
    system, flags = ctypes.CDLL(None), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    system.mmap.restype = c_size_t
    reserve = lambda size: system.mmap(None, c_size_t(size), 0, flags, -1, c_size_t(0))
    release = lambda address, size: system.munmap(c_size_t(address), c_size_t(size))

check_new_kernel(0)
PAGE = mmap.ALLOCATIONGRANULARITY
for offset, drafts.ENABLED in enumerate([True, False], 1):
    hole = reserve(PAGE)
    for size in (1 << 28, 1 << 24, 1 << 20, PAGE):
        while abs((address := reserve(size)) - hole) < 5 << 30:
            pass
        release(address, size)
    release(hole, PAGE)
    check_new_kernel(offset)
"""


def test_a_kernel_loads_when_the_free_pages_are_gigabytes_apart():
    child = subprocess.run([sys.executable, "-c", SCATTERED], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr


UNLOADING = """
import gc, linecache, sys, threading, weakref
import numpy as np
from tabular.devices.steps import StepProgram, ThreadState, over_block
from tabular.jit import backend, kernel_from_source, kernels

if sys.argv[1] == "RuntimeDyld":
    backend._has_jitlink = lambda: False
    backend.host_description = lambda text=backend.host_description(): text + " large"
kernels.MOST_LOADED, backend._LIBRARIES_OF_A_LINKER = 2, 3

def program_that_stores(number):
    body = kernel_from_source(f"def body(start, stop, out):\\n    out[0] = {number}\\n", {})
    program, out = StepProgram(1), np.zeros(1, np.int64)
    program.add(over_block, program.record(1), body, (out,))
    return program, out

spin = kernel_from_source('''def spin(flags):
    atomic_add(flags, 0, 1)
    while not atomic_add(flags, 1, 0):
        pass
''', vars(sys.modules["tabular.jit.language"]))
thread = threading.Thread(target=spin, args=[flags := np.zeros(2, np.int64)], daemon=True)
thread.start()
while not flags[0]:
    thread.join(0.01)
spin._loaded.clear()

kept, out = program_that_stores(-1)
libraries = weakref.WeakSet()
for number in range(12):
    program, _ = program_that_stores(number)
    libraries.add(program.steps[0].call.code._library)
    gc.collect()
assert len(libraries) == 2
assert sum(type(x).__name__ == 'LLJIT' for x in gc.get_objects()) <= 3
assert sum(name.startswith("<kernel") for name in linecache.cache) < 6
assert ThreadState(kept).run() and out[0] == -1
flags[1] = 1
thread.join()
"""


@pytest.mark.parametrize("linker", ["default", "RuntimeDyld"])
def test_code_is_unloaded_once_nothing_can_run_it(linker):
    command = [sys.executable, "-c", UNLOADING, linker]
    child = subprocess.run(command, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
