"""Applies admission to stored groups and throttles."""

from bisect import insort
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import bindparam, select

from onbeat.core.clock import to_iso
from onbeat.core.durations import format_duration
from onbeat.core.errors import OnbeatError
from onbeat.core.names import check_label
from onbeat.core.values import from_json, to_json
from onbeat.engine.admission.deadlocks import cycle_of_waits
from onbeat.engine.admission.decisions import Group, Refusal, enter_group, room_at
from onbeat.engine.runs.repository import RunRepository
from onbeat.engine.runs.signals import known_signals
from onbeat.engine.runs.slow_work import Pending, Results
from onbeat.engine.runs.state import HOLDING, THROTTLED, WAITING, Context, Delay, Run
from onbeat.engine.runs.stored_vars import vars_for
from onbeat.engine.runs.submission import Patience, Submission
from onbeat.expressions.expression import Expression
from onbeat.expressions.rendering import render, render_text
from onbeat.expressions.syntax import split
from onbeat.secrets.vault import Vault
from onbeat.storage.changes import Changes
from onbeat.storage.statements import Insert, Prepared
from onbeat.storage.tables import admissions, runs
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph
from onbeat.workflows.inputs import defaults_of

_REMEMBERED = 10_000
_MEMBERS = Prepared(
    select(runs.c.id, runs.c.group_limit, runs.c.place)
    .where(runs.c.finished_at.is_(None), runs.c.group_name == bindparam("name"), runs.c.place != THROTTLED)
    .order_by(runs.c.serial)
)
_SPENT = Prepared(
    select(admissions.c.admitted_at).where(
        admissions.c.throttle == bindparam("key"), admissions.c.expires_at > bindparam("now")
    )
)
_INSERT_ADMISSIONS = Insert(admissions)


class _Admission(NamedTuple):
    throttle: str
    serial: int
    admitted_at: int
    expires_at: int


class Placement(Struct):
    """Where a run that was accepted stands, and which runs it replaces."""

    place: int = HOLDING
    group_name: str | None = None
    group_limit: int | None = None
    wake_at: int | None = None
    replaced: tuple[str, ...] = ()


UNGATED = Placement()


def _groups(_tx: Tx) -> dict[str, Group]:
    return {}


def _throttles(_tx: Tx) -> dict[str, list[int]]:
    return {}


