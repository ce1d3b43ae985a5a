"""A whole process that groups a CSV of 1,000 rows and prints the result."""

import compileall
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tabular
import tabular_io
from tests.benchmarks.data import cached, groupby_table
from tests.benchmarks.harness import Case

SCRIPT = """
import sys, {module} as e
table = e.read_csv(sys.argv[1])
print(table.group_by("id1").agg(e.col("v1").sum(), e.col("v3").mean()).sort("id1"))
"""


def cases(settings):
    rows = int(1000 / settings.scale)
    path = cached(settings, "start.csv", lambda path: groupby_table(settings, rows).write_csv(path))
    for package in (tabular, tabular_io):  # as installing does, and has done for the peer
        compileall.compile_dir(Path(package.__file__).parent, quiet=1)

    def run(module, **environment):
        command = [sys.executable, "-c", SCRIPT.format(module=module), path]
        return subprocess.check_output(command, env=os.environ | environment, text=True)

    def run_cold():
        with tempfile.TemporaryDirectory() as empty:
            return run("tabular", TABULAR_CACHE_DIR=empty)

    def check(ours, theirs):
        first_rows = (
            [
                word
                for word in next(x for x in text.splitlines() if "id001" in x).split()
                if word.isalnum()
            ]
            for text in (ours, theirs)
        )
        assert next(first_rows)[:2] == next(first_rows)[:2]

    peers = {"polars": lambda: run("polars")}
    yield Case("warm cache", lambda: run("tabular"), peers, check, elsewhere=True)
    yield Case("cold cache", run_cold, peers, check, counts=False, elsewhere=True)
