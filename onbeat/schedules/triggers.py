"""The events that fire a schedule, or that its deadlines wait for: as typed, and as stored."""

import glob
import os
from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from onbeat.api.settings import EVENT_SOURCES, WebhookSender
from onbeat.core.due_times import parse_due
from onbeat.core.durations import format_duration, parse_duration
from onbeat.core.errors import Invalid, about
from onbeat.core.names import check_label, check_name
from onbeat.engine.events.event_input import read_by_condition
from onbeat.expressions.rendering import check_condition

UPSTREAM_KINDS = ("workflow", "schedule")
_SETTLE_MS = 5_000
_MOST_UPSTREAMS = 32
_LONGEST_GLOB = 4_000


class Upstream(Struct, frozen=True):
    typed: str
    source: str  # `workflow:NAME` or `schedule:NAME`; empty until a bare name has been looked up

    @property
    def name(self) -> str:
        """Its key in `event.upstream`, which stays when the upstream is renamed."""
        kind, colon, name = self.typed.partition(":")
        return name if colon and kind in UPSTREAM_KINDS else self.typed

    @property
    def shown(self) -> str:
        return self.typed if self.source.partition(":")[2] in ("", self.name) else self.source


class Triggers(Struct, frozen=True, omit_defaults=True):
    upstreams: tuple[Upstream, ...] = ()
    webhook: WebhookSender | None = None
    secret: str | None = None  # its name
    glob: str | None = None
    settle_ms: int = _SETTLE_MS
    condition: str | None = None
    look_back_ms: int | None = None
    give_up: str | None = None

    def describe(self) -> str:
        parts = [f"after {upstream.shown}" for upstream in self.upstreams]
        if self.webhook:
            parts.append(f"on a {self.webhook} webhook")
        if self.glob:
            parts.append(f"on a file {self.glob}")
        return " and ".join(parts)


def names_events(fields: Mapping[str, Any]) -> bool:
    return any(fields.get(source.field) not in (None, []) for source in EVENT_SOURCES)


def read_triggers(
    fields: Mapping[str, Any], *, has_cadence: bool, folder: str | None, previous: Triggers | None = None
) -> Triggers | None:
    """A relative glob starts at `folder`. From `previous` it keeps what the upstreams' names were found to mean."""
    _check_combination({field for field, value in fields.items() if value not in (None, [])}, has_cadence)
    if not names_events(fields):
        return None
    values = {}
    for field, attribute, read in (
        ("afterRun", "upstreams", lambda typed: _read_upstreams(typed, previous)),
        ("webhook", "webhook", str),
        ("webhookSecret", "secret", lambda typed: check_name(typed, "secret name")),
        ("onFile", "glob", lambda typed: _read_glob(typed, folder)),
        ("settle", "settle_ms", parse_duration),
        ("condition", "condition", _read_condition),
        ("lookBack", "look_back_ms", parse_duration),
        ("giveUp", "give_up", parse_due),
    ):
        if fields.get(field) is not None:
            with about(field):
                values[attribute] = read(fields[field])
    triggers = replace(Triggers(), **values)
    if not has_cadence and len(triggers.upstreams) + bool(triggers.glob) > 1:
        raise Invalid(
            "waiting for several things needs a cadence, such as --cron '0 2 * * *': without one, "
            "a single failure would pair Monday's with Tuesday's for ever",
            field="afterRun",
        )
    return triggers


def trigger_fields(triggers: Triggers | None) -> dict[str, Any]:
    given = triggers or Triggers()
    return {
        "afterRun": [upstream.shown for upstream in given.upstreams] or None,
        "webhook": given.webhook,
        "webhookSecret": given.secret,
        "onFile": given.glob,
        "settle": format_duration(given.settle_ms) if given.glob else None,
        "condition": given.condition,
        "lookBack": given.look_back_ms and format_duration(given.look_back_ms),
        "giveUp": given.give_up,
    }


