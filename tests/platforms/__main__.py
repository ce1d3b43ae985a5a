"""`make test-platforms`: runs the tests in this folder on other platforms, from x86-64 Debian."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

from tests.platforms import interpreters
from tests.platforms.interpreters import ROOT

TESTS = [
    "tests/platforms/test_main_job.py",
    "tests/platforms/test_round_trips.py",
    "tests/platforms/test_systems.py",
    "tests/release/test_stored.py",
    "tests/jit/test_loading.py",
]
PYTEST = ["-q", "-p", "no:cacheprovider"]


def plan_run(platform, folder):
    """The command and the environment variables for a platform. It installs what is missing."""
    if platform == "apple":
        return [sys.executable, "-m", "tests.platforms.apple"], interpreters.locate_caches(folder)
    prepare = interpreters.prepare_arm if platform == "arm" else interpreters.prepare_windows
    python, variables = prepare(folder)
    return [*python, "-m", "pytest"], variables


def main():
    platforms = ["windows", "apple", "arm"]
    parser = argparse.ArgumentParser(description=__doc__, epilog="The rest goes to pytest.")
    parser.add_argument("--only", choices=platforms, action="append")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "platforms")
    options, rest = parser.parse_known_args()
    tests = [] if any(word.startswith("tests/") for word in rest) else TESTS
    failed = []
    for platform in options.only or platforms:
        print(f"== {platform}", flush=True)
        started = time.monotonic()
        command, variables = plan_run(platform, options.folder.absolute() / platform)
        # Windows Python cannot start on every kind of Linux descriptor, but it can on pipes.
        with subprocess.Popen(
            [*command, *PYTEST, *tests, *rest],
            cwd=ROOT,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as child:
            while output := child.stdout.read1():
                os.write(sys.stdout.fileno(), output)
        failed += [platform] if child.returncode else []
        verdict = "FAILED" if child.returncode else "passed"
        print(f"== {platform} {verdict} in {time.monotonic() - started:.0f} s", flush=True)
    sys.exit(f"failed on: {', '.join(failed)}" if failed else 0)


main()
