"""Prints pip constraints that pin what users install to its lower bound, for `make test-oldest`."""

import re
import tomllib
from pathlib import Path

# CuPy's bound can only be tried on a GPU.
EXTRAS = ("cluster", "models")
# The tests' S3 client must match fsspec, and pip would search for minutes to find that out.
MATCHING = ("s3fs==2025.3.0", "aiobotocore==2.22.0", "boto3==1.37.3")

if __name__ == "__main__":
    text = (Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8")
    project = tomllib.loads(text)["project"]
    extras = [each for name in EXTRAS for each in project["optional-dependencies"][name]]
    for requirement in [*project["dependencies"], *extras]:
        if not (found := re.match(r"([\w-]+)>=([\d.]+)", requirement)):
            raise SystemExit(f"{requirement} has no lower bound")
        print(f"{found[1]}=={found[2]}")
    print(*MATCHING, sep="\n")
