"""Signals and broadcasts, from a Python file to their runs."""

import shutil
from pathlib import Path

import pytest

from onbeat.core.errors import Conflict, Invalid
from tests.schedules.helpers import column, create, outcomes

EXAMPLE = Path(__file__).parents[3] / "examples" / "signals" / "pricing.py"


@pytest.fixture
def app(sqlite_rig):
    path = Path(shutil.copy(EXAMPLE, sqlite_rig.folder))
    sqlite_rig.client.apply(sqlite_rig.folder)
    sqlite_rig.settle()
    return path


def test_the_example_runs_its_signal_and_its_broadcast(sqlite_rig, app):
    rig = sqlite_rig
    listed = {(each["name"], each["kind"], each["overlapScope"]) for each in rig.client.schedules.list()}
    assert listed == {("fetch_rate", "signal", "target"), ("pricing", "broadcast-static", "target")}
    with pytest.raises(Invalid, match="currency"):
        create(rig, kind="signal", target="fetch_rate", input={"currency": 1})

    rig.client.schedules.run("pricing")
    rig.advance("5m")
    assert column(rig.client.runs.list(), "output") == [
        {"currency": "USD", "rate": 1.09},
        {"tea": 3.44, "kettle": 30.1},
    ]


def test_a_signals_arguments_decide_what_overlaps(sqlite_rig, app):
    rig, signal = sqlite_rig, {"kind": "signal", "target": "fetch_rate", "interval": "5m"}
    pounds, euros = (create(rig, **signal, config={"currency": currency}) for currency in ("GBP", "EUR"))
    same_as_default = create(rig, **signal, input={"currency": "USD"})
    rig.advance("5m")

    assert outcomes(rig, pounds) == outcomes(rig, euros) == ["triggered"]
    assert sorted(outcomes(rig, same_as_default) + outcomes(rig, "fetch_rate")) == ["overlap", "triggered"]


def test_a_new_parameter_that_a_schedule_does_not_give_is_refused(sqlite_rig, app):
    app.write_text(app.read_text().replace('currency: str = "USD"', "currency: str"))
    with pytest.raises(Conflict, match=r"pricing\.py: .*schedule fetch_rate.*currency"):
        sqlite_rig.client.apply(app)


def test_a_signal_that_leaves_its_file_takes_its_schedule_and_makes_an_operators_invalid(sqlite_rig, app):
    rig = sqlite_rig
    operators = create(rig, kind="signal", target="fetch_rate")
    app.write_text("from onbeat import App\napp = App()\n")
    rig.client.apply(app)
    rig.advance("1m")

    assert column(rig.client.schedules.list(), "id") == [operators]
    assert "there is no signal 'fetch_rate'" in rig.client.schedules.get(operators)["failing"]
