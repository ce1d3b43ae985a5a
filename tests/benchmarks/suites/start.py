"""The whole `tabular sql` process beside a Polars script: group a CSV of 1,000 rows."""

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
QUERY = "select id1, sum(v1), avg(v3) from '{path}' group by id1 order by id1"


def cases(settings):
    rows = int(1000 / settings.scale)
    path = cached(settings, "start.csv", lambda path: groupby_table(settings, rows).write_csv(path))
    for package in (tabular, tabular_io):  # as installing does, and has done for the peer
        compileall.compile_dir(Path(package.__file__).parent, quiet=1)

    def run(*arguments, **environment):
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, env=os.environ | environment, text=True)

    def script(module):
        return run("-c", SCRIPT.format(module=module), path)

    def sql(**environment):
        query = QUERY.format(path=path)
        return run("-m", "tabular", "sql", "--format", "table", query, **environment)

    def sql_cold():
        with tempfile.TemporaryDirectory() as empty:
            return sql(TABULAR_CACHE_DIR=empty)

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

    peers = {"polars": lambda: script("polars")}
    yield Case("tabular sql", sql, peers, check, elsewhere=True)
    yield Case("tabular sql, cold cache", sql_cold, peers, check, counts=False, elsewhere=True)
    yield Case("script", lambda: script("tabular"), peers, check, counts=False, elsewhere=True)
