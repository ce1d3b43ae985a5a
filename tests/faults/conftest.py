import pytest

from tests.io.conftest import aged_files, no_kernel_faults  # noqa: F401


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
