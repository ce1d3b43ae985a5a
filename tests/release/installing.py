"""Installs the project as a user would, and runs its main job away from the checkout.

`python tests/release/installing.py PYTHON...` tries each interpreter with a wheel of the working
tree and with a git URL of the last commit, in new environments and with no extras.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PIP = ("-m", "pip", "--quiet", "--disable-pip-version-check")
QUERY = "select carrier, count(*) as n from '{}' where delay > 0 group by carrier order by carrier"
JOB = """
import csv, sys
from collections import Counter
from importlib.resources import files
import tabular as tb

assert tb.__file__.startswith(sys.prefix), tb.__file__
assert files("tabular").joinpath("py.typed").is_file()
for name in tb.__all__:
    getattr(tb, name)

with open("samples/flights.csv", newline="") as file:
    rows = list(csv.DictReader(file))
expected = sorted(Counter(row["carrier"] for row in rows if int(row["delay"] or 0) > 0).items())
late = tb.read("samples/flights.csv").filter(tb.col("delay") > 0)
assert late.group_by("carrier").len().sort("carrier").rows() == expected
print("carrier,n", *(f"{carrier},{count}" for carrier, count in expected), sep="\\n")
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{' '.join(done.args)}\n{done.stdout}{done.stderr}")
    return done.stdout


def check(python, source, folder):
    run(python, "-m", "venv", folder / "env")
    programs = folder / "env" / "bin"
    run(programs / "python", *PIP, "install", "--no-compile", source)
    shutil.copytree(ROOT / "samples", folder / "samples")
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "TABULAR"))}
    away = {"cwd": folder, "env": variables | {"TABULAR_CACHE_DIR": str(folder / "kernels")}}

    def tabular(*arguments):
        return run(programs / "tabular", *arguments, **away)

    expected = run(programs / "python", "-c", JOB, **away)
    tabular("convert", "samples/flights.csv", "flights.parquet", "--verify")
    for file in ("samples/flights.csv", "flights.parquet"):
        assert tabular("sql", QUERY.format(file)) == expected, file
    # Each of these needs another of the dependencies.
    for file in ("events.jsonl", "examples.tfrecord", "model.onnx", "weights.safetensors"):
        assert len(tabular("head", f"samples/{file}").splitlines()) > 1, file
    tabular("convert", "samples/examples.arrow", "examples.h5", "--verify", "--compression", "zstd")
    return run(programs / "python", "--version").strip()


def main(pythons):
    if missing := [python for python in pythons if not shutil.which(python)]:
        sys.exit(f"no {missing[0]}; name the interpreters with: make test-install PYTHONS='A B'")
    with tempfile.TemporaryDirectory() as wheels:
        run(sys.executable, *PIP, "wheel", "--no-deps", "--wheel-dir", wheels, ROOT)
        [wheel] = Path(wheels).glob("*.whl")
        for python in pythons:
            for source in (wheel, f"git+{ROOT.as_uri()}"):
                with tempfile.TemporaryDirectory() as folder:
                    version = check(python, source, Path(folder).resolve())
                print(f"passed: {version}, {getattr(source, 'name', source)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
