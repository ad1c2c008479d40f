import getpass
import os
import re
import shlex

import pytest

from tests.support.processes import eventually

EVERY_FLAG = """--cron '30 2 * * *' --tz europe/berlin --jitter 5m --from 2090-01-01 --until 2091-01-01 --tag a --tag b
--input '{"n": 1}' --overlap buffer-one --overlap-scope target --misfire catch-up --misfire-grace 2m
--pause-after-failures 3 --requires gpu --env A=1 --cwd /tmp --python python3 --timeout 90s --retries 2"""
SETTINGS = {
    "tz": ("timezone", "Europe/Berlin"),
    "jitter": ("jitter", "5m"),
    "from": ("from", "2089-12-31T23:00:00Z"),
    "until": ("until", "2091-01-01T22:59:59.999Z"),
    "tag": ("tags", ["a", "b"]),
    "input": ("input", {"n": 1}),
    "overlap": ("overlapPolicy", "buffer-one"),
    "overlap-scope": ("overlapScope", "target"),
    "misfire": ("misfirePolicy", "catch-up"),
    "misfire-grace": ("misfireGraceMs", 120_000),
    "pause-after-failures": ("pauseAfterFailures", 3),
    "requires": ("requires", "gpu"),
    "env": ("env", {"A": "1"}),
    "cwd": ("cwd", "/tmp"),
    "python": ("python", "python3"),
    "timeout": ("timeout", "1m30s"),
    "retries": ("retries", 2),
}


def settings(record):
    return {field: record[field] for field, _ in SETTINGS.values()}


def test_create_prints_the_id_and_tells_the_next_three_fires(cli):
    result = cli("schedule create job.sh --cron '0 9 * * *' --tz Asia/Tokyo")
    assert re.fullmatch(r"sch-\w{16}\n", result.stdout)
    assert "At 09:00" in result.stderr
    assert result.stderr.count("09:00:00 JST  in ") == 3
    assert "ticking" not in result.stderr
    assert cli.json(f"schedule get {result.stdout[:14]}")["misfirePolicy"] == "skip"


def test_every_flag_can_be_set_updated_and_cleared(cli):
    assert settings(cli.json(f"schedule create job.sh {EVERY_FLAG}")) == dict(SETTINGS.values())
    bare = cli.json("schedule create job.sh --cron '30 2 * * *'")
    assert settings(cli.json(f"schedule update {bare['id']} {EVERY_FLAG}")) == dict(SETTINGS.values())
    cleared = cli.json(f"schedule update {bare['id']}", *(f"--clear={flag}" for flag in SETTINGS))
    assert settings(cleared) == settings(bare)


def test_update_keeps_what_is_not_mentioned(cli):
    before = cli.json(f"schedule create job.sh {EVERY_FLAG}")
    after = cli.json(f"schedule update {before['id']} --env B=2 --retries 0")
    assert settings(after) == settings(before) | {"env": {"A": "1", "B": "2"}, "retries": 0}
    assert after["nextRunAt"] == before["nextRunAt"]
    assert cli.json(f"schedule update {before['id']} --clear env --env C=3")["env"] == {"C": "3"}


@pytest.mark.parametrize(
    ("file", "text", "copy"),
    [
        ("a.sh", "echo old\n", "copy.sh"),
        ("a.yaml", "# a comment\nsteps: [{run: echo old}]\n", "copy.yaml"),
        ("a.yaml", "steps: [{run: echo old}]\n", "copy"),
        ("a.py", "print('old')\n", "copy.txt"),
        ("a.py", "print('old')\n", "-"),
    ],
)
def test_an_edited_copy_of_the_body_can_be_passed_to_update(cli, name, file, text, copy):
    cli.write(file, text)
    cli(f"schedule create {file} --every 1d --name {name}")
    assert cli(f"schedule get {name} --body").stdout == text
    cli.write(copy, edited := text.replace("old", "new"))
    cli(f"schedule update {name} {copy}", stdin=edited)
    assert cli(f"logs -f {cli.id(f'schedule run {name}')}").stdout == "new\n"


def test_a_changed_file_is_pointed_out_with_a_command_that_works(cli, name):
    cli.write("my job.sh", "echo one")
    cli(f"schedule create 'my job.sh' --every 1d --name '{name} x' --tag {name}")
    cli.write("my job.sh", "echo two")
    assert "has changed" in cli(f"schedule list --tag {name}").stderr
    cli(cli(f"schedule get '{name} x'").stderr.partition("onbeat ")[2])
    assert cli(f"schedule get '{name} x'").stderr == ""
    assert cli(f"schedule get '{name} x' --body").stdout == "echo two"


def test_a_graph_file_is_refused_with_commands_that_work(cli, name):
    cli.write(f"deep/{name}.yaml", "nodes: {a: {run: echo a}}")
    store, flag = re.findall("`(?:onbeat )?(.*?)`", cli.refused(f"schedule create deep/{name}.yaml --every 1d"))
    cli(store)
    assert cli.json(f"schedule create {flag} --every 1d")["kind"] == "graph"


