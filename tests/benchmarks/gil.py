"""Measures how much of a call's time may be spent holding the GIL."""

import time
from contextlib import ExitStack
from unittest import mock

from tabular.devices.pool import using_threads
from tabular.formats.file import File
from tabular.jit.compiled import MachineCode


def share_held(call):
    """The share of CPU time, on one thread, outside machine code and reads of files.

    It is an upper bound: NumPy, pyarrow and the system also do some of their work without the GIL.
    """
    free = 0.0

    def counted(function):
        def run(*arguments):
            nonlocal free
            started = time.thread_time()
            result = function(*arguments)
            free += time.thread_time() - started
            return result

        return run

    run_kernel = MachineCode.run

    def run_counted(code, *arguments):
        function, code._function = code._function, counted(code._function)
        try:
            return run_kernel(code, *arguments)
        finally:
            code._function = function

    with using_threads(1), ExitStack() as patches:
        patches.enter_context(mock.patch.object(MachineCode, "run", run_counted))
        patches.enter_context(mock.patch.object(File, "read_each", counted(File.read_each)))
        started = time.thread_time()
        call()
        return 1 - free / (time.thread_time() - started)
