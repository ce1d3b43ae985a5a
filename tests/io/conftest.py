import pytest

from tabular.formats.storage import file
from tabular.jit import KernelFault


@pytest.fixture(autouse=True)
def no_kernel_faults(monkeypatch):
    """Fails a test in which a kernel left its arrays, even if a reader or the test caught that."""
    faults, construct = [], KernelFault.__init__

    def recording(fault, *given):
        construct(fault, *given)
        faults.append(str(fault))

    monkeypatch.setattr(KernelFault, "__init__", recording)
    yield
    assert not faults, faults[0]


@pytest.fixture
def aged_files(monkeypatch):
    """Nothing is remembered of a file that was written a moment ago, but for this."""
    monkeypatch.setattr(file, "_is_recent", lambda _: False)
