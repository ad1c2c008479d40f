"""Steps that are tried until they succeed."""

from sqlalchemy import func, select

from onbeat.storage import tables
from tests.engine.support import begun, blocked, ended, lines, release, step
from tests.schedules.helpers import at
from tests.support.machines import finish_steps

# Its first try exits with 1, and the next ones print their number.
COUNT = "echo x >> tries; n=$(wc -l < tries); echo $n; [ $n != 1 ]"


def polling(command, poll, more=""):
    return f"steps: [{{id: ready, run: '{command}', poll: {{{poll}}}, {more}}}]"


def test_it_repeats_until_the_condition_holds_and_keeps_only_the_last_try(rig):
    run_id = rig.start(polling(COUNT, "until: output.json >= input.want, timeout: 1h"), input={"want": 4})
    rig.advance("90s")
    assert step(rig, run_id, "ready")["waitingFor"] == (
        f"its next try at {at('2m')}, after try 2: until is false: output.json >= input.want"
    )
    assert not rig.system.loop.worker.executing
    rig.restart()
    rig.advance("1h")

    ready = step(rig, run_id, "ready")
    assert [ready[key] for key in ("status", "attempts", "error", "finishedAt")] == ["succeeded", 1, None, at("3m")]
    assert (ready["output"]["json"], rig.log(run_id)) == (4, "4\n")
    assert rig.system.database.transact(lambda tx: tx.scalar(select(func.count()).select_from(tables.logs))) == 1


def test_at_the_timeout_it_fails_with_the_last_try_and_a_retry_polls_afresh(sqlite_rig):
    rig = sqlite_rig
    run_id = rig.start(polling(COUNT, "until: output.json.state == 1, every: 2m, timeout: 4m", "retries: 1"))
    rig.advance("1h")
    ready = step(rig, run_id, "ready")
    assert (ready["status"], ready["attempts"], ready["finishedAt"]) == ("failed", 2, at("8m1s"))
    assert ready["error"].startswith("timed out after 4m; try 2 was the last: until: in ${{ output.json.state == 1 }}")
    assert (ready["output"]["json"], rig.log(run_id)) == (4, "2\n4\n")


def test_a_time_of_day_counts_from_the_runs_creation_and_a_late_start_gets_one_try(sqlite_rig):
    rig = sqlite_rig
    text = "steps: [{sleep: %s}, {id: ready, run: 'echo x >> %s; false', poll: {every: 2h, timeout: '06:00'}}]"
    early, late = rig.start(text % ("3h", "early")), rig.start(text % ("7h", "late"))
    rig.advance("2d")
    assert [step(rig, run_id, "ready")["finishedAt"] for run_id in (early, late)] == [at("6h"), at("7h")]
    assert (len(lines(rig, "early")), len(lines(rig, "late"))) == (2, 1)


def test_an_interrupted_try_is_repeated_and_one_that_hangs_is_stopped_at_the_timeout(sqlite_rig):
    rig = sqlite_rig
    repeated, hung = (rig.start(polling(blocked(name), "timeout: 5m")) for name in ("first", "never"))
    begun(rig, "first"), begun(rig, "never")
    rig.restart()
    release(rig, "first")
    (rig.folder / "never.pid").unlink()
    rig.advance("1m", settle=False)
    assert ended(rig, repeated)["status"] == "succeeded"
    begun(rig, "never")
    rig.advance("4m", settle=False)
    assert ended(rig, hung)["error"].startswith("timed out after 5m; try 1 was the last: interrupted")


def test_each_item_polls_by_itself(sqlite_rig):
    rig = sqlite_rig
    run_id = rig.start("""
        steps:
          - for_each: [1, 3]
            run: echo x >> $NAME; wc -l < $NAME
            env: {NAME: "tries-${{ item }}"}
            poll: {until: output.json == item, timeout: 1h}
    """)
    rig.advance("2m")
    assert [each["json"] for each in rig.client.runs.get(run_id)["output"]] == [1, 3]


def test_a_timeout_that_crosses_a_workers_claim_has_one_outcome(machines):
    server, worker = machines.server, machines.add()

    def second_try_is_ready(name):
        run_id = server.start(polling(f"test -e {name}", "timeout: 90s"))
        machines.until(lambda: "after try 1" in (step(server, run_id, "ready")["waitingFor"] or ""))
        (server.folder / name).touch()
        machines.clock.advance(60_000)
        server.pump()
        return run_id

    unclaimed = second_try_is_ready("a")
    machines.clock.advance(30_000)
    server.pump()
    worker.pump()
    ready = step(server, unclaimed, "ready")
    assert (ready["status"], ready["attempts"], worker.system.loop.worker.executing) == ("failed", 1, {})

    claimed = second_try_is_ready("b")
    worker.step()  # it claims the try, and the server has not heard of that when the timeout comes
    finish_steps(worker)
    machines.clock.advance(30_000)
    server.pump()
    assert machines.ended(claimed)["status"] == "succeeded"
