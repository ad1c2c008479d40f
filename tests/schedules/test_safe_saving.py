"""What a form needs from the API: revisions, repeats that make nothing twice, and previews that come true."""

import pytest

from onbeat.core.errors import OnbeatError
from tests.schedules.helpers import at, column, create, napping


def refusal(call, *arguments, **fields):
    with pytest.raises(OnbeatError) as raised:
        call(*arguments, **fields)
    return raised.value


def test_an_edit_of_an_older_revision_is_refused_though_ticks_and_pauses_are_no_edit(sqlite_rig):
    rig, schedules = sqlite_rig, sqlite_rig.client.schedules
    read = schedules.get(create(rig, name="shared"))["revision"]
    rig.advance("2m")
    schedules.pause("shared")
    first = schedules.update("shared", tags=["first"], revision=read)

    assert refusal(schedules.update, "shared", tags=["second"], revision=read).code == "changed"
    assert refusal(schedules.set, "shared", **napping(rig), interval="1h", revision=read).code == "changed"
    assert schedules.get("shared") == first
    schedules.delete("shared")
    assert refusal(schedules.set, "shared", **napping(rig), interval="1h", revision=first["revision"]).code == "deleted"


def test_a_repeated_create_gives_the_first_schedule(rig):
    schedules = rig.client.schedules
    request = {**napping(rig), "interval": "1m", "jitter": "30s", "calendar": "DE", "onClosed": "next"}
    made = schedules.create(**request, idempotency_key="once")["id"]
    rig.advance("2m")

    assert schedules.create(**request, idempotency_key="once")["id"] == made
    assert refusal(schedules.create, **request | {"interval": "2m"}, idempotency_key="once").code == "key_reused"
    assert column(schedules.list(), "id") == [made]
    schedules.delete(made)
    assert "was deleted" in refusal(schedules.create, **request, idempotency_key="once").message


@pytest.mark.parametrize(
    ("stored", "edit"),
    [
        ({"cron": "0 9 * * *", "jitter": "1h"}, {"cron": "0 10 * * *"}),
        ({"cron": "0 9 * * *", "jitter": "1h"}, {"jitter": "2h"}),
        ({"interval": "7h"}, {"until": at("1d")}),
        ({"interval": "7h"}, {"calendar": "DE-BY", "onClosed": "previous", "timezone": "Europe/Berlin"}),
    ],
)
def test_the_preview_of_an_edit_is_what_the_edit_gives(sqlite_rig, stored, edit):
    rig, schedules = sqlite_rig, sqlite_rig.client.schedules
    schedule = create(rig, **stored)
    schedules.skip(schedule)
    rig.advance("10m")
    before = schedules.get(schedule)

    previewed = schedules.preview(schedule, month="next", **edit)
    assert schedules.get(schedule) == before
    schedules.update(schedule, **edit)
    assert schedules.preview(schedule, month="next") == previewed
    assert schedules.get(schedule)["nextRunAt"] == previewed["fires"][0]


def test_a_month_has_the_fires_skips_and_closed_days_of_its_zone(sqlite_rig):
    rig, schedules = sqlite_rig, sqlite_rig.client.schedules
    schedule = create(rig, cron="30 0,12 * * *", timezone="Europe/Berlin", calendar="DE-BY")
    schedules.skip(schedule, n=2)

    days = schedules.preview(schedule, month="next")["days"]
    assert [(day["date"], day["fires"], day["first"], day["skipped"]) for day in days[3:7]] == [
        ("2027-01-04", 0, None, 1),
        ("2027-01-05", 1, "2027-01-05T11:30:00Z", 1),
        ("2027-01-06", 0, None, 0),
        ("2027-01-07", 2, "2027-01-06T23:30:00Z", 0),
    ]
    assert (len(days), days[5]["closed"], days[8]["closed"]) == (31, "Epiphany", "weekend")
    march = schedules.preview(interval="1s", timezone="Europe/Berlin", expectBy="07:00", month="2027-03")["days"]
    assert column(march[26:29], "fires") == [86_400, 82_800, 86_400]
    assert schedules.preview(cron="0 0 29 2 *", month="next")["days"][-1]["date"] == "2028-02-29"
    assert refusal(schedules.preview, schedule, month="2027-13").field == "month"


def test_an_ended_schedule_loses_that_reason_with_its_end(sqlite_rig):
    rig, schedules = sqlite_rig, sqlite_rig.client.schedules
    schedule = create(rig, until=at("1m"))
    rig.advance("2m")
    assert "final deadline" in schedules.update(schedule, tags=["kept"])["pausedReason"]
    assert "resume it" in schedules.update(schedule, until=None)["pausedReason"]
    assert schedules.resume(schedule)[0]["nextRunAt"] == at("3m")


def test_an_edited_script_has_not_changed_on_disk_until_its_file_does(sqlite_rig):
    rig, schedules = sqlite_rig, sqlite_rig.client.schedules
    script = rig.folder / "job.sh"
    script.write_text("echo one\n")
    schedule = create(rig, kind="script", target="job.sh", body=script.read_text(), folder=str(rig.folder))

    assert not schedules.update(schedule, body="echo edited\n")["fileChanged"]
    assert not schedules.update(schedule, timeout="1m")["fileChanged"]
    script.write_text("echo two\n")
    assert schedules.get(schedule)["fileChanged"]


def test_a_schedule_of_events_keeps_its_zone_when_it_gains_a_cron(sqlite_rig):
    rig, schedules = sqlite_rig, sqlite_rig.client.schedules
    made = schedules.create(**napping(rig), afterRun=create(rig), timezone="Asia/Tokyo", expectBy="07:00")
    assert schedules.update(made["id"], cron="0 2 * * *")["timezone"] == "Asia/Tokyo"


def test_a_search_finds_what_a_list_shows_and_an_id_only_from_its_start(rig):
    schedules = rig.client.schedules
    rig.publish("report", "steps: [{sleep: 1s}]")
    pinned = create(rig, name="pinned", kind="graph", target="report", version=1)
    script = create(rig, kind="script", target="backup.sh", body="true", cron="5 4 * * *")
    line = "0 1 * * * /opt/sync --all   --quiet\n"
    imported = schedules.import_crontab(text=line, timezone="UTC", user="ada", home="/app")["jobs"][0]["id"]

    for text, found in {
        "Report@1": [pinned], "backup.sh": [script], "5 4 * * *": [script], "at 04:05": [script],
        "sync --all --quiet": [imported], pinned[6:]: [], pinned[:12].upper(): [pinned], script[6:]: [script],
    }.items():  # fmt: skip
        assert column(schedules.list(search=text), "id") == found, text
