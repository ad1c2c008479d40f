"""A schedule's settings. Each one's flag, file key, keyword, default, limits and form field follow from its entry here.

`setting_types` has their types, for type checkers. Apps load this module under users' own interpreters, so it needs
only the standard library of Python 3.9.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from onbeat.core.errors import Invalid

OverlapPolicy = Literal["skip", "allow", "buffer-one", "cancel-other", "queue"]
OverlapScope = Literal["schedule", "target"]
MisfirePolicy = Literal["skip", "fire-once", "catch-up"]
OnClosed = Literal["skip", "next", "previous"]
WebhookSender = Literal["github", "stripe", "standard", "token"]

_DAY_MS = 86_400_000


class Setting(NamedTuple):
    key: str  # in files and as a Python keyword; with dashes, the flag
    field: str  # in the API
    help: str  # of the flag
    label: str  # in the console's form
    takes: Literal["text", "choice", "count", "duration"] = "text"  # a duration is milliseconds in the API
    metavar: str = "TEXT"
    choices: Mapping[str, str] = {}  # each with its words in the console
    most: int = 0  # of a count or a duration; the least is 1
    default: Any = None
    api_default: Any = None  # where a request without the field gets something else than `default`
    stored_as: str = ""  # its name in a schedule's stored settings, if not `key`
    hint: str = ""  # under the form's control
    blank: str = ""  # in the form's control while it is empty
    example: str = ""
    title: str = ""  # of its row where a schedule is shown, if not `label`. Settings may share a row
    shown: str = "{}"  # its value in that row
    unit: str = ""  # what a count counts
    is_repeatable: bool = False  # its flag; in files and the API it is then text or a list

    @property
    def flag(self) -> str:
        return "--" + self.key.replace("_", "-")

    @property
    def attribute(self) -> str:
        return self.stored_as or self.key

    def read(self, value: Any) -> Any:
        """What to store for the value of a request's field."""
        if value is None:
            return self.default if self.api_default is None else self.api_default
        if self.most and not 0 < value <= self.most:
            most = f"{self.most // _DAY_MS} days" if self.takes == "duration" else f"{self.most:,}"
            raise Invalid(f"{self.key.replace('_', ' ')} must be more than zero, and at most {most}", field=self.field)
        return value


