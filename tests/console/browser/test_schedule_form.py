"""The schedule form sends what it shows, and keeps what is typed."""

import re

from playwright.sync_api import expect

from tests.console.browser.test_schedules import error_at, fill
from tests.console.support import YEARLY, heading, hold, press, shell

ORDERED = """
input_schema: {properties: {rate: {type: number}, region: {type: string}}}
steps: [{run: "true"}]
"""


def choose(page, timing):
    page.get_by_role("radio", name=timing, exact=True).check()


def save(page, button="Save changes"):
    """Returns what was sent."""
    with page.expect_request(re.compile(r"/api/v1/schedules(/sch-\w+)?$")) as sent:
        press(page, button)
    page.wait_for_url(re.compile(r"/schedules/sch-\w+$"))
    return sent.value.post_data_json


def previewed(page):
    return page.locator("#preview li > time:first-child").evaluate_all("times => times.map(time => time.dateTime)")


def holds(record, **expected):
    assert {key: record[key] for key in expected} == expected


def test_only_changes_are_sent_and_a_second_editor_sees_the_difference(page, client):
    client.workflows.set("ordered", body=ORDERED, publish=True)
    fields = {"kind": "graph", "target": "ordered", "input": {"region": "eu", "rate": 2.0}}
    made = client.schedules.create(name="two-editors", **fields, **YEARLY, jitter="1h")
    page.goto("/schedules/two-editors/edit")
    expect(page.locator('[data-field="input.rate"] input')).to_have_value("2.0")
    fill(page, {"cron": "0 0 2 2 *"})
    expect(page.locator("#preview h3")).to_contain_text("February")
    fires = previewed(page)
    client.schedules.update("two-editors", input={"region": "us", "rate": 2.0})

    with page.expect_request(f"**/api/v1/schedules/{made['id']}") as sent:
        press(page, "Save changes")
    assert sent.value.post_data_json == {"cron": "0 0 2 2 *", "revision": made["revision"]}
    expect(page.get_by_role("dialog")).to_contain_text(re.compile('-  "region": "eu".*\\+  "region": "us"', re.DOTALL))
    holds(client.schedules.get("two-editors"), **YEARLY)
    save(page, "Save my changes")
    assert repr(client.schedules.get("two-editors")["input"]) == "{'region': 'us', 'rate': 2.0}"
    assert client.schedules.preview("two-editors")["fires"] == fires

    page.goto("/schedules/two-editors/edit")
    fill(page, {"tags": "late"})
    client.schedules.delete("two-editors")
    press(page, "Save changes")
    expect(error_at(page, "form")).to_contain_text("has been deleted")
    page.faults.clear()  # the page itself is gone too


def test_a_lost_reply_and_a_retry_make_one_schedule_with_the_previewed_jitter(page, client):
    def lose_the_reply(route):
        route.fetch()
        route.fulfill(status=200, body="cut off")

    page.goto("/schedules/new")
    choose(page, "Rule")
    fill(page, {"tags": "made-once", "rrule": "FREQ=YEARLY;BYMONTH=3;BYMONTHDAY=1;BYHOUR=9", "jitter": "6h"})
    expect(page.locator("#preview h3")).to_contain_text("jitter 6h")
    fires = previewed(page)
    for _ in range(2):
        page.route("**/api/v1/schedules", lose_the_reply, times=1)
        press(page, "Create schedule")
        expect(error_at(page, "form")).to_contain_text("try again")
    fill(page, {"name": "named-later"})
    save(page, "Create schedule")
    (made,) = client.schedules.list(tag="made-once")
    assert (made["name"], client.schedules.preview(made["id"])["fires"]) == ("named-later", fires)


def test_typing_is_kept_before_the_script_loads_across_kinds_and_during_a_slow_save(page, client):
    client.schedules.create(name="early", kind="script", target="a.sh", body="\necho one", **YEARLY)
    release = hold(page, "**/pages/schedule-form.js")
    page.goto("/schedules/early/edit", wait_until="commit")
    fill(page, {"tags": "typed-early", "body": "echo tw"})
    page.get_by_role("button", name="Save changes").wait_for()
    release()
    expect(page.locator("#preview h3")).to_be_visible()
    page.keyboard.type("o")

    page.check("[name=kind][value=node]")
    fill(page, {"node": "shell", "config.run": "echo kept"})
    fill(page, {"node": "sleep"})
    fill(page, {"node": "shell"})
    expect(page.locator('[data-field="config.run"] textarea')).to_have_value("echo kept")
    page.check("[name=kind][value=script]")

    release = hold(page, "**/api/v1/schedules/sch-*")
    press(page, "Save changes")
    fill(page, {"name": "meanwhile"})
    release()
    expect(page.get_by_role("status").filter(has_text="Save again")).to_be_visible()
    holds(client.schedules.get("early"), body="echo two", tags=["typed-early"], target="a.sh")
    assert save(page).keys() == {"name", "revision"}
    expect(heading(page)).to_have_text("meanwhile")


