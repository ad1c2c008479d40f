"""Schedules, their ticks and their coming fires, for people."""

import shlex
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any

from onbeat.api.records import Preview, Schedule, Tick
from onbeat.api.settings import EVENT_SOURCES, Setting, event_rows, policy_rows, timing_of
from onbeat.cli.output import joined, print_fields, print_table
from onbeat.cli.terminal import say, tell, warn
from onbeat.cli.wording import body_fields, clipped, file_of, reference, relative, versioned, wall_time
from onbeat.core.clock import from_iso
from onbeat.core.durations import format_duration
from onbeat.core.wording import counted

_MOST_WARNINGS = 5


def _state(schedule: Schedule) -> str:
    return "paused" if not schedule["enabled"] else "failing" if schedule["failing"] else "active"


def _cadence(schedule: Schedule) -> str:
    timing = timing_of(schedule)
    return joined(
        [timing and _worded(timing, schedule.get(timing.field)), schedule["timezone"], schedule["calendar"]], " "
    )


def _when(schedule: Schedule) -> str:
    return joined([_cadence(schedule), *starmap(_worded, event_rows(schedule, EVENT_SOURCES))])


def _worded(setting: Setting, value: Any) -> str:
    if isinstance(value, list):
        value = "; ".join(value)
    if setting.takes == "duration":
        value = format_duration(value)
    return setting.shown.format(counted(value, setting.unit) if setting.unit else value)


def _last_tick(schedule: Schedule) -> str:
    return joined([schedule["lastRunStatus"], relative(schedule["lastRunAt"])], " ")


def _next(schedule: Schedule) -> str | None:
    when = relative(schedule["nextRunAt"]) if schedule["enabled"] else None
    return f"due {when}" if when and when.endswith("ago") else when


LIST_COLUMNS: dict[str, Callable[[Schedule], object]] = {
    "ID": lambda schedule: schedule["id"],
    "NAME": lambda schedule: schedule["name"],
    "RUNS": lambda schedule: (
        versioned(schedule["target"], schedule["version"]) + " (changed)" * schedule["fileChanged"]
    ),
    "CADENCE": _when,
    "STATE": _state,
    "NEXT": _next,
    "LAST TICK": _last_tick,
}


def print_schedule(schedule: Schedule, coming: Preview) -> None:
    zone, next_at = schedule["timezone"], schedule["nextRunAt"]
    print_fields(
        {
            "Schedule": schedule["id"],
            "Name": schedule["name"],
            "State": joined([_state(schedule), schedule["pausedReason"] or schedule["failing"]], ": "),
            "Paused until": wall_time(schedule["pausedUntil"], zone) if schedule["pausedUntil"] else None,
            "Skips next": schedule["skipReason"]
            and f"{counted(schedule['skipNext'], 'deadline')}, {schedule['skipReason']}",
            "Cadence": _cadence(schedule),
            "Meaning": coming["description"] if zone and timing_of(schedule) else None,
            "Jitter": schedule["jitter"],
            "From": wall_time(schedule["from"], zone) if schedule["from"] else None,
            "Until": wall_time(schedule["until"], zone) if schedule["until"] else None,
            **{setting.label: value for setting, value in event_rows(schedule)},
            "URL": schedule["webhookUrl"],
            "Bad signatures": schedule["badSignatures"] or None,
            "Held events": schedule["heldEvents"] or None,
            "Next": f"{_next(schedule)} ({wall_time(next_at, zone)})" if next_at and schedule["enabled"] else None,
            "Last tick": joined([_last_tick(schedule), schedule["lastRunReason"]], ": "),
            "Last run": schedule["lastRunId"],
            **body_fields(schedule),
            "Owned by": joined(f"handler {name}" for name in schedule["owners"]),
            **{title: " ".join(starmap(_worded, row)) for title, row in policy_rows(schedule).items()},
            "Defined in": schedule["source"],
            "Created": f"{relative(schedule['createdAt'])} by {schedule['createdBy']}",
        }
    )


def warn_of_changed_files(schedules: Sequence[Schedule]) -> None:
    changed = [schedule for schedule in schedules if schedule["fileChanged"]]
    for schedule in changed[:_MOST_WARNINGS]:
        update = f"onbeat schedule update {reference(schedule)} {shlex.quote(file_of(schedule))}"
        warn(f"{schedule['target']} has changed on disk, and the stored copy still runs. To use the new one: {update}")
    if len(changed) > _MOST_WARNINGS:
        warn(f"The same goes for {len(changed) - _MOST_WARNINGS:,} more.")


