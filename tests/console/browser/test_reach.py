"""What matters stays in sight, by keyboard and on a phone."""

from playwright.sync_api import expect

from tests.console.support import YEARLY, press, refresh, shell

PHONE = {"width": 375, "height": 700}


def test_a_phone_shows_every_section_and_the_preview_under_the_cadence(page):
    page.set_viewport_size(PHONE)
    page.goto("/schedules/new")
    for link in page.locator(".sidebar nav a").all():
        expect(link).to_be_in_viewport(ratio=1)
    tops = [page.locator(part).bounding_box()["y"] for part in ("#interval", "#preview", "#jitter")]
    assert tops == sorted(tops)


def test_the_bar_of_buttons_does_not_cover_the_field_in_focus(page):
    page.goto("/schedules/new")
    field = page.locator("#filename").bounding_box()
    page.set_viewport_size({"width": 1280, "height": int(field["y"] + field["height"]) + 5})
    page.locator("#body").press("Tab")
    field = page.locator("#filename:focus").bounding_box()
    assert field["y"] + field["height"] <= page.locator(".submit").bounding_box()["y"]


def test_a_refresh_keeps_the_focus_on_its_row(page, client):
    for name in ("twin-1", "twin-2"):
        client.schedules.create(name=name, tags=["twins"], **shell("true"), **YEARLY)
    page.goto("/schedules?q=twin-")
    page.locator("tbody .tag").last.focus()
    client.schedules.pause("twin-2")
    refresh(page)
    expect(page.locator("tbody .status").first).to_have_text("Paused")
    expect(page.locator("tbody .tag").last).to_be_focused()


def test_a_long_graph_fits_a_phone_and_its_failures_are_a_press_away(page, client):
    body = "nodes:\n  a: {run: 'echo first; exit 1'}\n  b: {run: 'echo second; exit 1'}\n"
    body += "  s0: {needs: [a, b], run: date}\n"
    body += "".join(f"  s{number + 1}: {{needs: [s{number}], run: date}}\n" for number in range(60))
    run = client.runs.wait(client.runs.start(kind="pipeline", body=body)["id"])
    logs = ["first", "second"] if run["failedStep"] == "a" else ["second", "first"]  # they ran side by side
    page.set_viewport_size(PHONE)
    page.goto(f"/runs/{run['id']}")
    for button, written in zip(["Show what failed", "Next failed step"], logs, strict=True):
        press(page, button)
        expect(page.locator("#log pre")).to_have_text([written])
    press(page, "Fit the graph")
    page.locator("#graph").scroll_into_view_if_needed()
    for step in ("a", "s60"):
        expect(page.locator(f'[data-step="{step}"]')).to_be_in_viewport()
