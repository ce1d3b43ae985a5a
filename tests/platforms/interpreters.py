"""Installs conda-forge's Python for Arm and for Windows, with PyPI's wheels and an emulator."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
VERSION = "3.12"


def prepare_arm(folder):
    """The command and the variables that start Linux's aarch64 Python under qemu."""
    install_program("qemu-aarch64-static", "qemu-user-static")
    home = install_python(folder, "linux-aarch64", "sysroot_linux-aarch64>=2.28", "libstdcxx")
    tags = [f"manylinux{version}_aarch64" for version in ("_2_28", "_2_27", "_2_26", "2014")]
    packages = install_wheels(folder, tags)
    # Python takes this script for `sys.executable`, so that its children are emulated too.
    launcher = home / "bin" / "emulated-python"
    launcher.write_text(
        f'#!/bin/sh\nexec qemu-aarch64-static -0 "$0" "$(dirname "$0")/python{VERSION}" "$@"\n'
    )
    launcher.chmod(0o755)
    return [launcher], {
        "QEMU_LD_PREFIX": str(home / "aarch64-conda-linux-gnu" / "sysroot"),
        "QEMU_CPU": "neoverse-n1",
        "PYTHONPATH": ":".join(map(str, [ROOT, ROOT / "io", packages])),
        **locate_caches(str(folder)),
    }


def prepare_windows(folder):
    """The command and the variables that start Windows' x86-64 Python under Wine."""
    install_program("wine", "wine", "wine64")
    home = install_python(folder, "win-64")
    # pip reads requirements' conditions as this system's, so it misses pytest's colorama.
    packages = install_wheels(folder, ["win_amd64"], "colorama")
    variables = {
        "WINEPREFIX": str(folder / "prefix"),
        "WINEDEBUG": "-all",
        # Microsoft's own C runtime decides how files are opened. Wine's WMI crashes `platform`.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,wbemprox,winedbg.exe=",
        "WINEPATH": f"Z:{home / 'Library' / 'bin'}",
        "LC_ALL": "C.UTF-8",
        "PYTHONPATH": ";".join(f"Z:{path}" for path in [ROOT, ROOT / "io", packages]),
        **locate_caches(f"Z:{folder}"),
    }
    if not (folder / "prefix").exists():
        subprocess.run(["wine", "winecfg", "-v", "win10"], env=os.environ | variables, check=True)
    return ["wine", home / "python.exe"], variables


def locate_caches(folder):
    """Compiling, to byte code or to machine code, takes most of the time under emulation."""
    return {
        "TABULAR_CACHE_DIR": f"{folder}/kernels",
        "PYTHONPYCACHEPREFIX": f"{folder}/bytecode",
        "PYTHONDONTWRITEBYTECODE": "",
    }


def install_program(program, *packages):
    if not shutil.which(program):
        apt = ["sudo", "apt-get"] if os.geteuid() else ["apt-get"]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "-y", "--no-install-recommends", *packages], check=True)


def install_python(folder, platform, *others):
    if not shutil.which("micromamba"):
        sys.exit("micromamba must be on the PATH: it installs other platforms' Python")
    create = ["micromamba", "create", "-y", "-q", "--no-pyc", "-c", "conda-forge"]
    wanted = ["--platform", platform, f"python={VERSION}", *others]
    return install_once(folder / "python", [*create, "-p"], wanted)


def install_wheels(folder, tags, *others):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    wanted = [f"--python-version={VERSION}", *(f"--platform={tag}" for tag in tags)]
    wanted += [*project["dependencies"], "hypothesis", "pytest", *others]
    command = [*pip, "--no-compile", "--only-binary=:all:", "--target"]
    return install_once(folder / "packages", command, wanted)


def install_once(target, command, wanted):
    """Fill the folder anew, unless it was last filled with just what is wanted."""
    record = target.with_suffix(".txt")
    if not (target.exists() and record.exists() and record.read_text() == "\n".join(wanted)):
        record.unlink(missing_ok=True)
        shutil.rmtree(target, ignore_errors=True)
        # conda would look for the other platform's C library on this one.
        variables = os.environ | {"CONDA_OVERRIDE_GLIBC": "2.28"}
        subprocess.run([*command, target, *wanted], env=variables, check=True)
        record.write_text("\n".join(wanted))
    return target
