"""What is on the canvas is what is stored, whatever happens around it."""

import re

from playwright.sync_api import expect

from tests.console.support import YEARLY, heading, hold, press, refresh

FIRST = "nodes:\n  build:\n    run: echo build\n"
MINE, THEIRS = FIRST + "  mine: {run: echo mine}\n", FIRST + "  theirs: {run: echo theirs}\n"
FITS_ITS_BOX = "all => all.every(it => it.getBBox().x + it.getBBox().width <= it.parentNode.width.baseVal.value)"


def status(page):
    return page.locator(".titled .status")


def text(page):
    return page.get_by_label("YAML")


def test_after_back_no_control_holds_what_the_page_does_not_show(page, client):
    client.workflows.set("left", body=FIRST)
    client.schedules.create(name="left", kind="script", body="echo stored\n", **YEARLY)
    for address, stored in {"/schedules/left/edit": "echo stored\n", "/workflows/left": FIRST}.items():
        page.goto(address)
        page.locator("#body").fill(MINE)
        page.goto("/workers")
        page.go_back()
        expect(page.locator(".painted")).to_have_text(stored)
        expect(page.locator("#body")).to_have_value(stored)
    press(page, "Publish")
    expect(status(page)).to_have_text("Version 1, published")
    assert client.workflows.get("left")["body"] == FIRST


def test_a_second_editor_is_shown_the_difference_and_revives_nothing(deployed_page, deployed):
    page, workflows = deployed_page, deployed.client.workflows
    workflows.set("shared", body=FIRST, publish=True)
    page.goto("/workflows/shared")
    text(page).fill(MINE)
    workflows.set("shared", body=THEIRS, publish=True)
    refresh(page)
    expect(page.locator("#notices")).to_contain_text("Version 2 is published")
    press(page, "Publish")
    expect(page.locator("dialog .diff .added")).to_have_text("+  theirs: {run: echo theirs}")
    press(page, "Keep editing")
    assert (workflows.get("shared")["body"], text(page).input_value()) == (THEIRS, MINE)
    press(page, "Publish")
    press(page, "Publish mine anyway")
    expect(status(page)).to_have_text("Version 3, published")
    assert workflows.get("shared")["body"] == MINE

    text(page).fill(THEIRS)
    workflows.delete("shared")
    press(page, "Save draft")
    expect(page.get_by_role("dialog", name="shared was deleted")).to_be_visible()
    assert "shared" not in [each["name"] for each in workflows.list()]
    press(page, "Create it again")
    expect(status(page)).to_have_text("Version 4, not published")


def test_typing_is_kept_before_the_script_during_a_save_and_offline(page, client):
    release = hold(page, "**/pages/workflow.js")
    page.goto("/new-workflow", wait_until="commit")
    page.get_by_label("Name").fill("patient")
    text(page).fill(FIRST)
    release()
    expect(page.locator("#verdict")).to_have_text("Valid, 1 step, not saved")
    expect(text(page)).to_be_focused()

    release = hold(page, "**/api/v1/workflows/patient")
    press(page, "Save draft")
    text(page).fill(MINE)
    release()
    expect(heading(page)).to_have_text("patient")
    expect(page.locator("#verdict")).to_have_text("Valid, 2 steps, not saved")
    assert (client.workflows.get("patient")["body"], text(page).input_value()) == (FIRST, MINE)

    page.context.set_offline(True)
    try:
        text(page).fill(MINE + "schedules: [{every: 1h}]\n")
        expect(page.locator("#verdict")).to_have_text("Not checked yet")
    finally:
        page.context.set_offline(False)
    expect(page.locator("#verdict")).to_have_text("Valid, 2 steps, not saved")
    page.faults[:] = [fault for fault in page.faults if "ERR_INTERNET_DISCONNECTED" not in fault]
    press(page, "Publish")
    expect(status(page)).to_have_text("Version 2, published")
    expect(page.locator("#notices")).to_contain_text("its schedules are not activated")


