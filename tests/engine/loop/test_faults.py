"""Commits that fail, claims that are lost, and faults of the engine's own."""

import pytest
from sqlalchemy.exc import OperationalError

from onbeat.core.errors import Unavailable
from onbeat.engine.runs.variables import Variables
from onbeat.storage.tables import instances
from onbeat.storage.transaction import Tx
from tests.engine.support import begun, blocked, ended, lines, pid_of, release, status, step
from tests.support import backends
from tests.support.processes import eventually, is_alive


def fail_a_pass(rig, *, committed):
    commit = Tx.commit

    def fail(tx):
        if committed:
            commit(tx)
            tx.send()
        raise OperationalError("COMMIT", None, OSError("the connection was lost"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tx, "commit", fail)
        with pytest.raises(Unavailable):
            rig.step()


@pytest.mark.parametrize("committed", [False, True])
def test_when_every_other_commit_fails_each_step_still_runs_and_logs_once(rig, committed):
    rig.publish("kid", "steps: [run: echo kid >> ran]")
    run_id = rig.start("""
        steps:
          - code: print("x" * 100_000)
          - {for_each: [a, b], max_parallel: 1, run: echo $ONBEAT_ITEM $ONBEAT_ATTEMPT >> ran}
          - workflow: kid
    """)

    def stumble():
        fail_a_pass(rig, committed=committed)
        rig.step()
        return status(rig, run_id) not in ("queued", "running")

    eventually(stumble)
    assert status(rig, run_id) == "succeeded"
    assert lines(rig, "ran") == ["a", "1", "b", "1", "kid"]
    assert rig.log(run_id) == "x" * 100_000 + "\n"


def expire_lease(frozen, other):
    with backends.connect(frozen.config.database_address) as connection, connection.begin():
        connection.execute(instances.update().where(instances.c.id == frozen.system.loop.instance.id).values(seen_at=0))
    for _ in range(25):
        other.advance("1s", settle=False)


def test_a_result_for_a_lost_claim_is_ignored_and_what_still_runs_is_killed(rig, neighbour):
    retried = rig.start(f"""
        steps:
          - retries: 1
            run: if [ $ONBEAT_ATTEMPT = 1 ]; then {blocked("first")}; else {blocked("second")}; fi; echo $ONBEAT_ATTEMPT
    """)
    abandoned = rig.start(f"steps: [run: '{blocked('forever')}']")
    first, forever = begun(rig, "first"), begun(rig, "forever")
    other = neighbour(rig)
    expire_lease(rig, other)
    assert rig.client.runs.get(abandoned)["error"].startswith("interrupted: its worker stopped answering")

    begun(other, "second")
    release(rig, "first")
    eventually(lambda: not is_alive(first) and rig.system.loop.has_work())
    rig.settle()
    assert not is_alive(forever)
    assert (status(rig, retried), step(rig, retried, "step1")["attempts"]) == ("running", 2)

    release(rig, "second")
    assert ended(other, retried)["output"]["json"] == 2


def test_an_engine_that_is_alive_keeps_its_steps_when_another_starts_in_its_home(sqlite_rig, make_rig):
    run_id = sqlite_rig.start(f"steps: [run: '{blocked('work')}']")
    pid = begun(sqlite_rig, "work")
    make_rig().settle()
    assert is_alive(pid)
    release(sqlite_rig, "work")
    assert ended(sqlite_rig, run_id)["status"] == "succeeded"


def test_an_internal_error_fails_its_run_alone_and_leaves_nothing_of_it_running(rig, monkeypatch):
    of_step = Variables.of_step

    def faulty(variables, run, step, *attempt):
        if step.id == "cursed":
            raise RuntimeError("a bug")
        return of_step(variables, run, step, *attempt)

    monkeypatch.setattr(Variables, "of_step", faulty)
    rig.publish("kid", "steps: [sleep: 1h]")
    doomed = rig.start(f"""
        concurrency: {{group: db}}
        nodes:
          busy: {{run: "{blocked("busy")}"}}
          call: {{workflow: kid}}
          nap: {{sleep: 1s}}
          cursed: {{needs: nap, run: exit 0}}
    """)
    beside = rig.start("steps: [sleep: 1s, run: exit 0]")
    behind = rig.start("{concurrency: {group: db}, steps: [run: exit 0]}")
    begun(rig, "busy")
    rig.advance("1s", settle=False)
    rig.settle()

    assert rig.client.runs.get(doomed)["error"] == "internal error: RuntimeError('a bug')"
    assert [status(rig, beside), status(rig, behind)] == ["succeeded", "succeeded"]
    assert status(rig, step(rig, doomed, "call")["childRunId"]) == "cancelled"
    assert not is_alive(pid_of(rig.folder, "busy"))
