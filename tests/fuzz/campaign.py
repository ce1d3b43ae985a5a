"""Runs seeds in a worker process, and starts another where one crashes or hangs."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple


class Result(NamedTuple):
    """`outcome` is "read", "refused" or "failed". Only the file of a failure is kept."""

    format: str
    seed: int
    path: str
    settings: dict
    checked: bool
    outcome: str
    report: str = ""

    def __str__(self):
        mode = "checked" if self.checked else "unchecked"
        return (
            f"{self.path} {self.outcome}, read with {self.settings}\n{self.report}\n"
            f"Again: python -m tests.fuzz {self.format} --seed {self.seed} --count 1 --mode {mode}"
        )


def run(seeds, checked, folder):
    """A `Result` for each seed. `seeds` maps the names of formats to ranges."""
    left = dict(seeds)
    while any(left.values()):
        for result in _run_worker(left, checked, folder):
            left[result.format] = left[result.format][1:]
            yield result


def _run_worker(seeds, checked, folder):
    runs = [f"{name}:{span.start}:{span.stop}" for name, span in seeds.items()]
    command = [sys.executable, "-m", "tests.fuzz.worker", str(Path(folder).resolve()), *runs]
    environment = os.environ | {"TABULAR_CHECKED": str(int(checked)), "TABULAR_THREADS": "2"}
    started = None
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        with subprocess.Popen(
            command,
            cwd=Path(__file__).parents[2],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=errors,
        ) as worker:
            for news in map(json.loads, worker.stdout):
                if started:
                    yield Result(**started, checked=checked, **news)
                started = None if started else news
        errors.seek(0)
        last_words = errors.read()[-6000:]
    if started:
        cause = signal.strsignal(-worker.returncode) if worker.returncode < 0 else "it exited"
        report = f"{last_words}\nThe process died: {cause}"
        yield Result(**started, checked=checked, outcome="failed", report=report)
    elif worker.returncode:
        raise RuntimeError(f"the worker failed between two inputs:\n{last_words}")
