"""Steps that run another workflow."""

from tests.engine.support import begun, blocked, ended, start, status, statuses, step
from tests.support.processes import is_alive


def test_a_child_gives_its_output_and_waiting_for_it_holds_no_slot_across_a_restart(rig):
    rig.restart(slots=1)
    rig.publish("double", "steps: [sleep: 1m, code: 'return 2 * input[\"n\"]']")
    run_id = rig.start("steps: [{id: call, workflow: {name: double, input: {n: 21}}}]")
    rig.settle()
    child_id = step(rig, run_id, "call")["childRunId"]
    assert step(rig, run_id, "call")["waitingFor"] == f"child run {child_id}"

    rig.restart()
    rig.advance("1m")
    assert rig.client.runs.get(run_id)["output"] == 42
    assert rig.client.runs.get(child_id)["parentId"] == run_id


def test_a_failed_child_is_retried_as_a_new_run(sqlite_rig):
    rig = sqlite_rig
    rig.publish("bad", "steps: [code: raise ValueError('no')]")
    run_id = rig.start("steps: [{id: call, workflow: bad, retries: 1}]")
    rig.settle()
    assert step(rig, run_id, "call")["waitingFor"].startswith("its next attempt")

    rig.advance("1s")
    newest, _ = rig.client.runs.list(workflow="bad")
    assert rig.client.runs.get(run_id)["error"] == f"child run {newest['id']} failed: {newest['error']}"


def test_a_child_that_cannot_start_fails_its_step_and_is_not_created(sqlite_rig):
    rig = sqlite_rig
    rig.publish("strict", "{input_schema: {required: [ref]}, steps: [run: exit 0]}")
    assert "input.ref is required" in rig.run("steps: [workflow: strict]")["error"]
    assert "there is no workflow 'nothing'" in rig.run("steps: [workflow: nothing]")["error"]
    assert len(rig.client.runs.list()) == 2


def test_a_cancel_reaches_children_of_items_at_every_depth_and_waits_for_their_clean_up(rig):
    rig.publish("leaf", "steps: [sleep: 1h, {if: always(), sleep: 1m}]")
    rig.publish("branch", "steps: [{for_each: [1, 2, 3], max_parallel: 2, workflow: leaf}]")
    run_id = rig.start("steps: [{for_each: [1, 2], workflow: branch, retries: 2}]")
    rig.settle()
    rig.restart()
    rig.client.runs.cancel(run_id)
    rig.advance("59s")
    assert status(rig, run_id) == "running"

    rig.advance("1s")
    assert [run["status"] for run in rig.client.runs.list()] == ["cancelled"] * 7


def test_a_second_cancel_stops_the_clean_up_of_children(sqlite_rig):
    rig = sqlite_rig
    rig.publish("kid", f"steps: [sleep: 1h, {{if: always(), run: '{blocked('tidy')}'}}]")
    run_id = rig.start("steps: [workflow: kid]")
    rig.settle()
    rig.client.runs.cancel(run_id)
    pid = begun(rig, "tidy")
    rig.client.runs.cancel(run_id)

    assert ended(rig, run_id)["status"] == "cancelled"
    assert not is_alive(pid)


def test_a_step_timeout_stops_the_child_and_its_process(sqlite_rig):
    rig = sqlite_rig
    rig.publish("kid", f"steps: [run: '{blocked('work')}']")
    run_id = rig.start("steps: [{id: call, workflow: kid, timeout: 1m}]")
    pid = begun(rig, "work")
    rig.advance("1m", settle=False)

    assert ended(rig, run_id)["error"] == "timed out after 1m"
    assert status(rig, step(rig, run_id, "call")["childRunId"]) == "cancelled"
    assert not is_alive(pid)


def test_cancelling_a_child_fails_the_step_of_its_parent(sqlite_rig):
    rig = sqlite_rig
    rig.publish("kid", "steps: [sleep: 1h]")
    run_id = rig.start("steps: [{id: call, workflow: kid}, {id: report, if: failure(), run: exit 0}]")
    rig.settle()
    rig.client.runs.cancel(step(rig, run_id, "call")["childRunId"])
    assert statuses(ended(rig, run_id)) == {"call": "failed", "report": "succeeded"}


def test_a_child_never_waits_for_a_group_that_its_ancestor_holds(rig):
    rig.publish("leaf", "{concurrency: {group: db}, steps: [run: exit 0]}")
    rig.publish("middle", "steps: [workflow: leaf]")
    run = rig.run("{concurrency: {group: db}, steps: [workflow: middle]}")
    assert f"'db' is held by this run's ancestor {run['id']}" in run["error"]
    assert rig.client.runs.list(workflow="leaf") == []


def hold_one_and_call_another(rig, *pairs, limit=1):
    """Each run takes the first group of its pair, and a minute later has a grandchild ask for the second."""
    group = "concurrency: {group: '${{ input.%s }}', limit: %d}\n"
    rig.publish("leaf", group % ("needs", limit) + "steps: [sleep: 1s]")
    call = "{workflow: {name: %s, input: '${{ input }}'}}"
    rig.publish("middle", f"steps: [{call % 'leaf'}]")
    rig.publish("outer", group % ("holds", limit) + f"steps: [sleep: 1m, {call % 'middle'}]")
    ids = []
    for holds, needs in pairs:
        ids.append(start(rig, "outer", holds=holds, needs=needs))
        rig.advance("1s")
    rig.restart()
    rig.advance("3m")
    return [rig.client.runs.get(each) for each in ids]


def test_the_child_that_would_close_a_cycle_of_groups_fails_and_names_it(sqlite_rig):
    runs = hold_one_and_call_another(sqlite_rig, "ab", "bc", "ca")
    assert [run["status"] for run in runs] == ["succeeded", "succeeded", "failed"]
    for run, (holds, needs) in zip(runs, ("ab", "bc", "ca"), strict=True):
        assert f"group '{holds}' is held by {run['id']}, whose child needs '{needs}'" in runs[2]["error"]


def test_a_cycle_is_no_fault_while_another_holder_can_make_room(sqlite_rig):
    runs = hold_one_and_call_another(sqlite_rig, "ab", "ba", "ba", "ac", limit=2)
    assert [run["status"] for run in runs] == ["succeeded"] * 4
    runs = hold_one_and_call_another(sqlite_rig, "ab", "ba", "ba", "ab", limit=2)
    assert [run["status"] for run in runs] == ["succeeded"] * 3 + ["failed"]


def test_children_go_twenty_deep_and_no_further(sqlite_rig):
    rig = sqlite_rig
    rig.publish("down", "steps: [{if: input.n > 0, workflow: {name: down, input: {n: '${{ input.n - 1 }}'}}}]")
    assert ended(rig, start(rig, "down", n=20))["status"] == "succeeded"
    assert ended(rig, start(rig, "down", n=21))["error"].endswith("nested deeper than the limit of 20")


def test_an_error_names_the_nearest_child_and_the_first_cause_whatever_that_says(sqlite_rig):
    rig = sqlite_rig
    rig.publish("leaf", "steps: [code: raise ValueError('no')]")
    rig.publish("lower", "steps: [workflow: leaf]")
    rig.publish("upper", "steps: [run: exit 0, workflow: lower]")
    error = rig.run("steps: [workflow: upper]")["error"]
    (upper,), (leaf,) = (rig.client.runs.list(workflow=name) for name in ("upper", "leaf"))
    assert error == f"child run {upper['id']} failed: {leaf['error']}"
