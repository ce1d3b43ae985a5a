import warnings

import pytest

import tabular as tb
from tabular.errors import TabularWarning
from tabular_io.csv import chunks, reader, survey, text_forms, walk


@pytest.fixture
def csv_file(tmp_path):
    """Writes text or bytes to a new file."""

    def write(content, suffix=".csv"):
        path = tmp_path / f"f{len(list(tmp_path.iterdir()))}{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(csv_file):
    """Reads some content eagerly, and checks that a scan gives the same."""

    def read(content, suffix=".csv", **settings):
        path = csv_file(content, suffix)
        eager = tb.read_csv(path, **settings)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", TabularWarning)
            lazy = tb.scan(path, format="csv", **settings).collect()
        assert lazy.schema == eager.schema
        assert repr(lazy.to_dict()) == repr(eager.to_dict())
        return eager

    return read


@pytest.fixture
def shrink(monkeypatch):
    """Makes chunks and samples tiny, so that a small file takes the paths of a large one."""

    def shrink(chunk_bytes=64, masks=True):
        monkeypatch.setattr(walk, "CHUNK_BYTES", chunk_bytes)
        monkeypatch.setattr(chunks, "OVERHANG", 8)
        monkeypatch.setattr(chunks, "LEAST_MASKED_BYTES", 0 if masks else 1 << 30)
        monkeypatch.setattr(survey, "LEAST_SWEPT_BYTES", 0 if masks else 1 << 30)
        monkeypatch.setattr(reader, "SAMPLE_BYTES", (4 * chunk_bytes, 4 * chunk_bytes))
        monkeypatch.setattr(text_forms, "LEAST_ROWS", 16)

    return shrink
