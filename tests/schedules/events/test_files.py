"""Schedules that fire on a file."""

import os
import shutil

from onbeat.schedules.events import accepting, file_watcher
from tests.schedules.events.support import echoing, look, notice_files
from tests.schedules.helpers import column, listen, outcomes, runs_of


def watch(rig, pattern="in/*.csv", **fields):
    (rig.folder / "in").mkdir(exist_ok=True)
    return rig.client.schedules.create(name="files", onFile=pattern, **echoing(rig), **fields)


def names(rig):
    return [os.path.basename(run["output"]["file"]["path"]) for run in runs_of(rig, "files", "trigger:file")]


def test_each_new_or_changed_file_fires_once_when_it_has_settled(rig):
    inbox = rig.folder / "in"
    inbox.mkdir()
    (inbox / "before.csv").write_text("old")
    (rig.folder / "ancient.csv").write_text("moved in")
    os.utime(rig.folder / "ancient.csv", (86_400, 86_400))
    assert watch(rig)["existingFiles"] == 1

    for ignored in ("other.txt", ".partial.csv"):
        (inbox / ignored).write_text("")
    (inbox / "folder.csv").mkdir()
    for text in ("a", "ab", "abc"):
        (inbox / "growing.csv").write_text(text)
        look(rig)
        rig.advance("4s")
    assert names(rig) == []
    notice_files(rig)
    (inbox / "growing.csv").chmod(0o600)
    rig.restart(down="2d")
    (rig.folder / "ancient.csv").rename(inbox / "ancient.csv")
    rig.client.schedules.pause("files")
    (inbox / "before.csv").write_text("changed")
    notice_files(rig)
    rig.client.schedules.resume("files")
    notice_files(rig)

    assert names(rig) == ["growing.csv", "ancient.csv", "before.csv"]
    file = {"path": str(inbox / "ancient.csv"), "size": 8, "modified_at": "1970-01-02T00:00:00Z"}
    assert runs_of(rig, "files")[1]["output"] == {"file": file}


def test_a_file_that_is_dropped_again_fires_again_but_not_one_that_was_out_of_sight(sqlite_rig):
    rig, inbox, kept = sqlite_rig, sqlite_rig.folder / "in", sqlite_rig.folder / "kept"
    watch(rig, "in/**/*.csv")
    (inbox / "sub").mkdir()
    for name in (b"sub/a.csv", b"caf\xe9.csv"):
        (inbox / os.fsdecode(name)).write_text("1")
        notice_files(rig)

    inbox.rename(kept)  # as when it is not mounted
    inbox.mkdir()
    notice_files(rig)
    kept.rename(inbox)
    notice_files(rig)
    assert names(rig) == ["a.csv", "caf\\xe9.csv"]
    (inbox / "sub/a.csv").rename(kept)
    notice_files(rig)
    shutil.copy2(kept, inbox / "sub/a.csv")
    notice_files(rig)

    assert names(rig)[2:] == ["a.csv"]


def test_a_folder_that_cannot_be_read_makes_the_schedule_failing_until_it_can(sqlite_rig):
    rig, failing, recovered = sqlite_rig, *(listen(sqlite_rig, f"schedule.{it}") for it in ("failing", "recovered"))
    (rig.folder / "prepared").mkdir()
    (rig.folder / "prepared/a.csv").write_text("1")
    watch(rig, "later/*.csv")
    for _ in range(2):
        notice_files(rig)
    assert column(failing(), "reason") == [f"the folder {rig.folder}/later cannot be read: No such file or directory"]

    (rig.folder / "prepared").rename(rig.folder / "later")
    notice_files(rig)

    assert (names(rig), len(recovered()), rig.client.schedules.get("files")["failing"]) == (["a.csv"], 1, None)


def test_a_folder_in_place_of_a_pattern_is_not_watched_in_silence(sqlite_rig):
    watch(sqlite_rig, "in")
    notice_files(sqlite_rig)
    assert sqlite_rig.client.schedules.get("files")["failing"].endswith(f"write {sqlite_rig.folder}/in/*")


def test_files_wait_while_too_many_ticks_are_held(sqlite_rig, monkeypatch):
    monkeypatch.setattr(accepting, "MOST_EVENTS", 3)
    monkeypatch.setattr(file_watcher, "_FILES_PER_TURN", 2)
    rig, wanted = sqlite_rig, [f"{number}.csv" for number in range(5)]
    watch(rig, enabled=False)
    for name in wanted:
        (rig.folder / "in" / name).write_text("1")
    notice_files(rig)
    assert outcomes(rig, "files") == ["held"] * 3

    rig.client.schedules.resume("files")
    rig.settle()
    notice_files(rig)

    assert names(rig) == wanted


def test_two_servers_that_see_a_file_give_it_one_tick(sqlite_machines):
    rigs = [sqlite_machines.add(ticking=True) for _ in range(2)]
    watch(rigs[0])
    for name, order in (("a.csv", rigs), ("b.csv", rigs[::-1])):
        (rigs[0].folder / "in" / name).write_text("1")
        for _ in range(3):
            for rig in order:
                look(rig)
            rigs[0].clock.advance(5_000)
    rigs[0].settle()

    assert names(rigs[0]) == ["a.csv", "b.csv"]
