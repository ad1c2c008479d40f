import re

import pytest
from playwright.sync_api import expect

from tests.console.support import YEARLY, heading, press, shell

SIZED = """
input_schema:
  required: [size]
  properties:
    size: {type: integer, minimum: 1}
nodes:
  only: {run: "true"}
"""


@pytest.fixture(scope="module", autouse=True)
def _workflow(server):
    server.client.workflows.set("sized", body=SIZED, publish=True)


def fill(page, fields):
    for name, value in fields.items():
        control = page.locator(f'[data-field="{name}"]').locator("input, select, textarea")
        if name in ("node", "signal", "overlapPolicy", "misfirePolicy"):
            control.select_option(value)
        else:
            control.fill(value)


def error_at(page, name):
    return page.locator(f'[data-field="{name}"] > .error')


@pytest.mark.parametrize(
    ("kind", "typed", "stored"),
    [
        ("script", {"body": "print(1)", "filename": "a.py"}, {"body": "print(1)", "target": "a.py", "folder": None}),
        ("pipeline", {"body": "steps: [{run: date}]"}, {"body": "steps: [{run: date}]"}),
        ("graph", {"workflow": "sized", "version": "1", "input.size": "3"}, {"version": 1, "input": {"size": 3}}),
        ("node", {"node": "code", "config.source": "return 1"}, {"target": "code", "config": {"source": "return 1"}}),
        ("signal", {"input.currency": "JPY"}, {"target": "fetch_rates", "input": {"currency": "JPY"}}),
        ("broadcast-static", {"workflow": "pricing"}, {"target": "pricing"}),
        ("broadcast-dynamic", {"workflow": "report"}, {"target": "report"}),
    ],
)
def test_a_schedule_of_each_kind_is_created(page, client, kind, typed, stored):
    page.goto("/schedules/new")
    page.check(f"[name=kind][value={kind}]")
    fill(page, {"name": f"made-{kind}", **typed})
    press(page, "Create schedule")
    expect(heading(page)).to_have_text(f"made-{kind}")
    record = client.schedules.get(f"made-{kind}")
    expected = {"kind": kind, "interval": "1h", "misfirePolicy": "skip", **stored}
    assert {key: record[key] for key in expected} == expected


def test_the_cadence_is_previewed_and_errors_stand_beside_their_fields(page, client):
    page.goto("/schedules/new")
    page.get_by_role("radio", name="Cron").check()
    fill(page, {"cron": "30 6 1 1 *", "timezone": "Asia/Tokyo"})
    expect(page.locator("#preview h3")).to_contain_text("06:30")
    expect(page.locator("#preview li").first).to_contain_text(re.compile("31 Dec.*16:30.*06:30 Asia/Tokyo"))
    fill(page, {"timezone": "Asia/Tokio"})
    expect(error_at(page, "timezone")).to_contain_text("Asia/Tokyo")
    fill(page, {"timezone": "Asia/Tokyo", "jitter": "5"})
    expect(error_at(page, "jitter")).to_contain_text("add a unit")
    fill(page, {"jitter": "5m", "overlapPolicy": "buffer-one", "misfirePolicy": "catch-up", "misfireGraceMs": "1.5"})

    page.check("[name=kind][value=node]")
    page.locator("summary").click()
    for name, wrong, words, right in [
        ("config.run", "", "required", "true"),
        ("name", "monthly-report", "is taken", "previewed"),
        ("tags", "handler:x", "set by onbeat", "a, b"),
        ("timeout", "soon", "not a duration", "90s"),
        ("input", "{a}", "JSON object", '{"id": 9007199254740993}'),
    ]:
        fill(page, {name: wrong})
        press(page, "Create schedule")
        expect(error_at(page, name)).to_contain_text(words)
        fill(page, {name: right})
    press(page, "Create schedule")
    expect(heading(page)).to_have_text("previewed")
    expected = {
        "cron": "30 6 1 1 *", "timezone": "Asia/Tokyo", "jitter": "5m", "overlapPolicy": "buffer-one",
        "misfirePolicy": "catch-up", "misfireGraceMs": 1500, "timeout": "1m30s", "input": {"id": 9007199254740993},
        "tags": ["a", "b"],
    }  # fmt: skip
    record = client.schedules.get("previewed")
    assert {key: record[key] for key in expected} == expected