def tell_next_deadline(schedule: Schedule) -> None:
    if schedule["enabled"] and (when := relative(schedule["nextRunAt"])):
        tell(f"The deadline of {when} has not been decided yet." if when.endswith("ago") else f"The next is {when}.")


def tell_last_pause(schedule: Schedule) -> None:
    if pause := schedule["lastPause"]:
        start, end = (wall_time(at, schedule["timezone"]) for at in (pause["firstDeadline"], pause["resumedAt"]))
        why = f" ({pause['reason']})" if pause["reason"] else ""
        tell(f"Deadlines from {start} to {end} have no row, because it was paused{why}.")


def warn_if_paused(schedule: Schedule, coming: Preview) -> None:
    if not schedule["enabled"] and not schedule["pausedUntil"]:
        why = f" ({schedule['pausedReason']})" if schedule["pausedReason"] else ""
        how = (
            "To resume it"
            if coming["fires"] or not timing_of(schedule)
            else "It has no future deadline, so change its --until or --cron first. Then"
        )
        warn(f"This schedule is paused{why}. {how}: onbeat schedule resume {reference(schedule)}")


def tick_columns(zone: str | None) -> dict[str, Callable[[Tick], object]]:
    return {
        "DUE": lambda tick: relative(tick["scheduledAt"]),
        "AT": lambda tick: wall_time(tick["scheduledAt"], zone),
        "OUTCOME": lambda tick: tick["outcome"],
        "COUNT": lambda tick: f"{tick['count']:,}" if tick["count"] > 1 else None,
        "RUN": lambda tick: tick["runId"],
        "STATUS": lambda tick: tick["runStatus"],
        "REASON": lambda tick: joined([tick["reason"], clipped(tick["runError"])], "; "),
    }


def print_preview(coming: Preview) -> None:
    say(coming["description"])
    _warn_of_surprises(coming)
    if not coming["fires"]:
        tell("It has no fires to come.")
        return
    print_table(
        _fires(coming),
        {
            "FIRES": lambda fire: wall_time(fire[0], coming["timezone"]),
            "WHEN": lambda fire: fire[1],
            "CLOCK CHANGE": lambda fire: fire[2],
            "SKIPPED": lambda fire: fire[3],
        },
    )


def tell_events(schedule: Schedule, *, is_glob_new: bool) -> None:
    if sources := joined(starmap(_worded, event_rows(schedule, EVENT_SOURCES))):
        tell(f"{'Each deadline waits for an event' if timing_of(schedule) else 'Each event fires it'}: {sources}")
    if schedule["webhookUrl"]:
        tell(f"Its sender must POST to {schedule['webhookUrl']}")
    if sources and schedule["failing"]:
        warn(f"It is failing: {schedule['failing']}")
    elif is_glob_new and (existing := schedule["existingFiles"]):
        tell(f"{counted(existing, 'file')} matched already, and will count only if changed.")
    elif is_glob_new:
        tell("No file matched already." if existing == 0 else "No server has been able to read its folder yet.")


def tell_preview(coming: Preview) -> None:
    tell(coming["description"])
    for at, *remarks in _fires(coming):
        tell(joined([f"  {wall_time(at, coming['timezone'])}", *remarks], "  "))
    _warn_of_surprises(coming)


def _warn_of_surprises(coming: Preview) -> None:
    for note in coming["notes"]:
        warn(f"{note}.")


def _fires(coming: Preview) -> list[tuple[str, str | None, str | None, str | None]]:
    """Each one's time, how far off it is, what a clock change does to it, and why it is skipped if it is."""
    changes = {change["at"]: f"{change['effect']}: {change['note']}" for change in coming["clockChanges"]}
    skipped = {
        each["at"]: each["reason"] + f" ({each['count']:,} deadlines)" * (each["count"] > 1)
        for each in coming["skipped"]
    }
    fires = set(coming["fires"])
    return [
        (at, relative(at) if at in fires else "never", changes.get(at), skipped.get(at))
        for at in sorted(fires | changes.keys() | skipped.keys(), key=from_iso)
    ]
