import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[2] / "samples"


@pytest.fixture(autouse=True)
def among_the_samples(tmp_path, monkeypatch):
    # Wine 8 lacks the system call behind the usual `copy2`.
    shutil.copytree(SAMPLES, tmp_path, copy_function=shutil.copyfile, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run():
    """Runs the command in a process of its own, and gives the bytes of its output."""

    def run(*arguments, given=b""):
        command = [sys.executable, "-m", "tabular", *arguments]
        child = subprocess.run(command, input=given, capture_output=True)
        assert child.returncode == 0, child.stderr
        return child.stdout

    return run
