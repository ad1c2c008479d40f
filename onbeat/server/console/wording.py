"""How templates word statuses, times and figures."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from markupsafe import Markup

from onbeat.api import settings
from onbeat.core.clock import from_iso, to_iso
from onbeat.core.durations import format_duration
from onbeat.schedules import cadence

_LONGEST_VALUE = 20_000


class Look(NamedTuple):
    """Each tone has a shape as well as a colour."""

    label: str
    tone: str
    advice: str = ""


LOOKS = {
    "succeeded": Look("Succeeded", "good"),
    "failed": Look("Failed", "bad"),
    "running": Look("Running", "busy"),
    "queued": Look("Queued", "waiting"),
    "waiting": Look("Needs approval", "waiting"),
    "cancelling": Look("Cancelling", "stopped"),
    "stopping": Look("Stopping", "bad"),
    "cancelled": Look("Cancelled", "stopped"),
    "skipped": Look("Skipped", "skipped"),
    "active": Look("Active", "good"),
    "failing": Look("Failing", "bad"),
    "paused": Look("Paused", "paused"),
    "triggered": Look("Started", "good"),
    "held": Look("Held", "waiting"),
    "errored": Look("Could not start", "bad", "A fault of onbeat's own stopped it. The server's log has the details."),
    "skipped:overlap": Look(
        "Overlap", "skipped", "An earlier run was still going. Lengthen the cadence, or change the overlap policy."
    ),
    "skipped:misfire": Look(
        "Missed", "skipped", "Nothing was ticking at the time. A misfire policy can fire once, or catch up."
    ),
    "skipped:concurrency": Look(
        "Group full", "skipped", "Its concurrency group was full. The overlap policy “hold one” waits for room."
    ),
    "skipped:throttle": Look("Throttled", "skipped", "Its throttle was used up. Raise the limit, or fire less often."),
    "skipped:invalid": Look("Invalid", "bad", "The schedule cannot start as it is written. The reason says why."),
    "skipped:calendar": Look("Closed day", "paused"),
    "skipped:manual": Look("Skipped by hand", "paused"),
    "skipped:dropped": Look("Dropped", "skipped", "It was waiting when the schedule was paused, edited or deleted."),
    "skipped:filter": Look("Filtered", "stopped", "The schedule's condition was false for this event."),
    "skipped:unmet": Look("Gave up", "bad", "The run or the file that it waited for did not come in time."),
}
KINDS = {
    "script": "Script",
    "pipeline": "Pipeline",
    "graph": "Workflow",
    "node": "Node",
    "signal": "Signal",
    "broadcast-static": "Applied workflow",
    "broadcast-dynamic": "Broadcast",
}

_MENTIONS = re.compile(r"\b(run-[0-9a-z]{26}|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{3})?Z)")


def when(at: int | str | None, style: str = "full", zone: str | None = None) -> Markup:
    """The browser rewrites it in the viewer's zone. `zone` is the schedule's own."""
    if at is None:
        return Markup('<span class="muted">—</span>')
    return Markup('<time datetime="{0}" data-style="{1}" data-zone="{2}">{0}</time>').format(iso(at), style, zone or "")


def iso(at: int | str) -> str:
    return at if isinstance(at, str) else to_iso(at)


def linked(text: str | None, most: int = 2000) -> Markup:
    """A reason or an error, with the runs that it names as links and its times in the viewer's zone."""

    def parts() -> Iterator[str]:
        for index, part in enumerate(_MENTIONS.split(clipped(text or "", most))):
            if index % 2 == 0:
                yield part
            elif part.startswith("run-"):
                yield Markup('<a class="mention" href="/runs/{0}" title="{0}">{1}</a>').format(part, short_id(part))
            else:
                yield when(part)

    return Markup().join(parts())


def short_id(run_id: str) -> str:
    return f"{run_id[:16]}…"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def duration(ms: int) -> str:
    if 1000 <= ms < 60_000:
        return f"{round(ms / 1000, 1):g}s"
    return re.sub(r"(?<=[a-z])(?=\d)", " ", format_duration(max(0, ms), parts=2))


def took(run: Any) -> str:
    if run["startedAt"] and run["finishedAt"]:
        return duration(from_iso(run["finishedAt"]) - from_iso(run["startedAt"]))
    return when(run["startedAt"], "elapsed")


def handler_of(run: Any) -> str | None:
    return next((tag.removeprefix("handler:") for tag in run["tags"] if tag.startswith("handler:")), None)


def figure(number: int, noun: str = "", most: int | None = None) -> str:
    shown = f"{most:,}+" if most is not None and number > most else f"{number:,}"
    return f"{shown} {noun}{'s' * (number != 1)}" if noun else shown


def pretty(value: Any) -> str:
    """Indenting is slow, so a large value is shown by its beginning."""
    compact = json.dumps(value, ensure_ascii=False)
    if len(compact) > _LONGEST_VALUE:
        return f"{compact[:_LONGEST_VALUE]}\n… and {len(compact) - _LONGEST_VALUE:,} more characters"
    return json.dumps(value, ensure_ascii=False, indent=2)


def percent(number: float) -> str:
    return f"{number:.2f}%"


def worded(value: Any, setting: settings.Setting) -> str:
    """A setting's value, where a schedule is shown."""
    if setting.choices:
        return setting.choices[value]
    if setting.takes == "duration":
        value = duration(value)
    return setting.shown.format(figure(value, setting.unit) if setting.unit else value)


FILTERS = {
    function.__name__: function
    for function in (when, iso, linked, short_id, clipped, duration, took, handler_of, figure, pretty, percent, worded)
}
GLOBALS = {
    "LOOKS": LOOKS,
    "KINDS": KINDS,
    "settings": settings,
    "ZONED_TIMINGS": [kind.field for kind in cadence.KINDS if not kind.is_elapsed_time],
}
