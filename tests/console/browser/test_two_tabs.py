"""Saving when another tab, or an earlier try, has saved first."""

import pytest
from playwright.sync_api import expect

from tests.console.support import YEARLY, heading, press


@pytest.fixture
def other(page):
    with page.context.new_page() as tab:
        yield tab


def press_and_lose_the_reply(page, button, pattern):
    def lose(route):
        route.fetch()
        route.fulfill(status=200, body="cut off")

    page.route(pattern, lose, times=1)
    press(page, button)
    expect(page.get_by_text("try again.")).to_be_visible()


def test_the_canvas_asks_about_another_tab_and_not_about_its_own_lost_reply(page, other, client):
    client.workflows.set("tabs", body="steps: [run: echo one]", publish=True)
    for tab, word in ((page, "mine"), (other, "theirs")):
        tab.goto("/workflows/tabs")
        tab.get_by_label("YAML").fill(f"steps: [run: echo {word}]")
    press(other, "Publish")
    expect(other.locator(".titled .status")).to_have_text("Version 2, published")
    press(page, "Publish")
    expect(page.locator("dialog .added")).to_contain_text("theirs")

    other.get_by_label("YAML").fill("steps: [run: echo again]")
    press_and_lose_the_reply(other, "Save draft", "**/api/v1/workflows/tabs")
    other.keyboard.press("Escape")
    press(other, "Publish")
    expect(other.locator(".titled .status")).to_have_text("Version 3, published")


def test_the_form_asks_about_another_tab_and_not_about_its_own_lost_reply(page, other, client, tmp_path):
    script = tmp_path / "job.sh"
    script.write_text("echo one\n")
    client.schedules.create(
        name="tabs", kind="script", target="job.sh", body="echo one\n", folder=str(tmp_path), **YEARLY
    )
    for tab in (page, other):
        tab.goto("/schedules/tabs/edit")
    page.locator("#tags").fill("mine")
    other.locator("#body").fill("echo two\n")
    press_and_lose_the_reply(other, "Save changes", "**/api/v1/schedules/sch-*")
    press(other, "Save changes")
    expect(heading(other)).to_have_text("tabs")
    press(page, "Save changes")
    expect(page.locator("dialog .added")).to_contain_text("echo two")
    press(page, "Save my changes")
    expect(page.locator("#texts .source")).to_contain_text("echo two")

    expect(page.get_by_text("changed on disk")).to_have_count(0)
    script.write_text("echo three\n")
    page.reload()
    expect(page.get_by_text("changed on disk")).to_be_visible()


def test_a_var_is_saved_again_after_a_lost_reply_without_a_question(page, client):
    client.vars.set("RESENT", "one")
    page.goto("/vars/RESENT/edit")
    page.get_by_label("Value").fill("two")
    press_and_lose_the_reply(page, "Save changes", "**/api/v1/vars/RESENT?*")
    press(page, "Save changes")
    expect(page.get_by_role("row", name="RESENT")).to_contain_text("two")
