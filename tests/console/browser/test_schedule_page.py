"""What can be seen and done on a schedule's page, and how the list finds it."""

import httpx
from playwright.sync_api import expect

from tests.console.support import YEARLY, press, shell


def test_skips_and_pauses_show_in_the_month_and_edits_in_the_cards(deployed, deployed_page):
    page, client = deployed_page, deployed.client
    client.schedules.create(name="planned", **shell("echo one"), cron="0 9 * * *", **{"from": "2090-05-01"})
    page.goto("/schedules/planned")
    firing = page.locator(".days .fires")
    expect(firing).to_have_count(31)
    press(page, "Skip next")
    page.get_by_label("How many to skip").fill("2")
    page.get_by_label("Reason").fill("stocktaking")
    press(page, "Skip")
    expect(page.locator(".notice", has_text="Skips its next 2")).to_contain_text("stocktaking")
    expect(page.locator(".days .passed-over")).to_have_text(["1skip", "2skip"])
    press(page, "Undo")
    expect(firing).to_have_count(31)

    press(page, "Pause")
    page.get_by_label("Resume by itself at").fill("2090-05-20T20:00")
    client.schedules.update("planned", config={"run": "echo two"}, input={"added": True})
    press(page, "Pause schedule")
    expect(firing).to_have_count(11)
    assert client.schedules.get("planned")["pausedUntil"] == "2090-05-21T00:00:00Z"
    expect(page.locator("#texts .source")).to_contain_text(["echo two", "added"])
    expect(page.locator("#changes")).to_contain_text("echo two")
    press(page, "Next month")
    expect(firing).to_have_count(30)


def test_a_webhook_shows_its_url_its_deliveries_and_what_follows_it(server, page, client):
    client.secrets.set("page-token", "another-long-token")
    client.schedules.create(name="hooked", **shell("true"), webhook="token", webhookSecret="page-token", enabled=False)
    client.schedules.create(name="follower", **shell("true"), afterRun="hooked")
    for token in ("another-long-token", "wrong"):
        httpx.post(f"{server.url}/hooks/hooked", params={"token": token}, trust_env=False)
    page.goto("/schedules/hooked")
    expect(page.locator("#hook .command")).to_contain_text("/hooks/hooked")
    expect(page.locator("#hook dd")).to_contain_text(["", "1", "1"])
    expect(page.locator("#ticks .status")).to_have_text(["Held"])
    page.goto("/")
    press(page, "Resume hooked")
    expect(page.get_by_label("Drop them instead")).to_be_visible()
    page.go_back()
    press(page, "Resume")
    page.get_by_label("Drop them instead").check()
    press(page, "Resume schedule")
    expect(page.locator("#ticks .status")).to_have_text(["Dropped"])
    page.locator("#after").get_by_role("link", name="follower").click()
    expect(page.locator("#before a")).to_have_text(["hooked"])


def test_the_list_finds_what_its_rows_show_on_every_tab(page, client):
    client.schedules.create(name="pinned-report", kind="graph", target="report", version=1, **YEARLY)
    command = client.schedules.create(name="sync", **shell("rsync -a /srv /mnt"), **YEARLY)
    page.goto("/schedules")
    for text, names in {"report@1": ["pinned-report"], command["id"][4:]: [], "rsync -a /srv": ["sync"]}.items():
        page.get_by_role("searchbox").fill(text)
        expect(page.locator("tbody .name")).to_have_text(names)
    expect(page.locator("tbody .lead")).to_contain_text("rsync -a /srv /mnt")
    page.get_by_role("link", name="Failing").click()
    expect(page.locator(".empty")).to_contain_text("No schedule matches")
    expect(page.get_by_role("searchbox")).to_have_value("rsync -a /srv")
