"""Turns a crontab's jobs into paused schedules that behave as they did under cron."""

from itertools import accumulate, count

from onbeat.api.records import CrontabImport, ImportedJob
from onbeat.api.requests import ImportRequest, ScheduleRequest
from onbeat.core.errors import Invalid, InvalidFile
from onbeat.core.limits import MAX_BYTES
from onbeat.core.values import to_json
from onbeat.core.wording import first_few
from onbeat.schedules.cadence import cadence_fields
from onbeat.schedules.commands import create
from onbeat.schedules.model import CRONTAB_SOURCE, Schedule
from onbeat.schedules.sources.crontab import CRON_PATH, Job, parse_crontab
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.storage.transaction import Tx

_AWAITING = "imported from a crontab; resume it once cron no longer runs it"
_MAX_VARIABLE_TEXT = 32 * MAX_BYTES  # every schedule stores its own copy of the variables


def import_crontab(tx: Tx, request: ImportRequest) -> CrontabImport:
    tx.dry_run = request.get("dryRun", False)
    file = request.get("file") or "-"
    if not file.isprintable():
        raise Invalid("the crontab's file name holds control characters")
    source = CRONTAB_SOURCE + file[-600:]
    crontab = parse_crontab(
        request["text"],
        "stdin" if file == "-" else file,
        system=request.get("system", False),
        user=request["user"],
        timezone=request["timezone"],
        dialect=request.get("dialect", "cronie"),
    )
    if loaded := request.get("env", {}):
        crontab.notes.append(f"As under this machine's cron, new jobs also get {first_few(list(loaded), 10)}.")
    loaded_size = len(to_json(loaded))
    sizes = accumulate(loaded_size + len(to_json(job.env)) for job in crontab.jobs)
    for job, size in zip(crontab.jobs, sizes, strict=True):
        if size > _MAX_VARIABLE_TEXT:
            raise InvalidFile(file, job.line, "the jobs' variables add up to more than 32 MiB; split the file")
    # A job is the same job whichever copy of the crontab it came from.
    earlier = {schedule.source_key: schedule for schedule in Schedules.of(tx).scan(Filter(source=CRONTAB_SOURCE))}
    Schedules.of(tx).look_up_names([job.name for job in crontab.jobs])
    is_first = not earlier
    unchanged = {job.line: earlier.pop(job.fingerprint) for job in crontab.jobs if job.fingerprint in earlier}
    replaced = _replaced([job for job in crontab.jobs if job.line not in unchanged], earlier, source)
    states = ScheduleStates.of(tx)
    states.load(old.id for old in replaced.values())
    jobs: list[ImportedJob] = []
    for job in crontab.jobs:
        known, old = unchanged.get(job.line), replaced.get(job.line)
        try:
            schedule = known or _add(tx, job, request, source)
        except Invalid as error:
            raise InvalidFile(file, job.line, error.message) from None
        stays_paused = old is not None and not old.enabled and states.get(old.id).pause_cause != "imported"
        if old and stays_paused:
            schedule.paused_reason = old.paused_reason
            states.get(schedule.id).pause_cause = states.get(old.id).pause_cause
        jobs.append(
            {
                "line": job.line,
                "name": schedule.label,
                "cron": job.cron,
                "timezone": schedule.settings.cadence.timezone or job.timezone,
                "command": job.command,
                "action": "unchanged" if known else "added",
                "id": schedule.id if known or not request.get("dryRun") else None,
                "replaces": old.label if old else None,
                "staysPaused": stays_paused,
            }
        )
    gone = [schedule.label for schedule in earlier.values() if schedule.source == source]
    pairs = zip(jobs, crontab.jobs, strict=True)
    if elsewhere := [stored["name"] for stored, job in pairs if stored["timezone"] != job.timezone]:
        crontab.notes.append(
            f"Jobs that were imported before keep their zone: {first_few(elsewhere, 5)}. "
            "To change one: onbeat schedule update NAME --tz ZONE"
        )
    return {"first": is_first, "jobs": jobs, "gone": gone, "notes": crontab.notes}


def _replaced(new: list[Job], earlier: dict[str | None, Schedule], source: str) -> dict[int, Schedule]:
    """By line, the schedule with a new job's command, taken out of `earlier`.

    One with the same times is preferred. One with other times counts only if it came from the same file.
    """
    found: dict[int, Schedule] = {}
    for same_file, same_times in ((True, True), (False, True), (True, False)):
        candidates: dict[str, list[Schedule]] = {}
        for schedule in earlier.values():
            if (schedule.source == source) == same_file:
                config, cron = (
                    schedule.settings.body.config or {},
                    cadence_fields(schedule.settings.cadence)["cron"] or "",
                )
                key = to_json([config.get("run"), config.get("stdin"), same_times and cron.lower()])
                candidates.setdefault(key, []).append(schedule)
        for job in new:
            alike = candidates.get(to_json([job.command, job.stdin, same_times and job.cron.lower()]))
            if alike and job.line not in found:
                found[job.line] = earlier.pop(alike.pop().source_key)
    return found


def _add(tx: Tx, job: Job, crontab: ImportRequest, source: str) -> Schedule:
    home, user = job.env.get("HOME", crontab["home"]), crontab["user"]
    loaded = crontab.get("env", {})
    path = ":".join(dict.fromkeys(filter(None, f"{CRON_PATH}:{loaded.get('PATH', '')}".split(":"))))
    stem = job.name.removeprefix("sch-")
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    request: ScheduleRequest = {
        "name": next(name for name in names if Schedules.of(tx).named(name) is None),
        "kind": "node",
        "target": "shell",
        "config": {"run": job.command, "shell": job.shell} | ({} if job.stdin is None else {"stdin": job.stdin}),
        "folder": home,
        "env": loaded | {"PATH": path, "HOME": home, "LOGNAME": user, "SHELL": job.shell} | job.env,
        "cron": job.cron,
        "timezone": job.timezone,
        "overlapPolicy": "allow",
        "misfirePolicy": "skip",  # as under cron, whatever the default
        "tags": ["crontab"],
        "enabled": False,
    }
    schedule = create(tx, request, literal=True)
    schedule.source, schedule.source_key = source, job.fingerprint
    schedule.paused_reason = _AWAITING
    ScheduleStates.of(tx).get(schedule.id).pause_cause = "imported"
    return schedule
