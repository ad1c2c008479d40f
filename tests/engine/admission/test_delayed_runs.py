"""Runs that are made now and start later. The rig starts at midnight UTC."""

import pytest

from onbeat.core.errors import Conflict, Invalid
from tests.schedules.helpers import GROUP, NAP, at, column, napping, occupy_group, outcomes


def delayed(rig, header="", nap="1m", **fields):
    return rig.client.runs.start(**napping(rig, nap, header), **fields)["id"]


def starts(rig, *ids):
    return [rig.client.runs.get(run_id)["startedAt"] for run_id in ids]


def test_it_is_queued_until_its_time_and_starts_however_late(rig):
    rig.restart(retention_ms=60_000)
    runs = rig.client.runs
    soon = delayed(rig, "timeout: 5m", at="2027-01-04 03:00", timezone="Europe/Berlin", tags=["a"])
    missed, cancelled, past = (
        delayed(rig, delay="5h"),
        delayed(rig, delay="1h", tags=["a"]),
        delayed(rig, at="2020-01-01"),
    )
    rig.advance("30m")
    waiting = runs.get(soon)
    assert (waiting["status"], waiting["scheduledAt"]) == ("queued", at("2h"))
    assert waiting["waitingFor"] == f"its start time, {at('2h')}"
    assert column(runs.list(status="queued"), "id") == [cancelled, missed, soon]
    assert column(runs.list(status="queued", tags=["a"]), "id") == [cancelled, soon]
    assert (rig.client.status()["queued"], rig.client.status()["backlog"]) == (0, {})
    assert runs.get(past)["status"] == "succeeded"
    assert runs.cancel_many([cancelled])["ids"] == [cancelled]
    rig.prune()
    rig.advance("2h")
    rig.restart(down="400d")
    rig.client.maintenance(True)
    rig.advance("1m")
    runs = rig.client.runs
    assert starts(rig, soon, missed, cancelled) == [at("2h"), at("400d2h30m"), None]
    assert [runs.get(each)["status"] for each in (soon, missed, cancelled)] == ["succeeded", "succeeded", "cancelled"]


def test_it_counts_for_no_group_or_throttle_until_its_time_and_then_waits_in_line(rig):
    throttle = "throttle: {limit: 1, period: 1h, key: '${{ input.nap }}'}"
    last, first = (delayed(rig, GROUP % "skip", delay=delay) for delay in ("20m", "10m"))
    throttled, holder, spender = delayed(rig, throttle, delay="10m"), occupy_group(rig, "30m"), delayed(rig, throttle)
    rig.advance("25m")
    rig.restart()
    assert rig.client.runs.get(last)["waitingFor"] == f"concurrency group 'shared', held by {holder}"
    rig.advance("1h")
    assert starts(rig, holder) == starts(rig, spender) == [rig.client.runs.get(holder)["createdAt"]]
    assert starts(rig, first, last, throttled) == [at("30m"), at("31m"), at("1h")]


def test_it_replaces_a_running_one_only_at_its_time(sqlite_rig):
    rig = sqlite_rig
    holder, replacing = occupy_group(rig, "1d"), delayed(rig, GROUP % "cancel-running", at="06:00")
    rig.advance("7h")
    assert [rig.client.runs.get(holder)["finishedAt"], *starts(rig, replacing)] == [at("6h"), at("6h")]


def test_it_is_in_a_ticks_way_only_from_its_time_and_keeps_its_version(sqlite_rig):
    rig = sqlite_rig
    rig.publish("job", NAP)
    body = {"kind": "graph", "target": "job", "input": {"nap": "20m"}}
    schedule = rig.client.schedules.create(**body, interval="1h", overlapScope="target")["id"]
    run = rig.client.runs.start(**body, delay="1h50m")["id"]
    rig.publish("job", "description: another" + NAP)
    rig.advance("3h")
    assert outcomes(rig, schedule) == ["triggered", "overlap", "triggered"]
    assert rig.client.runs.get(run)["version"] == 1


def test_what_could_not_start_is_refused_at_once(sqlite_rig):
    rig = sqlite_rig
    cases = [
        ("at", {"at": "tomorrow"}),
        ("at", {"at": "25:00"}),
        ("delay", {"delay": "-1h"}),
        ("delay", {"at": "06:00", "delay": "1h"}),
        ("timezone", {"at": "2030-01-01T00:00Z", "timezone": "Mars"}),
        ("timezone", {"delay": "1h", "timezone": "UTC"}),
    ]
    refusals = rig.client.runs.start_many([napping(rig) | fields for _, fields in cases])
    assert column(refusals, "field") == [field for field, _ in cases]
    with pytest.raises(Invalid, match="concurrency group"):
        delayed(rig, "concurrency: {group: '${{ input.missing }}'}", delay="1h")
    assert rig.client.runs.list() == []


def test_refusals_call_it_queued(sqlite_rig):
    runs, run_id = sqlite_rig.client.runs, delayed(sqlite_rig, delay="1h")
    with pytest.raises(Conflict, match="is still queued"):
        runs.retry(run_id)
    with pytest.raises(Conflict, match="its status is queued"):
        runs.approve(run_id)
