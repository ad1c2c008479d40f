"""The example of a job that covers the time since its last success."""

import os
import shutil
from pathlib import Path

import pytest

from tests.schedules.helpers import at, column, runs_of
from tests.support.processes import eventually

EXAMPLE = Path(__file__).parents[3] / "examples" / "incremental"


def place_orders(folder, times):
    (folder / "orders.csv").write_text("".join(f"{number},{time},1.00\n" for number, time in enumerate(times)))


def exported(folder):
    """The order numbers in each window's file."""
    files = sorted((folder / "out").glob("*.csv"))
    return {file.stem: [int(line.split(",")[0]) for line in file.read_text().split()] for file in files}


@pytest.fixture
def hourly(sqlite_rig):
    """With an order at every half hour, the first at 00:30."""
    shutil.copytree(EXAMPLE, sqlite_rig.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    place_orders(sqlite_rig.folder, [at(f"{30 * n}m") for n in range(1, 20)])
    sqlite_rig.client.apply(sqlite_rig.folder)
    return sqlite_rig.client.schedules.get("export")["id"]


def test_the_next_window_covers_a_failed_run_and_downtime(sqlite_rig, hourly):
    rig, orders = sqlite_rig, sqlite_rig.folder / "orders.csv"
    rig.advance("1h")
    away = orders.rename(rig.folder / "away")
    rig.advance("1h")
    away.rename(orders)
    rig.advance("1h")
    rig.restart(down="150m")
    rig.settle()

    assert column(runs_of(rig, hourly), "status") == ["succeeded", "failed", "succeeded", "succeeded"]
    assert exported(rig.folder) == {at("1h"): [0, 1], at("3h"): [2, 3, 4, 5], at("5h"): [6, 7, 8, 9]}


def test_a_backfill_gives_each_deadline_of_a_gap_its_own_window(sqlite_rig, hourly):
    rig = sqlite_rig
    rig.advance("1h")
    rig.client.schedules.pause(hourly)
    rig.advance("2h")
    rig.client.schedules.resume(hourly)
    rig.client.schedules.backfill(hourly, at("1h"), at("3h"))
    rig.advance("1h")
    assert exported(rig.folder) == {at(f"{hour + 1}h"): [2 * hour, 2 * hour + 1] for hour in range(4)}


def test_a_backfill_behind_a_later_success_reads_the_success_before_it(sqlite_rig, hourly):
    rig = sqlite_rig
    rig.advance("1h")
    rig.restart(down="3h")
    rig.settle()
    rig.client.schedules.backfill(hourly, at("1h"), at("4h"))
    rig.advance("1h")

    windows = exported(rig.folder)
    assert [windows[at(time)] for time in ("2h", "3h", "5h")] == [[2, 3], [4, 5], [8, 9]]


def test_windows_join_up_across_a_killed_server(site, request):
    shutil.copytree(EXAMPLE, site.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    workflow, orders = site.folder / "export.yaml", site.folder / "orders.csv"
    workflow.write_text(workflow.read_text().replace('cron: "@hourly"', "every: 200ms"))
    os.mkfifo(site.folder / "pipe")
    server = site.serve(".")

    def windows(client):
        return [run["output"]["stdout"].split(" from ")[1] for run in client.runs.list(status="succeeded")][::-1]

    with site.client() as client:
        eventually(lambda: windows(client))
    (site.folder / "pipe").replace(orders)
    pipe = orders.open("w")  # it opens when a run starts to read, and that run then hangs
    request.addfinalizer(pipe.close)
    server.kill()
    shutil.copy(EXAMPLE / "orders.csv", site.folder / "restored")
    (site.folder / "restored").replace(orders)

    site.serve(".")
    with site.client() as client:
        (crashed,) = client.runs.list(status="failed")
        eventually(lambda: client.runs.list(status="succeeded")[0]["id"] > crashed["id"])
        starts, ends = zip(*(window.split(" to ") for window in windows(client)), strict=True)
    assert "interrupted" in crashed["error"]
    assert starts == ("the beginning", *ends[:-1])
