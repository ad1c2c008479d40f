"""Pages about what takes hours to come about, on a clock that the test moves."""

import re

from playwright.sync_api import expect

from tests.console.support import Served, heading, press


def test_lateness_downtimes_and_an_end_are_shown(page, make_rig, tmp_path):
    rig = make_rig(database=f"sqlite:///{tmp_path}/onbeat.db")  # the shared empty one needs a thread with no event loop
    create = rig.client.schedules.create
    nap = rig.node("sleep", duration="1s") | {"cron": "0 * * * *", "misfirePolicy": "skip"}
    create(name="ended", **nap, until="2027-01-04T01:30:00Z")
    create(name="hourly", **nap, expectBy="10m")
    rig.advance("1h30m")
    rig.restart(down="2h", ticking=False)
    rig.client.maintenance(True)
    rig.restart(down="3h", ticking=True)
    rig.client.maintenance(False)
    rig.settle()

    with Served(rig.embedded) as served:
        page.goto(served.link())
        late = page.locator(".card", has=page.get_by_role("heading", name="Late"))
        expect(late.locator(".reason time")).to_have_attribute("datetime", "2027-01-04T02:10:00Z")
        late.get_by_role("link", name="hourly").click()
        expect(heading(page)).to_have_text("hourly")

        page.get_by_role("link", name="Did not run").click()
        expect(page.locator("td.reason")).to_contain_text(["was in maintenance", "nothing was ticking"])
        # In New York.
        expect(page.locator("td:last-child")).to_have_text(
            [re.compile(r"23:00:00.*01:00:00", re.DOTALL), re.compile(r"21:00:00.*22:00:00", re.DOTALL)]
        )

        page.goto(f"{served.url}/schedules/ended")
        expect(page.locator("#summary .notice")).to_contain_text("final deadline")
        page.get_by_role("link", name="Edit", exact=True).click()
        page.get_by_label("Not after").fill("")
        press(page, "Save changes")
        expect(page.locator("#summary .notice")).to_contain_text("resume it")
        page.goto("about:blank")
