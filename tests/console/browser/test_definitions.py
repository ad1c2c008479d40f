"""Handlers, calendars and vars are created and edited. These run on PostgreSQL, with a worker, behind a proxy."""

import pytest
from playwright.sync_api import expect

from tests.console.support import YEARLY, heading, press, shell

ICS = "BEGIN:VCALENDAR\nBEGIN:VEVENT\nDTSTART;VALUE=DATE:20200301\nRRULE:FREQ=YEARLY\nSUMMARY:Stocktaking\n"
ICS += "END:VEVENT\nEND:VCALENDAR\n"


@pytest.fixture
def page(deployed_page):
    return deployed_page


@pytest.fixture
def client(deployed):
    return deployed.client


def error(page, field):
    return page.locator(f"[data-field={field}] .error")


def test_a_var_is_created_and_edited_without_undoing_another_edit(page, client):
    client.vars.set("TAKEN", "theirs")
    page.goto("/new-var")
    page.get_by_label("Name").fill("TAKEN")
    page.get_by_label("Value").fill("\nfirst")
    press(page, "Create var")
    expect(error(page, "name")).to_contain_text("already a var TAKEN")
    page.get_by_label("Name").fill("REGION")
    press(page, "Create var")
    page.get_by_role("link", name="Edit REGION").click()
    expect(page.get_by_label("Value")).to_have_value("\nfirst")
    page.get_by_label("Value").fill("mine")
    client.vars.set("REGION", "meanwhile")
    press(page, "Save changes")
    expect(page.locator("dialog .diff")).to_contain_text("-meanwhile\n+mine")
    press(page, "Save mine")
    expect(page.locator("#changes li").first).to_contain_text("key operator changed var REGION")
    assert {each["name"]: each["value"] for each in client.vars.list()} == {"TAKEN": "theirs", "REGION": "mine"}
    press(page, "Delete TAKEN")
    press(page, "Delete var")
    expect(page.locator("tbody .name")).to_have_text(["REGION"])


def test_a_calendar_is_written_or_uploaded_and_stays_while_it_is_used(page, client):
    page.goto("/new-calendar")
    page.get_by_label("Name").fill("shop")
    page.get_by_label("Closed days").fill("weekend: [Sun]\nclosed: [soon]\n")
    press(page, "Create calendar")
    expect(page.locator(".fault")).to_contain_text("Line 2")
    page.locator("#upload").set_input_files({"name": "shop.ics", "mimeType": "text/calendar", "buffer": ICS.encode()})
    expect(page.get_by_label("Closed days")).to_have_value(ICS)
    press(page, "Create calendar")
    expect(page.locator("#closed tbody tr").first).to_contain_text("1 Mar")
    client.schedules.create(name="opening", calendar="shop", cron="0 3 * * *", enabled=False, **shell("true"))
    press(page, "Delete shop")
    press(page, "Delete calendar")
    expect(page.locator("dialog .error")).to_contain_text("opening")


def test_a_handler_is_created_tested_and_edited_and_keeps_what_was_not_touched(page, client, tmp_path):
    watched = client.schedules.create(name="watched", **shell("true"), **YEARLY)["id"]
    page.goto("/new-handler")
    page.locator("#name").fill("teller")
    page.get_by_label("schedule.late").check()
    page.get_by_label("From", exact=True).select_option("Chosen schedules")
    page.locator("#schedule").fill("watched\n")
    page.get_by_label("Only if").fill("event.nonsense")
    press(page, "Create handler")
    expect(error(page, "condition")).to_contain_text("nonsense")
    page.get_by_label("Only if").fill("")
    press(page, "Create handler")
    press(page, "Test")
    press(page, "Send a sample")
    expect(page.locator("#log")).to_contain_text("watched")
    made = client.handlers.get("teller")
    assert (made["on"], made["scheduleId"]) == (["schedule.failing", "schedule.late"], watched)

    client.handlers.delete("teller")
    kept = shell("true", folder=str(tmp_path), input={"rate": 2.0}, tags=["a, b"], env={"A": "1"}, retries=2)
    before = client.handlers.set("teller", on=["run.failed", "schedule.late"], schedule=watched, **kept)
    client.handlers.set("any", on="run.cancelled", **shell("true"))
    client.handlers.set("scheduled", on="run.cancelled", allSchedules=True, **shell("true"))
    page.goto("/handlers")
    for name, reach in [("scheduled", "Every schedule"), ("any", "Everything, scheduled or not")]:
        expect(page.locator(f"tr[data-id={name}] [data-label=From]")).to_have_text(reach)
    expect(page.get_by_role("row", name="teller")).to_contain_text("No runs yet")
    page.get_by_role("link", name="Edit teller").click()
    page.get_by_label("Only if").fill("event.reason != 'x'")
    press(page, "Save changes")
    expect(heading(page)).to_have_text("teller")
    after = client.handlers.get("teller")
    assert {key for key in before if repr(before[key]) != repr(after[key])} == {"condition", "updatedAt"}

    own = [client.handlers.test("teller")["id"] for _ in range(11)]
    page.reload()
    page.get_by_role("link", name="Older").click()
    expect(page.locator("#runs li")).to_have_count(1)
    expect(page.locator("#runs li .mention").first).to_have_attribute("title", own[0])


def test_what_a_file_defines_cannot_be_edited_here(page, client, tmp_path):
    (tmp_path / "onbeat.yaml").write_text(
        "vars: {filed: x}\ncalendars: {filed: {weekend: [Sun]}}\n"
        "handlers: {filed: {on: handler.failed, node: shell, config: {run: date}}}\n"
    )
    client.apply(tmp_path)
    for subject in ("vars", "calendars", "handlers"):
        page.goto(f"/{subject}")
        expect(page.get_by_role("row", name="filed")).to_contain_text("In a file")
        expect(page.get_by_role("link", name="Edit filed")).to_have_count(0)
        refused = page.context.request.get(f"/{subject}/filed/edit")
        assert (refused.status, "onbeat.yaml" in refused.text()) == (409, True)
