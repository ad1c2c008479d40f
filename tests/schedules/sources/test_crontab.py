import pytest

from onbeat.core.errors import InvalidFile
from onbeat.schedules.sources.crontab import parse_crontab


def read(text, system=False, **more):
    return parse_crontab(text, "tab", system=system, user="ada", timezone="europe/oslo", **more)


@pytest.mark.parametrize(
    ("typed", "command", "stdin"),
    [
        (r"date +\%F", "date +%F", None),
        ("cat%a%b", "cat", "a\nb\n"),
        (r"cat %100\% \n%%", "cat", "100% \\n\n\n"),
        (r"echo \\%in", r"echo \\", "in\n"),
        ("cat%", "cat", None),
        ("A=b  echo '#' # kept", "A=b  echo '#' # kept", None),
    ],
)
def test_commands_and_percent_signs(typed, command, stdin):
    (job,) = read(f"0 1 * * * {typed}").jobs
    assert (job.command, job.stdin) == (command, stdin)


def test_variables_are_as_they_stood_at_each_line():
    jobs = read("@daily a\nA=\"one\"\n@daily b\nA=two\nB = ' $A ' \nC=x # y\nD=\n@daily c").jobs
    assert [job.env for job in jobs] == [{}, {"A": "one"}, {"A": "two", "B": " $A ", "C": "x # y", "D": ""}]


def test_shell_and_zone_apply_to_later_lines():
    jobs = read("@daily a\nSHELL=/bin/bash\nCRON_TZ=asia/tokyo\n@daily b\nCRON_TZ=\n@daily c\n").jobs
    assert [(job.shell, job.timezone) for job in jobs] == [
        ("/bin/sh", "Europe/Oslo"),
        ("/bin/bash", "Asia/Tokyo"),
        ("/bin/bash", "Europe/Oslo"),
    ]


def test_a_file_as_people_save_it_equals_a_clean_one():
    assert read("\ufeff  # note\r\n\r\nA = b \r\n\t0\t1  * * *\tjob  ") == read("#\n\nA=b\n0 1 * * * job\n")


def test_what_cannot_be_imported_is_noted():
    tab = read("MAILTO=a@example.org\n@reboot ada a\n0 0 30 2 * ada b\n@daily root c\n1 2 * * * ada d e", system=True)
    assert [(job.line, job.cron, job.command) for job in tab.jobs] == [(5, "1 2 * * *", "d e")]
    causes = ["MAILTO", "@reboot", "never", "runs as root"]
    for line, (note, cause) in enumerate(zip(tab.notes, causes, strict=True), 1):
        assert note.startswith(f"tab:{line}: ") and cause in note


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("@daily root job", "--system"),
        ("@daily ubuntu /usr/bin/python x.py", "--system"),
        ("@daily www-data cd /srv && php cron.php", "--system"),
        ("0 22-2 * * * job", "wraps"),
        ("@daily sleep $((RANDOM % 600)); job", "already broken"),
        ("@daily tar cf backup-$(date +%F).tar .", "already broken"),
        ("@daily date +%F", "already broken"),
        ('@daily printf "%s" a', "already broken"),
        ("@daily mail -s 'it is late' ada%Go home", "the rest is its input;"),
        ("TZ=Asia/Tokyo", "times stay in Europe/Oslo"),
    ],
)
def test_likely_surprises_are_noted(line, cause):
    (note,) = read(line).notes
    assert cause in note


