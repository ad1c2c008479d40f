"""The short form of `python -m tests.soak`."""

import pytest

from tests.soak.faults import survive_faults
from tests.support.delay_proxy import delayed


@pytest.mark.timeout(240)
def test_promises_hold_through_kills_a_locked_database_and_a_full_disk(tmp_path):
    counts = survive_faults(tmp_path, kills=3, seed=1)

    assert counts["deadlines"]["triggered"] > 100
    assert counts["runs"]["interrupted"] > 0
    assert counts["accepted runs"] > 10
    assert all(counts["events"].values())


@pytest.mark.timeout(240)
def test_promises_hold_through_kills_with_the_database_and_the_worker_apart(tmp_path, empty_database):
    with delayed(empty_database("postgres"), 1) as database:
        counts = survive_faults(tmp_path, kills=2, seed=1, database=database)

    assert counts["deadlines"]["triggered"] > 20
    assert counts["steps witnessed"] > 20
    assert all(counts["events"].values())
