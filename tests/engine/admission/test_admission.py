"""Concurrency groups and throttles."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace

import pytest

from onbeat.core.clock import from_iso
from onbeat.core.errors import Conflict, OnbeatError
from onbeat.server.embedded import Embedded
from tests.engine.support import begun, blocked, ended, start, status
from tests.support.processes import eventually, is_alive


def gated(rule, nap="1m"):
    return f"{{{rule}, steps: [sleep: {nap}]}}"


def turned_away(rig, workflow, **given):
    before = len(rig.client.runs.list())
    with pytest.raises(Conflict) as refusal:
        start(rig, workflow, **given)
    assert len(rig.client.runs.list()) == before
    return refusal.value


def test_a_queue_is_first_in_first_out_and_bounded_across_a_restart(rig):
    rig.publish("job", gated("concurrency: {max_queue: 3}"))
    ids = [start(rig, "job") for _ in range(4)]
    rig.settle()
    rig.restart()
    refusal = turned_away(rig, "job")
    assert (refusal.code, "max_queue 3" in refusal.message) == ("concurrency", True)
    assert rig.client.runs.get(ids[1])["waitingFor"] == f"concurrency group 'job', held by {ids[0]}"

    rig.client.runs.cancel(ids.pop(2))
    ids.append(start(rig, "job"))
    rig.advance("10m")
    assert [rig.client.runs.get(run_id)["startedAt"][14:16] for run_id in ids] == ["00", "01", "02", "03"]


def test_a_group_may_depend_on_the_input_and_skip_names_the_holder(sqlite_rig):
    rig = sqlite_rig
    rig.publish("job", gated("concurrency: {group: 'to-${{ input.region }}', policy: skip}"))
    holder = start(rig, "job", region="eu")
    start(rig, "job", region="us")
    assert f"'to-eu' is full: held by {holder}" in turned_away(rig, "job", region="eu").message
    with pytest.raises(OnbeatError, match=r"concurrency group: .*region"):
        start(rig, "job")


def test_an_inline_body_is_grouped_by_its_file_or_its_schedule(sqlite_rig):
    rig = sqlite_rig
    text = gated("concurrency: {policy: skip}")
    rig.start(text, target="a.yaml"), rig.start(text, target="b.yaml")
    with pytest.raises(Conflict, match=r"a\.yaml' is full"):
        rig.start(text + " # edited", target="a.yaml")

    schedule = rig.client.schedules.create(**rig.pipeline(text), target="a.yaml", interval="1s", overlapPolicy="allow")
    rig.advance("2s")
    assert [tick["outcome"] for tick in rig.ticks(schedule["id"])] == ["triggered", "skipped:concurrency"]


def test_workflows_share_a_group_and_the_lowest_limit_applies(rig):
    rig.publish("wide", gated("concurrency: {group: db, limit: 3}"))
    rig.publish("narrow", gated("concurrency: {group: db, limit: 1}"))
    ids = [start(rig, name) for name in ("wide", "wide", "narrow", "wide", "wide")]
    rig.advance("10m")
    assert [rig.client.runs.get(run_id)["startedAt"][14:16] for run_id in ids] == ["00", "00", "01", "02", "02"]


def test_cancel_running_starts_once_the_oldest_holder_has_stopped_and_the_newest_wins(rig):
    rule = "concurrency: {group: db, policy: cancel-running}"
    oldest = rig.start(f"{{{rule}, steps: [run: '{blocked('old')}', {{if: always(), sleep: 10s}}]}}")
    pid = begun(rig, "old")
    overtaken, newest = rig.start(gated(rule)), rig.start(gated(rule))
    rig.advance("9s")
    assert [status(rig, run_id) for run_id in (oldest, overtaken, newest)] == ["running", "cancelled", "queued"]
    assert not is_alive(pid)

    rig.advance("1s")
    assert status(rig, newest) == "running"
    assert ended(rig, oldest)["error"] == f"replaced by {overtaken} in concurrency group 'db'"


def test_cancel_running_spares_all_but_the_oldest(sqlite_rig):
    ids = []
    for _ in range(3):
        ids.append(sqlite_rig.start(gated("concurrency: {limit: 2, policy: cancel-running}")))
        sqlite_rig.settle()
    assert [status(sqlite_rig, run_id) for run_id in ids] == ["cancelled", "running", "running"]


def test_a_throttle_slides_says_when_there_is_room_and_outlasts_a_restart(rig):
    rig.publish("job", gated("throttle: {limit: 2, period: 1m, key: '${{ input.user }}'}"))
    start(rig, "job", user="ada")
    rig.advance("40s")
    start(rig, "job", user="ada"), start(rig, "job", user="grace")
    rig.restart(down="19s")
    refusal = turned_away(rig, "job", user="ada")
    assert refusal.code == "throttle"
    assert "room again at 2027-01-04T00:01:00Z (in 1s)" in refusal.message

    rig.advance("1s")
    start(rig, "job", user="ada")
    assert "room again at 2027-01-04T00:01:40Z" in turned_away(rig, "job", user="ada").message


def test_a_run_that_one_gate_turns_away_costs_nothing_at_the_other(sqlite_rig):
    rig = sqlite_rig
    rig.publish("skips", gated("concurrency: {policy: skip}, throttle: {limit: 2, period: 1h}"))
    results = rig.client.runs.start_many([{"kind": "graph", "target": "skips"}] * 3)
    assert [result.get("error") for result in results] == [None, "concurrency", "concurrency"]
    rig.advance("1m")
    start(rig, "skips")

    rig.publish("replaces", gated("concurrency: {policy: cancel-running}, throttle: {limit: 1, period: 1h}"))
    holder = start(rig, "replaces")
    assert turned_away(rig, "replaces").code == "throttle"
    assert status(rig, holder) == "queued"


def test_the_runs_of_a_handler_wait_for_a_throttle(sqlite_rig):
    rig = sqlite_rig
    rig.publish("page", gated("throttle: {limit: 1, period: 1m}, concurrency: {policy: skip}", "1s"))
    rig.client.handlers.set("pager", on="run.failed", kind="graph", target="page")
    for _ in range(3):
        rig.run("steps: [run: exit 1]")
    rig.advance("5m")
    assert [run["startedAt"][14:16] for run in rig.client.runs.list(workflow="page")] == ["02", "01", "00"]


def assert_within_throttle(runs, limit, period_ms):
    times = sorted(from_iso(run["createdAt"]) for run in runs)
    assert len(times) > limit
    assert min(later - earlier for earlier, later in zip(times, times[limit:], strict=False)) >= period_ms


def test_gates_hold_in_any_order_of_submits_cancels_and_passes_of_two_engines(rig, neighbour):
    engines, chance, ids, gates, fullest = [rig, neighbour(rig)], random.Random(7), [], set(), 0
    policies = ["queue", "queue", "queue", "skip", "cancel-running"]
    for policy in set(policies):
        concurrency = f"{{group: db, limit: 2, policy: {policy}, max_queue: 3}}"
        rig.publish(policy, gated(f"concurrency: {concurrency}, throttle: {{limit: 6, period: 5s, key: db}}", "2s"))

    for _ in range(130):
        engine, roll = chance.choice(engines), chance.random()
        try:
            if roll < 0.45 or not ids:
                ids.append(start(engine, chance.choice(policies)))
            elif roll < 0.55:
                engine.client.runs.cancel(chance.choice(ids[-4:]))
            else:
                rig.clock.advance(chance.choice([0, 1000]))
                engine.pump()
                holders = len(engine.client.runs.list(status="running"))
                assert holders == 2 or (holders < 2 and not engine.client.runs.list(status="queued"))
                fullest = max(fullest, holders)
        except Conflict as refusal:
            gates.add(refusal.code)

    rig.advance("1m")
    runs = rig.client.runs.list(limit=None)
    assert (fullest, len(runs)) == (2, len(ids))
    assert gates >= {"concurrency", "throttle"}
    assert {run["status"] for run in runs} == {"succeeded", "cancelled"}
    assert_within_throttle(runs, 6, 5000)


def most_at_once(runs):
    spans = [(from_iso(run["startedAt"]), from_iso(run["finishedAt"])) for run in runs if run["startedAt"]]
    return max(sum(began <= moment < finished for began, finished in spans) for moment, _ in spans)


def test_gates_hold_while_threads_submit_and_cancel_on_two_running_engines(rig, tmp_path):
    rig.publish("job", "{concurrency: {limit: 2}, throttle: {limit: 8, period: 300ms}, steps: [run: sleep 0.1]}")

    def use(seed):
        chance, client = random.Random(seed), clients[seed % 2]

        def submit():
            with suppress(Conflict):
                return client.runs.start(kind="graph", target="job")["id"]

        for _ in range(5):
            run_id = eventually(submit)
            if chance.random() < 0.3:
                with suppress(Conflict):
                    clients[chance.randrange(2)].runs.cancel(run_id)

    with ExitStack() as stack:
        configs = [replace(rig.config, home=tmp_path / name, database=rig.config.database_address) for name in "ab"]
        clients = [stack.enter_context(Embedded(config)).client for config in configs]
        list(stack.enter_context(ThreadPoolExecutor(4)).map(use, range(4)))
        runs = [clients[0].runs.wait(run["id"], 30) for run in clients[0].runs.list()]

    assert len(runs) == 20
    assert {run["status"] for run in runs} <= {"succeeded", "cancelled"}
    assert most_at_once(runs) <= 2
    assert_within_throttle(runs, 8, 300)