@pytest.mark.parametrize(
    ("line", "system", "cause"),
    [
        ("0 1 * * *", False, "a command"),
        ("0 0 1 * * * job", False, "five time fields"),
        ("*/5 * * * * * * job", False, "seconds"),
        ("0 30 2 * * 1-5 2030 job", False, "seconds"),
        ("0 30 2 * * MON-FRI root job", True, "seconds"),
        ("70~80 * * * * job", False, "minute"),
        ("0 1 * * /bin/job now", False, "day of week"),
        ("61 1 * * * job", False, "minute"),
        ("export A=b", False, "NAME=value"),
        ("@often job", False, "macros"),
        ("CRON_TZ=Europe/Olso", False, "Europe/Oslo"),
        ("@daily a\r@daily b\n", False, "carriage return"),
        ("@daily %text", False, "no command"),
        ("@daily /bin/job now", True, "drop --system"),
    ],
)
def test_a_bad_line_is_named(line, system, cause):
    with pytest.raises(InvalidFile, match=f"^tab:2: .*{cause}"):
        read(f"# fine\n{line}\n", system)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/opt/bin/backup_db.sh --full >/dev/null 2>&1", "backup-db"),
        ("cd /srv/app && .venv/bin/python3 -u send_mail.py", "send-mail"),
        ("flock -w 5 /tmp/x.lock nice -n 19 env A=b ${HOME}/bin/Sync", "sync"),
        ("test -x /usr/sbin/anacron || ( cd / && run-parts --report /etc/cron.daily )", "cron-daily"),
        ("sleep 30; sudo -u www timeout 5m bash -c 'php /var/www/cron.php'", "cron"),
        (": > /var/log/x", "job"),
        ("cd /srv && python manage.py clear_sessions --all", "clear-sessions"),
        ("php /var/www/artisan schedule:run", "schedule-run"),
        ("./manage.py", "manage"),
    ],
)
def test_names_come_from_the_program(command, name):
    assert read(f"@daily {command}").jobs[0].name == name


def test_fingerprints_follow_the_job_not_its_position():
    def prints(text):
        return [job.fingerprint for job in read(text).jobs]

    before = prints("0 1 * * * a\n0 1 * * * a\n0 2 * * * a")
    assert len(set(before)) == 3
    assert set(before) < set(prints("MAILTO=x\n@daily new\n0  2 * * * a\n0 1 * * * a\n0 1 * * * a"))
    assert prints("A=1\n@daily a") != prints("A=2\n@daily a")


def test_ten_thousand_jobs_get_distinct_names_and_more_are_refused():
    text = "@daily job-2\n" + "@daily job\n" * 9_999
    assert len({job.name for job in read(text).jobs}) == 10_000
    with pytest.raises(InvalidFile, match=r"tab:10001: .*10,000 jobs"):
        read(text + "@daily job")


def test_ordinary_lines_get_no_note():
    lines = ["cat /etc/hostname", "cd /srv && ./job", "python3 /srv/job.py", "7z a x.7z /srv", r"date +\%F", "job now"]
    assert read("".join(f"0 1 * * * {line}\n" for line in lines)).notes == []


def test_jobs_that_share_a_program_are_named_by_its_argument():
    jobs = read("@daily backup.sh db\n@daily backup.sh files\n@weekly backup.sh db\n@daily sync.sh all").jobs
    assert [job.name for job in jobs] == ["backup-db", "backup-files", "backup-db-2", "sync"]


def test_cronies_mail_option_is_dropped():
    assert read("* * * * * -n job -n").jobs[0].command == "job -n"
    assert read("@daily ada -n job", system=True).jobs[0].command == "job"


def test_a_random_range_becomes_one_value_that_the_next_import_repeats():
    text = "".join(f"0~30 ~ ~ * mon~fri job-{number}\n" for number in range(40)) + "~/20 * * * * job"
    tab = read(text)
    *plain, stepped = (job.cron.split() for job in tab.jobs)
    for position, allowed in {0: range(31), 1: range(24), 2: range(1, 29), 4: range(1, 6)}.items():
        chosen = {int(fields[position]) for fields in plain}
        assert len(chosen) > 1 and chosen <= set(allowed)
    assert stepped[0] in {f"{first}-59/20" for first in range(20)}
    assert all(job.cron in note for job, note in zip(tab.jobs, tab.notes, strict=True))
    assert read(text) == tab


def test_each_cron_is_followed_where_they_differ_and_the_notes_say_so():
    text = "CRON_TZ=Asia/Tokyo\n" + r"@daily tr \\n x%a\\b"
    cronie, debian = read(text), read(text, dialect="debian")
    assert [(job.timezone, job.command, job.stdin) for job in (*cronie.jobs, *debian.jobs)] == [
        ("Asia/Tokyo", r"tr \\n x", "a\\\\b\n"),
        ("Europe/Oslo", r"tr \n x", "a\\\\b\n"),
    ]
    assert cronie.jobs[0].fingerprint == debian.jobs[0].fingerprint
    assert sum("--dialect debian" in note for note in cronie.notes) == 2
    assert sum("--dialect cronie" in note for note in debian.notes) == 2
