"""NVIDIA's assembler, which checks PTX without a GPU."""

import subprocess
from pathlib import Path

import pytest


def assemble(ptx, folder, architecture="sm_75"):
    packages = pytest.importorskip("nvidia").__path__
    found = [tool for package in packages for tool in Path(package).glob("*/bin/ptxas")]
    if not found:
        pytest.skip("ptxas is not installed")
    (source := folder / "kernel.ptx").write_text(ptx.text)
    command = [found[0], f"-arch={architecture}", "-O0", source, "-o", folder / "kernel.cubin"]
    outcome = subprocess.run(command, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr
