"""Reads a crontab the way cron does."""

import hashlib
import re
import shutil
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from onbeat.api.requests import CronDialect
from onbeat.core.errors import Invalid, InvalidFile
from onbeat.core.limits import MAX_BATCH, MAX_ENV_VALUE
from onbeat.core.text import clean_text
from onbeat.core.values import canonical_json
from onbeat.core.zones import load_zone
from onbeat.schedules.cadence import ever_matches, without_random_ranges
from onbeat.schedules.sources.job_names import name_jobs, starts_a_command

MAX_VARIABLES = 1000
# Every cron starts with the first two, so the others can only add programs.
CRON_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
_LONGEST_COMMAND = 2000  # that is examined for notes; crons take about 1,000 characters

_VARIABLE = re.compile(r"""(["']?)([^\s="'@*#][^\s="']*)\1\s*=(.*)""")
_TIME_FIELD = re.compile(r"(?:[*?0-9][-*/,#0-9L]*|(?:(?:SUN|MON|TUE|WED|THU|FRI|SAT)[-,#0-9L]*)+)(?:\s|$)")
_MAIL_OPTIONS = re.compile(r"^(?:-[nq]\s+)+")  # they only quieten cron's own mail and log
_NOT_TEXT = re.compile(r"[\0\r\ud800-\udfff]")
_BACKWARD_RANGE = re.compile(r"(?<![0-9])([0-9]+)-([0-9]+)")
_IGNORED = {
    "MAILTO": "onbeat mails no output; it keeps each run's log, and a handler on run.failed can alert you",
    "MAILFROM": "onbeat mails no output",
    "RANDOM_DELAY": "give the schedules a --jitter instead",
}


class Job(NamedTuple):
    line: int
    name: str
    cron: str
    timezone: str
    shell: str
    command: str
    stdin: str | None
    env: dict[str, str]  # shared by neighbouring jobs: copy it before changing it
    fingerprint: str  # the same wherever the line moves, until it or its variables change


class Crontab(NamedTuple):
    jobs: list[Job]
    notes: list[str]


def parse_crontab(
    text: str, file: str, *, system: bool, user: str, timezone: str, dialect: CronDialect = "cronie"
) -> Crontab:
    """`timezone` holds until a CRON_TZ line. Of a `system` crontab, only the jobs of `user` are kept."""
    reader = _Reader(file, system, user, load_zone(timezone).key, dialect)
    for number, line in enumerate(clean_text(text).split("\n"), 1):
        try:
            reader.read(number, line.lstrip())
        except Invalid as error:
            raise InvalidFile(file, number, error.message) from None
    jobs, notes = reader.crontab
    names = name_jobs([job.command for job in jobs])
    return Crontab([job._replace(name=name) for job, name in zip(jobs, names, strict=True)], notes)


class _Reader:
    def __init__(self, file: str, system: bool, user: str, timezone: str, dialect: CronDialect) -> None:
        self.crontab = Crontab([], [])
        self._file = file
        self._system = system
        self._user = user
        self._is_debian = dialect == "debian"
        self._default_zone = self._zone = timezone
        self._line = 0
        self._variables: dict[str, str] = {}
        self._snapshot: tuple[dict[str, str], str] | None = None  # the variables, and their digest
        self._digests: Counter[str] = Counter()

    def read(self, number: int, line: str) -> None:
        self._line = number
        if _NOT_TEXT.search(line.rstrip()):
            raise Invalid("found a lone carriage return or non-text; save the file as UTF-8 with LF line ends")
        if not line or line.startswith("#"):
            return
        if "\ufffd" in line:  # what a byte that could not be decoded has become
            raise Invalid("this is not UTF-8 text; save the file as UTF-8")
        if variable := _VARIABLE.fullmatch(line):
            self._set(variable[2], variable[3].strip())
        else:
            self._job(line.removeprefix("-"))  # a leading dash only silences cron's own log

    def _note(self, note: str) -> None:
        self.crontab.notes.append(f"{self._file}:{self._line}: {note}")

    def _set(self, name: str, value: str) -> None:
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        if len(value) > MAX_ENV_VALUE:
            raise Invalid(f"the value of {name[:60]} is longer than the limit of 64 KiB")
        if name == "CRON_TZ" and value:
            self._note_difference("takes the times below in that zone", "ignores CRON_TZ")
        if name == "TZ" and value and "CRON_TZ" not in self._variables:
            self._note(f"TZ is given to the jobs, but as under cron their times stay in {self._zone}")
        if name == "CRON_TZ" and not self._is_debian:
            self._zone = load_zone(value).key if value else self._default_zone
        if name in _IGNORED and value:
            self._note(f"{name} has no effect: {_IGNORED[name]}")
        self._variables[name] = value
        self._snapshot = None
        if len(self._variables) > MAX_VARIABLES:
            raise Invalid(f"a crontab can set at most {MAX_VARIABLES:,} variables")

    def _job(self, line: str) -> None:
        width = 1 if line.startswith("@") else 5
        columns = line.split(None, width + self._system)
        then = "a user and a command" if self._system else "a command"
        if len(columns) <= width + self._system:
            raise Invalid(f"expected NAME=value, or five time fields (or a macro such as @daily) and then {then}")
        if width == 5 and _TIME_FIELD.match(columns[width]):
            raise Invalid(
                f"expected five time fields and then {then}, but there are more. A crontab has no seconds or "
                "years; for those use `onbeat schedule create --cron`, which takes 6 or 7 fields, seconds first"
            )
        if self._system and not self._is_mine(columns[width]):
            return
        times, text = " ".join(columns[:width]), _MAIL_OPTIONS.sub("", columns[-1])
        command, stdin = _split_input(text, halves_backslashes=self._is_debian)
        cron = without_random_ranges(times, f"{times} {command}") if "~" in times else times
        if cron.lower() == "@reboot":
            self._note(f"left out, because @reboot is not a schedule: {command[:60]}")
        elif not ever_matches(cron):
            self._note(f"left out, because {cron!r} names a date that never comes: {command[:60]}")
        elif not command:
            raise Invalid(r"there is no command before the %, which starts its input; write \% for a percent sign")
        else:
            self._note_about_times(times, cron)
            self._note_about_command(text, command, stdin)
            # The same line is the same job, whichever cron it is read as.
            self._add(cron, command, stdin, identity=[times.lower(), *_split_input(text)])

    def _is_mine(self, column: str) -> bool:
        if not re.fullmatch(r"\w[\w.@$:-]*", column):
            raise Invalid(f"{column[:60]!r} is not a user name; for a crontab with no user column, drop --system")
        owner = column.partition(":")[0]
        if owner != self._user:
            self._note(f"left out, because it runs as {owner[:60]}, not {self._user}; import it as that user")
        return owner == self._user

    def _note_about_times(self, times: str, cron: str) -> None:
        if cron != times:
            self._note(f"the random range in {times!r} is now fixed: {cron!r}")
        if any(int(low) > int(high) for low, high in _BACKWARD_RANGE.findall(cron)):
            self._note(f"the backward range in {cron!r} wraps around here, while most crons skip it")

    def _note_about_command(self, text: str, command: str, stdin: str | None) -> None:
        first, second, *_ = [*command.split(None, 2), ""]
        is_before_command = second.startswith(("/", "./", "~/")) or starts_a_command(second)
        if not self._system and (first in ("root", self._user) or (is_before_command and _may_be_user(first))):
            self._note(f"{first} looks like a user name; if this file has a user column, add --system")
        if stdin is not None:
            verdict = ", so this line was already broken under cron" if _is_cut_short(command) else ""
            self._note(rf"the command ends at its first %, and the rest is its input{verdict}; \% is a percent sign")
        if "\\\\" in _split_input(text)[0]:
            self._note_difference(r"keeps \\ as it is", r"turns \\ into one backslash")

    def _note_difference(self, cronie: str, debian: str) -> None:
        readings = [f"cronie, which {cronie}", f"Debian's cron, which {debian}"]
        taken, other = reversed(readings) if self._is_debian else readings
        self._note(f"read as by {taken}; --dialect {'cronie' if self._is_debian else 'debian'} follows {other}")

    def _add(self, cron: str, command: str, stdin: str | None, identity: list[str | None]) -> None:
        jobs = self.crontab.jobs
        if len(jobs) == MAX_BATCH:
            raise Invalid(f"a crontab can hold at most {MAX_BATCH:,} jobs; split the file")
        if self._snapshot is None:
            effective = {name: value for name, value in self._variables.items() if name not in _IGNORED}
            self._snapshot = dict(self._variables), _digest(effective)
        env, env_digest = self._snapshot
        digest = _digest([*identity, env_digest])
        self._digests[digest] += 1
        fingerprint = f"{digest}-{self._digests[digest]}"
        shell = env.get("SHELL") or "/bin/sh"
        jobs.append(Job(self._line, "", cron, self._zone, shell, command, stdin, env, fingerprint))


def _digest(value: object) -> str:
    return hashlib.sha256(canonical_json(value)).hexdigest()[:24]


def _split_input(text: str, *, halves_backslashes: bool = False) -> tuple[str, str | None]:
    """The command, and its standard input: what follows the first bare %, with the others as line breaks."""
    meanings = {"%": "\n", r"\%": "%"}
    command, _, stdin = re.sub(r"\\.|%", lambda found: meanings.get(found[0], found[0]), text).partition("\n")
    if halves_backslashes:
        command = command.replace("\\\\", "\\")
    return command.rstrip(), stdin.removesuffix("\n") + "\n" if stdin else None


def _is_cut_short(command: str) -> bool:
    """Whether it ends inside quotes or brackets, or where `date` wants its format."""
    unquoted = re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`""", "", command[:_LONGEST_COMMAND])
    is_open = unquoted.count("(") > unquoted.count(")") or unquoted.count("{") > unquoted.count("}")
    return is_open or bool(re.search(r"""['"`]|\+$""", unquoted))


@lru_cache(maxsize=256)
def _may_be_user(word: str) -> bool:
    is_name = re.fullmatch(r"[a-z_][a-z0-9_-]{0,31}", word) and not starts_a_command(word)
    return bool(is_name) and shutil.which(word, path=f"{CRON_PATH}:/usr/local/bin") is None
