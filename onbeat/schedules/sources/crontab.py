"""Reads a crontab the way cron does."""

import hashlib
import re
from collections import Counter
from typing import NamedTuple

from onbeat.core.errors import Invalid, InvalidFile
from onbeat.core.limits import MAX_BATCH, MAX_ENV_VALUE
from onbeat.core.text import clean_text
from onbeat.core.values import canonical_json
from onbeat.core.zones import load_zone
from onbeat.schedules.cadence import ever_matches

MAX_VARIABLES = 1000

_VARIABLE = re.compile(r"""(["']?)([^\s="'@*#][^\s="']*)\1\s*=(.*)""")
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


def parse_crontab(text: str, file: str, *, system: bool, user: str, timezone: str) -> Crontab:
    """`timezone` holds until a CRON_TZ line. Of a `system` crontab, only the jobs of `user` are kept."""
    reader = _Reader(file, system, user, load_zone(timezone).key)
    for number, line in enumerate(clean_text(text).split("\n"), 1):
        try:
            reader.read(number, line.lstrip())
        except Invalid as error:
            raise InvalidFile(file, number, error.message) from None
    return reader.crontab


class _Reader:
    def __init__(self, file: str, system: bool, user: str, timezone: str) -> None:
        self.crontab = Crontab([], [])
        self._file = file
        self._system = system
        self._user = user
        self._default_zone = self._zone = timezone
        self._line = 0
        self._variables: dict[str, str] = {}
        self._snapshot: tuple[dict[str, str], str] | None = None  # the variables, and their digest
        self._names: set[str] = set()
        self._slugs: Counter[str] = Counter()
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
        if name == "CRON_TZ":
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
        if len(columns) <= width + self._system or columns[-1].startswith(("* ", "? ")):
            then = "a user and a command" if self._system else "a command"
            raise Invalid(f"expected NAME=value, or five time fields (or a macro such as @daily) and then {then}")
        cron = " ".join(columns[:width])
        command, stdin = _split_input(columns[-1])
        if self._system and not self._is_mine(columns[width]):
            return
        if cron.lower() == "@reboot":
            self._note(f"left out, because @reboot is not a schedule: {command[:60]}")
        elif not ever_matches(cron):
            self._note(f"left out, because {cron!r} names a date that never comes: {command[:60]}")
        elif not command:
            raise Invalid(r"there is no command before the %, which starts its input; write \% for a percent sign")
        else:
            self._note_surprises(cron, command)
            self._add(cron, command, stdin)

    def _is_mine(self, column: str) -> bool:
        if not re.fullmatch(r"\w[\w.@$:-]*", column):
            raise Invalid(f"{column[:60]!r} is not a user name; for a crontab with no user column, drop --system")
        owner = column.partition(":")[0]
        if owner != self._user:
            self._note(f"left out, because it runs as {owner[:60]}, not {self._user}; import it as that user")
        return owner == self._user

    def _note_surprises(self, cron: str, command: str) -> None:
        if not self._system and command.split()[0] in ("root", self._user):
            self._note("the command starts with a user name; if this file has a user column, add --system")
        if any(int(low) > int(high) for low, high in _BACKWARD_RANGE.findall(cron)):
            self._note(f"the backward range in {cron!r} wraps around here, while most crons skip it")

    def _add(self, cron: str, command: str, stdin: str | None) -> None:
        jobs = self.crontab.jobs
        if len(jobs) == MAX_BATCH:
            raise Invalid(f"a crontab can hold at most {MAX_BATCH:,} jobs; split the file")
        if self._snapshot is None:
            effective = {name: value for name, value in self._variables.items() if name not in _IGNORED}
            self._snapshot = dict(self._variables), _digest(effective)
        env, env_digest = self._snapshot
        digest = _digest([cron.lower(), command, stdin, env_digest])
        self._digests[digest] += 1
        fingerprint = f"{digest}-{self._digests[digest]}"
        shell = env.get("SHELL") or "/bin/sh"
        jobs.append(Job(self._line, self._name(command), cron, self._zone, shell, command, stdin, env, fingerprint))

    def _name(self, command: str) -> str:
        name = slug = _slug(command)
        while name in self._names:
            self._slugs[slug] += 1
            name = f"{slug}-{self._slugs[slug] + 1}"
        self._names.add(name)
        return name


def _digest(value: object) -> str:
    return hashlib.sha256(canonical_json(value)).hexdigest()[:24]


def _split_input(text: str) -> tuple[str, str | None]:
    """The command, and its standard input: what follows the first bare %, with the others as line breaks."""
    meanings = {"%": "\n", r"\%": "%"}
    command, _, stdin = re.sub(r"\\.|%", lambda found: meanings.get(found[0], found[0]), text).partition("\n")
    return command.rstrip(), stdin.removesuffix("\n") + "\n" if stdin else None


_PREPARATION = re.compile(r"cd|test|\[\[?|\.|source|export|set|umask|ulimit|sleep|command|which|mkdir|if|fi")
_LAUNCHER = re.compile(
    r"flock|nice|ionice|env|nohup|timeout|time|exec|sudo|chronic|cronic|run-one|setsid|run-parts|then|"
    r"(?:ba|da|z|k)?sh|(?:python|php|perl|ruby|node)[0-9.]*|java|uv|poetry|pipenv|bundle|run"
)
_NOT_A_PROGRAM = re.compile(r"-.*|\w+=.*|[0-9.]+[smhd]?|!")


def _slug(command: str) -> str:
    """A name from the program that does the work, past whatever prepares for it or launches it."""
    launcher = ""
    for part in re.split(r"[;|&]+", command[:500]):
        words = re.findall(r"""(?:\$\{\w+\}|[^\s"'(){}])+""", re.split(r"[0-9]?[<>]|\s#", part)[0])
        operand = False  # the next word is a launcher's lock file or user
        for word in words:
            program = word.rstrip("/").rpartition("/")[2]
            if _PREPARATION.fullmatch(program):
                break
            if _LAUNCHER.fullmatch(program) and not operand:
                launcher, operand = program, program == "flock"
            elif _NOT_A_PROGRAM.fullmatch(word):
                operand = operand or (launcher, word) == ("sudo", "-u")
            elif operand:
                operand = False
            elif slug := _dashed(re.sub(r"\.(?:sh|bash|py|pl|rb|php|js|jar)$", "", program)):
                return slug
    return _dashed(launcher) or "job"


def _dashed(text: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", text.lower()))[:48].rstrip("-")
