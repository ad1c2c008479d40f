"""A schedule as it is stored."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import force_setattr, replace

from onbeat.api.setting_types import Policies
from onbeat.engine.history.masked_bodies import masked_body
from onbeat.engine.runs.body import Body
from onbeat.expressions.expression import OPEN
from onbeat.schedules.cadence import Cadence
from onbeat.schedules.triggers import Triggers
from onbeat.storage.transaction import Tx

CRONTAB_SOURCE = "crontab:"
_COMMAND_SHOWN = 200

# A run's `origin`. A retry has the origin of the run that it retries.
TICK, MANUAL, BACKFILL = "tick", "manual", "backfill"


class Settings(Policies, frozen=True):
    body: Body
    cadence: Cadence
    triggers: Triggers | None = None
    reads_vars: bool = False  # never for a narrow key's input, or one that was stored when it could only be data

    @property
    def has_templated_input(self) -> bool:
        """Whether its input is worked out for each run, and can only be checked then."""
        return self.reads_vars or (self.triggers is not None and OPEN in self.body.input)

    @property
    def runs_what(self) -> str:
        """Its target, or the start of a node's command or address, which says more."""
        body = self.body
        config = (body.config or {}) if body.kind == "node" else {}
        if isinstance(command := config.get("run") or config.get("url"), str):
            return f"{body.target}: {' '.join(command[:_COMMAND_SHOWN].split())}"
        return body.target if body.version is None else f"{body.target}@{body.version}"

    def masked(self, tx: Tx) -> "Settings":
        return self if (body := masked_body(tx, self.body)) is self.body else replace(self, body=body)

    def describe(self) -> str:
        """When it fires, in plain English."""
        if self.triggers is None:
            return self.cadence.describe()
        events = self.triggers.describe()
        return f"{self.cadence.describe()}, {events}" if self.cadence.has_deadlines else events[0].upper() + events[1:]


decode_settings = lru_cache(maxsize=1024)(msgspec.json.Decoder(Settings).decode)


class Schedule(msgspec.Struct, dict=True):
    """The fields from `kind` to `search` repeat parts of the settings, for stores to filter by."""

    id: str
    serial: int
    name: str | None
    kind: str
    target: str | None
    tags: str  # each between two line breaks
    search: str
    settings_json: str
    source: str | None
    source_key: str | None
    created_at: int
    created_by: str
    updated_at: int
    revision: int
    enabled: bool
    paused_reason: str | None  # for people; the cause is in its `ScheduleState`
    deadline: int | None  # the next one to decide, without jitter
    due_at: int | None  # when the ticker next has work with it: that deadline, or the end of its pause
    decided_through: int
    planned_at: int
    narrow_key: str | None = None  # the one that made it

    def __setattr__(self, field: str, value: Any) -> None:
        if on_change := self.__dict__.get("on_change"):
            on_change(self, field)
        force_setattr(self, field, value)

    def watch(self, on_change: Callable[["Schedule", str], None]) -> None:
        """It is called before each change. It is not a field, so stores and copies know nothing of it."""
        self.__dict__["on_change"] = on_change

    @property
    def settings(self) -> Settings:
        return decode_settings(self.settings_json)

    @property
    def next_revision(self) -> int:
        return self.revision + 1

    @property
    def label(self) -> str:
        return self.name or self.id

    @property
    def followed_name(self) -> str | None:
        """The name by which others may follow it. A narrow key could choose one that was meant for another."""
        return None if self.narrow_key else self.name

    @property
    def paused_until(self) -> int | None:
        return None if self.enabled else self.due_at

    @property
    def anchor(self) -> int:
        """A deadline that gives an interval's phase."""
        return self.decided_through if self.deadline is None else self.deadline

    @property
    def file(self) -> str | None:
        """The file that defines it. A crontab was only copied, and has no say any more."""
        return None if self.source is None or self.source.startswith(CRONTAB_SOURCE) else self.source

    def configure(self, name: str | None, settings: Settings) -> None:
        body = settings.body
        self.name, self.kind, self.target = name, body.kind, body.target
        self.tags = "\n".join(("", *body.tags, ""))
        self.search = self.words_shown(settings)
        self.settings_json = msgspec.json.encode(settings).decode()

    def words_shown(self, settings: Settings) -> str:
        """What its row in a list says, for searching. The description names its calendar."""
        crons = settings.cadence.cron or ()
        when = settings.describe(), *([crons] if isinstance(crons, str) else crons)
        return "\n".join((self.label, settings.runs_what, *settings.body.tags, *when)).casefold().replace("\0", "")

    def plan(self, deadline: int | None, offset_ms: int, now: int) -> None:
        self.deadline, self.planned_at = deadline, now
        if self.enabled:
            self.due_at = None if deadline is None else deadline + offset_ms

    def for_event(self) -> dict[str, Any]:
        """Without a narrow key's tags, which must select no handler, not even through its condition."""
        if self.narrow_key:
            return {"id": self.id, "name": self.name, "tags": [], "narrowKey": self.narrow_key}
        return {"id": self.id, "name": self.name, "tags": list(self.settings.body.tags)}
