"""Loading machine code into a process whose address space is crowded."""

import subprocess
import sys

# The only free page near the earlier mappings lies 5 GiB from all other free pages, so a loader
# that maps a kernel's sections one by one puts them out of reach of a 32-bit offset.
SCATTERED = """
import mmap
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

def map_page():
    return mmap.mmap(-1, mmap.ALLOCATIONGRANULARITY)

def is_above(page, array):
    return np.frombuffer(page, np.uint8).ctypes.data > array.ctypes.data

check_new_kernel(0)
kept = []
for offset, drafts.ENABLED in enumerate([True, False], 1):
    hole, array = map_page(), np.empty(5 << 30, np.uint8)  # its pages are never touched
    while is_above(page := map_page(), array) == is_above(hole, array) and len(kept) < 30_000:
        kept.append(page)
    kept.append(array)
    hole.close()
    check_new_kernel(offset)
"""


def test_a_kernel_loads_when_the_free_pages_are_gigabytes_apart():
    child = subprocess.run([sys.executable, "-c", SCATTERED], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