NAME = Setting(
    "name",
    "name",
    "A unique label, which works wherever the id does.",
    "Name",
    metavar="NAME",
    hint="Optional, and unique.",
    blank="nightly-backup",
)
# One for each kind of cadence. A schedule has one of them, unless events fire it.
TIMINGS = (
    Setting(
        "every",
        "interval",
        "An interval, such as 90s or 1h30m.",
        "Every",
        metavar="DURATION",
        hint="Such as 90s, 15m, 1h30m or 1d.",
        example="1h",
        title="Interval",
        shown="every {}",
    ),
    Setting(
        "cron",
        "cron",
        "A cron expression in quotes, or a macro such as @daily. Repeatable.",
        "Cron expression",
        metavar="EXPR",
        hint="Minute, hour, day, month, weekday. Put ; between several.",
        example="0 9 * * *",
        title="Cron",
        is_repeatable=True,
    ),
    Setting(
        "rrule",
        "rrule",
        "A recurrence rule (RFC 5545) in quotes, daily or coarser.",
        "Recurrence rule",
        metavar="RULE",
        hint="As in RFC 5545, daily or coarser.",
        example="FREQ=WEEKLY;BYDAY=TU;BYHOUR=9",
        title="Rule",
    ),
)
ZONE = Setting("tz", "timezone", "The zone of the cron, rule or calendar.", "Time zone", metavar="ZONE", default="UTC")
ON_CLOSED = Setting(
    "on_closed",
    "onClosed",
    "Skip a deadline on a closed day, or move it to the next or previous open day.",
    "On a closed day",
    takes="choice",
    choices={"skip": "Skip the deadline", "next": "Use the next open day", "previous": "Use the previous open day"},
    default="skip",
)
# What shifts or bounds the deadlines of any kind of cadence.
ADJUSTMENTS = (
    Setting(
        "jitter",
        "jitter",
        "Delay every fire by one random offset, less than this.",
        "Jitter",
        metavar="DURATION",
        hint="A random delay up to this, such as 5m.",
        blank="None",
    ),
    Setting(
        "from",
        "from",
        "Do not fire before this.",
        "Not before",
        metavar="TIME",
        hint="In the schedule's zone, or else UTC.",
        blank="YYYY-MM-DD HH:MM",
    ),
    Setting(
        "until",
        "until",
        "Do not fire after this. A date includes its whole day.",
        "Not after",
        metavar="TIME",
        hint="Then it pauses itself.",
        blank="YYYY-MM-DD HH:MM",
    ),
    Setting(
        "calendar",
        "calendar",
        "Which days are closed: a stored calendar, a market (NYSE) or a country (DE, GB-ENG).",
        "Calendar",
        metavar="NAME",
        hint="A stored one, or a code such as DE-BY or NYSE.",
        blank="Every day is open",
    ),
    ON_CLOSED,
)
CADENCE = (*TIMINGS, ZONE, *ADJUSTMENTS)
# Without a cadence, one of these fires the schedule. With one, its deadlines wait for them.
EVENT_SOURCES = (
    Setting(
        "after_run",
        "afterRun",
        "When a run of this workflow or schedule succeeds. With a cadence, wait for that, and repeatable.",
        "After a run of",
        metavar="NAME",
        hint="A workflow or a schedule. Put ; between several.",
        blank="Choose or type a name",
        title="After a run",
        shown="after {}",
        is_repeatable=True,
    ),
    Setting(
        "webhook",
        "webhook",
        "On each signed POST to /hooks/SCHEDULE from this kind of sender.",
        "Webhook",
        takes="choice",
        choices={"github": "GitHub", "stripe": "Stripe", "standard": "Standard Webhooks", "token": "A bearer token"},
        hint="Who sends it, which decides how its signature is checked.",
        blank="Choose the sender",
        title="Webhook",
        shown="{} webhook",
    ),
    Setting(
        "on_file",
        "onFile",
        "For each new or changed file that matches, in quotes. With a cadence, wait for one.",
        "On a file",
        metavar="GLOB",
        hint="An absolute path on the server, with * or ** for any name.",
        blank="/srv/inbox/*.csv",
        title="File",
        shown="on {}",
    ),
)
EVENTS = (
    *EVENT_SOURCES,
    Setting(
        "webhook_secret",
        "webhookSecret",
        "The stored secret that the sender has.",
        "Secret",
        metavar="NAME",
        hint="Its name. Store it first: onbeat secret set NAME",
    ),
    Setting(
        "settle",
        "settle",
        "How long a file must be unchanged.  [default: 5s]",
        "Settle",
        metavar="DURATION",
        hint="How long a file must be unchanged.",
        blank="5s",
    ),
    Setting(
        "if",
        "condition",
        "Only for events where this expression is true.",
        "Only if",
        metavar="EXPR",
        hint="An expression over event and vars. Other events are skipped, on record.",
        blank="Every event counts",
    ),
    Setting(
        "look_back",
        "lookBack",
        "How long before a deadline a run or a file counts.  [default: half the time since the last]",
        "Look back",
        metavar="DURATION",
        hint="How long before a deadline a run or a file counts.",
        blank="Half the time since the last",
    ),
    Setting(
        "give_up",
        "giveUp",
        "When a deadline stops waiting, such as 4h or 06:00.  [default: when the next look-back begins]",
        "Give up",
        metavar="DUE",
        hint="A time of day such as 06:00, or a duration.",
        blank="When the next look-back begins",
    ),
)
# These are stored as they are given.
POLICIES = (
    Setting(
        "overlap",
        "overlapPolicy",
        "What a tick does while an earlier run goes on. Without a cadence, the default is queue.",
        "If an earlier run is still going",
        takes="choice",
        choices={
            "skip": "Skip the tick",
            "allow": "Run anyway",
            "buffer-one": "Hold one tick until the run ends",
            "cancel-other": "Cancel the earlier run",
            "queue": "Run every tick, one at a time",
        },
        default="skip",
        title="Overlap",
    ),
    Setting(
        "overlap_scope",
        "overlapScope",
        "Whose runs count: this schedule's, or all of its target with the same input.",
        "Which runs count as earlier",
        takes="choice",
        choices={"schedule": "Runs of this schedule", "target": "Any run of the same target and input"},
        stored_as="scope",
        blank="The default for this body",
        title="Overlap",
        shown="(scope: {})",
    ),
    Setting(
        "misfire",
        "misfirePolicy",
        "What becomes of deadlines that passed while nothing was ticking.",
        "After downtime",
        takes="choice",
        choices={
            "skip": "Skip what was missed",
            "fire-once": "Fire once, as the latest",
            "catch-up": "Catch up on each",
        },
        default="skip",
        api_default="fire-once",
        title="Misfire",
    ),
    Setting(
        "misfire_grace",
        "misfireGraceMs",
        "How late still counts as on time.",
        "Seconds late that still count as on time",
        takes="duration",
        most=366 * _DAY_MS,
        default=60_000,
        stored_as="grace_ms",
        title="Misfire",
        shown="(grace: {})",
    ),
    Setting(
        "pause_after_failures",
        "pauseAfterFailures",
        "Pause after N failures in a row.",
        "Pause after this many failures in a row",
        takes="count",
        most=1_000_000,
        blank="Never",
        title="Pauses after",
        shown="{} in a row",
        unit="failure",
    ),
    Setting(
        "expect_by",
        "expectBy",
        "Alert if a tick has no success by then: a time of day such as 07:00, or a duration.",
        "Expect each tick to succeed by",
        metavar="DUE",
        hint="A time of day such as 07:00, or a duration.",
        blank="Any time",
        title="Expected by",
    ),
    Setting(
        "expect_every",
        "expectEvery",
        "Alert if this long passes without a success.",
        "Expect a success every",
        metavar="DURATION",
        hint="Such as 26h.",
        blank="Any time",
        title="Expected every",
    ),
)
SETTINGS = (NAME, *CADENCE, *EVENTS, *POLICIES)
# An entry of a file's `schedules:` may also say these things about what it runs.
ENTRY_KEYS = (*(setting.key for setting in SETTINGS), "input", "tags", "requires", "priority")
# What the command line and files send, because the API's own default is another.
SENT_DEFAULTS: Mapping[str, Any] = {
    setting.field: setting.default for setting in POLICIES if setting.api_default is not None
}


def timing_of(schedule: Mapping[str, Any]) -> Setting | None:
    """The kind of cadence that a schedule's record has, if any."""
    return next((timing for timing in TIMINGS if schedule[timing.field]), None)


def event_rows(schedule: Mapping[str, Any], wanted: tuple[Setting, ...] = EVENTS) -> list[tuple[Setting, str]]:
    """The settings about events that a schedule's record has a value for."""
    given = ((setting, schedule[setting.field]) for setting in wanted)
    return [(setting, ", ".join(value) if setting.is_repeatable else value) for setting, value in given if value]


def policy_rows(schedule: Mapping[str, Any]) -> dict[str, list[tuple[Setting, Any]]]:
    """By title, the policies that a schedule's record has a value for."""
    rows: dict[str, list[tuple[Setting, Any]]] = {}
    for setting in POLICIES:
        if (value := schedule[setting.field]) is not None:
            rows.setdefault(setting.title or setting.label, []).append((setting, value))
    return rows
