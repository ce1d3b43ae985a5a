"""SQL works when sqlglot's parser is compiled, and so takes no subclass."""

import subprocess
import sys

SCRIPT = """
import sqlglot
from sqlglot.parsers import duckdb

def refuse(*arguments):
    raise TypeError("interpreted classes cannot inherit from compiled")

sqlglot.Parser.__init_subclass__ = refuse
duckdb.__file__ = "duckdb.so"

import tabular as tb

print(tb.sql("select 1 + 2").collect().item(), sqlglot.transpile("select 1", read="duckdb")[0])
"""


def test_a_compiled_parser():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "3 SELECT 1\n"
