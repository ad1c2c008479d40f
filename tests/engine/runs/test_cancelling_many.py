"""Cancelling runs by several ids, or by filters."""

import pytest

from onbeat.core.errors import Invalid, NotFound
from tests.engine.support import begun, blocked, ended, release, status


def backlog(rig, count, tag):
    request = {**rig.node("shell", run="true"), "requires": "gpu", "tags": [tag]}
    return [run["id"] for run in rig.client.runs.start_many([request] * count)]


def test_a_backlog_is_cancelled_over_several_turns_and_other_runs_stay(rig):
    runs, doomed, others = rig.client.runs, backlog(rig, 600, "doomed"), backlog(rig, 2, "other")
    assert runs.cancel_many(tags=["doomed"], dry_run=True) == {"ids": doomed[::-1], "dryRun": True}
    assert runs.list(status="cancelled") == []
    assert runs.cancel_many(tags=["doomed"])["ids"] == doomed[::-1]
    assert [run["id"] for run in runs.list(status="queued")] == others[::-1]
    assert runs.cancel_many(tags=["doomed"])["ids"] == []


def test_ended_runs_are_passed_over_and_an_unknown_id_cancels_nothing(sqlite_rig):
    rig = sqlite_rig
    done, (waiting,) = rig.run("steps: [sleep: 0s]")["id"], backlog(rig, 1, "a")
    with pytest.raises(NotFound, match="run-zz"):
        rig.client.runs.cancel_many([waiting, "run-zz"])
    assert rig.client.runs.cancel_many([])["ids"] == []
    assert rig.client.runs.cancel_many([done, waiting.removeprefix("run-"), waiting])["ids"] == [waiting]
    assert (status(rig, done), status(rig, waiting)) == ("succeeded", "cancelled")


def test_repeating_it_spares_the_clean_up(sqlite_rig):
    rig = sqlite_rig
    run_id = rig.start(f"steps: [{{run: '{blocked('work')}'}}, {{if: always(), run: '{blocked('tidy')}'}}]")
    for step in ("work", "tidy"):
        begun(rig, step)
        assert rig.client.runs.cancel_many(status="running")["ids"] == [run_id]
    release(rig, "tidy")
    assert [step["status"] for step in ended(rig, run_id)["steps"]] == ["cancelled", "succeeded"]


@pytest.mark.parametrize(
    "chosen", [{}, {"ids": ["run-0"], "status": "queued"}, {"status": "failed"}, {"status": "queued", "workflow": ""}]
)
def test_an_unclear_choice_is_refused(sqlite_rig, chosen):
    with pytest.raises(Invalid):
        sqlite_rig.client.runs.cancel_many(**chosen)
