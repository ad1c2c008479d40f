"""Stored versions and the published pointer."""

import pytest

from onbeat.core.errors import Conflict, NotFound
from tests.engine.support import ended, start


def returning(value):
    return f"steps: [code: return {value}]"


def test_only_new_content_or_a_new_folder_makes_a_version(rig):
    def store(value, folder="/srv/a"):
        stored = rig.client.workflows.set("job", body=returning(value), folder=folder)
        return stored["version"], stored["created"]

    assert [store(1), store(1), store(2), store(1), store(1, "/srv/b")] == [
        (1, True), (1, False), (2, True), (3, True), (4, True)
    ]  # fmt: skip
    assert rig.client.workflows.get("job@2")["body"] == returning(2)

    rig.client.workflows.delete("job")
    assert store(1, "/srv/b") == (5, True)
    with pytest.raises(NotFound, match="no version 4"):
        start(rig, "job@4")


def test_the_name_means_the_published_version_wherever_it_is_moved_from(rig, neighbour):
    rig.publish("job", returning(1), publish=False)
    with pytest.raises(Conflict, match="no published version"):
        start(rig, "job")
    rig.publish("job", returning(2))
    rig.publish("job", returning(3), publish=False)
    assert [ended(rig, start(rig, name))["output"] for name in ("job", "job@1", "job@3")] == [2, 1, 3]

    neighbour(rig).client.workflows.publish("job", 1)
    assert ended(rig, start(rig, "job"))["output"] == 1


def test_a_run_keeps_its_version_after_a_publish_and_a_delete(rig):
    rig.publish("job", "steps: [sleep: 1m, code: return 'old']")
    run_id = start(rig, "job")
    rig.settle()
    rig.publish("job", returning(2))
    rig.client.workflows.delete("job")
    rig.restart()
    rig.advance("1m")

    run = rig.client.runs.get(run_id)
    assert (run["workflow"], run["version"], run["output"], len(run["steps"])) == ("job", 1, "old", 2)
