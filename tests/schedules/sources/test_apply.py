"""Schedules that workflow files define."""

from unittest.mock import ANY

import pytest

from onbeat.core.errors import Conflict, Invalid
from onbeat.schedules.cadence.cron import dialects
from onbeat.sdk.collect import collect
from tests.schedules.helpers import NAP, at, column, create, outcomes, runs_of

JOB = "input_schema: {properties: {nap: {default: null}}}" + NAP


def write(rig, name, entries="[{every: 1m}]", header=""):
    path = rig.folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"{header}\nschedules: {entries}\n{JOB}")
    return path


def apply(rig, *paths, **options):
    changes = rig.client.apply(*(paths or [rig.folder]), **options)["changes"]
    return sorted(f"{c['action']} {c['subject']} {c['name']}" for c in changes if c["action"] != "unchanged")


def test_only_apply_activates_a_files_schedules(sqlite_rig):
    path = write(sqlite_rig, "job.yaml")
    stored = sqlite_rig.publish("job", path.read_text())
    assert "apply" in " ".join(stored["notes"])
    assert sqlite_rig.client.schedules.list() == []


def test_an_entry_takes_the_command_lines_settings(sqlite_rig):
    rig = sqlite_rig
    entry = """[{name: nightly, cron: 0 3 * * *, tz: asia/tokyo, input: {nap: 1s}, overlap: allow, tags: [etl],
      overlap-scope: schedule, misfire_grace: 5m, pause_after_failures: 3, requires: gpu, until: 2030-01-01}]"""
    path = write(rig, "job.yaml", entry)
    assert apply(rig) == ["added schedule nightly", "added workflow job"]

    record = rig.client.schedules.get("nightly")
    assert record == record | {
        "target": "job",
        "source": str(path),
        "nextRunAt": at("18h"),
        "until": "2030-01-01T14:59:59.999Z",
        "overlapPolicy": "allow",
        "overlapScope": "schedule",
        "misfirePolicy": "skip",
        "misfireGraceMs": 300_000,
        "input": {"nap": "1s"},
        "tags": ["etl"],
        "pauseAfterFailures": 3,
        "requires": "gpu",
    }


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("[{every: 1m}, {every: 2m}]", "needs a name"),
        ("[{every: 1m, name: a}, {every: 2m, name: a}]", "two schedules are named 'a'"),
        ("[{interval: 1m}]", "Did you mean 'every'"),
        ("[{every: 1m, overlap: bufer-one}]", "Did you mean 'buffer-one'"),
        ("[{every: 1m, tz: UTC}]", "tz"),
        ("{every: 1m}", "is a list"),
    ],
)
def test_a_bad_entry_is_refused_at_its_line_and_nothing_is_applied(sqlite_rig, entries, message):
    write(sqlite_rig, "a-good.yaml")
    write(sqlite_rig, "bad.yaml", entries)
    with pytest.raises(Invalid, match=rf"bad\.yaml:2: .*{message}"):
        apply(sqlite_rig)
    assert sqlite_rig.client.workflows.list() == sqlite_rig.client.schedules.list() == []


def test_a_redeploy_keeps_ids_deadlines_and_pauses(rig):
    write(rig, "job.yaml", "[{name: a, every: 1m}, {name: b, every: 1m}, {name: c, every: 1m}]")
    apply(rig)
    rig.client.schedules.pause("b", reason="incident")
    rig.advance("20s")
    before = [rig.client.schedules.get(name) for name in "ab"]
    assert apply(rig) == []

    write(rig, "job.yaml", "[{name: b, every: 5m}, {name: a, every: 1m, overlap: allow}]")
    assert apply(rig) == ["removed schedule c", "updated schedule a", "updated schedule b", "updated workflow job"]
    assert [rig.client.schedules.get(name) for name in "ab"] == [
        before[0] | {"overlapPolicy": "allow", "updatedAt": at("20s"), "revision": ANY},
        before[1] | {"interval": "5m", "updatedAt": at("20s"), "revision": ANY},
    ]


