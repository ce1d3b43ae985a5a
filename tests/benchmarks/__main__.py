"""`make bench [SUITE=name] [ARGS=--help]`.

Each module in `suites` yields its `cases(settings)`, or has no peers and prints its own `report`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabular.devices.pool import thread_count
from tests.benchmarks import cold_cache
from tests.benchmarks.harness import Settings, run_suite, suite_module

MODULES = Path(__file__).with_name("suites").glob("*.py")
SUITES = sorted(path.stem.replace("_", "-") for path in MODULES)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, help="default: all")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of rows")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keys", type=int, default=100, help="the number of small groups")
    parser.add_argument("--skew", type=float, default=0.0, help="0 for uniform keys; try 3")
    parser.add_argument("--nulls", type=float, default=0.0, help="the share of null cells")
    parser.add_argument("--sorted", action="store_true", help="rows in the order of their keys")
    parser.add_argument("--long-strings", action="store_true", help="long text keys")
    parser.add_argument(
        "--origin",
        choices=["csv", "parquet", "arrow"],
        default="csv",
        help="the format that our frames are read from",
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", default="", help="a pattern for the names of cases")
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="for the data")
    parser.add_argument(
        "--cold", action="store_true", help="report what an empty kernel cache adds to each case"
    )
    options = vars(parser.parse_args())
    suite, cold = options.pop("suite"), options.pop("cold")
    if suite is None:
        # A process each, so that no suite inherits another's memory or compiled kernels.
        commands = ([sys.executable, "-m", __package__, name, *sys.argv[1:]] for name in SUITES)
        return max(subprocess.call(command) for command in commands)
    options["folder"].mkdir(parents=True, exist_ok=True)
    for variable in ("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "NUMEXPR_NUM_THREADS"):
        os.environ[variable] = str(thread_count())
    with tempfile.TemporaryDirectory() as empty:
        os.environ["TABULAR_CACHE_DIR"] = empty
        settings = Settings(**options)
        module, started = suite_module(suite), time.monotonic()
        if not hasattr(module, "cases"):
            module.report(settings)
        elif cold:
            cold_cache.report(suite, settings)
        else:
            run_suite(suite, module.cases(settings), settings)
        print(f"({suite} took {time.monotonic() - started:.0f} s)", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
