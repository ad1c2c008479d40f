"""Importing a crontab, and living with the result."""

import json

import pytest

from onbeat.core.errors import Invalid
from tests.schedules.helpers import at, column, create, runs_of
from tests.support.loopback import loopback_server
from tests.support.processes import eventually


def import_text(rig, text, **fields):
    defaults = {"file": "crontab", "timezone": "UTC", "user": "ada", "home": str(rig.folder)}
    return rig.client.schedules.import_crontab(text=text, **{**defaults, **fields})


def test_jobs_behave_as_under_cron(sqlite_rig):
    rig = sqlite_rig
    crontab = r"""
        * * * * * date -u +\%Y-\%m | tr 0-9 n
        * * * * * cat%a%b
        A="one"
        * * * * * echo $A
        A=two
        * * * * * echo $A
        * * * * * false; echo "$PWD $LOGNAME $PATH $0"
        * * * * * echo '${{ not.an.expression }}'
        SHELL=/bin/bash
        * * * * * false | true; false; echo ${BASH_VERSION:+bash}
    """
    jobs = import_text(rig, crontab)["jobs"]
    rig.advance("1m")
    assert rig.client.runs.list() == []

    rig.client.schedules.resume(tag="crontab")
    rig.advance("1m")
    assert [runs_of(rig, job["id"])[0]["output"]["stdout"] for job in jobs] == [
        *("nnnn-nn", "a\nb", "one", "two"),
        f"{rig.folder} ada /usr/bin:/bin:/usr/sbin:/sbin /bin/sh",
        *("${{ not.an.expression }}", "bash"),
    ]
    assert {(each["overlapPolicy"], each["misfirePolicy"]) for each in rig.client.schedules.list()} == {
        ("allow", "skip")
    }


def test_zones_users_and_what_is_left_out(sqlite_rig):
    crontab = "MAILTO=ops\n@daily ada a.sh\nCRON_TZ=Asia/Tokyo\n@daily ada b.sh\n@daily root c.sh\n@reboot ada d.sh\n"
    imported = import_text(sqlite_rig, crontab, system=True, timezone="Europe/Berlin")
    resumed = sqlite_rig.client.schedules.resume(tag="crontab")

    assert {each["name"]: each["nextRunAt"] for each in resumed} == {"a": at("23h"), "b": at("15h")}
    assert [note.split(": ")[0] for note in imported["notes"]] == ["crontab:1", "crontab:3", "crontab:5", "crontab:6"]


def test_importing_again_adds_only_new_lines_and_reports_those_that_are_gone(rig):
    create(rig, name="backup")
    planned = import_text(rig, "@daily backup.sh\n@hourly sync.sh\n", dryRun=True)
    assert (column(planned["jobs"], "name"), rig.client.schedules.list(tag="crontab")) == (["backup-2", "sync"], [])

    import_text(rig, "@daily backup.sh\n@hourly sync.sh\n")
    rig.client.schedules.update("sync", enabled=True, overlapPolicy="skip")
    again = import_text(rig, "@weekly report.sh\n@hourly sync.sh\n")

    assert (column(again["jobs"], "action"), again["gone"]) == (["added", "unchanged"], ["backup-2"])
    assert column(rig.client.schedules.list(tag="crontab"), "enabled") == [False, True, False]


def test_an_edit_that_sends_the_same_command_back_keeps_it_literal(sqlite_rig):
    (job,) = import_text(sqlite_rig, "* * * * * echo '${{ text }}'")["jobs"]
    stored = sqlite_rig.client.schedules.get(job["id"])
    sqlite_rig.client.schedules.update(job["id"], target=stored["target"], config=stored["config"], enabled=True)
    sqlite_rig.advance("1m")
    assert runs_of(sqlite_rig, job["id"])[0]["output"]["stdout"] == "${{ text }}"


def test_a_changed_line_replaces_a_schedule_that_has_since_got_several_crons(sqlite_rig):
    (job,) = import_text(sqlite_rig, "0 9 * * * report")["jobs"]
    sqlite_rig.client.schedules.update(job["id"], cron=["0 9 * * *", "30 17 * * *"])
    (changed,) = import_text(sqlite_rig, "0 8 * * * report")["jobs"]
    assert (changed["action"], changed["replaces"]) == ("added", job["name"])


def test_variables_that_would_be_copied_beyond_reason_are_refused(sqlite_rig):
    crontab = f"BIG={'x' * 60_000}\n" + "@daily job\n" * 5_000
    with pytest.raises(Invalid, match=r"crontab:\d+: .*32 MiB"):
        import_text(sqlite_rig, crontab)


@pytest.fixture
def webhook():
    with loopback_server() as server:
        yield server


def messages(webhook):
    return [json.loads(request.body)["text"] for request in webhook.requests]


def test_a_new_user_moves_two_hundred_jobs_gets_an_alert_and_learns_why_one_did_not_run(site, webhook):
    def onbeat(*arguments, **options):
        result = site.cli(*arguments, HOME=str(site.folder), **options)
        assert result.returncode == 0, result.stderr
        return result

    lines = [f"{number % 60} {number % 24} 29 2 * /opt/jobs/report-{number}.sh" for number in range(198)]
    lines += ["0 3 * * * ./backup.sh", "0 4 * * * ./sync.sh"]
    for name, text in {"backup.sh": "echo disk full >&2; exit 3", "sync.sh": "exec sleep 60"}.items():
        (site.folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (site.folder / name).chmod(0o755)
    site.serve()

    imported = onbeat("schedule", "import", "-", stdin="\n".join(lines))
    assert "onbeat schedule resume --tag crontab" in imported.stderr
    assert "200 schedules" in onbeat("schedule", "resume", "--tag", "crontab").stderr

    onbeat("secret", "set", "SLACK_WEBHOOK", stdin=f"{webhook.url}/hook")
    config = {"webhook": "${{ secrets.SLACK_WEBHOOK }}", "text": "${{ event.summary }}"}
    onbeat(
        "handler", "set", "alert", "--on", "schedule.failing", "--node", "slack.post", "--config", json.dumps(config)
    )

    # Nights are too long to wait for.
    onbeat("schedule", "update", "backup", "--every", "200ms")
    (alert,) = eventually(lambda: messages(webhook))
    assert alert.startswith("backup is failing: ")
    assert "3" in alert.rpartition("failed")[2]

    onbeat("schedule", "update", "sync", "--every", "200ms", "--overlap", "skip")
    eventually(lambda: len(messages(webhook)) > 1)
    assert [message.split()[0] for message in messages(webhook)] == ["backup", "sync"]
    with site.client() as client:
        blocking = client.schedules.history("sync", limit=None)[-1]["runId"]
    answer = onbeat("schedule", "history", "sync").stdout
    assert "skipped:overlap" in answer
    assert f"{blocking} had not finished" in answer
