"""The short cuts of a command's start leave the process able to do all that it could."""

import subprocess
import sys

SCRIPT = """
import sys
from tabular.cli.process import import_for_good
import_for_good("tabular.query.api")
assert "importlib.metadata" not in sys.modules
import sqlglot.dialects.dialect
assert sqlglot.dialects.dialect.entry_points(group="console_scripts")
from importlib.metadata import version
print(version("sqlglot") == sqlglot.__version__)
"""


def test_package_metadata_is_imported_when_it_is_first_used():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "True\n"
