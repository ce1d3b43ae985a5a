import numpy as np

from tests.benchmarks.harness import Settings
from tests.benchmarks.suites import climate


def test_a_climatology_and_its_anomalies_equal_xarrays(tmp_path):
    climate.write_years(Settings(tmp_path, scale=0.01), True, folder := tmp_path / "years")
    theirs = climate.with_xarray(folder, uses_dask=False)
    assert theirs[0].shape == (12, 9, 18) and np.std(theirs[1].values) > 0.1
    climate.agree(climate.in_cells(folder), theirs)
    climate.agree(climate.in_rows(folder), theirs)
