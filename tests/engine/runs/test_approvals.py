"""Steps that wait for a person."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from onbeat.core.errors import Conflict, Invalid, NotFound
from tests.engine.support import statuses, step
from tests.schedules.helpers import at, column, listen, runs_of
from tests.support.rig import START, steps_of

DEPLOY = """
steps:
  - id: check
    approve:
      message: Deploy ${{ input.ref | default("main") }}?
      timeout: 1h
      input_schema:
        properties: {percent: {type: integer, maximum: 100, default: 10}, region: {type: string}}
  - {id: deploy, sleep: 0s}
  - {id: roll_back, if: failure(), sleep: 0s}
  - {id: unlock, if: always(), sleep: 0s}
output: ${{ steps.check.output }}
"""
CALLER = """
steps:
  - {id: call, workflow: %s, retries: 2}
  - {id: roll_back, if: failure(), sleep: 0s}
  - {id: unlock, if: always(), sleep: 0s}
"""
REFUSED = {"check": "cancelled", "deploy": "skipped", "roll_back": "skipped", "unlock": "succeeded"}


def test_an_approval_holds_no_slot_outlives_a_restart_and_takes_the_first_valid_answer(rig):
    runs, waiting = rig.client.runs, listen(rig, "run.waiting")
    rig.client.secrets.set("TOKEN", "hunter2-hunter2")
    asleep, run = rig.run("steps: [{sleep: 1d}]"), rig.run(DEPLOY, input={"ref": "hunter2-hunter2"})
    assert not rig.system.loop.worker.executing
    rig.restart(down="10m")
    runs = rig.client.runs

    assert column(runs.list(waiting=True), "id") == [run["id"]]
    assert runs.get(run["id"])["waitingFor"] == "approval of step check: Deploy ********?"
    approval = step(rig, run["id"], "check")["approval"]
    assert (approval["timeoutAt"], list(approval["inputSchema"]["properties"])) == (at("1h"), ["percent", "region"])
    assert [(each["run"]["id"], each["step"], each["message"]) for each in waiting()] == [
        (run["id"], "check", "Deploy ********?")
    ]
    with pytest.raises(Invalid) as refused:
        runs.approve(run["id"], input={"percent": 101})
    assert refused.value.field == "input.percent"
    with pytest.raises(Invalid, match="limit of 2,000"):
        runs.reject(run["id"], comment="no" * 2000)
    with pytest.raises(Conflict, match="does not wait for approval"):
        runs.approve(asleep["id"])

    runs.approve(run["id"], input={"region": "eu"}, comment="with hunter2-hunter2")
    rig.advance("2h")

    output = runs.get(run["id"])["output"]
    assert output == {
        "by": output["by"],
        "at": at("10m"),
        "comment": "with ********",
        "input": {"percent": 10, "region": "eu"},
    }
    for late in (runs.approve, runs.reject):
        with pytest.raises(Conflict, match=f"already approved by {output['by']} at {at('10m')}"):
            late(run["id"])
    assert runs.list(waiting=True) == []


@pytest.mark.parametrize("how", ["rejected", "timed out"])
def test_a_refusal_cancels_the_run_and_its_ancestors_and_rolls_nothing_back(sqlite_rig, how):
    rig, runs = sqlite_rig, sqlite_rig.client.runs
    rig.publish("deploy", DEPLOY)
    rig.publish("middle", CALLER % "deploy")
    schedule = rig.client.schedules.create(**rig.pipeline(CALLER % "middle"), interval="1d")["id"]
    waiting = listen(rig, "run.waiting", schedule=schedule)
    rig.advance("1d")
    (top,), (leaf,) = runs_of(rig, schedule), runs.list(waiting=True)
    assert [event["run"]["id"] for event in waiting()] == [leaf["id"]]
    assert column(runs.list(waiting=True, workflow="middle"), "id") == [leaf["parentId"]]
    assert top["id"] in column(runs.list(waiting=True, tags=[f"schedule:{schedule}"]), "id")

    if how == "rejected":
        runs.reject(top["id"], comment="not today")
    rig.advance("1h")

    family = [runs.get(run_id) for run_id in (leaf["id"], leaf["parentId"], top["id"])]
    assert {(run["status"], run["error"]) for run in family} == {("cancelled", family[0]["error"])}
    assert f"step check {'was ' * (how == 'rejected')}{how}" in family[0]["error"]
    assert statuses(family[0]) == REFUSED
    assert [statuses(run) for run in family[1:]] == 2 * [
        {"call": "cancelled", "roll_back": "skipped", "unlock": "succeeded"}
    ]
    assert bool(rig.client.schedules.get(schedule)["failing"]) == (how == "timed out")
    with pytest.raises(Conflict, match="not today" if how == "rejected" else how):
        runs.approve(top["id"])


@pytest.mark.parametrize("trouble", ["{sleep: '${{ input.missing }}'}", "{sleep: 1d}"], ids=["failure", "timeout"])
def test_a_rollback_that_was_asked_about_and_rejected_does_not_run(sqlite_rig, trouble):
    rig = sqlite_rig
    text = f"""
        timeout: 1m
        steps:
          - {trouble}
          - {{if: failure(), approve: "Roll back?"}}
          - {{id: roll_back, if: failure(), sleep: 0s}}
    """
    yes, no = rig.start(text), rig.start(text)
    rig.advance("61s" if "1d" in trouble else "1s")
    rig.client.runs.approve(yes)
    rig.client.runs.reject(no)
    rig.settle()
    assert [step(rig, run_id, "roll_back")["status"] for run_id in (yes, no)] == ["succeeded", "skipped"]


def test_several_approvals_are_told_apart_and_a_time_of_day_is_the_schedules(sqlite_rig):
    rig, runs = sqlite_rig, sqlite_rig.client.runs
    body = rig.pipeline("""
        steps:
          - {id: legal, approve: {message: Legal, timeout: "06:00"}}
          - {id: money, approve: Money, timeout: 9h, needs: []}
          - {id: later, approve: Later}
    """)
    schedule = rig.client.schedules.create(**body, cron="0 2 * * *", timezone="Europe/Berlin")["id"]
    rig.advance("1h")
    (run_id,) = column(runs_of(rig, schedule), "id")
    assert [each["approval"] and each["approval"]["timeoutAt"] for each in runs.get(run_id)["steps"]] == [
        at("5h"),
        at("10h"),
        None,
    ]
    with pytest.raises(Invalid, match=f"{run_id} --step legal, {run_id} --step money"):
        runs.approve(run_id)
    with pytest.raises(Conflict, match="has not asked for approval yet"):
        runs.approve(run_id, step="later")
    with pytest.raises(NotFound, match="no approve step 'lgeal'"):
        runs.approve(run_id, step="lgeal")
    assert statuses(runs.approve(run_id, step="legal"))["money"] == "running"


def test_approvers_that_an_expression_leaves_empty_admit_nobody(sqlite_rig):
    text = "steps: [{approve: {message: Go, approvers: '${{ input.who }}'}}]"
    assert [sqlite_rig.run(text, input={"who": who})["status"] for who in (None, [], "ann", ["ann"])] == [
        *["failed"] * 3,
        "running",
    ]


def test_racing_answers_timeouts_and_cancels_on_two_servers_end_in_one_outcome(machines):
    first, second = machines.server, machines.add(ticking=True)
    run_ids = [first.start(DEPLOY) for _ in range(12)]
    machines.until(lambda: len(first.client.runs.list(waiting=True)) == len(run_ids))
    accepted = {run_id: [] for run_id in run_ids}

    def act(rig, action, run_id):
        with suppress(Conflict):
            getattr(rig.client.runs, action)(run_id, **{} if action == "cancel" else {"comment": action})
            accepted[run_id].append(action)

    def time_out():
        machines.clock.advance(3_600_000)
        first.step()
        second.step()

    chance, tasks = random.Random(7), []
    for number, run_id in enumerate(run_ids):
        actions = ["approve", "approve", "reject", *["cancel"] * (number % 3 == 0)]
        tasks += [
            (act, chance.choice([first, second]), action, run_id) for action in chance.sample(actions, len(actions))
        ]
    tasks.insert(len(tasks) * 2 // 3, (time_out,))
    with ThreadPoolExecutor(4) as pool:
        for done in [pool.submit(*task) for task in tasks]:
            done.result()

    for run_id in run_ids:
        run, answers = machines.ended(run_id), [each for each in accepted[run_id] if each != "cancel"]
        check = steps_of(run)["check"]
        assert answers == ([check["output"]["comment"]] if check["output"] else [])
        assert statuses(run)["roll_back"] == "skipped"
        if answers == ["approve"]:
            assert check["status"] == "succeeded"
            assert run["status"] == ("cancelled" if "cancel" in accepted[run_id] else "succeeded")
        else:
            assert (run["status"], check["status"], statuses(run)["deploy"]) == ("cancelled", "cancelled", "skipped")
            assert run["error"] == check["error"]
            assert answers or "cancel" in accepted[run_id] or "timed out" in run["error"]


def test_an_answer_after_the_timeout_is_late_even_before_the_timer_fires(sqlite_rig):
    run = sqlite_rig.run(DEPLOY)
    assert run["startedAt"] == START
    sqlite_rig.clock.advance(3_600_000)
    with pytest.raises(Conflict, match="timed out"):
        sqlite_rig.client.runs.approve(run["id"])


@pytest.mark.parametrize("limited", ["file", "parent", "calling step"])
def test_any_timeout_that_ends_an_approval_rolls_nothing_back(sqlite_rig, limited):
    rig, limit = sqlite_rig, "timeout: 1m"
    rig.publish("deploy", DEPLOY + limit * (limited == "file"))
    caller = CALLER % f"deploy, {limit}" if limited == "calling step" else CALLER % "deploy"
    schedule = rig.client.schedules.create(**rig.pipeline(caller + limit * (limited == "parent")), interval="1d")["id"]
    rig.advance("1d")
    (leaf,) = rig.client.runs.list(waiting=True)
    rig.advance("61s")

    leaf, top = map(rig.client.runs.get, (leaf["id"], leaf["parentId"]))
    assert statuses(leaf) == REFUSED
    assert statuses(top) == {"call": "cancelled", "roll_back": "skipped", "unlock": "succeeded"}
    assert top["error"].endswith("timed out after 1m, before anyone approved step check")
    assert rig.client.schedules.get(schedule)["failing"]


def test_a_parent_s_workflow_finds_it_only_while_its_child_waits(rig):
    rig.publish("deploy", DEPLOY)
    rig.publish("middle", CALLER % "deploy")
    rig.start(CALLER % "middle")
    rig.settle()
    (parent,) = rig.client.runs.list(waiting=True, workflow="middle")
    rig.client.runs.reject(parent["id"])
    rig.settle()
    assert rig.client.runs.list(waiting=True, workflow="middle") == []
