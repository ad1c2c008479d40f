"""Applied files that are renamed, gone, or reached by another path."""

from unittest.mock import ANY

from tests.schedules.helpers import column
from tests.schedules.sources.test_apply import apply, write


def test_a_renamed_file_takes_its_schedule_along_and_back(rig):
    path = write(rig, "bill.yaml")
    apply(rig)
    (before,) = rig.client.schedules.pause("bill", reason="incident")
    for name in ("billing", "bill"):
        path = path.rename(path.with_stem(name))
        apply(rig, path)
        assert rig.client.schedules.list() == [
            before | {"name": name, "target": name, "source": str(path), "revision": ANY}
        ]


def test_a_copy_or_a_stranger_with_the_same_text_is_no_move(sqlite_rig):
    rig = sqlite_rig
    elsewhere = write(rig, "other/job.yaml")
    apply(rig, elsewhere, write(rig, "own/one.yaml"))
    elsewhere.unlink()
    apply(rig, write(rig, "own/two.yaml"))
    assert column(rig.client.schedules.list(), "target") == ["two", "one", "job"]


def test_what_a_missing_file_defined_is_reported_until_it_is_pruned(sqlite_rig):
    rig = sqlite_rig
    old, outside = write(rig, "jobs/bill.yaml"), write(rig, "other/job.yaml")
    apply(rig)
    old.unlink()
    outside.unlink()
    write(rig, "jobs/billing.yaml", "[{every: 2m}]")
    assert rig.client.apply(old.parent)["leftOver"] == [
        {"subject": subject, "name": "bill", "source": str(old)} for subject in ("schedule", "workflow")
    ]
    assert rig.client.apply(old.parent, prune=True)["leftOver"] == []


def test_a_link_leads_to_the_same_file(sqlite_rig):
    rig = sqlite_rig
    path, gone, link = write(rig, "real/job.yaml"), write(rig, "real/gone.yaml"), rig.folder / "link"
    apply(rig)
    before = rig.client.schedules.get("job")["id"]
    link.symlink_to(path.parent)
    gone.unlink()
    apply(rig, link, path, prune=True)
    assert column(rig.client.schedules.list(), "id") == [before]
