"""The pages about the installation on a phone, with names that are too wide for it in any font."""

from playwright.sync_api import expect

from tests.console.support import shell

WIDE = "W" * 60
PLANTED = "<img src=x class=planted>" + WIDE


def test_nothing_overflows_markup_stays_text_and_controls_fit_a_finger(page, client):
    client.vars.set(WIDE, PLANTED)
    client.calendars.set(WIDE, body=f"closed:\n  - 2020-01-01..2099-01-01: '{PLANTED}'\n")
    client.handlers.set(WIDE, on="schedule.recovered", scheduleTag=PLANTED, **shell(f"# {PLANTED}", tags=[PLANTED]))
    waiting = client.runs.start(kind="pipeline", body=f"steps: [{{approve: '{PLANTED}'}}]")["id"]
    unserved = client.runs.start(**shell("true", requires="gpu-large"))["id"]
    page.set_viewport_size({"width": 375, "height": 700})
    for path in ("/", "/vars", f"/calendars/{WIDE}", f"/handlers/{WIDE}", f"/audit?name={WIDE}", "/handlers"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(PLANTED)
        assert page.locator(".planted").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
    for control in page.locator("tbody tr:first-child .link").all():
        assert min(control.bounding_box()[side] for side in ("width", "height")) >= 40
    page.goto("/workers")
    assert page.locator(".feed .name", has_text="gpu-large").bounding_box()["height"] < 30
    for run in (waiting, unserved):
        client.runs.cancel(run)
