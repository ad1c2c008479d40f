"""Filter forms and paging, which all lists share."""

from playwright.sync_api import expect

from tests.console.support import YEARLY, shell


def test_a_filter_that_is_refused_leaves_the_form_as_typed(page, client):
    schedule = client.schedules.create(name="sought", **shell("true"), **YEARLY)["id"]
    client.schedules.run(schedule)
    page.goto("/runs")
    tag = page.get_by_label("Tag", exact=True).first
    tag.fill("schedule:sch-")
    expect(page.locator("#refusal")).to_contain_text("sch-")
    expect(page.locator("tbody")).to_be_hidden()
    expect(tag).to_be_focused()
    tag.fill(f"schedule:{schedule}")
    expect(page.locator("tbody .name")).to_have_text(["sought"])
    expect(page.locator("#refusal")).to_be_hidden()
    assert schedule in page.url


def test_changes_are_filtered_and_paged_both_ways_and_a_chip_keeps_the_search(page, client):
    for number in range(101):
        client.vars.set("paged", f"value {number}")
    page.goto("/audit?workflow=report")
    expect(page.locator(".changes")).to_contain_text("created workflow report")
    page.get_by_label("Name").fill("PAGE")
    page.get_by_title("Remove this filter").click()
    expect(page.get_by_label("Name")).to_have_value("PAGE")
    page.get_by_label("Subject").select_option("var")
    page.wait_for_url("**subject=var*")
    newest = page.locator(".changes dd").first
    for link, shown in [("Older", "value 49 → value 50"), ("Older", "value 0"), ("Previous", "value 49 → value 50")]:
        page.get_by_role("link", name=link).click()
        expect(newest).to_have_text(shown)
    page.get_by_role("link", name="Previous").click()
    expect(newest).to_have_text("value 99 → value 100")
    assert page.url.endswith("/audit?q=PAGE&subject=var")
    page.get_by_label("Who", exact=True).fill("%")
    expect(page.locator("#audit")).to_contain_text("No change matches")
