"""Work that a user can make slow is done apart: all else goes on meanwhile, and the result is the same."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

from onbeat.core.allowance import MOST_DATA, check_allowance
from onbeat.core.errors import Conflict, Invalid
from onbeat.engine.runs import graph_walk
from onbeat.engine.runs.slow_processes import SlowProcesses
from onbeat.nodes import connector
from tests.engine.support import ended, start, status, statuses, step
from tests.schedules.helpers import at, column, create, listen, napping, outcomes, runs_of
from tests.support.processes import eventually

SLOW = "range(10000) | length // 2"  # too much data for a turn, on any machine; it is 5000
ROWS = [{"id": number, "note": "x" * 700} for number in range(100)]
UNIQUE = "input_schema: {properties: {rows: {uniqueItems: true}}}\noutput: ${{ input.rows | length }}\n"
NOTHING = "steps: [{if: 'false', sleep: 1s}]"


@pytest.fixture
def rig(sqlite_rig):
    return sqlite_rig


@pytest.fixture
def held(monkeypatch):
    """Slow work does not begin until `held.release()`."""

    class Held(list):
        def release(self):
            monkeypatch.undo()
            for processes, work in self:
                processes.start(work)

    found = Held()
    monkeypatch.setattr(SlowProcesses, "start", lambda processes, work: found.append((processes, work)))
    return found


def others_go_on(rig):
    schedule = create(rig, interval="1s")
    rig.advance("3s", settle=False)
    assert outcomes(rig, schedule) == ["triggered"] * 3
    rig.client.schedules.delete(schedule)
    assert ended(rig, rig.start("steps: [{if: '1 < 2', run: echo hello}]"))["status"] == "succeeded"


def test_conditions_lists_outputs_and_configs_wait_apart(rig, held):
    branches = {f"s{number}": {"if": f"{SLOW} > {number * 1000}", "sleep": "0s"} for number in range(10)}
    wide = rig.start(f"nodes: {branches}")
    listed = rig.start(f"steps:\n- for_each: ${{{{ [{SLOW}, 1] }}}}\n  code: return item")
    output = rig.start(f"output: ${{{{ {SLOW} }}}}\n{NOTHING}")
    rendered = rig.start(f"steps:\n- run: echo $N\n  env:\n    N: ${{{{ {SLOW} }}}}")
    broken = rig.start(f"steps:\n- if: {SLOW} / 0\n  sleep: 0s")
    others_go_on(rig)
    assert step(rig, wide, "s0")["waitingFor"] == "its `if` or `for_each` to be worked out"
    assert not any(rig.client.runs.get(run)["finishedAt"] for run in (wide, listed, output, rendered, broken))

    held.release()
    assert list(statuses(ended(rig, wide)).values()) == ["succeeded"] * 5 + ["skipped"] * 5
    assert ended(rig, listed)["output"] == [5000, 1]
    assert ended(rig, output)["output"] == ended(rig, rendered)["output"]["json"] == 5000
    assert "division by zero" in ended(rig, broken)["error"]


def test_a_childs_input_is_checked_apart(rig, held):
    rig.publish("kid", UNIQUE + NOTHING)
    rig.publish("parent", "steps: [workflow: {name: kid, input: {rows: '${{ input.rows }}'}}]")
    good, bad = start(rig, "parent", rows=ROWS), start(rig, "parent", rows=[*ROWS, {**ROWS[7], "id": 7.0}])
    others_go_on(rig)
    assert step(rig, good, "step1")["waitingFor"] == "its child's input to be checked"

    held.release()
    assert ended(rig, good)["output"] == len(ROWS)
    assert ended(rig, bad)["error"] == "input.rows must not repeat an item (uniqueItems)"
    assert len(rig.client.runs.list(workflow="kid")) == 1


def test_whatever_waits_survives_a_restart_and_happens_once(rig, held, monkeypatch):
    rig.publish("kid", UNIQUE + NOTHING)
    told = listen(rig, "run.failed", condition=f"{SLOW} > 0")
    untold = listen(rig, "run.failed", "never", condition=f"{SLOW} < 0")
    runs = [
        rig.start(f"steps:\n- if: {SLOW}\n  sleep: 0s"),
        rig.start(f"output: ${{{{ {SLOW} }}}}\n{NOTHING}"),
        rig.start("steps: [workflow: {name: kid, input: {rows: '${{ input.rows }}'}}]", input={"rows": ROWS}),
    ]
    failed = rig.start("steps: [{if: 1 / 0, sleep: 1s}]")
    schedule = create(rig, header=f"concurrency:\n  group: g${{{{ {SLOW} }}}}", interval="1h")
    rig.clock.advance(3_600_000)
    rig.until(lambda: step(rig, runs[2], "step1")["waitingFor"] == "its child's input to be checked")
    assert (outcomes(rig, schedule), told()) == (["held"], [])

    monkeypatch.undo()
    rig.restart()
    rig.advance("30s")
    assert [status(rig, run) for run in runs] == ["succeeded"] * 3
    assert step(rig, runs[2], "step1")["attempts"] == len(rig.client.runs.list(workflow="kid")) == 1
    assert ([event["run"]["id"] for event in told()], untold()) == ([failed], [])
    assert (outcomes(rig, schedule), column(runs_of(rig, schedule), "scheduledAt")) == (["triggered"], [at("1h")])


def test_a_run_that_waits_can_be_cancelled_and_its_work_is_dropped(rig, held):
    runs = [
        rig.start(f"steps:\n- if: {SLOW}\n  run: touch ran"),
        rig.start(f"output: ${{{{ {SLOW} }}}}\nsteps: [sleep: 0s]"),
        rig.start(f"steps:\n- run: touch ran\n  env:\n    N: ${{{{ {SLOW} }}}}"),
    ]
    rig.until(lambda: len(held) == 3)
    for run in runs:
        rig.client.runs.cancel(run)
    assert [ended(rig, run)["status"] for run in runs] == ["cancelled"] * 3
    assert [work.cancelled() for _, work in held] == [True] * 3
    assert not (rig.folder / "ran").exists()


def test_ticks_backfills_and_handlers_wait_for_slow_keys_and_conditions(rig, held):
    keyed = create(rig, header=f"throttle:\n  key: k${{{{ {SLOW} }}}}\n  limit: 99\n  period: 1s", interval="1h")
    owned = create(rig, interval="1h")
    ticked = listen(rig, "schedule.tick", schedule=owned, condition=f"{SLOW} > 0")
    rig.advance("1h", settle=False)
    backfill = rig.client.schedules.backfill(keyed, "2027-01-03T21:30:00Z", "2027-01-03T23:30:00Z")
    others_go_on(rig)
    assert outcomes(rig, keyed) == outcomes(rig, owned) == ["held"]
    assert runs_of(rig, keyed) == []

    held.release()
    rig.settle()
    assert outcomes(rig, keyed) == outcomes(rig, owned) == ["triggered"]
    assert column(runs_of(rig, keyed), "status") == ["succeeded"] * (1 + backfill["total"]) != ["succeeded"]
    assert column(ticked(), "scheduled_at") == [at("1h")]


def test_requests_get_the_answers_that_they_would_have_had_at_once(rig):
    rig.publish("kid", UNIQUE + NOTHING)
    good, bad = ({"kind": "graph", "target": "kid", "input": {"rows": rows}} for rows in (ROWS, ROWS + ROWS[:1]))
    large = rig.pipeline("steps:\n" + "- sleep: 0s\n" * 1500 + "- slep: 1s")
    keyed = napping(rig, "1h", f"concurrency:\n  policy: skip\n  group: g${{{{ {SLOW} }}}}")
    results = rig.client.runs.start_many([napping(rig), good, bad, large, keyed, keyed])
    assert [result.get("error") for result in results] == [None, None, "invalid", "invalid", None, "concurrency"]
    assert (results[2]["field"], results[3]["message"][:14]) == ("input.rows", "pipeline:1502:")
    assert "'g5000'" in results[5]["message"]
    assert len(rig.client.runs.list()) == 3

    with pytest.raises(Invalid, match="must not repeat"):
        rig.client.schedules.create(**bad, interval="1h")
    rig.client.schedules.create(**good, interval="1h")
    with pytest.raises(Conflict, match="would reject the input"):
        rig.publish("kid", "input_schema: {properties: {rows: {maxItems: 5}}}\n" + NOTHING)


def test_large_outputs_are_decoded_and_masked_apart(rig):
    rig.client.secrets.set("TOKEN", "hunter2-hunter2")
    run = rig.run("""
        nodes:
          make:
            for_each: ${{ range(8) }}
            code: |
              import os
              return [os.urandom(300_000).hex(), "hunter2-hunter2", *[item] * 70_000]
          count:
            needs: make
            if: steps.make.output[7][-1] == 7
            code: return [[part[1] == "hunter2-hunter2", part[2]] for part in steps["make"]["output"]]
    """)
    assert run["error"] is None
    assert run["output"] == [[True, number] for number in range(8)]
    assert {part[1] for part in run["steps"][0]["output"]} == {"********"}


def test_one_jobs_slow_work_holds_up_no_other_jobs_and_outlives_its_process(rig):
    def helpers():
        for child in psutil.Process().children():
            with suppress(psutil.NoSuchProcess):
                if "answer_calls" in " ".join(child.cmdline()):
                    yield child

    before = set(helpers())
    first = rig.start(f"steps:\n- if: {SLOW} > 1\n  sleep: 0s")
    (frozen,) = eventually(lambda: set(helpers()) - before)
    os.kill(frozen.pid, signal.SIGSTOP)  # it takes far longer to start than to be found
    try:
        assert ended(rig, rig.start(f"steps:\n- if: {SLOW} > 2\n  sleep: 0s"))["status"] == "succeeded"
    finally:
        frozen.kill()
    assert ended(rig, first)["status"] == "succeeded"


def test_a_connectors_config_is_checked_apart_and_outside_its_timeout(rig, held, monkeypatch):
    monkeypatch.setattr(connector, "check_value", lambda *_: check_allowance(MOST_DATA + 1))  # in this process only
    run = rig.start("steps:\n- uses: slack.post\n  with: {webhook: '${{ 5 }}', text: hi}\n  timeout: 300ms")
    rig.until(lambda: held)
    others_go_on(rig)
    held.release()
    assert ended(rig, run)["error"].startswith("slack.post.webhook ")


def test_large_outputs_are_the_same_in_every_answer(rig):
    run = rig.run("steps:\n- for_each: ${{ range(6) }}\n  code: return [item, '\\0é' * 40_000]\n- run: exit 1")
    expected = [[number, "\0é" * 40_000] for number in range(6)]
    assert run["steps"][0]["output"] == rig.client.runs.retry(run["id"])["steps"][0]["output"] == expected


def test_many_wide_runs_share_a_turn_and_a_narrow_one_does_not_wait_for_them(sqlite_rig, monkeypatch):
    rig, first, nap = sqlite_rig, {"first": {"sleep": "1m"}}, {"needs": "first", "sleep": "0s"}
    monkeypatch.setattr(graph_walk, "_STEPS_OF_ALL_RUNS", 50)
    wide = [rig.start(f"nodes: {first | {f's{number}': nap for number in range(40)}}") for _ in range(4)]
    lists = [rig.start(f"nodes: {first | {'s0': nap | {'for_each': [0] * 40}}}") for _ in range(3)]
    rig.settle()
    rig.clock.advance(1)
    narrow = rig.start(f"nodes: {first | {'s0': nap}}")
    rig.settle()
    rig.clock.advance(60_000)
    rig.step()

    def is_put_off(run):
        return any("to be queued" in (each["waitingFor"] or "") for each in rig.client.runs.get(run)["steps"])

    assert sum(map(is_put_off, wide + lists)) >= 5 and not is_put_off(narrow)
    for run in (*wide, *lists, narrow):
        assert set(statuses(ended(rig, run)).values()) == {"succeeded"}


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_wide_run_is_reached_over_several_turns_and_restarts(rig, monkeypatch, is_cancelled):
    monkeypatch.setattr(graph_walk, "_STEPS_PER_TURN", 25)
    wide = {f"s{number}": {"needs": "first", "if": f"{number} % 2 == 0", "sleep": "0s"} for number in range(12)}
    last = {"needs": list(wide), "if": "always()", "sleep": "0s"}
    run = rig.start(f"nodes: { {'first': {'sleep': '1m'}, **wide, 'last': last} }")
    rig.settle()
    rig.clock.advance(60_000)
    rig.step()
    assert step(rig, run, "s2")["waitingFor"] == "other steps to be queued"
    assert {step(rig, run, name)["status"] for name in list(wide)[3:]} == {"pending"}

    if is_cancelled:
        rig.client.runs.cancel(run)
    rig.restart()
    found = ended(rig, run)
    assert found["status"] == ("cancelled" if is_cancelled else "succeeded")
    expected = ["skipped" if is_cancelled else "succeeded", "skipped"] * 5 + ["succeeded"]
    assert list(statuses(found).values())[3:] == expected
