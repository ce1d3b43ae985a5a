from itertools import pairwise

import numpy as np
import pytest

from tabular_io.tensor_tables import arrays


@pytest.mark.parametrize("width", [1, 7, 8, 9, 16, 40])
@pytest.mark.parametrize("is_full", [False, True])
def test_cells_lose_only_their_trailing_nuls(monkeypatch, width, is_full):
    monkeypatch.setattr(arrays, "split_range", lambda *_: [(0, 1), (1, 70), (70, 100)])
    random = np.random.default_rng(width)
    cells = random.choice(np.array([0, 1, 255][is_full:], np.uint8), (200, width))
    if not is_full:
        cells[np.arange(width) >= random.integers(0, width + 1, (200, 1))] = 0
    array = cells.view(f"S{width}")[::2, 0]
    offsets, data = arrays.unpadded(array)
    assert [data[start:stop].tobytes() for start, stop in pairwise(offsets)] == array.tolist()
