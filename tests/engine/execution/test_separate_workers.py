"""What a worker does with no turn of its own, and when it stands in for the servers."""

import pytest

from onbeat.nodes.protocol import Failed
from onbeat.storage.tables import reports, writer
from tests.engine.support import blocked, pid_of, release, status, step
from tests.support import backends
from tests.support.machines import finish_steps
from tests.support.processes import eventually


def turns_taken(rig):
    return rig.system.database.revision >= 0


def test_workers_execute_a_whole_graph_without_a_turn(machines):
    server, workers = machines.server, [machines.add(slots=1), machines.add(slots=1)]
    server.client.secrets.set("TOKEN", "set after the workers began")
    server.publish("kid", "steps: [code: 'return input[\"text\"].upper()']")
    run_id = server.start("""
        steps:
          - {id: large, code: 'return "x" * 600_000'}
          - {id: each, for_each: [1, 2, 3], code: 'return len(steps["large"]["output"]) + item'}
          - {id: nap, sleep: 1s}
          - {id: child, workflow: {name: kid, input: {text: hello}}}
          - env: {TOKEN: "${{ secrets.TOKEN }}"}
            code: |
              import os
              return [steps["each"]["output"], steps["child"]["output"], len(os.environ["TOKEN"])]
    """)
    machines.until(lambda: step(server, run_id, "nap")["status"] == "running")
    machines.until(lambda: machines.clock.advance(100) or step(server, run_id, "nap")["status"] == "succeeded")
    assert machines.ended(run_id)["output"] == [[600_001, 600_002, 600_003], "HELLO", 27]
    assert not any(map(turns_taken, workers))


@pytest.mark.parametrize("machines", ["postgres", "mysql"], indirect=True)
def test_a_worker_claims_and_reports_while_another_process_holds_the_writers_lock(machines):
    server, worker = machines.server, machines.add()
    run_id = server.start("steps: [run: exit 0]")
    with backends.connect(machines.database) as other, other.begin():
        other.execute(writer.select().with_for_update())
        machines.clock.advance(5000)  # it renews its lease too
        worker.step()
        finish_steps(worker)
        worker.step()
    server.step()
    assert status(server, run_id) == "succeeded"


def test_a_worker_sees_a_secret_that_was_replaced_since_its_last_step(sqlite_machines):
    server, _ = sqlite_machines.server, sqlite_machines.add()
    for value in ("short", "much longer"):
        server.client.secrets.set("TOKEN", value)
        run_id = server.start("steps: [{env: {T: '${{ secrets.TOKEN }}'}, run: 'echo ${#T}'}]")
        assert sqlite_machines.ended(run_id)["output"]["json"] == len(value)


def test_a_worker_stands_in_while_no_server_is_alive_and_hands_back(machines):
    server, worker = machines.server, machines.add()
    alone = server.start("steps: [run: exit 0, run: exit 0]")
    worker.step()
    finish_steps(worker)
    worker.step()
    machines.fall_silent(server)
    assert machines.ended(alone, worker)["status"] == "succeeded"

    machines.clock.advance(5000)
    server.step()
    worker.pump()
    last_turn = worker.system.database.revision
    assert machines.ended(server.start("steps: [run: exit 0, run: exit 0]"))["status"] == "succeeded"
    assert worker.system.database.revision == last_turn


def test_a_worker_that_stands_in_applies_its_waiting_reports_before_its_newest(sqlite_machines):
    machines, server, worker = sqlite_machines, sqlite_machines.server, sqlite_machines.add()
    run_id = server.start(f"steps: [run: '{blocked('chatty')}']")
    worker.step()
    (call,) = worker.system.loop.worker.executor.calls.values()

    async def write(text):
        call.log(text)

    for number in range(100):
        worker.embedded.call(write(f"{number} "))
        worker.step()
    machines.fall_silent(server)
    worker.step()
    release(server, "chatty")
    finish_steps(worker)
    machines.ended(run_id, worker)
    assert server.log(run_id).split() == list(map(str, range(100)))


def test_a_damaged_report_fails_the_steps_of_its_worker_and_no_others(sqlite_machines):
    machines, server, worker = sqlite_machines, sqlite_machines.server, sqlite_machines.add(slots=1)
    unlucky = server.start("steps: [run: exit 0]")
    worker.step()
    finish_steps(worker)
    machines.add()
    beside = server.start(f"steps: [run: '{blocked('beside')}']")
    machines.until(lambda: pid_of(server.folder, "beside"), machines.rigs[-1])
    worker.step()
    with backends.connect(machines.database) as connection, connection.begin():
        connection.execute(reports.update().where(reports.c.owner == worker.system.loop.instance.id), {"content": b"?"})

    assert "report could not be read" in machines.ended(unlucky)["error"]
    release(server, "beside")
    assert machines.ended(beside)["status"] == "succeeded"


@pytest.mark.parametrize("wait_ms", [2**63 - 1, 10**30])
def test_an_absurd_wait_before_a_retry_holds_up_no_other_run(sqlite_machines, wait_ms):
    machines, server, worker = sqlite_machines, sqlite_machines.server, sqlite_machines.add()
    patient = server.start(f"steps: [{{retries: 1, run: '{blocked('asked')}'}}]")
    worker.step()
    (call,) = worker.system.loop.worker.executor.calls.values()

    async def fail():
        call.finish(Failed("come back later", retry_after_ms=wait_ms))

    worker.embedded.call(fail())
    release(server, "asked")
    assert machines.ended(server.start("steps: [run: exit 0]"))["status"] == "succeeded"
    assert step(server, patient, "step1")["status"] == "queued"


def test_a_worker_removes_a_runs_folder_unless_a_retry_may_need_it(sqlite_machines):
    machines, server, worker = sqlite_machines, sqlite_machines.server, sqlite_machines.add()
    body = (
        """steps: [{for_each: [1, %s], max_parallel: 1, run: 'touch "$ONBEAT_RUN_DIR/made"; test $ONBEAT_ITEM = 1'}]"""
    )
    failed, succeeded = (machines.ended(server.start(body % last))["id"] for last in (2, 1))
    machines.clock.advance(5000)
    worker.pump()
    folders = worker.config.work_folder / "runs"
    eventually(lambda: not (folders / succeeded).exists())
    worker.restart()
    assert (folders / failed / "made").exists()
