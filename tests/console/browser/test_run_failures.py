"""Getting to what failed, and doing it again."""

import re
from pathlib import Path

from playwright.sync_api import expect

from tests.console.support import YEARLY, press, shell

SYNC = """
nodes:
  optional: {run: exit 1, continue_on_error: true}
  sync:
    needs: [optional]
    for_each: ${{ input.cities }}
    workflow: {name: sync-city, input: {city: "${{ item }}"}}
  greet:
    for_each: [ann, bob]
    run: echo hello $ONBEAT_ITEM
"""
BUILD = """
steps:
  - id: build
    run: echo built; echo '<script>document.title = "ran"</script>' > report.html
    artifacts: [report.html]
  - {id: ship, run: echo shipping; test -e mended}
"""


def finished(client, **request):
    return client.runs.wait(client.runs.start(**request)["id"])["id"]


def downloaded(page, link):
    with page.expect_download() as download:
        link.click()
    return download.value.suggested_filename, Path(download.value.path()).read_text()


def test_failed_items_are_listed_first_by_value_with_their_errors_logs_and_children(page, client):
    body = """steps: [{if: "input.city.startswith('R')", run: 'echo no route to $INPUT_CITY; exit 4'}]"""
    client.workflows.set("sync-city", body=body, publish=True)
    cities = [*(f"town-{number}" for number in range(50)), "Rome", "Oslo", "Riga"]
    run = finished(client, kind="pipeline", body=SYNC, input={"cities": cities})
    page.goto(f"/runs/{run}")
    names = page.locator("#item-list .name")
    expect(names).to_have_text(["Rome", "Riga", *cities[:48]])
    expect(page.locator("#item-progress")).to_have_text("53 of 53 ended, 2 failed")
    expect(page.locator("#item-list .reason")).to_contain_text(["code 4"] * 2)
    expect(page.locator("#facts .notice")).to_contain_text('item 50 ("Rome")')
    press(page, "Next →")
    expect(names).to_have_text(["town-48", "town-49", "Oslo"])
    page.get_by_label("Filter items").fill("ri")
    expect(names).to_have_text(["Riga"])

    press(page, "Show what failed")
    expect(page.locator("#step h3")).to_have_text("sync")
    press(page, "Next failed step")
    expect(page.locator("#step h3")).to_have_text("optional")

    page.locator('[data-step="greet"]').click()
    press(page, "bob, succeeded")
    expect(page.locator("#log pre")).to_have_text(["hello bob"])
    page.reload()
    expect(page.locator("#step h3")).to_have_text("bob")
    press(page, "Show all steps")
    page.get_by_role("link", name="Child run").first.click()
    expect(page.locator("#log")).to_contain_text("no route to Rome")


def test_a_long_log_has_earlier_parts_a_search_and_a_download(page, client):
    run = finished(
        client, **shell("seq -f 'line (%g) of a log that is far too long for one page' 40000"), tags=["long"]
    )
    lines = [f"line ({number}) of a log that is far too long for one page\n" for number in range(1, 40_001)]
    log = page.locator("#log")

    def shown():
        return log.locator("pre").evaluate_all("all => all.map(pre => pre.textContent).join('')")

    page.goto(f"/runs/{run}#main")
    expect(log).to_contain_text("line (40000)")
    parts = [shown()]
    while "line (1) " not in parts[0]:
        press(page, "← Earlier")
        expect(log).not_to_contain_text(parts[0][100:200])
        parts.insert(0, shown())
    assert len(parts) > 1
    assert "".join(parts).splitlines(keepends=True) == lines
    expect(page.locator("#log-earlier")).to_be_disabled()
    press(page, "Later →")
    expect(log).not_to_contain_text("line (1) ")
    assert "".join(lines).startswith(parts[0] + shown())

    page.get_by_label("Search this log").fill("LINE (2000)")
    expect(page.locator("#log-matches [role=status]")).to_have_text("1 line matches.")
    press(page, "End")
    page.locator("#log-matches button").click()
    expect(log.locator("mark")).to_be_in_viewport()
    expect(log.locator("mark")).to_have_text(lines[1999])
    name, text = downloaded(page, page.get_by_label("Download the log"))
    assert (name, text.splitlines(keepends=True)) == (f"{run}-main.log", lines)

    page.goto("/logs?pattern=on&find=(")
    expect(page.locator("#log-matches")).to_contain_text("not a valid regular expression")
    page.get_by_label("Text to find").fill(r"\(777\d\) of a log")
    press(page, "Search")
    expect(page.locator("#log-matches [role=status]")).to_have_text("10 lines match.")
    expect(page.locator(".found-in .name")).to_have_text("shell")
    page.get_by_role("link", name="line (7773)").click()
    expect(log.locator("mark")).to_have_text(lines[7772])