def test_a_rollback_survives_applying_the_same_file_again(sqlite_rig):
    rig = sqlite_rig
    for description in ("one", "two"):
        write(rig, "job.yaml", header=f"description: {description}")
        apply(rig)
    rig.client.workflows.publish("job", 1)
    assert (apply(rig), rig.client.workflows.get("job")["version"]) == ([], 1)


def test_a_dry_run_reports_the_changes_and_leaves_no_trace(rig):
    write(rig, "job.yaml")
    apply(rig)
    rig.clock.advance(60_000)
    write(rig, "job.yaml", "[{every: 1h}]")
    write(rig, "new.yaml")
    before = rig.client.schedules.list(), rig.client.workflows.list()

    planned = apply(rig, dry_run=True)
    assert (rig.client.schedules.list(), rig.client.workflows.list()) == before
    assert rig.client.runs.list() == rig.ticks("job") == []

    assert apply(rig) == planned
    rig.settle()
    assert [(run["scheduledAt"], run["status"]) for run in rig.client.runs.list()] == [(at("1m"), "succeeded")]


def test_prune_covers_only_the_given_paths_and_spares_runtime_schedules(rig):
    paths = [write(rig, name) for name in ("app/gone.yaml", "app/used.yaml", "app2/other.yaml")]
    apply(rig)
    create(rig, kind="graph", target="used", name="operators")
    for path in paths:
        path.unlink()

    assert apply(rig, rig.folder / "app") == []
    removed = apply(rig, rig.folder / "app", prune=True)
    assert removed == ["removed schedule gone", "removed schedule used", "removed workflow gone"]
    assert column(rig.client.schedules.list(enabled=True), "name") == ["operators", "other"]


def test_a_moved_file_keeps_its_schedule_but_a_copy_needs_force(sqlite_rig):
    rig = sqlite_rig
    original = write(rig, "a/job.yaml")
    apply(rig, original)
    schedule, copy = rig.client.schedules.get("job")["id"], write(rig, "b/job.yaml")
    with pytest.raises(Conflict, match="--force"):
        apply(rig, copy)
    with pytest.raises(Conflict, match="also defined in"):
        apply(rig)

    original.unlink()
    apply(rig, prune=True)
    assert rig.client.schedules.get(schedule)["source"] == str(copy)


def test_entries_of_two_workflows_may_share_a_name_and_a_renamed_workflow_frees_its_own(sqlite_rig):
    rig, entry = sqlite_rig, "[{name: nightly, every: 1d}]"
    write(rig, "a.yaml", entry)
    write(rig, "b.yaml", entry)
    apply(rig)
    operators = create(rig, kind="graph", target="a")
    write(rig, "a.yaml", entry, "name: renamed")
    apply(rig)

    named = {schedule["name"]: schedule["target"] for schedule in rig.client.schedules.list()}
    assert named == {"nightly": "renamed", "b.nightly": "b", None: "a"}
    assert rig.client.schedules.get(operators)["overlapScope"] == "schedule"


def test_a_files_schedule_can_be_run_but_not_edited_or_deleted(sqlite_rig):
    schedules = sqlite_rig.client.schedules
    write(sqlite_rig, "job.yaml")
    apply(sqlite_rig)
    assert schedules.run("job")["workflow"] == "job"
    assert not schedules.update("job", enabled=False)["enabled"]
    for change in (lambda: schedules.update("job", interval="1h"), lambda: schedules.delete("job")):
        with pytest.raises(Conflict, match=r"job\.yaml"):
            change()


def test_a_files_schedule_and_an_operators_never_double_up(sqlite_rig):
    rig = sqlite_rig
    rig.publish("job", JOB)
    operators = create(rig, kind="graph", target="job", input={"nap": "50s"}, interval="90s")
    write(rig, "job.yaml", "[{every: 1m, input: {nap: 50s}}]")
    apply(rig)
    rig.advance("90s")
    assert (outcomes(rig, "job"), outcomes(rig, operators)) == (["triggered"], ["overlap"])


