"""No event is lost between an export and its import."""

import os

from tests.schedules.events.conftest import sender  # noqa: F401
from tests.schedules.events.support import SECRET, create_hook, echoing, notice_files, send
from tests.schedules.helpers import runs_of


def test_events_that_have_not_run_move_along_and_files_that_came_meanwhile_fire(make_rig, rig, tmp_path, sender):  # noqa: F811
    old, new = make_rig("sqlite", home=tmp_path / "old"), rig
    (inbox := old.folder / "in").mkdir()
    (inbox / "existing").touch()
    create_hook(old)
    watch = {**echoing(old), "onFile": "in/*"}
    old.client.schedules.create(name="files", **watch)
    old.client.schedules.create(name="daily", cron="0 6 * * *", timezone="UTC", **watch)
    unmet = {"cron": "1 0 * * *", "timezone": "UTC", "onFile": "in/during"}
    old.client.schedules.create(name="waiting", **watch | unmet)
    old.advance("2m")
    (inbox / "fired").touch()
    notice_files(old)
    old.client.maintenance(True)
    (inbox / "held").touch()
    notice_files(old)
    for n in (1, 2):
        assert send(sender(old), {"n": n}, key=str(n)).status_code == 202
    old.client.export_to(file := tmp_path / "export.yaml")

    (inbox / "during").touch()
    new.advance("3m")
    new.client.import_from(file)
    new.client.secrets.set("HOOK", SECRET)
    for n in (2, 3):
        send(sender(new), {"n": n}, key=str(n))
    notice_files(new)
    new.client.maintenance(False)
    new.advance("6h")

    def outputs(name):
        return [run["output"] for run in runs_of(new, name)]

    def names(files):
        return [os.path.basename(each["path"]) for each in files]

    assert [event["body"]["n"] for event in outputs("hook")] == [1, 2, 3]
    assert [tick["outcome"] for tick in new.ticks("hook")] == ["triggered"] * 3
    assert names(event["file"] for event in outputs("files")) == ["held", "during"]
    assert [names(event["files"]) for event in outputs("daily")] == [["fired", "held", "during"]]
    assert [names(event["files"]) for event in outputs("waiting")] == [["during"]]
