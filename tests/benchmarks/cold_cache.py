"""Cold-start cost: what an empty kernel cache adds to each case of a suite.

A case runs once in a new process with an empty cache, and once in another that finds the cache as
the first left it. Kernels that the suite needs to load its tables are not counted.
"""

import multiprocessing
import os
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor

from tabular.jit.build import Build
from tests.benchmarks.harness import milliseconds, print_header, print_row, suite_module, timed


def report(suite, settings):
    names = [case.name for case in suite_module(suite).cases(settings)]
    print_header(suite, "case", "empty cache, ms", "warm cache, ms", "added, s", "compiling, s")
    added = {}
    for name in filter(re.compile(settings.only).search, names):
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TABULAR_CACHE_DIR"] = cache
            cold, compiling = _in_new_process(suite, name, settings)
            warm, _ = _in_new_process(suite, name, settings)
        added[name] = cold - warm
        times = milliseconds(cold), milliseconds(warm)
        print_row(name, *times, f"{added[name]:.2f}", f"{compiling:.2f}")
    if added:
        worst = max(added, key=added.get)
        print(f"\n{suite}: an empty cache adds at most {added[worst]:.2f} s, to {worst}")


def _in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_first_run, *arguments).result()


def _first_run(suite, name, settings):
    """The seconds that the case takes, and that it spends in the compiler."""
    cases = suite_module(suite).cases(settings)  # kept, since closing it may remove its files
    case = next(case for case in cases if case.name == name)
    before = Build.seconds
    return timed(case.ours).seconds, Build.seconds - before