def test_steps_that_are_added_quickly_follow_each_other_and_cut_no_block(page, client):
    block = "nodes:\n  build:\n    run: |\n      echo build\n      # the last line\n"
    client.workflows.set("growing", body=block + "# about the file\n")
    page.goto("/workflows/growing")
    page.locator("[data-step=build]").click()
    page.get_by_role("button", name="Add a step").dblclick()
    press(page, "Publish")
    expect(status(page)).to_have_text("Version 2, published")
    stored = client.workflows.get("growing")
    assert [step["needs"] for step in stored["steps"]] == [[], ["build"], ["step2"]]
    assert stored["body"].startswith(block)


def test_the_canvas_and_the_versions_follow_what_is_published_elsewhere(page, client):
    client.workflows.set("followed", body=FIRST, publish=True)
    page.goto("/workflows/followed")
    client.workflows.set("followed", body=THEIRS, publish=True)
    refresh(page)
    expect(text(page)).to_have_value(THEIRS)
    expect(page.locator("[data-step=theirs]")).to_be_visible()
    expect(page.locator("#publish")).to_be_disabled()
    client.workflows.publish("followed", 1)
    refresh(page)
    expect(page.locator("#notices")).to_have_text("Version 1 is published, so that is the one that runs.")
    expect(page.locator("#publish")).to_be_enabled()

    page.goto("/workflows/followed/versions")
    expect(page.locator("#changes li").first).to_contain_text(client.audit.list(workflow="followed")[0]["by"])
    client.workflows.set("followed", body=MINE, publish=True)
    refresh(page)
    expect(page.locator("#versions li").first).to_contain_text(re.compile(r"Version 3\s+Published"))
    expect(page.locator("select[name=new]")).to_have_value("3")
    expect(page.locator(".diff .added")).to_contain_text("mine")


def test_steps_can_be_told_apart_by_their_labels_and_marks(page, client):
    regions = [f"{area}-{side}-{number}" for area in ("eu", "us") for side in ("east", "west") for number in range(5)]
    ids = [f"{verb}-to-production-{region}-canary-cluster" for verb in ("deploy", "verify") for region in regions]
    client.workflows.set("alike", body="nodes:\n" + "".join(f"  {id}: {{sleep: 1ms}}\n" for id in ids), publish=True)
    run = client.runs.start(kind="graph", target="alike")
    page.goto(f"/runs/{run['id']}")
    expect(page.locator(".node")).to_have_count(40)
    labels = page.locator(".node text:not(.note)")
    assert len(set(labels.all_text_contents())) == 40
    assert labels.evaluate_all(FITS_ITS_BOX)
    rows = page.locator(".gantt-row .one-line").all_text_contents()
    assert len(set(rows)) == len(rows) > 10
    assert "production" not in rows[0]
    assert re.search("eu.*0", rows[0])

    page.goto("/workflows/alike")
    text(page).fill("steps:\n- {run: ls, poll: {timeout: 1h}, artifacts: a.txt}\n- approve: Ship it?\n")
    expect(page.get_by_role("button", name="step1, polls, saves artifacts").locator(".mark")).to_have_count(2)
    expect(page.get_by_role("button", name="step2, waits for approval")).to_be_visible()
    expect(page.locator("[data-mark]:visible")).to_have_text(["Approval", "Polls", "Artifacts"])


def test_a_workflow_is_found_by_search_and_lists_only_its_own_schedules(page, client):
    for name in ("greet", "greet-eu"):
        client.workflows.set(name, body=FIRST, publish=True)
        client.schedules.create(name=f"yearly-{name}", kind="graph", target=name, **YEARLY)
    page.goto("/workflows")
    page.get_by_label("Search workflows").fill("GREET")
    expect(page.locator("td .name")).to_have_text(["greet-eu", "greet"])
    page.get_by_role("link", name="greet", exact=True).click()
    page.locator(".tabs").get_by_role("link", name="Schedules").click()
    expect(page.locator("td .name")).to_have_text(["yearly-greet"])
