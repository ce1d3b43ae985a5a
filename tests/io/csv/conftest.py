import warnings

import pytest

import tabular as tb
from tabular.errors import TabularWarning
from tests.thresholds import set_thresholds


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
def shrink():
    """Makes chunks and samples tiny, so that a small file takes the paths of a large one."""

    def shrink(chunk_bytes=64, masks=True):
        set_thresholds(
            csv_split_bytes=chunk_bytes,
            csv_read_ahead_bytes=8,
            csv_least_simd_scan_bytes=0 if masks else 1 << 30,
            csv_least_simd_convert_bytes=0 if masks else 1 << 30,
            csv_sample_bytes=(4 * chunk_bytes, 4 * chunk_bytes),
            read_least_encoded_rows=16,
        )

    return shrink
