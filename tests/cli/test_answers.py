"""Answering and retrying runs from the command line."""

from tests.support.processes import eventually

ASKS = "steps: [{id: first, sleep: 0s}, {id: check, approve: Ship it}, {id: last, sleep: 0s}]"


def test_a_run_is_found_answered_and_redone(cli, name):
    def asking(run_id):
        eventually(lambda: run_id in cli(f"runs list --waiting --tag {name}").stdout)
        return run_id

    run_id = asking(cli.id(f"run -d {cli.write('asks.yaml', ASKS)} --tag {name}"))
    assert "approval of step check: Ship it" in cli(f"runs get {run_id}").stdout
    answered = cli.json(f"runs approve {run_id} --step check --comment fine --input", '{"n": 1}')
    assert [answered["steps"][1]["output"][key] for key in ("comment", "input")] == ["fine", {"n": 1}]
    assert "already approved" in cli.refused(f"runs reject {run_id}")
    cli(f"runs wait {run_id}")

    again = asking(cli.id(f"runs retry {run_id} --from last"))
    cli(f"runs reject {again} --comment 'not twice'")
    shown = cli(f"runs get {again}").stdout
    assert all(part in shown for part in (run_id, "reused", "not twice"))


def test_deadlines_are_shown_as_dates_in_the_schedules_zone(cli, name):
    cli(f"schedule create job.sh --name {name} --cron @yearly --tz Asia/Tokyo")
    for flag in ("", "--rerun"):
        cli(f"schedule backfill {name} --from 2020-01-01 --to 2020-01-01 {flag}")
    assert cli(f"runs list --schedule {name}").stdout.count("Wed 2020-01-01 00:00:00 JST") == 2
    assert "2020-01-01 00:00:00 JST" in cli("runs get", cli.json(f"runs list --schedule {name}")[0]["id"]).stdout
