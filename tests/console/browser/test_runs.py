import json
import re

from playwright.sync_api import expect

from tests.console.support import YEARLY, heading, press, shell

GATED = """
steps:
  - id: first
    run: echo before; until [ -e gate ]; do sleep 0.05; done; echo after
  - id: second
    run: echo finally
"""
MARKUP = "<img src=x class=planted>\"'</script></textarea>"


def node(page, step):
    return page.locator(f'[data-step="{step}"]')


def test_a_log_and_the_graph_follow_a_live_run(server, page, client):
    run = client.runs.start(kind="pipeline", body=GATED, folder=str(server.folder))["id"]
    page.goto(f"/runs/{run}")
    expect(page.locator("#log pre")).to_have_text(["before"])
    expect(node(page, "first")).to_have_attribute("aria-label", "first, running")
    expect(node(page, "second")).to_have_attribute("aria-label", "second, pending")
    (server.folder / "gate").touch()
    expect(page.locator("#log pre")).to_have_text(["before\nafter", "finally"])
    expect(node(page, "second")).to_have_attribute("aria-label", "second, succeeded")
    expect(page.locator("#summary .status")).to_have_text("Succeeded")

    node(page, "second").click()
    expect(page.locator("#log pre")).to_have_text(["finally"])
    expect(page.locator("#step")).to_contain_text('"stdout": "finally"')
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#step h3")).to_have_text("first")
    assert page.url.endswith("#first")


def test_a_run_is_cancelled_retried_and_found_by_filters(page, client):
    client.workflows.set("waits", body="nodes: {nap: {sleep: 1h}}", publish=True)
    run = client.runs.start(kind="graph", target="waits", tags=["sleepy"])["id"]
    page.goto(f"/runs/{run}")
    press(page, "Cancel run")
    press(page, "Stop the run")
    expect(page.locator("#summary .status")).to_have_text("Cancelled")
    press(page, "Retry")
    expect(page.locator("#summary .status")).to_have_text(re.compile("Running|Queued"))
    assert run not in page.url

    client.runs.cancel(client.runs.start(kind="graph", target="waits")["id"])
    page.goto("/runs")
    page.get_by_label("Workflow", exact=True).fill("waits")
    expect(page.locator("tbody .name")).to_have_text(["waits@1"] * 3)
    page.get_by_label("Status").select_option("cancelled")
    expect(page.locator("tbody .status")).to_have_text(["Cancelled"] * 2)
    page.get_by_label("Tag").fill("sleepy")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody .name")).to_have_attribute("href", f"/runs/{run}")


def test_ten_thousand_steps_and_a_megabyte_of_log_keep_the_page_small(page, client):
    loud = "{id: loud, run: 'seq 150000; echo END'}"
    body = f"steps:\n  - {loud}\n" + "".join(f"  - {{id: s{n}, sleep: 1h}}\n" for n in range(9_999))
    run = client.runs.start(kind="pipeline", body=body)["id"]
    page.goto(f"/runs/{run}")
    expect(page.locator("#log pre").last).to_contain_text("END")
    assert page.locator("#log pre").evaluate_all("all => all.map(pre => pre.textContent).join('')").split() == [
        *map(str, range(1, 150_001)),
        "END",
    ]
    page.locator("#gantt").press("End")
    expect(node(page, "s9998")).to_be_visible()
    expect(page.locator(".gantt-row[aria-current]")).to_contain_text("s9998")
    assert page.locator("*").count() < 2000
    client.runs.cancel(run)


def test_markup_stays_text_and_every_page_fits_a_phone(page, client):
    text = MARKUP + "W" * 100  # too wide for a phone in any font
    workflow = {
        "description": text,
        "input_schema": {"properties": {"note": {"type": "string", "title": text, "description": text}}},
        "nodes": {"say": {"name": text, "run": 'echo "$INPUT_NOTE" >&2; exit 1'}},
    }
    client.workflows.set("marked", body="nodes: {say: {run: date}}")
    client.workflows.set("marked", body=json.dumps(workflow), publish=True)
    body = {"kind": "graph", "target": "marked", "input": {"note": text}, "tags": [text]}
    schedule = client.schedules.create(name=text, **body, **YEARLY)["id"]
    run = client.runs.wait(client.schedules.run(schedule)["id"])["id"]
    client.schedules.pause(schedule, reason=text)
    client.handlers.set("marked", on="schedule.recovered", scheduleTag=text, **shell("true"))

    page.set_viewport_size({"width": 375, "height": 700})
    for path, places in {
        "/": [".feed .name", ".feed .reason"],
        "/schedules": [".name", ".tag"],
        f"/schedules/{schedule}": ["h1", ".notice"],
        f"/schedules/{schedule}/edit": ["h1", "#input label", "#input .hint"],
        "/runs?workflow=marked": [".name", ".tag", ".detail"],
        f"/runs/{run}": ["#log", ".gantt-row", ".node title", ".tag"],
        "/workflows": [".detail"],
        "/workflows/marked": [".heading", ".node title", ".painted"],
        "/workflows/marked/versions": [".diff"],
        "/handlers": [".tag"],
        f"/schedules?tag={MARKUP}": [".filters"],
        f"/schedules?tag={'W' * 100}&q={text}": [],
        f"/runs?tag={text}": [".tag"],
    }.items():
        page.goto(path)
        for place in places:
            expect(page.locator(place, has_text="<img src=x class=planted>").first).to_be_attached()
        assert page.locator(".planted").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path


def test_text_that_only_looks_like_a_time_stays_in_an_error(page, client):
    body = """steps: [{id: parse, run: 'echo no such day as 2027-13-45T00:00:00Z >&2; exit 1'}]"""
    run = client.runs.wait(client.runs.start(kind="pipeline", body=body)["id"])["id"]
    page.goto(f"/runs/{run}#parse")
    expect(page.locator("#step .notice")).to_contain_text("no such day as 2027-13-45T00:00:00Z")


def test_a_handler_is_tested_and_maintenance_is_switched(page, client):
    client.handlers.set("greeter", on="schedule.recovered", **shell("echo greeted"))
    page.goto("/handlers")
    press(page, "Test greeter")
    press(page, "Send a sample")
    expect(page.locator("#log")).to_contain_text("greeted")
    page.get_by_role("link", name="Workers").click()
    page.wait_for_url("**/workers")
    expect(heading(page)).to_have_text("Workers")
    press(page, "Turn maintenance on")
    press(page, "Stop all ticking")
    expect(page.locator("#standstill")).to_contain_text("Maintenance is on")
    assert client.status()["maintenance"]
    press(page, "Turn maintenance off")
    expect(page.locator("#standstill")).to_be_hidden()
