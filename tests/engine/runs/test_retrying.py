"""Retries from a step and on the published version, and what they reuse."""

import re

import pytest

from onbeat.core.errors import Conflict, Invalid, NotFound
from tests.engine.support import ended, lines, start, statuses, step

FLOW = """
nodes:
  extract: {run: echo extract | tee -a done}
  other: {run: echo other >> done}
  load: {needs: extract, run: 'echo load >> done; %s'}
  report: {needs: [load, other], run: echo report >> done}
"""


def retried(rig, run_id, **choices):
    new = rig.client.runs.retry(run_id, **choices)["id"]
    rig.settle()
    return rig.client.runs.get(new)


def reused(run):
    return {each["id"] for each in run["steps"] if each["reused"]}


def test_a_success_is_redone_from_a_step_and_reused_steps_keep_their_log_past_retention(rig):
    runs, first = rig.client.runs, rig.run(FLOW % "true")["id"]
    with pytest.raises(Conflict, match="name a step with --from"):
        runs.retry(first)
    with pytest.raises(NotFound, match="choose from extract, other, load, report"):
        runs.retry(first, from_step="lod")
    with pytest.raises(Invalid, match="did not run a stored workflow"):
        runs.retry(first, latest=True)

    second = retried(rig, first, from_step="load")
    assert (second["status"], reused(second)) == ("succeeded", {"extract", "other"})
    assert (second["retryOf"], runs.get(first)["retriedBy"]) == (first, second["id"])
    rig.advance("20d")
    third = retried(rig, second["id"], from_step="report")
    assert lines(rig, "done")[4:] == ["load", "report", "report"]

    rig.advance("20d")
    rig.prune()
    assert rig.log(third["id"], "extract") == "extract\n"
    rig.advance("20d")
    for _ in range(3):  # each frees the run before it
        rig.prune()
    assert runs.list() == []


def test_the_latest_version_runs_what_it_changed_and_all_that_follows(sqlite_rig):
    rig, runs = sqlite_rig, sqlite_rig.client.runs
    rig.publish("flow", FLOW % "false")
    broken = ended(rig, start(rig, "flow"))["id"]
    rig.publish("flow", FLOW % "true")
    assert retried(rig, broken)["status"] == "failed"

    fixed = retried(rig, broken, latest=True)
    assert (fixed["status"], fixed["version"], reused(fixed)) == ("succeeded", 2, {"extract", "other"})
    with pytest.raises(Conflict, match="none of its steps has changed"):
        runs.retry(fixed["id"], latest=True)

    rig.publish("flow", FLOW.replace("echo extract", "echo fetch") % "true")
    assert reused(retried(rig, fixed["id"], latest=True)) == {"other"}
    rig.publish("flow", FLOW % "true" + "input_schema: {required: [day]}")
    with pytest.raises(Invalid, match="day"):
        runs.retry(broken, latest=True)


GUARDED = """
steps:
  - {id: check, approve: Go}
  - {id: deploy, run: echo deploy >> done}
  - {id: tell, for_each: [a, b], run: 'echo $NAME >> done; [ $NAME = a -o -e fixed ]', env: {NAME: "${{ item }}"}}
"""


def test_with_a_flag_an_approval_is_asked_again_and_what_follows_waits_for_it_past_reused_steps(rig):
    rig.publish("guarded", GUARDED)
    first = start(rig, "guarded")
    rig.settle()
    rig.client.runs.approve(first)
    rig.settle()
    assert reused(retried(rig, first)) == {"check", "deploy"}
    (rig.folder / "fixed").touch()
    (rig.folder / "done").write_text("")

    def asking(run_id, **choices):
        run = retried(rig, run_id, **choices)
        assert (statuses(run)["check"], reused(run), lines(rig, "done")) == ("running", {"deploy"}, [])
        return run["id"]

    rig.client.runs.cancel(asking(first, from_step="tell"))
    rejected = rig.client.runs.reject(asking(first, latest=True))
    assert rejected["status"] == "cancelled"
    last = asking(rejected["id"])
    rig.restart()
    rig.client.runs.approve(last)
    assert (ended(rig, last)["status"], lines(rig, "done")) == ("succeeded", ["b"])


@pytest.mark.parametrize("call", ["workflow: guarded", "workflow: guarded, for_each: [1]"])
def test_an_approval_below_a_reused_step_is_asked_again_and_nothing_else_of_that_child_runs(sqlite_rig, call):
    rig, runs = sqlite_rig, sqlite_rig.client.runs
    rig.publish("guarded", "steps: [{approve: Go}, {run: echo deploy | tee -a done}]")
    rig.publish("middle", f"steps: [{{{call}}}]")
    first = rig.run(f"""
        steps:
          - {{id: call, {call.replace("guarded", "middle")}}}
          - {{id: between, sleep: 0s}}
          - {{id: tell, run: echo tell >> done}}
    """)["id"]
    runs.approve(first)
    assert ended(rig, first)["status"] == "succeeded"

    rejected = runs.reject(retried(rig, first, from_step="tell")["id"])
    last = retried(rig, rejected["id"])
    assert (rejected["status"], reused(last), lines(rig, "done")) == ("cancelled", {"between"}, ["deploy", "tell"])
    rig.restart()
    rig.client.runs.approve(last["id"])
    assert (ended(rig, last["id"])["status"], lines(rig, "done")) == ("succeeded", ["deploy", "tell", "tell"])
    assert step(rig, last["id"], "call")["output"] == step(rig, first, "call")["output"]

    afresh = retried(rig, last["id"], from_step="call")["id"]
    rig.client.runs.approve(afresh)
    assert (ended(rig, afresh)["status"], lines(rig, "done")[3:]) == ("succeeded", ["deploy", "tell"])


def test_without_its_scratch_files_a_retry_is_refused_with_the_steps_that_would_make_them(sqlite_rig):
    rig = sqlite_rig
    run_id = rig.start("""
        nodes:
          early: {run: "true"}
          pause: {sleep: 1s}
          left: {needs: pause, run: 'echo 1 > "$ONBEAT_RUN_DIR/left"'}
          right: {needs: pause, run: 'echo 2 > "$ONBEAT_RUN_DIR/right"'}
          join: {needs: [early, left, right], run: 'cd "$ONBEAT_RUN_DIR"; cat left right > both'}
          send: {needs: join, run: 'cat "$ONBEAT_RUN_DIR/both"'}
    """)
    rig.advance("1s")
    for tried in (["send"], ["left"]):
        with pytest.raises(Conflict, match="they are gone") as refusal:
            rig.client.runs.retry(run_id, from_step=tried)
        suggested = re.findall(r"--from (\w+)", refusal.value.message)
        assert suggested == ["left", "right"]

    again = retried(rig, run_id, from_step=suggested)
    assert (step(rig, again["id"], "send")["output"]["stdout"], reused(again)) == ("1\n2", {"early", "pause"})
