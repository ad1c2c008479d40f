"""What users stored with any release opens whole. The files in formats/ never change once released."""

import json
from pathlib import Path

import pytest

from onbeat.server.backup import restore
from onbeat.server.config import Config
from onbeat.storage.migrate import FORMAT
from tests.operations.formats.make import snapshot
from tests.support.rig import FakeClock

BACKUPS = sorted((Path(__file__).parent / "formats").glob("*.onbeat"))


def assert_holds(found, recorded):
    """Later releases may add fields."""
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert_holds(found[key], value)
    elif isinstance(recorded, list):
        for pair in zip(found, recorded, strict=True):
            assert_holds(*pair)
    else:
        assert found == recorded


def test_the_current_format_has_a_fixture():
    assert BACKUPS[-1].stem == FORMAT


@pytest.mark.parametrize("backup", BACKUPS, ids=lambda path: path.stem)
def test_an_earlier_database_shows_all_it_held_and_carries_on(backup, tmp_path, make_rig):
    restore(Config(home=tmp_path / "home"), backup)
    rig = make_rig(clock=FakeClock("2027-01-04T03:10:00Z"))

    assert_holds(snapshot(rig.client), json.loads(backup.with_suffix(".json").read_text()))

    sleeping, held = rig.ticks("hourly")[1:]
    assert (sleeping["runStatus"], held["outcome"]) == ("running", "held")
    rig.client.maintenance(False)
    rig.advance("55m")
    assert rig.client.runs.get(sleeping["runId"])["output"] == ["eu", [1, 4, 9], "nekot-laer-a-ton", 2]
    assert rig.ticks("hourly")[2]["outcome"] == "triggered"
