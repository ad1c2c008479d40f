"""A page is current, or says why it is not. These run on PostgreSQL, with a separate worker, behind a proxy."""

import re
import signal

import pytest
from playwright.sync_api import expect

from tests.console.support import FROM_CONSOLE, YEARLY, heading, press, refresh, shell


@pytest.fixture
def page(deployed_page):
    return deployed_page


@pytest.fixture
def client(deployed):
    return deployed.client


def notice(page, state):
    return page.locator(f"[data-connection={state}]")


def test_a_run_on_a_separate_worker_is_followed_and_a_frozen_server_is_noticed(page, client, deployed):
    client.schedules.create(name="far", **shell("echo from the worker; sleep 600"), **YEARLY)
    page.goto("/schedules/far")
    press(page, "Run now")
    expect(page.locator("#log")).to_contain_text("from the worker")
    expect(page.locator("#log-state")).to_have_text("Live")
    deployed.server.popen.send_signal(signal.SIGSTOP)
    try:
        refresh(page)
        expect(notice(page, "away")).to_be_visible()
        expect(page.locator("#log-state")).not_to_have_text("Live")
    finally:
        deployed.server.popen.send_signal(signal.SIGCONT)
    refresh(page)
    expect(notice(page, "away")).to_be_hidden()
    client.runs.cancel(page.url.rpartition("/")[2])
    expect(page.locator("#summary .titled .status")).to_have_text("Cancelled")


def test_the_overview_leads_to_a_failed_manual_run_and_to_an_approval(page, client):
    failed = client.runs.start(kind="script", target="restore.sh", body="exit 3")["id"]
    asking = client.runs.start(kind="pipeline", body="steps: [{approve: Go ahead}]")["id"]
    for name, run in [("Answer", asking), ("restore.sh", failed)]:
        page.goto("/")
        page.locator(".feed li", has_text=re.compile("Go ahead|code 3")).get_by_role("link", name=name).click()
        page.wait_for_url(f"**/runs/{run}*")
    client.runs.cancel(asking)
    page.goto("/")
    page.locator(".legend").get_by_role("link", name="failed").click()
    expect(page.locator("tbody")).to_contain_text("restore.sh")


def test_a_form_learns_of_maintenance_and_of_a_sign_out_and_keeps_its_text(page, client):
    page.goto("/schedules/new")
    page.locator("#name").fill("half-typed")
    page.context.request.put("/api/v1/maintenance", data={"enabled": True}, headers=FROM_CONSOLE)
    refresh(page)
    expect(page.locator("#standstill")).to_contain_text("Maintenance is on")
    page.context.request.put("/api/v1/maintenance", data={"enabled": False}, headers=FROM_CONSOLE)
    page.context.request.post("/sign-out", headers=FROM_CONSOLE)
    refresh(page)
    expect(notice(page, "signed-out")).to_be_visible()
    expect(page.locator("#name")).to_have_value("half-typed")


def test_a_page_whose_subject_is_deleted_says_so_by_itself(page, client):
    client.schedules.create(name="short-lived", **shell("true"), **YEARLY)
    page.goto("/schedules/short-lived")
    client.schedules.delete("short-lived")
    expect(heading(page)).to_have_text("Not found")
