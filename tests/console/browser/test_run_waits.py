"""Runs that wait: for a person, for a poll, for their time, or for their clean-up."""

import re

from playwright.sync_api import expect

from tests.console.support import press, shell
from tests.support.processes import eventually

RELEASE = """
steps:
  - id: check
    approve:
      message: Release <b>1.4</b>?
      approvers: [releaser]
      timeout: 2h
      input_schema: {properties: {percent: {type: integer, maximum: 100}}, required: [percent]}
  - run: echo released to $PERCENT
    env: {PERCENT: "${{ steps.check.output.input.percent }}"}
"""
CLEANING = """
steps:
  - {id: ready, run: echo begun; exit 3, poll: {every: 1h, timeout: 2h}}
  - {id: tidy, if: always(), run: echo tidying; sleep 600}
"""


def test_an_approval_is_answered_on_a_phone_from_the_link_in_its_alert(deployed, deployed_page):
    page, client = deployed_page, deployed.client
    client.handlers.set("ask", on="run.waiting", **shell(["echo", "${{ event.run.url }}"]))
    run = client.runs.start(kind="pipeline", body=RELEASE)["id"]
    (alert,) = eventually(lambda: client.runs.list(tags=["handler:ask"]))
    page.goto(f"/runs?status=waiting&q={run}")
    expect(page.locator("tbody .status")).to_have_text(["Needs approval"])
    page.locator("tbody .name").click()
    expect(page.locator("#question")).to_contain_text("Only the key releaser can answer")
    expect(page.get_by_role("button", name="Approve", exact=True)).to_have_count(0)

    link = client.runs.wait(alert["id"])["output"]["stdout"].replace(deployed.server.url, deployed.url)
    client.handlers.delete("ask")
    page.goto("about:blank")
    page.context.clear_cookies()
    page.set_viewport_size({"width": 375, "height": 667})
    page.goto(link)
    page.get_by_label("API key").fill(client.keys.create("releaser", "run")["key"])
    press(page, "Sign in")
    expect(page.get_by_text("Release <b>1.4</b>?", exact=True)).to_be_in_viewport()
    page.get_by_label("percent").fill("500")
    page.get_by_label("Comment").fill("fine on staging")
    press(page, "Approve")
    expect(page.locator('[data-field="input.percent"] .error')).to_contain_text("100")
    page.get_by_label("percent").fill("10")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    press(page, "Approve")
    expect(page.locator("#answers")).to_contain_text(re.compile("Approved by releaser.*fine on staging", re.DOTALL))
    expect(page.locator("#log pre")).to_have_text(["released to 10"])
    assert client.runs.wait(run)["status"] == "succeeded"


def test_a_question_never_takes_the_place_of_another_and_a_rejection_cancels(page, client):
    run = client.runs.start(kind="pipeline", body="steps: [{id: a, approve: First?}, {id: b, approve: Second?}]")["id"]
    page.goto(f"/runs/{run}")
    expect(page.locator(".question")).to_have_text("First?")
    client.runs.approve(run)
    expect(page.locator("#answers")).to_contain_text(re.compile("Approved by.*approval too: b", re.DOTALL))
    expect(page.locator(".question")).to_have_count(0)
    page.locator("#answers button").click()
    page.get_by_label("Comment").fill("not today")
    press(page, "Reject")
    press(page, "Reject and cancel")
    expect(page.locator("#answers")).to_contain_text(re.compile("Rejected by.*not today", re.DOTALL))
    expect(page.locator("#summary .status")).to_have_text("Cancelled")


def test_waits_are_named_and_killing_the_clean_up_is_a_separate_question(page, client):
    delayed = client.runs.start(**shell("true"), delay="3h")["id"]
    page.goto(f"/runs/{delayed}")
    expect(page.locator("#waiting")).to_contain_text("Waiting for its start time")
    client.runs.cancel(delayed)

    run = client.runs.start(kind="pipeline", body=CLEANING)["id"]
    page.goto(f"/runs/{run}")
    expect(page.locator("#waiting")).to_contain_text(re.compile("ready waits for its next try at .*code 3"))
    press(page, "Cancel run")
    client.runs.cancel(run)  # someone else is quicker
    expect(page.locator("#log")).to_contain_text("tidying")
    press(page, "Stop the run")
    expect(page.locator("dialog")).to_have_count(0)
    expect(page.locator("#summary .status")).to_have_text("Cancelling")
    expect(page.locator("#facts .notice")).to_contain_text("cancelled by")
    assert client.runs.get(run)["stopping"]["sparesCleanup"]
    assert "Cancelling" in page.request.get(f"/runs?q={run}").text()
    press(page, "Stop the clean-up…")
    press(page, "Kill the clean-up")
    expect(page.locator("#summary .status")).to_have_text("Cancelled")


def test_choosing_a_step_after_being_signed_out_does_not_show_an_empty_log(page, client):
    run = client.runs.start(kind="pipeline", body="steps: [{id: say, run: echo said}, approve: Go on?]")["id"]
    page.goto(f"/runs/{run}")
    page.get_by_label("Comment").fill("half a thought")
    page.context.clear_cookies()
    page.locator('[data-step="say"]').click()
    expect(page.locator("#log")).to_contain_text("You are signed out")
    expect(page.locator("#log-state")).to_have_text("Not connected")
    expect(page.get_by_label("Comment")).to_have_value("half a thought")
    page.goto("about:blank")
    page.faults[:] = [fault for fault in page.faults if "401" not in fault]
    client.runs.cancel(run)
