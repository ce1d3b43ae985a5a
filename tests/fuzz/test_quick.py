"""A few fixed seeds for each format. `make fuzz` runs thousands of new ones."""

import pytest

from tests.fuzz import campaign
from tests.fuzz.targets import TARGETS

SEEDS = 15


@pytest.mark.parametrize("checked", [True, False], ids=["checked", "unchecked"])
def test_mutated_samples_give_a_frame_or_our_error(tmp_path, checked):
    seeds = range(SEEDS) if checked else range(SEEDS, 2 * SEEDS)
    results = list(campaign.run(dict.fromkeys(TARGETS, seeds), checked, tmp_path))
    failures = [str(result) for result in results if result.outcome == "failed"]
    assert not failures, "\n\n".join(failures)
    # Mutations that are all refused, or all harmless, would test little.
    assert len(results) == SEEDS * len(TARGETS)
    assert 0.25 < sum(result.outcome == "read" for result in results) / len(results) < 0.75
