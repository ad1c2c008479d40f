from playwright.sync_api import expect

from tests.console.support import YEARLY, heading, press

FIRST = "nodes:\n  build:\n    run: echo build\n"
ASKING = """
input_schema:
  required: [region]
  properties:
    region: {enum: [eu, us]}
    days: {type: integer, minimum: 1, default: 7}
    dry-run: {type: boolean}
    shops: {type: array}
nodes:
  only: {run: "true"}
"""


def test_a_graph_is_edited_and_published_from_the_canvas(server, page, client):
    client.workflows.set("drawn", body=FIRST, folder=str(server.folder), publish=True)
    page.goto("/workflows/drawn")
    expect(page.locator("#publish")).to_be_disabled()
    page.get_by_label("YAML").fill(FIRST + "  ship:\n    needs: [biuld]\n    run: echo ship\n")
    expect(page.locator(".fault")).to_contain_text("Line 5")
    expect(page.locator("#publish")).to_be_disabled()
    page.get_by_label("YAML").fill(FIRST + "  ship:\n    needs: [build]\n    run: echo ship\n")
    page.locator("[data-step=ship]").click()
    press(page, "Add a step")
    expect(page.locator(".node")).to_have_count(3)
    press(page, "Publish")
    expect(page.locator(".titled .status")).to_have_text("Version 2, published")
    stored = client.workflows.get("drawn")
    assert [(step["id"], step["needs"]) for step in stored["steps"]] == [
        ("build", []),
        ("ship", ["build"]),
        ("step3", ["ship"]),
    ]
    assert stored["folder"] == str(server.folder)

    page.get_by_role("link", name="Versions").click()
    page.wait_for_url("**/versions")
    expect(page.locator(".diff .added").first).to_have_text("+  ship:")
    press(page, "Publish version 1")
    expect(page.get_by_role("button", name="Publish version 2")).to_be_visible()
    assert client.workflows.get("drawn")["version"] == 1


def test_a_new_workflow_cannot_take_a_name_in_use_and_runs_from_its_schema(page, client):
    page.goto("/new-workflow")
    page.get_by_label("YAML").fill(ASKING)
    page.get_by_label("Name").fill("report")
    press(page, "Save draft")
    expect(page.locator("[data-field=name] .error")).to_contain_text("already a workflow")
    page.get_by_label("Name").fill("asking")
    press(page, "Save draft")
    expect(page.locator(".titled .status")).to_have_text("Version 1, not published")

    page.wait_for_load_state()
    press(page, "Run…")
    press(page, "Start the run")
    expect(page.locator('[data-field="input.region"] .error')).to_contain_text("required")
    page.get_by_label("region").select_option("us")
    page.get_by_label("dry-run").select_option("false")
    page.get_by_label("shops").fill('["a"]')
    press(page, "Start the run")
    page.wait_for_url("**/runs/run-*")
    expect(heading(page)).to_have_text("asking")
    assert client.runs.list(workflow="asking")[0]["input"] == {
        "region": "us",
        "days": 7,
        "dry-run": False,
        "shops": ["a"],
    }


def test_publishing_what_would_break_a_schedule_asks_first(page, client):
    client.workflows.set("relied-on", body=FIRST, publish=True)
    client.schedules.create(name="relies", kind="graph", target="relied-on", **YEARLY)
    client.schedules.create(name="far-off", kind="graph", target="relied-on", input={"region": "mars"}, **YEARLY)
    client.workflows.set("relied-on", body=ASKING)
    page.goto("/workflows/relied-on")
    press(page, "Publish")
    expect(page.locator("dialog li", has_text="relies")).to_contain_text("input.region is required")
    expect(page.locator("dialog li", has_text="far-off")).to_contain_text("input.region must be one of")
    expect(page.get_by_role("dialog")).to_contain_text("unchecked")
    assert client.workflows.get("relied-on")["version"] == 1
    press(page, "Publish anyway")
    expect(page.locator(".titled .status")).to_have_text("Version 2, published")


def test_deleting_a_workflow_that_a_handler_needs_asks_again(server, page, client):
    client.workflows.set("pager", body=FIRST, publish=True)
    for name in ("watched-1", "watched-2"):
        client.schedules.create(name=name, **YEARLY, kind="graph", target="pager")
    on, watched = ["schedule.late", "schedule.missed"], ["watched-1", "watched-2"]
    client.handlers.set("paging", on=on, schedule=watched, kind="graph", target="pager")
    page.goto("/handlers")
    expect(page.locator("tr[data-id=paging]")).to_contain_text("schedule.late, schedule.missed")
    expect(page.locator("tr[data-id=paging]")).to_contain_text("watched-1, watched-2")
    page.goto("/workflows/pager/versions")
    press(page, "Delete workflow")
    press(page, "Delete it")
    expect(page.get_by_role("dialog")).to_have_count(1)
    expect(page.get_by_role("dialog", name="pager is in use")).to_contain_text("needed by handler paging")
    press(page, "Delete anyway")
    expect(heading(page)).to_have_text("Workflows")
    assert "pager" not in [workflow["name"] for workflow in client.workflows.list()]
    client.handlers.delete("paging")
