"""The separate environment in which TensorFlow runs; `make .venv-tensorflow/ready` builds it."""

import json
import os
import subprocess
from pathlib import Path

TENSORFLOW_PYTHON = Path(__file__).parents[2] / ".venv-tensorflow" / "bin" / "python"
QUIET = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}


def run_script(name, path):
    """Run one of `scripts/` on a file or folder, and return the JSON that it prints last."""
    command = [TENSORFLOW_PYTHON, Path(__file__).with_name("scripts") / name, path]
    done = subprocess.run(command, env=QUIET, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])