def test_an_edit_changes_only_what_was_edited_and_keeps_the_folder(server, page, client):
    body = {"kind": "pipeline", "target": "a.yaml", "body": "steps: [{run: date}]", "folder": str(server.folder)}
    before = client.schedules.create(name="edited", **body, interval="1d", jitter="1h", tags=["a,b"], input={"n": 1.0})
    page.goto("/schedules/edited")
    page.get_by_role("link", name="Edit", exact=True).click()
    expect(page.locator("#preview h3")).to_contain_text("Every 1d")
    fill(page, {"body": "steps:\n  - command: pwd\n"})
    press(page, "Save changes")
    expect(page.locator(".fault")).to_contain_text("Line 2")
    fill(page, {"body": "steps: [{run: pwd}]", "name": "renamed"})
    press(page, "Save changes")
    expect(heading(page)).to_have_text("renamed")
    after = client.schedules.get(before["id"])
    assert {key for key in after if after[key] != before[key]} == {"name", "body", "revision", "updatedAt"}


def test_a_schedule_is_found_paused_resumed_and_deleted_by_keyboard(page, client):
    client.schedules.create(name="short-lived", **shell("true"), **YEARLY)
    page.goto("/schedules")
    page.keyboard.press("/")
    page.keyboard.type("SHORT-l")
    expect(page.locator("tbody .name")).to_have_text(["short-lived"])
    assert page.url.endswith("?q=SHORT-l")
    page.get_by_role("link", name="short-lived").press("Enter")
    page.wait_for_url("**/sch-*")
    page.get_by_role("button", name="Pause").press("Enter")
    page.keyboard.type("moving house\n")
    expect(page.locator(".notice", has_text="Paused")).to_contain_text("moving house")
    assert not client.schedules.get("short-lived")["enabled"]
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".titled .status")).to_have_text("Active")
    page.get_by_role("button", name="Delete").press("Enter")
    page.get_by_role("button", name="Delete schedule").press("Enter")
    expect(heading(page)).to_have_text("Schedules")
    assert "short-lived" not in [schedule["name"] for schedule in client.schedules.list()]


def test_run_now_opens_the_run_or_offers_to_run_alongside(page, client):
    made = client.schedules.create(kind="node", target="sleep", config={"duration": "1h"}, **YEARLY)["id"]
    page.goto(f"/schedules/{made}")
    press(page, "Run now")
    page.wait_for_url("**/runs/run-*")
    first = page.url.rpartition("/")[2]
    page.goto(f"/schedules/{made}")
    press(page, "Run now")
    expect(page.get_by_role("dialog")).to_contain_text(first)
    assert len(client.runs.list(tags=[f"schedule:{made}"])) == 1
    press(page, "Run alongside")
    page.wait_for_url("**/runs/run-*")
    assert [run["id"] for run in client.runs.list(tags=[f"schedule:{made}"])] == [page.url.rpartition("/")[2], first]


def test_a_schedule_from_a_file_can_be_run_and_paused_but_not_edited(page):
    page.goto("/schedules/monthly-report")
    expect(page.locator(".actions .button")).to_have_text(["Run now", "Skip next", "Pause"])
    expect(page.locator(".notice", has_text="Defined in")).to_contain_text("report.yaml")
    assert page.context.request.get("/schedules/monthly-report/edit").status == 409


def test_the_form_keeps_several_crons_and_gives_an_interval_a_calendar(page, client):
    crons = ["0 9 1 2 *", "0 17 1 3 *"]
    schedule = client.schedules.create(name="several", cron=crons, **shell("true"))["id"]
    page.goto(f"/schedules/{schedule}/edit")
    fill(page, {"calendar": "DE-BY"})
    page.select_option("#onClosed", "next")
    expect(page.locator("#preview h3")).to_contain_text(re.compile("09:00.*17:00.*next open day of DE-BY"))
    page.get_by_role("radio", name="Interval").check()
    fill(page, {"interval": "30d", "timezone": "Europe/Berlin"})
    press(page, "Save changes")
    expect(heading(page)).to_have_text("several")
    expected = {"cron": None, "interval": "30d", "timezone": "Europe/Berlin", "calendar": "DE-BY", "onClosed": "next"}
    assert client.schedules.get(schedule).items() >= expected.items()