def test_run_now_refuses_while_a_run_is_in_progress(cli, name):
    cli(f"schedule create job.sh --every 1d --requires nobody --name {name}")
    first = cli.id(f"schedule run {name}")
    assert first in cli.refused(f"schedule run {name}")
    second = cli.id(f"schedule run {name} --alongside")
    assert [run["id"] for run in cli.json(f"runs list --schedule {name}")] == [second, first]


def test_history_and_status_say_what_went_wrong(cli, name):
    cli.write("bad.sh", "exit 7")
    cli(f"schedule create bad.sh --every 100ms --pause-after-failures 1 --name {name}")
    eventually(lambda: not cli.json(f"schedule get {name}")["enabled"])
    result = cli(f"schedule history {name}")
    assert re.search(r"triggered .*run-\w{26} +failed +exited with code 7", result.stdout)
    assert "is paused (" in result.stderr and f"onbeat schedule resume {name}" in result.stderr
    assert len(cli.json(f"schedule history {name} --limit 1")) == 1
    assert re.search(rf"{name} .*code 7", cli("status").stdout)


def test_history_says_when_maintenance_is_on(cli, name):
    cli(f"schedule create job.sh --every 1d --name {name}")
    cli("maintenance on")
    try:
        assert "Maintenance is on" in cli(f"schedule history {name}").stderr
        assert "maintenance off" in cli("status").stdout
    finally:
        cli("maintenance off")
    assert "Maintenance" not in cli(f"schedule history {name}").stderr


def test_pause_resume_and_delete(cli, name):
    ids = [cli.id(f"schedule create job.sh --every 1d --tag {name}") for _ in range(2)]
    cli(f"schedule pause --tag {name} --reason moving")
    assert [each["pausedReason"] for each in cli.json(f"schedule list --tag {name} --paused")] == ["moving"] * 2
    cli(f"schedule resume {ids[0]}")
    assert re.search(rf"{ids[0]} .* active +in (1d|23h59m)", cli(f"schedule list --tag {name}").stdout)
    cli(f"schedule delete {ids[0]}")
    assert [each["id"] for each in cli.json(f"schedule list --tag {name}")] == ids[1:]


def test_resuming_by_tag_fails_if_one_stays_paused(cli, name):
    cli.write("flow.yaml", "steps: [{run: echo hi}]")
    cli(f"workflow set {name} flow.yaml --publish")
    cli(f"schedule create -w {name} --every 1d --tag {name}")
    cli(f"workflow delete {name}")
    assert "cannot resume" in cli(f"schedule resume --tag {name}", code=1).stderr


def test_preview_marks_clock_changes(cli):
    cadence = "schedule preview --cron '30 2 * * *' --tz Europe/Berlin -n 2"
    assert cli.json(f"{cadence} --after 2030-03-30")["fires"] == ["2030-03-30T01:30:00Z", "2030-03-31T01:30:00Z"]
    assert re.search(r"03:30:00 CEST .* moved", cli(f"{cadence} --after 2030-03-30").stdout)
    assert re.search(r"02:30:00 CET +never +dropped", cli(f"{cadence} --after 2030-10-27").stdout)


def test_backfill_plans_shows_progress_and_fails_with_its_runs(cli, name):
    cli.write("day.sh", 'case "$ONBEAT_SCHEDULED_AT" in *-02T*) exit 1;; esac')
    cli(f"schedule create day.sh --cron @daily --name {name}")
    backfill = f"schedule backfill {name} --from 2020-01-01 --to 2020-01-03"
    assert cli(f"{backfill} --dry-run").stdout.count("2020-01-0") == 3
    assert cli.json(f"runs list --schedule {name}") == []
    assert "3/3 done: 2 succeeded, 1 failed" in cli(f"{backfill} --max-parallel 2", code=1).stderr
    assert cli.json(f"{backfill} --dry-run")["deadlines"] == ["2020-01-02T00:00:00Z"]


def test_import_reads_stdin_or_a_file_and_prints_the_resume_command(cli, name):
    line = f"0 1 1 1 * echo {name}\n"
    assert "Nothing was stored" in cli("schedule import - --tz UTC --dry-run", stdin=line).stderr
    result = cli("schedule import - --tz Asia/Tokyo", stdin=f"@reboot true\n{line}")
    assert "@reboot" in result.stderr and "added" in result.stdout
    cli.write("tab", line)
    (job,) = cli.json("schedule import tab --tz Asia/Tokyo")["jobs"]
    made = cli.json(f"schedule get {job['id']}")
    assert (job["action"], made["enabled"], made["timezone"]) == ("unchanged", False, "Asia/Tokyo")
    assert (made["folder"], made["env"]["LOGNAME"]) == (os.path.expanduser("~"), getpass.getuser())
    cli("", *shlex.split(result.stderr.splitlines()[-1])[1:])
    assert cli.json(f"schedule get {job['id']}")["enabled"]


def test_import_uses_the_machines_zone(cli, served, name):
    done = served.cli("schedule", "import", "-", "--dry-run", stdin=f"0 1 * * * echo {name}\n", TZ="America/Lima")
    assert "America/Lima" in done.stdout, done.stderr
