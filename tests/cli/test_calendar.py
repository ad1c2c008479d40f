EXPORT = "BEGIN:VCALENDAR\r\nBEGIN:VEVENT\r\nDTSTART:20900102\r\nSUMMARY:Umzug\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n"


def test_a_calendar_from_a_file_to_the_coming_fires(cli, name):
    cli.write("office.ics", EXPORT.encode("utf-16"))
    assert "closes no day" in cli(f"calendar set {name} office.ics").stderr
    assert cli(f"calendar get {name} --body").stdout == EXPORT.replace("\r\n", "\n")
    assert name in cli("calendar list").stdout
    crons = "--cron '0 9 * * *' --cron '0 9,17 3 * *'"
    made = cli(f"schedule create job.sh --name {name} --tag {name} {crons} --from 2090-01-01 --calendar {name}")
    assert f"2090-01-02 09:00:00 UTC  never  closed in {name}: Umzug" in made.stderr
    assert f"in use by {name}" in cli.refused(f"calendar delete {name}")

    assert "until Tue 2090-01-03 00:00:00 UTC" in cli(f"schedule pause {name} --until 2090-01-03").stderr
    assert "will skip its next 1 deadline" in cli(f"schedule skip {name} --reason moving").stderr
    assert ": moving" in cli(f"schedule get {name}").stdout
    fires = cli.json(f"schedule upcoming --tag {name} --within 36500d --limit 2")
    assert [fire["at"] for fire in fires] == ["2090-01-03T17:00:00Z", "2090-01-04T09:00:00Z"]
    assert cli(f"schedule upcoming --tag {name}").stderr == "Nothing fires within 24h.\n"

    record = cli.json(f"schedule update {name} --rrule 'FREQ=DAILY;BYHOUR=6' --clear calendar")
    assert (record["cron"], record["calendar"], record["pausedUntil"]) == (None, None, "2090-01-03T00:00:00Z")
    cli(f"calendar delete {name}")
    assert "no calendar" in cli.refused(f"calendar get {name}")
