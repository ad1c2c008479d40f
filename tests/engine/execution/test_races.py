"""Workers claim and report without the writer's lock. Here that crosses what a writer does, in each order."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from onbeat.core.errors import Unavailable
from onbeat.storage.tables import reports
from tests.engine.support import blocked, lines, pid_of, release, status, step
from tests.support.commits import LOST, UNCONFIRMED
from tests.support.machines import finish_steps
from tests.support.processes import eventually, is_alive

NOTE = "steps: [run: echo $ONBEAT_RUN_ID >> ran]"
ENDLESS = f"steps: [run: '{blocked('endless')}']"
RETRIED = f"""
    steps:
      - retries: {{max: 1, delay: 1s}}
        run: echo $ONBEAT_ATTEMPT | tee -a ran; if [ $ONBEAT_ATTEMPT = 2 ]; then {blocked("second")}; fi
"""
# On SQLite no two transactions overlap.
with_row_locks = pytest.mark.parametrize("machines", ["postgres", "mysql"], indirect=True)


def executing(rig):
    return {attempt.run_id for attempt in rig.system.loop.worker.executing}


def test_a_step_that_is_cancelled_before_its_claim_never_begins(machines):
    server, worker = machines.server, machines.add()
    run_id = server.start(NOTE)
    assert server.client.runs.cancel(run_id)["status"] == "cancelled"
    worker.step()
    assert not executing(worker)


def test_a_cancel_finds_a_claim_that_has_not_been_reported_and_waits_for_its_process(machines):
    server, worker = machines.server, machines.add()
    run_id = server.start(f"steps: [run: '{blocked('endless')}', {{if: always(), run: echo tidied >> ran}}]")
    worker.step()
    pid = eventually(lambda: pid_of(server.folder, "endless"))
    assert server.client.runs.cancel(run_id)["status"] == "running"
    assert machines.ended(run_id)["status"] == "cancelled"
    assert not is_alive(pid)
    assert lines(server, "ran") == ["tidied"]


@with_row_locks
def test_a_claim_passes_over_a_step_whose_cancel_is_committing(machines, commits):
    server, worker = machines.server, machines.add()
    cancelled, other = server.start(NOTE), server.start(NOTE)
    commits.meanwhile = worker.step
    assert server.client.runs.cancel(cancelled)["status"] == "cancelled"
    assert executing(worker) == {other}
    machines.ended(other)
    assert lines(server, "ran") == [other]


@with_row_locks
def test_a_cancel_waits_for_a_claim_that_is_committing(machines, commits):
    server, worker = machines.server, machines.add()
    run_id, cancels = server.start(ENDLESS), []
    with ThreadPoolExecutor(1) as thread:

        def cancel():
            cancels.append(thread.submit(server.client.runs.cancel, run_id))
            time.sleep(0.1)  # a slower cancel only makes the case easier

        commits.meanwhile = cancel
        worker.step()
    assert cancels[0].result()["status"] == "running"
    assert machines.ended(run_id)["status"] == "cancelled"
    assert not executing(worker)


@with_row_locks
def test_two_claims_at_once_take_different_steps(machines, commits):
    first, second = machines.add(slots=1), machines.add(slots=3)
    started = [machines.server.start(NOTE) for _ in range(3)]
    commits.meanwhile = second.step
    first.step()
    assert not executing(first) & executing(second)
    assert len(executing(first)) == 1
    assert [machines.ended(run_id)["status"] for run_id in started] == ["succeeded"] * 3
    assert sorted(lines(first, "ran")) == sorted(started)


def test_a_runs_timeout_stops_a_step_whose_claim_has_not_been_reported(machines):
    server, worker = machines.server, machines.add()
    run_id = server.start(f"{{timeout: 1s, steps: [run: exit 0, run: '{blocked('endless')}']}}")
    machines.until(lambda: step(server, run_id, "step1")["status"] == "succeeded", worker, server)
    worker.step()
    pid = eventually(lambda: pid_of(server.folder, "endless"))
    server.advance("1s")
    assert status(server, run_id) == "running"
    assert machines.ended(run_id)["error"] == "timed out after 1s"
    assert not is_alive(pid)


def test_the_end_of_a_lease_keeps_what_was_reported_and_takes_back_what_was_only_claimed(machines):
    server, worker = machines.server, machines.add()
    reported = server.start(NOTE)
    worker.step()
    finish_steps(worker)
    claimed = server.start(ENDLESS)
    worker.step()
    pid = eventually(lambda: pid_of(server.folder, "endless"))
    machines.end_lease(worker)

    assert status(server, reported) == "succeeded"
    taken_back = server.client.runs.get(claimed)
    assert taken_back["error"].startswith("interrupted: its worker stopped answering")
    machines.until(lambda: not executing(worker))
    server.step()
    assert not is_alive(pid)
    assert server.client.runs.get(claimed) == taken_back


def test_a_worker_whose_lease_has_ended_claims_nothing_until_it_has_a_new_one(machines):
    server, worker = machines.server, machines.add()
    machines.fall_silent(worker)
    worker.step()
    machines.take_expired_leases()
    run_id = server.start(NOTE)
    worker.step()
    assert not executing(worker)
    machines.clock.advance(1000)
    assert machines.ended(run_id)["status"] == "succeeded"


@pytest.mark.parametrize("machines", ["postgres"], indirect=True)  # elsewhere, the lease's end waits for the claim
def test_a_claim_that_commits_after_its_lease_has_ended_is_taken_back_too(machines, commits):
    server, worker = machines.server, machines.add()
    run_id = server.start(ENDLESS)
    commits.meanwhile = lambda: machines.end_lease(worker)
    worker.step()
    assert executing(worker) == {run_id}
    machines.take_expired_leases()
    assert server.client.runs.get(run_id)["error"].startswith("interrupted: its worker stopped answering")


@pytest.mark.parametrize("successor", ["another worker", "the same worker"])
def test_a_late_report_changes_nothing_of_the_next_attempt(machines, successor):
    server, late = machines.server, machines.add()
    run_id = server.start(RETRIED)
    late.step()
    finish_steps(late)
    machines.end_lease(late)
    server.advance("1s")
    if successor == "another worker":
        machines.add()
        server.step()
    late.step()
    server.step()
    assert status(server, run_id) == "running"
    release(server, "second")

    run = machines.ended(run_id)
    assert (run["output"]["json"], run["steps"][0]["attempts"]) == (2, 2)
    assert server.log(run_id) == "2\n"
    assert lines(server, "ran") == ["1", "2"]


def test_a_report_that_is_repeated_says_nothing_about_the_same_workers_next_attempt(machines, commits):
    server, worker = machines.server, machines.add()
    script = f"if [ $ONBEAT_ATTEMPT = 1 ]; then exit 1; fi; {blocked('second')}"
    run_id = server.start(f"steps: [{{retries: {{max: 1, delay: 1s}}, run: '{script}'}}]")
    worker.step()
    finish_steps(worker)
    for _ in range(2):  # the second claims the next attempt
        commits.fate = UNCONFIRMED
        with pytest.raises(Unavailable):
            worker.step()
        server.advance("1s")
    machines.until(lambda: pid_of(server.folder, "second"))
    release(server, "second")
    assert machines.ended(run_id)["status"] == "succeeded"


@pytest.mark.parametrize("fate", [LOST, UNCONFIRMED])
def test_when_every_other_exchange_fails_each_step_still_runs_and_logs_once(machines, commits, fate):
    server, worker = machines.server, machines.add(slots=1)
    server.publish("kid", "steps: [run: echo kid >> ran]")
    run_id = server.start("""
        steps:
          - run: printf %0100000d 0
          - {for_each: [a, b], run: echo $ONBEAT_ITEM $ONBEAT_ATTEMPT >> ran}
          - workflow: kid
    """)

    def stumble():
        commits.fate = fate
        with suppress(Unavailable):  # a pass with nothing to report or to claim commits nothing
            worker.step()
        commits.fate = None
        assert len(worker.system.loop.worker.executing) <= 1
        return status(server, run_id) not in ("queued", "running")

    machines.until(stumble)
    assert status(server, run_id) == "succeeded"
    assert lines(server, "ran") == ["a", "1", "b", "1", "kid"]
    assert server.log(run_id) == "0" * 100_000


def test_a_step_that_is_cancelled_while_its_claim_is_in_doubt_never_begins(machines, commits):
    server, worker = machines.server, machines.add()
    run_id = server.start(NOTE)
    commits.fate = UNCONFIRMED
    with pytest.raises(Unavailable):
        worker.step()
    server.client.runs.cancel(run_id)
    assert machines.ended(run_id)["status"] == "cancelled"
    assert not (server.folder / "ran").exists()


@pytest.mark.parametrize("fate", [LOST, UNCONFIRMED])
def test_a_report_outlives_a_turn_that_fails_and_is_applied_once(machines, commits, fate):
    server, worker = machines.server, machines.add()
    run_id = server.start("steps: [run: echo once]")
    worker.step()
    finish_steps(worker)
    worker.step()
    commits.fate = fate
    with pytest.raises(Unavailable):
        server.step()
    server.step()
    assert (status(server, run_id), server.log(run_id), machines.rows(reports)) == ("succeeded", "once\n", [])