def test_bounds_reopen_in_their_zone_a_config_is_shown_and_messages_name_fields(page, client):
    signal = {"kind": "signal", "target": "fetch_rates", "config": {"currency": "JPY"}}
    bounds = {"from": "2090-03-01 09:30", "until": "2091-06-30", "timezone": "Asia/Tokyo"}
    client.schedules.create(name="bounded", **signal, **YEARLY, **bounds)
    page.goto("/schedules/bounded/edit")
    for name, value in {**bounds, "config-json": re.compile("JPY")}.items():
        expect(page.locator(f"#{name}")).to_have_value(value)
    expect(page.locator("#from-hint")).to_have_text("In Asia/Tokyo.")

    fill(page, {"until": "2089-01-01"})
    press(page, "Save changes")
    expect(error_at(page, "until")).to_contain_text(re.compile("“Not after” 2089.* is before “Not before”"))
    fill(page, {"until": "2091-06-30", "timezone": "UTC", "config": "", "input.currency": "CHF"})
    save(page)
    expected = {"from": "2090-03-01T09:30:00Z", "until": "2091-06-30T23:59:59.999Z", "input": {"currency": "CHF"}}
    holds(client.schedules.get("bounded"), **expected, config={})


def test_one_schedule_becomes_each_kind_in_turn(server, page, client):
    client.secrets.set("hook-token", "a-long-token")
    inbox = f"{server.folder}/inbox/*.csv"
    client.schedules.create(name="changeling", **shell("true"), **YEARLY, calendar="DE", onClosed="next")
    page.goto("/schedules/changeling/edit")
    choose(page, "Webhook")
    press(page, "Save changes")
    expect(error_at(page, "webhook")).to_contain_text("cannot be left empty")
    page.select_option("#webhook", "token")
    press(page, "Save changes")
    expect(error_at(page, "webhookSecret")).to_contain_text("needs “Secret”;")
    fill(page, {"webhookSecret": "hook-token", "condition": "event.body.ok"})
    save(page)
    holds(client.schedules.get("changeling"), cron=None, calendar=None, webhook="token", overlapPolicy="queue")

    page.goto("/schedules/changeling/edit")
    choose(page, "File")
    fill(page, {"onFile": inbox, "settle": "1m", "condition": "", "expectEvery": "26h"})
    save(page)
    holds(client.schedules.get("changeling"), webhook=None, onFile=inbox, settle="1m", expectEvery="1d2h")

    page.goto("/schedules/changeling/edit")
    choose(page, "Cron")
    fill(page, {"cron": "0 2 * 5 *", "timezone": "Europe/London", "calendar": "GB-ENG", "expectBy": "07:00"})
    fill(page, {"from": "2090-01-01", "afterRun": "monthly-report; workflow:report", "giveUp": "06:00"})
    expect(page.locator('[data-date="2090-05-01"]')).to_have_attribute("title", re.compile("closed: May Day"))
    expect(page.locator('[data-date="2090-05-02"]')).to_have_text("202:00")
    save(page)
    record = client.schedules.get("changeling")
    holds(record, afterRun=["monthly-report", "workflow:report"], onFile=inbox, giveUp="06:00", overlapPolicy="skip")

    page.goto("/schedules/changeling/edit")
    choose(page, "After a run")
    fill(page, {"afterRun": "monthly-report"})
    save(page)
    holds(client.schedules.get("changeling"), cron=None, onFile=None, giveUp=None, timezone="Europe/London")
    client.schedules.delete("changeling")


def test_a_run_is_set_for_one_time(page, client):
    page.goto("/schedules/new")
    choose(page, "Once")
    fill(page, {"at": "2090-01-01 09:00", "tags": "just-once"})
    press(page, "Create the run")
    page.wait_for_url("**/runs/run-*")
    run = client.runs.get(page.url.rpartition("/")[2])
    assert (run["status"], client.schedules.list(tag="just-once")) == ("queued", [])
    assert "2090-01-01T14:00:00Z" in run["waitingFor"]
    client.runs.cancel(run["id"])
