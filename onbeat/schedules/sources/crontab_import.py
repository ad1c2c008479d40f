"""Turns a crontab's jobs into paused schedules that behave as they did under cron."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, chain, count
from typing import NamedTuple

from onbeat.api.records import CrontabImport, ImportedJob
from onbeat.api.requests import ImportRequest, ScheduleRequest
from onbeat.core.aside import aside
from onbeat.core.errors import Invalid, InvalidFile
from onbeat.core.limits import MAX_BYTES
from onbeat.core.values import to_json
from onbeat.core.wording import first_few
from onbeat.engine.runs.body import Body
from onbeat.engine.runs.signals import known_kinds
from onbeat.schedules.cadence import cadence_fields, read_cadence
from onbeat.schedules.commands import add
from onbeat.schedules.model import CRONTAB_SOURCE, Schedule, Settings
from onbeat.schedules.settings import read_settings
from onbeat.schedules.sources.bodies import with_graph
from onbeat.schedules.sources.crontab import CRON_PATH, Crontab, Job, parse_crontab
from onbeat.schedules.sources.plans import Plan, carry_out, in_turns, rows_for
from onbeat.schedules.state import PauseCause, ScheduleStates
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.storage.database import Storage
from onbeat.storage.transaction import Tx
from onbeat.workflows.loading.compile import StepOptions
from onbeat.workflows.stored_graphs import EncodedGraph, store_graphs

_AWAITING: tuple[PauseCause, str] = "imported", "imported from a crontab; resume it once cron no longer runs it"
_MAX_VARIABLE_TEXT = 32 * MAX_BYTES  # every schedule stores its own copy of the variables


class _Addition(NamedTuple):
    record: ImportedJob
    fingerprint: str
    stem: str
    settings: Settings
    graph: EncodedGraph
    pause: tuple[PauseCause | None, str | None]  # its cause and its reason


class _Stored:
    def __init__(self, tx: Tx) -> None:
        self.now = tx.now
        self.kinds = known_kinds(tx)
        # A job is the same job whichever copy of the crontab it came from.
        self.schedules = {each.source_key: each for each in Schedules.of(tx).scan(Filter(source=CRONTAB_SOURCE))}


async def import_crontab(storage: Storage, request: ImportRequest, actor: str) -> CrontabImport:
    crontab = await aside(_read, request)

    async def make_plan() -> Plan[CrontabImport]:
        stored = await storage.read(_Stored)
        planner = await aside(_Planner, request, crontab, stored)
        await storage.read(planner.look_up)
        return await aside(planner.finish)

    return await carry_out(storage, make_plan, actor, dry_run=request.get("dryRun", False))


def _read(request: ImportRequest) -> Crontab:
    file = request.get("file") or "-"
    if not file.isprintable():
        raise Invalid("the crontab's file name holds control characters")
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
    return crontab


class _Planner:
    def __init__(self, request: ImportRequest, crontab: Crontab, stored: _Stored) -> None:
        self._request, self._crontab, self._stored = request, crontab, stored
        self._file = request.get("file") or "-"
        self._source = CRONTAB_SOURCE + self._file[-600:]
        self._unclaimed = earlier = dict(stored.schedules)
        self._unchanged = {job.line: earlier.pop(job.fingerprint) for job in crontab.jobs if job.fingerprint in earlier}
        self._new = [job for job in crontab.jobs if job.line not in self._unchanged]
        self._replaced = _replaced(self._new, earlier, self._source)

    def look_up(self, tx: Tx) -> None:
        self._states = ScheduleStates.of(tx).load(old.id for old in self._replaced.values())
        self._names: dict[int, str] = {}
        taken: set[str] = set()
        candidates = {job.line: _names_for(job.name) for job in self._new}
        while candidates:
            tried = {line: next(name for name in names if name not in taken) for line, names in candidates.items()}
            taken |= Schedules.of(tx).taken(tried.values())
            for line, name in tried.items():
                if name not in taken:
                    taken.add(name)
                    self._names[line] = name
                    del candidates[line]

    def finish(self) -> Plan[CrontabImport]:
        jobs: list[ImportedJob] = []
        additions: list[_Addition] = []
        notes = list(self._crontab.notes)
        for job in self._crontab.jobs:
            known, old = self._unchanged.get(job.line), self._replaced.get(job.line)
            stays_paused = old is not None and not old.enabled and self._states[old.id].pause_cause != "imported"
            record: ImportedJob = {
                "line": job.line,
                "name": known.label if known else self._names[job.line],
                "cron": job.cron,
                "timezone": job.timezone,
                "command": job.command,
                "action": "unchanged" if known else "added",
                "id": known.id if known else None,
                "replaces": old.label if old else None,
                "staysPaused": stays_paused,
            }
            if known:
                settings = known.settings
            else:
                settings, graph = self._settings(job)
                pause = (self._states[old.id].pause_cause, old.paused_reason) if old and stays_paused else _AWAITING
                additions.append(_Addition(record, job.fingerprint, job.name, settings, graph, pause))
            record["timezone"] = settings.cadence.timezone or job.timezone
            jobs.append(record)
        gone = [schedule.label for schedule in self._unclaimed.values() if schedule.source == self._source]
        pairs = zip(jobs, self._crontab.jobs, strict=True)
        if elsewhere := [stored["name"] for stored, job in pairs if stored["timezone"] != job.timezone]:
            notes.append(
                f"Jobs that were imported before keep their zone: {first_few(elsewhere, 5)}. "
                "To change one: onbeat schedule update NAME --tz ZONE"
            )
        turns = in_turns(([each] for each in additions), lambda each: 2 * rows_for(each.graph.document))
        result: CrontabImport = {"first": not self._stored.schedules, "jobs": jobs, "gone": gone, "notes": notes}
        return Plan(result, [partial(_add, turn, self._source) for turn in turns])

    def _settings(self, job: Job) -> tuple[Settings, EncodedGraph]:
        home, user = job.env.get("HOME", self._request["home"]), self._request["user"]
        loaded = self._request.get("env", {})
        path = ":".join(dict.fromkeys(filter(None, f"{CRON_PATH}:{loaded.get('PATH', '')}".split(":"))))
        env = loaded | {"PATH": path, "HOME": home, "LOGNAME": user, "SHELL": job.shell} | job.env
        config = {"run": job.command, "shell": job.shell} | ({} if job.stdin is None else {"stdin": job.stdin})
        body = Body(
            "node", "shell", folder=home, config=config, options=StepOptions(env=env), literal=True, tags=("crontab",)
        )
        request: ScheduleRequest = {
            "cron": job.cron,
            "timezone": job.timezone,
            "overlapPolicy": "allow",
            "misfirePolicy": "skip",  # as under cron, whatever the default
        }
        try:
            cadence = read_cadence(request, self._stored.now)
            body, graph = with_graph(body, self._stored.kinds)
            return read_settings(request, body, cadence), graph
        except Invalid as error:
            raise InvalidFile(self._file, job.line, error.message) from None


def _replaced(new: list[Job], earlier: dict[str | None, Schedule], source: str) -> dict[int, Schedule]:
    """By line, the schedule with a new job's command, taken out of `earlier`.

    One with the same times is preferred. One with other times counts only if it came from the same file.
    """
    found: dict[int, Schedule] = {}
    for same_file, same_times in ((True, True), (False, True), (True, False)):
        candidates: dict[str, list[Schedule]] = {}
        for schedule in earlier.values():
            if (schedule.source == source) == same_file:
                config, cron = schedule.settings.body.config or {}, cadence_fields(schedule.settings.cadence)["cron"]
                key = to_json([config.get("run"), config.get("stdin"), same_times and str(cron).lower()])
                candidates.setdefault(key, []).append(schedule)
        for job in new:
            alike = candidates.get(to_json([job.command, job.stdin, same_times and job.cron.lower()]))
            if alike and job.line not in found:
                found[job.line] = earlier.pop(alike.pop().source_key)
    return found


def _names_for(job_name: str) -> Iterator[str]:
    stem = re.sub("^(?:sch-)+", "", job_name)
    return (stem if number == 1 else f"{stem}-{number}" for number in count(1))


def _add(additions: list[_Addition], source: str, tx: Tx) -> None:
    schedules = Schedules.of(tx)
    schedules.look_up_names([each.record["name"] for each in additions])
    store_graphs(tx, [each.graph for each in additions])
    for record, fingerprint, stem, settings, _, pause in additions:
        # Someone may have taken the planned name since.
        name = next(name for name in chain([record["name"]], _names_for(stem)) if schedules.named(name) is None)
        schedule = add(tx, name, settings, enabled=False)
        schedule.source, schedule.source_key = source, fingerprint
        ScheduleStates.of(tx).get(schedule.id).pause_cause, schedule.paused_reason = pause
        record["name"], record["id"] = name, schedule.id
