"""The short form of `python -m tests.soak`."""

import pytest

from tests.soak.faults import survive_faults


@pytest.mark.timeout(240)
def test_promises_hold_through_kills_a_locked_database_and_a_full_disk(tmp_path):
    counts = survive_faults(tmp_path, kills=5, seed=1)

    assert counts["deadlines"]["triggered"] > 100
    assert counts["runs"]["interrupted"] > 0
    assert counts["accepted runs"] > 10
