"""Preflight check for `make test-gpu`: without it, every test would be skipped and so pass."""

import sys
from importlib import import_module


def main():
    try:
        for package in ("pytest", "hypothesis", "tabular"):
            import_module(package)
    except ImportError as error:
        return (
            f"test-gpu installs nothing, and {sys.executable} has no {error.name}. "
            "Name a Python that has the packages: make test-gpu PYTHON=/path/to/python"
        )
    from tabular.devices import get_device
    from tabular.errors import DeviceError

    try:
        print(f"test-gpu runs on {get_device('cuda')}, with {sys.executable}")
    except DeviceError as error:
        return f"test-gpu needs a GPU: {error}"
    return None


if __name__ == "__main__":
    sys.exit(main())
