"""The CUDA device over an imitation of CuPy, with each kernel's GPU form run on the CPU.

The LLVM text that would become PTX is compiled for the host instead. Only its reads of the thread's
position change: they become parameters, which a small driver counts through.
"""

import ctypes
import hashlib
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

from tabular.devices.cuda import CudaDevice
from tabular.jit import backend, kernels
from tests.devices import imitation

# Fewer than a launch asks for, so that threads take several turns even on a short input.
_MOST_BLOCKS = 2
_VERSION = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
_POSITION = ("tid", "ntid", "ctaid", "nctaid")
_BLOCK = ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_int32] * 3)
_DRIVER = """
define void @run_block(ptr %words, i32 %ntid, i32 %ctaid, i32 %nctaid) {{
entry:
{loads}
  br label %next
next:
  %left = phi i32 [%ntid, %entry], [%tid, %next]
  %tid = sub i32 %left, 1
  call void @{symbol}({arguments}, i32 %tid, i32 %ntid, i32 %ctaid, i32 %nctaid)
  %more = icmp sgt i32 %tid, 0
  br i1 %more, label %next, label %done
done:
  ret void
}}
"""


class SimulatedDevice(CudaDevice):
    kind = "simulated"
    #: Functions that are shown each new launch.
    observers = ()

    def __init__(self, number):
        super().__init__(imitation.library, number)

    def scipy(self, module):
        return imitation.scipy_module(module)

    def _load(self, launch):
        for observe in self.observers:
            observe(launch)
        return _loaded(launch.kernel, launch.signature)


@cache
def _loaded(kernel, signature):
    with kernels._compiling:
        interface, code = kernel._build(signature, "ptx").compiled(_VERSION, _for_the_host)
        library = backend.Library(code, "run_block")
    run_block = _BLOCK(library.address)
    run_block.library = library

    def function(grid, block, parameters):
        words, blocks = b"".join(map(_word, parameters)), min(grid[0], _MOST_BLOCKS)
        if blocks == 1:
            run_block(words, block[0], 0, 1)
            return
        with ThreadPoolExecutor(blocks) as threads:  # blocks race, so that atomics matter
            list(threads.map(lambda at: run_block(words, block[0], at, blocks), range(blocks)))

    return function, interface


def _word(parameter):
    if isinstance(parameter, np.generic):
        assert parameter.itemsize == 8
        return parameter.tobytes()
    if parameter is None:
        return bytes(8)
    assert parameter.data.ptr % parameter.dtype.itemsize == 0, "a GPU needs aligned arrays"
    return struct.pack("P", parameter.data.ptr)


def _for_the_host(text):
    head = re.search(r'define ptx_kernel void @("[^"]+")\((.*?)\)', text)
    symbol, parameters = head.groups()
    position = ", ".join(f"i32 %{name}" for name in _POSITION)
    text = text.replace(head[0], f"define internal void @{symbol}({parameters}, {position})")
    text, reads = re.subn(
        r'call i32 @"llvm.nvvm.read.ptx.sreg.(\w+).x"\(\)', r"add i32 0, %\1", text
    )
    assert reads, f"{symbol} has no grid loop, so every thread would do all the work"
    text = re.sub(r"declare .*llvm\.nvvm.*", "", text)
    kinds = [parameter.split()[0] for parameter in parameters.split(", ")]
    loads = "\n".join(
        f"  %at{k} = getelementptr i64, ptr %words, i64 {k}\n"
        f"  %word{k} = load {kind}, ptr %at{k}, align 1"
        for k, kind in enumerate(kinds)
    )
    arguments = ", ".join(f"{kind} %word{k}" for k, kind in enumerate(kinds))
    return backend.object_file(
        text + _DRIVER.format(symbol=symbol, loads=loads, arguments=arguments)
    )
