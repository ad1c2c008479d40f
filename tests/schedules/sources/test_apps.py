"""Python apps as projects lay them out: in packages, and with environments of their own."""

import venv

import pytest

from onbeat.core.errors import Invalid

APP = "from onbeat import App\napp = App()\n"


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def answer(rig, **fields):
    rig.settle()
    run = rig.client.runs.start(kind="signal", target="job", **fields)["id"]
    rig.until(lambda: rig.client.runs.get(run)["finishedAt"])
    return rig.client.runs.get(run)["error"] or rig.client.runs.get(run)["output"]


@pytest.mark.parametrize(
    ("init", "head"),
    [
        ("", APP + "from myapp import util"),
        ("", APP + "from .. import util"),
        (APP + "from .tasks import jobs", "from myapp import app, util"),
    ],
)
def test_an_app_in_a_package_is_applied_and_run_and_its_edits_are_picked_up(sqlite_rig, init, head):
    rig = sqlite_rig
    files = {
        "myapp/__init__.py": init,
        "myapp/util.py": "X = 1",
        "myapp/tasks/__init__.py": "",
        "myapp/tasks/colorsys.py": "raise SystemExit('this is not the standard module')",
        "myapp/tasks/jobs.py": f"{head}\nimport colorsys\n@app.signal\ndef job(): return [__name__, util.X]",
    }
    lay_out(rig.folder, files)
    rig.client.apply(rig.folder)
    assert answer(rig) == ["myapp.tasks.jobs", 1]
    lay_out(rig.folder, {"myapp/util.py": "X = 22"})
    assert answer(rig) == ["myapp.tasks.jobs", 22]


def test_an_app_is_found_under_an_alias(sqlite_rig):
    lay_out(sqlite_rig.folder, {"a.py": "import onbeat as ob; app = ob.App()\n@app.signal\ndef job(): return 1"})
    assert [change["name"] for change in sqlite_rig.client.apply(sqlite_rig.folder)["changes"]] == ["job"]


def environment(folder):
    """An interpreter without onbeat, whose module `own` holds the folder's name."""
    venv.create(folder, symlinks=True)
    (next(folder.glob("lib/*/site-packages")) / "own.py").write_text(f"NAME = {folder.name!r}")
    return str(folder / "bin" / "python")


def test_an_app_is_described_by_the_interpreter_that_is_given(sqlite_rig):
    rig = sqlite_rig
    lay_out(rig.folder, {"a.py": APP + "import own\n@app.signal\ndef job(): return own.NAME"})
    with pytest.raises(Invalid, match=r"a\.py:3: ModuleNotFoundError.*--python"):
        rig.client.apply(rig.folder)
    with pytest.raises(Invalid, match="cannot run the interpreter"):
        rig.client.apply(rig.folder, python=rig.folder / "absent")
    assert rig.client.apply(rig.folder, python=environment(rig.folder / "env"))["changes"][0]["action"] == "added"


def test_an_apply_without_an_interpreter_keeps_the_remembered_one(sqlite_rig):
    rig = sqlite_rig
    lay_out(rig.folder, {"a.py": APP + "@app.signal\ndef job(): pass"})
    pythons = (None, environment(rig.folder / "env"), None)
    actions = [rig.client.apply(rig.folder, python=python)["changes"][0]["action"] for python in pythons]
    assert actions == ["added", "updated", "unchanged"]


def test_a_broadcast_refuses_a_key_that_no_starting_signal_takes(sqlite_rig):
    rig = sqlite_rig
    signals = "@app.signal\ndef a(region='eu'): pass\n@app.signal\ndef b(**rest): pass\n"
    broadcasts = "app.broadcast('strict', {b: [a]})\napp.broadcast('open', {a: [], b: []})"
    lay_out(rig.folder, {"a.py": APP + signals + broadcasts})
    rig.client.apply(rig.folder)
    with pytest.raises(Invalid, match="regoin"):
        rig.client.runs.start(kind="graph", target="strict", input={"regoin": "us"})
    assert rig.client.runs.start(kind="graph", target="open", input={"other": 1})["input"] == {"other": 1}


def test_a_signal_runs_under_its_steps_interpreter_or_its_workers_or_the_remembered_one(sqlite_rig):
    rig = sqlite_rig
    lay_out(rig.folder, {"a.py": APP + "import own\n@app.signal\ndef job(): return own.NAME"})
    rig.client.apply(rig.folder, python=environment(rig.folder / "applied"))
    assert answer(rig) == "applied"
    rig.restart(python=environment(rig.folder / "worker"))
    assert answer(rig) == "worker"
    assert answer(rig, python=environment(rig.folder / "step")) == "step"


def test_a_signals_config_may_not_hide_its_input(sqlite_rig):
    rig = sqlite_rig
    lay_out(rig.folder, {"a.py": APP + "@app.signal\ndef job(currency): return currency"})
    rig.client.apply(rig.folder)
    body = {"kind": "node", "target": "job", "config": {"currency": "GBP"}}
    stored = rig.client.schedules.create(**body, interval="1d")["id"]
    yen = {"input": {"currency": "JPY"}}
    for attempt in (
        lambda: rig.client.runs.start(**body, **yen),
        lambda: rig.client.schedules.create(**body, **yen, interval="1d"),
        lambda: rig.client.schedules.update(stored, **yen),
        lambda: rig.client.handlers.set("alert", on="run.failed", **body, **yen),
    ):
        with pytest.raises(Invalid, match="both set 'currency'"):
            attempt()
    assert answer(rig, config={"currency": "${{ input.currency | lower }}"}, **yen) == "jpy"
