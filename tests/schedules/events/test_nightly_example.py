"""The nightly pipeline under examples/."""

import shutil
from pathlib import Path

from tests.schedules.events.support import notice_files
from tests.schedules.helpers import column, listen, outcomes, runs_of

EXAMPLE = Path(__file__).parents[3] / "examples/nightly"


def test_it_waits_for_its_file_on_business_days_is_followed_by_a_report_and_says_when_it_is_late(sqlite_rig):
    rig = sqlite_rig  # it is Monday at 01:00 in Bavaria, and Wednesday is a holiday
    folder = shutil.copytree(EXAMPLE, rig.folder / "nightly")
    rig.client.apply(folder)
    late = listen(rig, "schedule.late")

    def deliver(name, text):
        (folder / "inbox" / name).write_text(text)
        notice_files(rig)

    rig.advance("3h")
    assert outcomes(rig, "load") == ["held"]
    deliver("orders-1.csv", "id,cents\n1,250\n2,750\n")
    rig.advance("26h59m")
    assert (outcomes(rig, "load"), late()) == (["triggered", "unmet"], [])
    rig.advance("1m")
    assert column(late(), "scheduled_at") == ["2027-01-05T01:00:00Z"]
    deliver("orders-2.csv", "id,cents\n3,100\n")
    rig.advance("2d")

    assert outcomes(rig, "load") == ["triggered", "unmet", "calendar", "unmet"]
    deliver("orders-3.csv", "id,cents\n4,10\n")
    rig.advance("10h")
    deliver("orders-4.csv", "id,cents\n5,1\n")
    rig.advance("4d")
    assert outcomes(rig, "load")[4:] == ["triggered", "calendar", "unmet"]
    assert column(runs_of(rig, "report"), "output") == [
        "2027-01-04T01:00:00Z: 2 orders, 1000 cents",
        "2027-01-08T01:00:00Z: 3 orders, 111 cents",
    ]
    assert len(late()) == 3
