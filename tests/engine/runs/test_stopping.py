"""Cancels and timeouts, and the clean-up steps that follow them."""

import pytest

from onbeat.core.errors import Conflict
from tests.engine.support import begun, blocked, ended, lines, status, statuses, step
from tests.support.processes import eventually, is_alive

WITH_CLEAN_UP = """
steps:
  - {id: work, sleep: 1h}
  - {id: next, run: "true"}
  - {id: on_failure, if: failure(), run: "true"}
  - {id: tidy, if: always(), run: "true"}
"""
DESCENDANT = "(sleep 3; touch late) & echo $! > child.new; mv child.new child.pid; wait"


@pytest.mark.parametrize("how", ["timeout", "cancel"])
def test_a_stopped_step_leaves_no_descendants(sqlite_rig, how):
    rig = sqlite_rig
    run_id = rig.start(f"steps: [{{run: '{DESCENDANT}', timeout: {'1s' if how == 'timeout' else '1h'}}}]")
    descendant = begun(rig, "child")
    if how == "cancel":
        rig.client.runs.cancel(run_id)

    run = ended(rig, run_id)
    assert run["error"].startswith("timed out after 1s" if how == "timeout" else "cancelled by ")
    assert not is_alive(descendant)
    assert not (rig.folder / "late").exists()


def test_a_step_that_ignores_term_keeps_its_group_until_it_is_killed(sqlite_rig):
    rig = sqlite_rig
    holder = rig.start(f"""
        concurrency: {{group: db}}
        steps:
          - run: trap 'touch termed' TERM; set +e; {blocked("stubborn")}
    """)
    waiter = rig.start("{concurrency: {group: db}, steps: [sleep: 1h]}")
    pid = begun(rig, "stubborn")
    rig.client.runs.cancel(holder)
    rig.until((rig.folder / "termed").exists)
    assert (status(rig, holder), status(rig, waiter)) == ("running", "queued")

    rig.until(lambda: status(rig, waiter) == "running")
    assert not is_alive(pid)
    assert status(rig, holder) == "cancelled"


def test_a_cancel_runs_the_steps_that_always_run(rig):
    run_id = rig.start(WITH_CLEAN_UP)
    rig.settle()
    rig.client.runs.cancel(run_id)

    run = ended(rig, run_id)
    assert run["status"] == "cancelled"
    assert statuses(run) == {"work": "cancelled", "next": "skipped", "on_failure": "skipped", "tidy": "succeeded"}
    assert rig.client.runs.cancel(run_id) == run


def test_a_run_timeout_is_a_failure_and_outlasts_a_restart(rig):
    run_id = rig.start("timeout: 10m" + WITH_CLEAN_UP)
    rig.settle()
    rig.restart(down="5m")
    rig.advance("1h")

    run = rig.client.runs.get(run_id)
    assert (run["status"], run["error"], run["finishedAt"][11:16]) == ("failed", "timed out after 10m", "00:10")
    assert statuses(run) == {"work": "failed", "next": "skipped", "on_failure": "succeeded", "tidy": "succeeded"}
    with pytest.raises(Conflict, match="already failed"):
        rig.client.runs.cancel(run_id)


@pytest.mark.parametrize("back", [False, True])
def test_setting_the_clock_does_not_move_a_timeout(sqlite_rig, back):
    rig = sqlite_rig
    run_id = rig.start(f"{{timeout: 10m, steps: [{{run: '{blocked('work')}', timeout: 1h}}]}}")
    pid = begun(rig, "work")
    rig.jump("1d", back=back)
    rig.advance("9m", settle=False)
    assert step(rig, run_id, "step1")["waitingFor"] is None
    assert is_alive(pid)

    rig.advance("1m", settle=False)
    assert ended(rig, run_id)["error"] == "timed out after 10m"


def test_a_run_that_never_began_runs_no_clean_up(sqlite_rig):
    run_id = sqlite_rig.start("nodes: {work: {run: touch ran}, tidy: {if: always(), run: touch ran}}")
    assert sqlite_rig.client.runs.cancel(run_id)["status"] == "cancelled"
    sqlite_rig.settle()
    assert not (sqlite_rig.folder / "ran").exists()