class Gates:
    """Holders are counted from their rows under the writer's lock, so there is no counter to drift."""

    def __init__(self, tx: Tx, vault: Vault) -> None:
        self._tx = tx
        self._vault = vault
        self._groups = tx.kept(_groups)
        self._throttles = tx.kept(_throttles)
        self._spent = Changes[_Admission]()
        tx.track([admissions], [self._spent], self._flush)
        for cache in (self._groups, self._throttles):
            if len(cache) > _REMEMBERED:
                cache.clear()

    def admit(self, submission: Submission, context: Context) -> Placement | Refusal:
        if isinstance(keys := self.keys_of(submission), Refusal):
            return keys
        return self._admit(submission.launch.program.graph, *keys, submission.patience, context.lineage)

    def admit_delayed(self, graph: Graph, delay: Delay) -> Placement:
        """Where another run would be turned away, it waits."""
        placement = self._admit(graph, delay.group, delay.throttle, "policy")
        if isinstance(placement, Refusal):
            placement = self._admit(graph, delay.group, delay.throttle, "endless")
        assert isinstance(placement, Placement)
        return placement

    def _admit(
        self, graph: Graph, group_name: str | None, key: str | None, patience: Patience, lineage: tuple[str, ...] = ()
    ) -> Placement | Refusal:
        concurrency, throttle = graph.concurrency, graph.throttle
        placement = Placement(group_name=group_name)
        if concurrency and placement.group_name:
            entry = enter_group(self.group(placement.group_name), concurrency, patience, lineage)
            if isinstance(entry, Refusal):
                return entry
            if lineage and entry.place == WAITING:
                store = RunRepository.of(self._tx)
                if cycle := cycle_of_waits(store, self.group, placement.group_name, concurrency.limit, lineage):
                    return Refusal("concurrency", cycle)
            placement.group_limit, placement.place, placement.replaced = concurrency.limit, entry.place, entry.replaced
        if throttle and key:
            admitted = self._admitted(key)
            at = room_at(admitted, throttle, self._tx.now)
            if at > self._tx.now:
                if patience != "endless":
                    return Refusal(
                        "throttle",
                        f"throttle {key!r} allows {throttle.limit} per {format_duration(throttle.period_ms)}; "
                        f"there is room again at {to_iso(at)} (in {format_duration(at - self._tx.now, parts=2)})",
                    )
                placement.place, placement.wake_at = THROTTLED, at
            insort(admitted, at)
            self._spent.add(_Admission(key, self._tx.serial(), at, at + throttle.period_ms))
        return placement

    def keys_of(self, submission: Submission) -> tuple[str | None, str | None] | Refusal:
        """Those of its group and its throttle. Raises `Pending`."""
        graph = submission.launch.program.graph
        try:
            return (
                self._key(submission, graph.concurrency.group, "concurrency group") if graph.concurrency else None,
                self._key(submission, graph.throttle.key, "throttle key") if graph.throttle else None,
            )
        except Pending:
            raise
        except OnbeatError as error:
            return Refusal("invalid", error.message)

    def group(self, name: str) -> Group:
        if name not in self._groups:
            self._groups[name] = group = Group(name)
            for run_id, limit, place in self._tx.rows(_MEMBERS, name=name):
                group.put(run_id, limit, place)
        return self._groups[name]

    def place(self, run: Run, place: int) -> None:
        run.place = place
        if run.group_name and run.group_limit and place != THROTTLED:
            self.group(run.group_name).put(run.id, run.group_limit, place)

    def _flush(self) -> None:
        spent = self._spent.take()
        self._tx.save(_INSERT_ADMISSIONS, spent)
        for key in {admission.throttle for admission in spent}:
            if len(self._throttles.get(key, ())) > _REMEMBERED:
                del self._throttles[key]  # read again, without what has expired

    def _admitted(self, key: str) -> list[int]:
        if key not in self._throttles:
            self._throttles[key] = sorted(self._tx.scalars(_SPENT, key=key, now=self._tx.now))
        return self._throttles[key]

    def _key(self, submission: Submission, template: str | None, what: str) -> str:
        launch, graph = submission.launch, submission.launch.program.graph
        if template is None:
            file = f"{graph.folder or ''}/{graph.filename}"[-300:] if graph.filename else launch.program.graph_id
            return launch.program.workflow or submission.schedule_id or file
        sources = _Sources(launch.input, vars_for(self._tx, template))
        if graph.form == "node" and (signal := known_signals(self._tx).get(graph.steps[0].kind)):
            (step,) = graph.steps
            sources.defaults, sources.config = defaults_of(signal.declaration["inputSchema"]), step.config
            if step.templated:
                sources.vars = vars_for(self._tx, template + to_json(step.config))
                sources.for_config = (submission.context or launch.context).variables
        given, vault = (template, sources, what), self._vault
        return Results.of(self._tx).shared(launch.program.job, [given, vault.revision], _key, *given, vault)


class _Sources(Struct):
    """What a key is made from. A signal's keys see all its arguments as `input`."""

    input: str
    vars: dict[str, str]
    defaults: dict[str, Any] = {}
    config: dict[str, Any] = {}
    for_config: dict[str, str] | None = None  # the run's stored variables, if the config may hold expressions


def _key(template: str, sources: _Sources, what: str, vault: Vault) -> str:
    variables, config = {"input": from_json(sources.input), "vars": sources.vars}, sources.config
    try:
        if sources.for_config is not None:
            known = {name: vault.reveal(stored) for name, stored in sources.for_config.items()} | variables
            config = render({name: config[name] for name in config if _reads_input(template, name)}, known)
        variables["input"] = sources.defaults | variables["input"] | config
        return check_label(vault.masker.mask(render_text(template, variables).strip()), "name")
    except OnbeatError as error:
        raise OnbeatError(vault.masker.mask(f"{what}: {error.message}")) from None


def _reads_input(template: str, name: str) -> bool:
    """Other arguments may need what no run has at admission, such as its id."""
    paths = (path for part in split(template) if isinstance(part, Expression) for path in part.paths)
    return any(path[:2] in (("input",), ("input", name)) for path in paths)
