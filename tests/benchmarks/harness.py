"""Times `tabular` and its peers in turn, checks that they agree, and prints the ratios."""

import ctypes
import gc
import math
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from tabular.devices import host_memory
from tabular.jit import Kernel


@dataclass(frozen=True)
class Settings:
    """What varies from run to run. A suite uses those that apply to it."""

    folder: Path
    scale: float = 1.0
    seed: int = 0
    keys: int = 100
    skew: float = 0.0
    nulls: float = 0.0
    sorted: bool = False
    long_strings: bool = False
    origin: str = "csv"
    repeats: int = 5
    only: str = ""


@dataclass(frozen=True)
class Timed:
    """The result of a peer that runs in another process, and so times itself."""

    seconds: float
    result: object


@dataclass(frozen=True)
class Case:
    """One piece of work. `check(ours, theirs)` raises unless two results agree."""

    name: str
    ours: Callable[[], object]
    peers: dict[str, Callable[[], object]]
    check: Callable[[object, object], None]
    #: False for a figure that is reported but is no part of the suite's mean.
    counts: bool = field(default=True, kw_only=True)


def run_suite(name, cases, settings):
    print(f"\n## {name}\n")
    print(
        "| case | ours, s | peers, s | ratio | compile, s | peak, MB |\n|---|---|---|---|---|---|"
    )
    ratios = []
    for case in cases:
        if re.search(settings.only, case.name):
            ratio = run_case(case, settings.repeats)
            ratios += [ratio] if case.counts else []
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\n{name}: geometric mean {mean:.2f}, lowest {min(ratios):.2f}")


def run_case(case, repeats):
    compiled_before = Kernel.compile_seconds
    case.ours()
    compile_seconds = Kernel.compile_seconds - compiled_before
    peak = peak_megabytes(case.ours)
    expected = timed(case.ours).result
    for peer in case.peers.values():
        case.check(expected, timed(peer).result)
    del expected
    calls = {"ours": case.ours, **case.peers}
    rounds = [{who: timed(call).seconds for who, call in calls.items()} for _ in range(repeats)]
    medians = {who: statistics.median(times[who] for times in rounds) for who in calls}
    ours = medians.pop("ours")
    ratio = min(medians.values()) / ours
    peers = ", ".join(f"{who} {seconds:.3g}" for who, seconds in medians.items())
    row = [case.name, f"{ours:.3g}", peers, f"{ratio:.2f}", f"{compile_seconds:.2f}", peak]
    print(f"| {' | '.join(row)} |", flush=True)
    return ratio


def timed(call):
    gc.collect()
    started = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - started
    return result if isinstance(result, Timed) else Timed(seconds, result)


def peak_megabytes(call):
    """How far the call raises resident memory, its result included. Only Linux can tell."""
    marks = Path("/proc/self/clear_refs")
    if not marks.exists():
        return "?"
    # Memory that an allocator holds idle would be reused, or given back, and so hide the rise.
    gc.collect()
    host_memory.release()
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    before = math.inf
    while before - (before := status_kilobytes("VmRSS")) > 1024:
        time.sleep(0.3)
    marks.write_text("5")
    call()
    return f"{max(status_kilobytes('VmHWM') - before, 0) / 1024:.0f}"


def status_kilobytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])
