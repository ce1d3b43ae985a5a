"""The process that reads mutated files, under caps on memory and time.

Its arguments are a folder for the inputs, and runs of seeds such as `csv:0:100`.
It prints a line of JSON before each input and another after it.
"""

import faulthandler
import json
import resource
import signal
import sys
import traceback
from pathlib import Path

from tabular.formats import limits
from tests.fuzz import trial
from tests.fuzz.targets import TARGETS

MEMORY_BYTES = 3 << 30
# Enough for the first input of a format, which compiles its kernels.
CPU_SECONDS = 30
WALL_SECONDS = 300


def _impose_caps():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    # What a reader may take to be free, so that a size which passes its check is quick to fill.
    limits.free_memory = lambda: MEMORY_BYTES // 16
    faulthandler.enable()
    for alarm in (signal.SIGPROF, signal.SIGALRM):
        faulthandler.register(alarm, chain=True)


def _tell(**news):
    print(json.dumps(news), flush=True)


def _try(folder, name, seed):
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    signal.alarm(WALL_SECONDS)
    data, settings = trial.case(name, seed)
    path = folder / f"{name}-{seed}{TARGETS[name].suffix}"
    path.write_bytes(data)
    _tell(format=name, seed=seed, path=str(path), settings=settings)
    try:
        _tell(outcome="read" if trial.gives_frame(name, path, settings) else "refused")
        path.unlink()
    except Exception:
        _tell(outcome="failed", report=traceback.format_exc())


def main(folder, *runs):
    _impose_caps()
    for run in runs:
        name, first, stop = run.split(":")
        for seed in range(int(first), int(stop)):
            _try(Path(folder), name, seed)


if __name__ == "__main__":
    main(*sys.argv[1:])
