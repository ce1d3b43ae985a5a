"""Running a function in a forked child, under a cap on memory and time."""

import faulthandler
import os
import pickle
import select
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

import pytest

needs_linux = pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs /proc")

KILLED = "killed"


def resident_bytes(process="self"):
    """Without mapped files, such as the libraries that a child pages in again."""
    _, resident, of_files, *_ = Path(f"/proc/{process}/statm").read_text().split()
    return (int(resident) - int(of_files)) * os.sysconf("SC_PAGE_SIZE")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def in_child(function, seconds=120, memory=1 << 30):
    """What the function returns or raises, or `KILLED`. It may add `memory` to what it inherits."""
    ceiling, deadline = resident_bytes() + memory, time.monotonic() + seconds
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        faulthandler.register(signal.SIGUSR1, sys.__stderr__)
        _report(function, writing)
    os.close(writing)
    with open(reading, "rb") as pipe:
        try:
            while not select.select([pipe], [], [], 0.005)[0]:
                assert time.monotonic() < deadline, f"still running after {seconds} s"
                assert resident_bytes(child) < ceiling, f"took over {memory >> 20} MB"
            answer = pipe.read()
        except BaseException:
            os.kill(child, signal.SIGUSR1)  # it says where it is
            time.sleep(0.05)
            os.kill(child, signal.SIGKILL)
            raise
        finally:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == -signal.SIGKILL:
        return KILLED
    assert status == 0, f"the child ended with status {status}"
    return pickle.loads(answer)


def _report(function, descriptor):
    try:
        try:
            outcome = function()
        except BaseException as error:
            traceback.print_exc()
            outcome = error
        with open(descriptor, "wb") as pipe:
            pickle.dump(outcome, pipe)
        os._exit(0)
    finally:
        os._exit(1)
