"""Times `tabular` and its peers in turn, checks that they agree, and prints the ratios."""

import ctypes
import gc
import math
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module, metadata
from pathlib import Path

import pyarrow as pa

from tabular.devices import host_memory
from tabular.jit.build import Build
from tests.tensorflow.environment import TENSORFLOW_PYTHON

COLUMNS = ["case", "ours, ms", "fastest peer", "its ms", "ratio", "compile, s", "peak, MB"]
COLUMNS += ["other peers, ms"]
FAR_BEHIND = 1.6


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
    #: True if our side runs in other processes, whose memory this one cannot see.
    elsewhere: bool = field(default=False, kw_only=True)


def suite_module(name):
    return import_module(f"{__package__}.suites.{name.replace('-', '_')}")


def run_suite(name, cases, settings):
    print_header(name, *COLUMNS)
    ratios = []
    for case in cases:
        if re.search(settings.only, case.name):
            ratio = run_case(case, settings.repeats)
            ratios += [ratio] if case.counts else []
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\n{name}: geometric mean {mean:.2f}, lowest {min(ratios):.2f}")


def print_header(name, *columns):
    print(f"\n## {name}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def run_case(case, repeats):
    compiled_before = Build.seconds
    expected = timed(case.ours).result
    compile_seconds = Build.seconds - compiled_before
    first_runs = {}
    for who, peer in case.peers.items():
        run = timed(peer)
        first_runs[who] = run.seconds
        case.check(expected, run.result)
        del run
    del expected
    peak = ""
    if not case.elsewhere:
        peak = peak_megabytes(case.ours)
        case.ours()  # measuring the peak emptied the pool of blocks
    times = timed_in_turn(case, first_runs, repeats)
    medians = {who: statistics.median(runs or [first_runs[who]]) for who, runs in times.items()}
    ours = medians.pop("ours")
    fastest = min((who for who in medians if len(times[who]) == repeats), key=medians.get)
    best = medians.pop(fastest)
    others = ", ".join(f"{who} {milliseconds(seconds)}" for who, seconds in medians.items())
    figures = f"{best / ours:.2f}", f"{compile_seconds:.2f}", peak
    peer = f"{fastest} {version_of(fastest)}".strip(), milliseconds(best)
    print_row(case.name, milliseconds(ours), *peer, *figures, others)
    return best / ours


def timed_in_turn(case, first_runs, repeats):
    """Each side's seconds. A peer drops out once even its best run is far behind another's."""
    times = {who: [] for who in ("ours", *case.peers)}
    bests = dict(first_runs)
    for number in range(repeats):
        # A first run may be slow for once-only reasons, so it takes more to drop out after it.
        limit = (FAR_BEHIND if number else 2 * FAR_BEHIND) * min(bests.values())
        bests = {who: best for who, best in bests.items() if best <= limit}
        times["ours"].append(timed(case.ours).seconds)
        for who in bests:
            times[who].append(timed(case.peers[who]).seconds)
            bests[who] = min(bests[who], times[who][-1])
    return times


def milliseconds(seconds):
    if seconds < 0.001:
        return f"{1000 * seconds:.2g}"
    return f"{1000 * seconds:,.{1 if seconds < 0.1 else 0}f}"


@cache
def version_of(peer):
    """The version of the package that a peer's name starts with."""
    word = re.match(r"\w+", peer)[0].lower()
    package = {"pytorch": "torch", "tf": "tensorflow"}.get(word, word)
    homes = map(str, Path(TENSORFLOW_PYTHON).parents[1].glob("lib/*/site-packages"))
    for found in metadata.distributions(path=list(homes) if package == "tensorflow" else sys.path):
        if found.name.lower().partition("-")[0].partition("_")[0] == package:
            return found.version
    return ""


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