def test_a_retry_shows_what_it_reused_and_artifacts_are_downloads(deployed, deployed_page, tmp_path):
    page, client = deployed_page, deployed.client
    first = finished(client, kind="pipeline", body=BUILD, folder=str(tmp_path))
    page.goto(f"/runs/{first}")
    (tmp_path / "mended").touch()
    press(page, "Retry")
    expect(page.locator("#summary .status")).to_have_text("Succeeded")
    expect(page.locator("#facts")).to_contain_text(re.compile(r"Retried by\s*key:? ?operator"))
    expect(page.locator("#log pre")).to_have_text(["built", "shipping"])
    expect(page.locator(".gantt-row .took").first).to_have_text("reused")
    expect(page.locator(".gantt-row i")).to_have_attribute("style", re.compile("^left: 0%"))
    second = page.url
    name, text = downloaded(page, page.get_by_role("link", name="report.html"))
    assert (name, text, page.url) == ("report.html", (tmp_path / "report.html").read_text(), second)

    page.locator(f'#facts a[href="/runs/{first}"]').click()
    expect(page.locator("#summary .status")).to_have_text("Failed")
    page.locator("#facts .mention").click()
    page.wait_for_url(second)
    expect(page.locator(".gantt-row")).to_have_count(2)
    press(page, "Retry from a step…")
    press(page, "Start the retry")
    expect(page.locator("dialog .error")).to_contain_text("nothing to retry; choose a step")
    page.get_by_role("checkbox", name="build").check()
    press(page, "Start the retry")
    page.wait_for_url(lambda url: url != second)
    expect(page.locator(".gantt-row i")).to_have_count(2)


def test_a_retry_can_take_the_published_version(page, client):
    client.workflows.set("mended", body="steps: [{id: ship, run: exit 1}]", publish=True)
    page.goto(f"/runs/{finished(client, kind='graph', target='mended')}")
    client.workflows.set("mended", body="steps: [{id: ship, run: echo shipped}]", publish=True)
    expect(page.locator(".gantt-row")).to_have_count(1)
    press(page, "Retry from a step…")
    page.get_by_label("Use the published version of mended").check()
    press(page, "Start the retry")
    expect(page.locator("#log pre")).to_have_text(["shipped"])
    expect(page.locator("#facts")).to_contain_text("mended@2")


def test_the_list_finds_what_its_rows_show(page, client):
    client.workflows.set("ledger", body="steps: [sleep: 0s]", publish=True)
    finished(client, kind="graph", target="ledger")
    finished(client, kind="script", target="archive.sh", body="true")
    schedule = client.schedules.create(name="rotate-keys", **shell("true --every-locker"), **YEARLY)["id"]
    client.schedules.run(schedule)
    page.goto("/runs")
    for typed, names in {
        "ledger@1": ["ledger@1"],
        "archive.sh": ["archive.sh"],
        "rotate-k": ["rotate-keys"],
        schedule: [],
        "--every-locker": ["rotate-keys"],
    }.items():
        page.get_by_label("Search runs").fill(typed)
        expect(page.locator("tbody .name")).to_have_text(names)
    page.goto("/runs")
    page.get_by_label("Schedule", exact=True).fill("rotate-")
    expect(page.locator("#schedule-names option:only-child")).to_have_attribute("value", "rotate-keys")
    page.get_by_label("Schedule", exact=True).fill("rotate-keys")
    page.wait_for_url("**schedule=rotate-keys")
    expect(page.locator("tbody .name")).to_have_text(["rotate-keys"])
