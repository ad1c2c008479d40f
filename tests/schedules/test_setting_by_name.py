import pytest

from onbeat.core.errors import Conflict, Invalid

BODY = {"kind": "node", "target": "sleep", "config": {"duration": "1s"}}


def test_setting_a_schedule_creates_it_and_then_replaces_all_but_its_id_and_pause(rig):
    schedules = rig.client.schedules
    hourly = {**BODY, "interval": "1h", "jitter": "5m", "tags": ["a"], "overlapPolicy": "allow"}
    first = schedules.set("shop/7", **hourly)
    rig.advance("10m")
    due = schedules.get("shop/7")["nextRunAt"]
    again = schedules.set("shop/7", **hourly)
    assert (again["id"], again["name"], again["nextRunAt"]) == (first["id"], "shop/7", due)

    schedules.pause("shop/7", reason="unpaid")
    daily = schedules.set("shop/7", **BODY, cron="0 9 * * *", timezone="Asia/Tokyo")
    assert (daily["id"], daily["enabled"], daily["pausedReason"]) == (first["id"], False, "unpaid")
    assert (daily["tags"], daily["jitter"], daily["overlapPolicy"]) == ([], None, "skip")
    for bad in ({"cron": "never"}, {}, {"interval": "1h", "name": "other"}):
        with pytest.raises(Invalid):
            schedules.set("shop/7", **BODY, **bad)
    assert schedules.get("shop/7") == daily
    assert schedules.set("shop/7", **BODY, interval="1m", enabled=True)["enabled"]

    assert schedules.set(first["id"][4:12], **hourly)["id"] != first["id"]  # a name, though it starts an id
    (rig.folder / "filed.yaml").write_text("schedules: [{every: 1d}]\nsteps: [{sleep: 1s}]")
    rig.client.apply(rig.folder)
    with pytest.raises(Conflict, match="is defined in"):
        schedules.set("filed", **hourly)