def edited_trigger_fields(triggers: Triggers | None, patch: Mapping[str, Any], *, has_cadence: bool) -> dict[str, Any]:
    """A setting that only qualifies another goes when that one does."""
    fields = trigger_fields(triggers)
    given = {field: value for field, value in patch.items() if field in fields}
    fields |= given
    has_source = any(fields[source.field] for source in EVENT_SOURCES)
    for field, is_of_use in (
        ("webhookSecret", fields["webhook"]),
        ("settle", fields["onFile"]),
        ("condition", has_source),
        ("lookBack", has_source and has_cadence),
        ("giveUp", has_source and has_cadence),
    ):
        if not is_of_use and field not in given:
            fields[field] = None
    return fields


def _check_combination(given: set[str], has_cadence: bool) -> None:
    sources = [source for source in EVENT_SOURCES if source.field in given]
    if not (sources or has_cadence):
        raise Invalid(f"without a cadence, a schedule needs one of {', '.join(each.flag for each in EVENT_SOURCES)}")
    has_conditions = bool(has_cadence and sources)
    for field, is_allowed, cause in (
        ("webhook", not has_cadence and len(sources) == 1, "a webhook takes no cadence and no other event"),
        ("webhookSecret", "webhook" in given, "--webhook-secret needs --webhook"),
        ("settle", "onFile" in given, "--settle needs --on-file"),
        ("condition", sources, "--if filters events, so it needs --after-run, --webhook or --on-file"),
        ("lookBack", has_conditions, "--look-back needs a cadence, and --after-run or --on-file"),
        ("giveUp", has_conditions, "--give-up needs a cadence, and --after-run or --on-file"),
    ):
        if field in given and not is_allowed:
            raise Invalid(cause, field=field)
    if "webhook" in given and "webhookSecret" not in given:
        raise Invalid(
            "a webhook needs --webhook-secret NAME; store the sender's secret with `onbeat secret set NAME`",
            field="webhookSecret",
        )


def _read_upstreams(typed: str | list[str], previous: Triggers | None) -> tuple[Upstream, ...]:
    known = {upstream.shown: upstream for upstream in previous.upstreams} if previous else {}
    texts = dict.fromkeys(text.strip() for text in ([typed] if isinstance(typed, str) else typed))
    if len(texts) > _MOST_UPSTREAMS:
        raise Invalid(f"there are {len(texts):,} upstreams; the limit is {_MOST_UPSTREAMS}")
    found: dict[str, Upstream] = {}
    for text in texts:
        name = check_label(Upstream(text, "").name, "upstream")
        if name in found:
            raise Invalid(f"two upstreams are named {name!r}, and `event.upstream` has room for one")
        found[name] = known.get(text) or Upstream(text, "" if name == text else text)
    return tuple(found.values())


def _read_glob(typed: str, folder: str | None) -> str:
    if not typed.strip() or not typed.isprintable() or len(typed) > _LONGEST_GLOB:
        raise Invalid(f"{typed[:60]!r} is not a pattern for files; write one such as /srv/inbox/*.csv")
    if typed.startswith("~") or not (os.path.isabs(typed) or folder):
        raise Invalid(f"{typed[:200]!r} must be an absolute path on the server, such as /srv/inbox/*.csv")
    if typed.endswith(("/", "**")):
        raise Invalid(f"{typed[:200]!r} matches only folders; for their files, end it with /*")
    for part in typed.split("/"):
        if "**" in part and part != "**":
            raise Invalid(f"in {typed[:200]!r}, ** must stand alone between slashes, as in /srv/inbox/**/*.csv")
        if part.rfind("[") > part.rfind("]"):
            raise Invalid(f"in {typed[:200]!r}, a [ never closes; for the character itself, write [[]")
        if "," in part.partition("{")[2].partition("}")[0]:
            raise Invalid(f"{typed[:200]!r} lists alternatives in braces; match more, and choose with --if")
    return os.path.normpath(os.path.join(glob.escape(folder or ""), typed))


def _read_condition(typed: str) -> str:
    read_by_condition(condition := check_condition(typed), "--if")
    return condition