def test_a_second_cancel_stops_the_clean_up_and_begins_no_more(rig):
    run_id = rig.start(f"""
        steps:
          - {{id: work, sleep: 1h}}
          - {{id: stuck, if: always(), run: "{blocked("stuck")}"}}
          - {{id: later, if: always(), run: "true"}}
    """)
    rig.settle()
    rig.client.runs.cancel(run_id)
    pid = begun(rig, "stuck")
    rig.client.runs.cancel(run_id)

    assert statuses(ended(rig, run_id)) == {"work": "cancelled", "stuck": "cancelled", "later": "skipped"}
    assert not is_alive(pid)


@pytest.mark.parametrize("action", [f"run: '{blocked('stuck')}'", "sleep: 1d", "workflow: endless"])
def test_clean_up_that_is_under_way_gets_five_minutes_from_the_cancel(sqlite_rig, action):
    rig = sqlite_rig
    rig.publish("endless", "steps: [sleep: 1d]")
    run_id = rig.start(f"steps: [{{if: always(), {action}}}]")
    rig.advance("1h", settle=False)
    rig.client.runs.cancel(run_id)
    rig.advance("299s", settle=False)
    assert step(rig, run_id, "step1")["waitingFor"] != "its work to stop"
    assert status(rig, run_id) == "running"

    rig.advance("1s", settle=False)
    assert ended(rig, run_id)["status"] == "cancelled"


def test_clean_up_that_begins_after_a_cancel_has_a_default_timeout_unless_it_has_its_own(sqlite_rig, monkeypatch):
    monkeypatch.setattr("onbeat.engine.runs.step_settings.CLEANUP_TIMEOUT_MS", 100)
    rig = sqlite_rig
    run_id = rig.start("""
        steps:
          - sleep: 1h
          - {if: always(), run: sleep 60}
          - {if: always(), sleep: 1m}
          - {if: always(), sleep: 1m, timeout: 1h}
    """)
    rig.settle()
    rig.client.runs.cancel(run_id)
    rig.advance("2m")
    errors = [each["error"] for each in rig.client.runs.get(run_id)["steps"][1:]]
    assert errors == ["timed out after 100ms", "timed out after 100ms", None]


def test_a_cancel_wins_over_retries_and_items_still_to_come(rig):
    run_id = rig.start(f"""
        nodes:
          waiting: {{run: echo waiting >> ran; exit 1, retries: {{max: 3, delay: 1m}}}}
          busy:
            for_each: [1, 2, 3]
            max_parallel: 1
            retries: 3
            run: echo item >> ran; {blocked("busy")}
    """)
    begun(rig, "busy")
    rig.until(lambda: step(rig, run_id, "waiting")["waitingFor"])
    rig.client.runs.cancel(run_id)
    rig.advance("1h")

    assert statuses(rig.client.runs.get(run_id)) == {"waiting": "cancelled", "busy": "cancelled"}
    assert sorted(lines(rig, "ran")) == ["item", "waiting"]


@pytest.mark.parametrize(
    ("action", "outcome"),
    [
        ("run: exit 0", "succeeded"),
        ("run: exit 1", "cancelled"),
        ("sleep: 1h", "cancelled"),
        ("workflow: kid", "cancelled"),
    ],
)
def test_a_cancel_that_crosses_a_result_starts_nothing_further(sqlite_rig, action, outcome):
    rig = sqlite_rig
    rig.publish("kid", "steps: [sleep: 1h]")
    run_id = rig.start(f"steps: [{{{action}, retries: 2}}, run: touch ran]")
    rig.step()
    eventually(rig.system.loop.has_work)  # the result is in, but not yet stored
    rig.client.runs.cancel(run_id)

    run = ended(rig, run_id)
    assert (run["status"], list(statuses(run).values())) == ("cancelled", [outcome, "skipped"])
    assert len(rig.client.runs.list()) == 1


def test_a_cancel_reaches_a_step_that_another_engine_runs(rig, neighbour):
    run_id = rig.start(f"steps: [run: '{blocked('work')}']")
    pid = begun(rig, "work")
    neighbour(rig).client.runs.cancel(run_id)
    assert ended(rig, run_id)["status"] == "cancelled"
    assert not is_alive(pid)


def test_a_step_that_times_out_is_retried(sqlite_rig):
    rig = sqlite_rig
    run_id = rig.start("steps: [{run: sleep 60, timeout: 100ms, retries: 1}]")
    rig.advance("1m")
    first = step(rig, run_id, "step1")
    assert (first["attempts"], first["error"]) == (2, "timed out after 100ms")
