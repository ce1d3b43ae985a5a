import shutil
from pathlib import Path

import pytest

from tabular.cli import tabular

SAMPLES = Path(__file__).parents[2] / "samples"


@pytest.fixture(autouse=True)
def among_the_samples(tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capfd):
    """Runs a command in this process, checks its exit code, and gives its output and errors."""

    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as ending:
            tabular.main(arguments, prog_name="tabular")
        printed = capfd.readouterr()
        assert ending.value.code == code, printed
        assert "Traceback" not in printed.err and "a fault in tabular" not in printed.err
        return printed

    return run
