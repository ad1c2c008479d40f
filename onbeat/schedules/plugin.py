"""Joins schedules to the engine, which knows nothing of them."""

from functools import partial
from typing import Any

from onbeat.engine.engine import Engine
from onbeat.engine.history.retention import Retention
from onbeat.engine.runs.body import WORKFLOW_KINDS, check_run_input
from onbeat.schedules.commands import pause, pause_followers
from onbeat.schedules.events.seen_files import prune_gone_files
from onbeat.schedules.events.upstreams import start_followers
from onbeat.schedules.events.webhooks import BadSignatures, prune_deliveries
from onbeat.schedules.history.latest import LatestRuns
from onbeat.schedules.history.names import names_of
from onbeat.schedules.history.pruning import graphs_in_use, prune_ticks, runs_to_keep
from onbeat.schedules.history.records import runs_of_ticks
from onbeat.schedules.sources.file_entries import check_entries
from onbeat.schedules.sources.needs import refuse_rejected_inputs
from onbeat.schedules.store import Filter, ScheduleStore
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.tick_log import TickObservers
from onbeat.schedules.ticking.run_results import note_ended_runs
from onbeat.schedules.ticking.run_variables import give_schedule_variables
from onbeat.storage.transaction import Tx
from onbeat.workflows.versions import Program


def join_engine(engine: Engine, store: ScheduleStore, retention: Retention) -> None:
    database, hooks, workflows = engine.database, engine.hooks, engine.workflows
    database.services.update({ScheduleStore: store, TickObservers: TickObservers(), BadSignatures: BadSignatures()})
    hooks.on_admitted.append(give_schedule_variables)
    hooks.on_ended += (note_ended_runs, start_followers)
    hooks.describe_schedules.append(_describe)
    hooks.name_schedules.append(names_of)
    hooks.unindexed_runs.append(runs_of_ticks)
    hooks.runs_to_keep.append(runs_to_keep)
    workflows.on_publish.append(_check_floating_inputs)
    workflows.on_delete.append(_pause_orphans)
    workflows.file_keys["schedules"] = check_entries
    retention.keepers.append(LatestRuns)
    retention.sweeps += (partial(sweep, database) for sweep in (prune_deliveries, prune_ticks, prune_gone_files))
    retention.graph_users.append(partial(graphs_in_use, database))


def _describe(tx: Tx, ids: set[str]) -> dict[str, dict[str, Any]]:
    return {found.id: found.for_event() for found in Schedules.of(tx).get(ids).values()}


def _check_floating_inputs(tx: Tx, program: Program, force: bool) -> None:
    if not force and program.workflow:
        users = Schedules.of(tx).scan(Filter(target=program.workflow))
        refuse_rejected_inputs(program.workflow, program.graph.input_schema, users, partial(check_run_input, tx))


def _pause_orphans(tx: Tx, name: str) -> None:
    for schedule in Schedules.of(tx).scan(Filter(target=name)):
        if schedule.kind in WORKFLOW_KINDS:
            pause(tx, schedule, f"its workflow {name} was deleted", "unusable")
    pause_followers(tx, [f"workflow:{name}"])
