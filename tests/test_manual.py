"""The examples in the README and the docs run, and give what they show."""

import builtins
import shutil
import sys
from types import ModuleType

import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.registry import _registry as file_systems

import tabular as tb
from tabular.devices import registry
from tests.release.example_inputs import INPUTS
from tests.release.examples import ROOT, Reader, blocks_of, forget_plugins

PAGES = [
    page.relative_to(ROOT).as_posix()
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if any(blocks_of(page))
]


class Buckets(MemoryFileSystem):
    protocol = "bucket"  # so that nothing of s3fs is expected of it
    cachable = False

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.rpartition("://")[2])


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    """S3 is kept in memory, and "cuda" is the simulated card."""
    monkeypatch.setattr(Buckets, "store", {})
    monkeypatch.setattr(Buckets, "pseudo_dirs", [""])
    for protocol in ("s3", "bucket"):
        monkeypatch.setitem(file_systems, protocol, Buckets)
    monkeypatch.syspath_prepend(ROOT / "tests" / "devices" / "plugin")
    opened = registry._open
    monkeypatch.setattr(
        registry, "_open", lambda kind, number: opened(kind.replace("cuda", "simulated"), number)
    )
    monkeypatch.setattr(builtins, "_", None, raising=False)  # doctest leaves its last value there
    yield
    forget_plugins()


@pytest.mark.parametrize("page", PAGES)
def test_examples(page, tmp_path, monkeypatch, capfd, request):
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "my_package", module := ModuleType("my_package"))
    vars(module).update(INPUTS.get(page, dict)() or {}, tb=tb)
    if client := getattr(module, "client", None):
        request.addfinalizer(client.close)
    reader = Reader(ROOT / page, module, monkeypatch, capfd)
    for block in blocks_of(ROOT / page):
        reader.follow(block)
