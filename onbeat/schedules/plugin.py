"""Joins schedules to the engine, which knows nothing of them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from onbeat.core.errors import Conflict, Invalid
from onbeat.core.values import from_json
from onbeat.core.wording import first_few
from onbeat.engine.engine import Engine
from onbeat.engine.history.retention import Retention
from onbeat.engine.runs.body import WORKFLOW_KINDS
from onbeat.engine.runs.state import Run
from onbeat.schedules.commands import pause
from onbeat.schedules.history.pruning import graphs_in_use, prune_ticks, runs_to_keep
from onbeat.schedules.history.records import runs_of_ticks
from onbeat.schedules.sources.file_entries import check_entries
from onbeat.schedules.state import Journal
from onbeat.schedules.store import Filter, ScheduleStore
from onbeat.schedules.ticking.changes import Desk
from onbeat.schedules.ticking.run_results import note_endings
from onbeat.schedules.ticking.ticker import Ticker
from onbeat.schedules.ticking.watermark import give_watermarks
from onbeat.storage.transaction import Tx
from onbeat.workflows.inputs import check_input
from onbeat.workflows.versions import Program


class Schedules:
    def __init__(self, engine: Engine, store: ScheduleStore, retention: Retention) -> None:
        self.store = store
        self.ticker = Ticker(self.desk, store)
        self.observers: list[Callable[[Journal], None]] = []  # told of each transaction once it has committed
        self._engine = engine
        engine.hooks.on_admitted.append(self._on_admitted)
        engine.hooks.on_ended.append(lambda tx, ended: note_endings(self.desk(tx), ended))
        engine.hooks.describe_schedules = self._describe
        engine.hooks.unindexed_runs = runs_of_ticks
        engine.hooks.runs_to_keep = lambda tx, old: runs_to_keep(self.desk(tx), old)
        engine.workflows.on_publish.append(self._check_floating_inputs)
        engine.workflows.on_delete.append(self._pause_orphans)
        engine.workflows.file_keys["schedules"] = check_entries
        retention.sweeps.append(partial(prune_ticks, engine.database, self.desk))
        retention.graph_users.append(partial(graphs_in_use, engine.database, self.desk))

    def desk(self, tx: Tx) -> Desk:
        return tx.local(self._new_desk)

    def _new_desk(self, tx: Tx) -> Desk:
        desk = Desk(tx, self._engine, self.store)
        tx.after_commit += (partial(observe, desk.journal) for observe in self.observers)
        return desk

    def _on_admitted(self, tx: Tx, admitted: list[Run]) -> None:
        if readers := {run: run.schedule_id for run in admitted if run.schedule_id and "schedule" in run.graph.uses}:
            give_watermarks(self.desk(tx), readers)

    def _describe(self, tx: Tx, ids: set[str]) -> dict[str, dict[str, Any]]:
        return {found.id: found.for_event() for found in self.desk(tx).roster.get(ids).values()}

    def _check_floating_inputs(self, tx: Tx, program: Program, force: bool) -> None:
        if force or program.graph.input_schema is None:
            return
        faults = []
        for schedule in self.desk(tx).roster.scan(Filter(target=program.workflow)):
            body = schedule.settings.body
            if body.kind in WORKFLOW_KINDS and body.version is None and body.target == program.workflow:
                try:
                    check_input(program.graph.input_schema, from_json(body.input))
                except Invalid as error:
                    faults.append((f"{schedule.name} ({schedule.id})" if schedule.name else schedule.id, error.message))
        if faults:
            names = first_few([name for name, _ in faults], 20)
            raise Conflict(
                f"this version of {program.workflow} would reject the input of schedule {names}: {faults[0][1]}\n"
                "Update the input first, or publish anyway with --force.",
                code="breaks_schedules",
            )

    def _pause_orphans(self, tx: Tx, name: str) -> None:
        desk = self.desk(tx)
        for schedule in desk.roster.scan(Filter(target=name)):
            if schedule.kind in WORKFLOW_KINDS:
                pause(desk, schedule, f"its workflow {name} was deleted")
