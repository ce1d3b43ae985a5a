"""Measures how much of a call's time is spent holding the GIL, by sampling with py-spy."""

import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tabular.devices.pool import using_threads

SAMPLES_A_SECOND = 200


def share_held(call, seconds=4):
    """On one thread, as the call runs again and again. NaN if py-spy may not attach.

    `seconds` must cover a whole call, or only its start is seen.
    """
    with tempfile.TemporaryDirectory() as folder, using_threads(1):
        samples = Path(folder, "samples")
        command = [Path(sys.executable).with_name("py-spy"), "record", "--pid", str(os.getpid())]
        command += ["--gil", "--format", "raw", "--output", samples]
        command += ["--duration", str(seconds), "--rate", str(SAMPLES_A_SECOND)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as spy:
            while spy.poll() is None:
                call()
        if spy.returncode:
            return math.nan
        held = sum(int(line.rpartition(" ")[2]) for line in samples.read_text().splitlines())
    return held / (seconds * SAMPLES_A_SECOND)