def test_a_schema_may_change_with_its_entries_but_not_under_an_operators_input(sqlite_rig):
    rig, path = sqlite_rig, sqlite_rig.folder / "job.yaml"
    text = "input_schema: {required: [%s]}\nschedules: [{every: 1m, input: {%s: 1}}]\nsteps: [{sleep: 1s}]"
    for key in ("old", "new"):
        path.write_text(text % (key, key))
        apply(rig)
    create(rig, kind="graph", target="job", input={"new": 1}, name="operators")
    path.write_text(text % ("newer", "newer"))
    with pytest.raises(Conflict, match="operators"):
        apply(rig)
    assert rig.client.schedules.get("job")["input"] == {"new": 1}
    assert "updated workflow job" in apply(rig, force=True)


def test_an_entry_that_has_run_out_is_stored_paused(sqlite_rig):
    write(sqlite_rig, "job.yaml", "[{every: 1m, until: 2020-01-01}]")
    apply(sqlite_rig)
    sqlite_rig.advance("2m")
    record = sqlite_rig.client.schedules.get("job")
    assert ("final deadline" in record["pausedReason"], runs_of(sqlite_rig, record["id"])) == (True, [])


APP = "from onbeat import App\napp = App()\n"


def test_a_folder_gives_its_workflows_and_apps_and_runs_nothing_else(tmp_path):
    script = "open('canary', 'w')\n"
    wanted = {
        "plain.yaml": b"steps: [{run: a}]",
        "deep/windows.YML": "steps:\r\n  - run: a\r\n".encode("utf-16"),
        "compact.json": b'{"name": "x", "nodes": {}}',
        "broken.yaml": b"steps:\n  - run: [",
        "app.py": ("\ufeff" + APP.replace("App\n", "(\n    App,\n)\n")).encode(),
        "jobs.py": b"from app import app\n@app.signal\ndef job(): pass",
    }
    others = {
        "data.json": b'[{"steps": 9000}]',
        "ci.yaml": b"jobs:\n  test:\n    steps: []",
        "cluster.yaml": b"kind: A\n---\nkind: !Ref B\n",
        "latin.yaml": b"name: caf\xe9",
        "client.py": f"from onbeat import Client\n{script}print('App')".encode(),
        "arrays.py": f"{script}numpy.broadcast(a, b)".encode(),
        ".hidden/job.yaml": b"steps: []",
        "env/pyvenv.cfg": b"",
        "env/job.yaml": b"steps: []",
    }
    for name, content in (wanted | others).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)

    files = collect([tmp_path, tmp_path / "plain.yaml"])["files"]
    assert column(files, "path") == sorted(str(tmp_path / name) for name in wanted)
    assert not (tmp_path / "canary").exists()


def test_a_missing_path_or_a_script_is_refused(tmp_path):
    (tmp_path / "job.sh").touch()
    with pytest.raises(Invalid, match="schedule create"):
        collect([tmp_path / "job.sh"])
    with pytest.raises(Invalid, match="no such file or folder"):
        collect([tmp_path / "jobs"])
    assert collect([tmp_path / "jobs"], may_be_gone=True)["files"] == []


def test_an_ambiguous_cron_is_refused_unless_the_entry_already_has_it(sqlite_rig, monkeypatch):
    text = write(sqlite_rig, "job.yaml", "\n  - tz: UTC\n    cron: 0 15 10 ? * 6L").read_text()
    with pytest.raises(Invalid, match=r"job\.yaml:4: .*Quartz"):
        apply(sqlite_rig)
    assert sqlite_rig.client.workflows.validate(text, "job.yaml")["line"] == 4
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(dialects, "weekday_ambiguity", lambda cron: None)
        apply(sqlite_rig)

    assert apply(sqlite_rig) == []
    assert sqlite_rig.client.workflows.validate(text, "job.yaml")["valid"]
    write(sqlite_rig, "job.yaml", "[{cron: '0 15 10 ? * 6L', tags: [monthly]}]")
    assert "updated schedule job" in apply(sqlite_rig)
    assert sqlite_rig.client.schedules.get("job")["nextRunAt"] == "2027-01-30T10:15:00Z"
