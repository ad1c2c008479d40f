"""Loads runs, notes what a transaction changes, and writes it all at the end in a few statements."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import astuple
from sqlalchemy import bindparam, case, func, literal, select

from onbeat.core.values import to_json
from onbeat.engine.runs.state import NO_CONTEXT, ON_DISK, WHOLE, Context, Run, StepState
from onbeat.storage.sql import among
from onbeat.storage.statements import Insert, Update
from onbeat.storage.tables import runs, steps, tags
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph
from onbeat.workflows.stored_graphs import load_graphs

EMPTY_GRAPH = Graph("node", ())
_SMALL = 2048  # characters of an input or output that may stay in memory
_REMEMBERED_RUNS = 10_000

_RUN_COLUMNS = runs.c.keys()
_CHANGING = _RUN_COLUMNS.index("status")
_CONTEXT = _RUN_COLUMNS.index("context")
_INSERT_RUNS = Insert(runs)
_UPDATE_RUNS = Update(runs, _RUN_COLUMNS[_CHANGING:], ["id"])
_INSERT_STEPS = Insert(steps)
_UPDATE_STEPS = Update(steps, steps.c.keys()[3:], steps.c.keys()[:3])
_INSERT_TAGS = Insert(tags)

_RUNS = runs.select().where(among(runs.c.id, "ids"))
_STEPS = select(
    *list(steps.c)[:-1],
    case(
        ((func.length(steps.c.output) > _SMALL) & steps.c.finished_at.is_not(None), literal(ON_DISK)),
        else_=steps.c.output,
    ),
).where(among(steps.c.run_id, "ids"))
_OUTPUTS = select(steps.c.item, steps.c.output).where(
    steps.c.run_id == bindparam("run_id"), steps.c.step == bindparam("step")
)
_decode_context = msgspec.json.Decoder(Context).decode


def _live_runs(_tx: Tx) -> dict[str, Run]:
    return {}


class RunStore:
    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._runs = tx.kept(_live_runs)
        self._loaded: list[Run] = []
        self._tags: list[tuple[str, str]] = []
        # What this transaction changed; True if it has no row yet.
        self.changed_runs: dict[Run, bool] = {}
        self.changed_steps: dict[StepState, bool] = {}

    def add(self, run: Run, indexed_tags: Iterable[str]) -> None:
        self._runs[run.id] = run
        self.changed_runs[run] = True
        self.index(run, indexed_tags)

    def index(self, run: Run, keys: Iterable[str]) -> None:
        for tag in keys:
            self._tags.append((tag, run.id))

    def touch(self, run: Run) -> None:
        self.changed_runs.setdefault(run, False)

    def add_step(self, run: Run, state: StepState) -> StepState:
        run.add(state)
        self.changed_steps[state] = True
        return state

    def touch_step(self, state: StepState) -> None:
        self.changed_steps.setdefault(state, False)

    def get(self, run_id: str) -> Run | None:
        return self._runs.get(run_id) or self.load([run_id]).get(run_id)

    def load(self, run_ids: Iterable[str]) -> dict[str, Run]:
        """A mapping that holds at least those of `run_ids` that exist."""
        known = self._runs
        missing = [run_id for run_id in set(run_ids) if run_id not in known]
        if missing:
            rows = self._tx.rows(_RUNS, ids=missing)
            graphs = load_graphs(self._tx, (row.graph_id for row in rows))
            for row in rows:
                values = list(row)
                values[_CONTEXT] = _decode_context(row.context) if row.context else NO_CONTEXT
                graph = graphs.get(row.graph_id, EMPTY_GRAPH)
                values += (graph, len(graph.steps))
                known[row.id] = run = Run(*values)
                self._loaded.append(run)
            for row in self._tx.rows(_STEPS, ids=missing):
                known[row[0]].add(StepState(*row))
        return known

    def outputs(self, states: list[StepState]) -> list[str | None]:
        """The stored outputs of states that belong to one step."""
        if all(state.output != ON_DISK for state in states):
            return [state.output for state in states]
        first = states[0]
        query = _OUTPUTS.where(steps.c.item == WHOLE) if first.item == WHOLE else _OUTPUTS
        stored = dict(self._tx.rows(query, run_id=first.run_id, step=first.step))
        return [stored[state.item] if state.output == ON_DISK else state.output for state in states]

    def flush(self) -> None:
        new: list[tuple[Any, ...]] = []
        changed: list[tuple[Any, ...]] = []
        for run, is_new in self.changed_runs.items():
            context = None if run.context is NO_CONTEXT else to_json(run.context)
            row = (run.status, run.place, context, run.output, run.error, run.wake_at, run.started_at)
            if is_new:
                new.append((*astuple(run)[:_CHANGING], *row, run.finished_at))
            else:
                changed.append((*row, run.finished_at, run.id))
        self._tx.write_many(_UPDATE_RUNS, changed)
        self._tx.write_many(_INSERT_RUNS, new)

        new, changed = [], []
        for state, is_new in self.changed_steps.items():
            values = astuple(state)
            if is_new:
                new.append(values)
            else:
                changed.append(values[3:] + values[:3])
            if state.output and len(state.output) > _SMALL and state.finished_at is not None:
                state.output = ON_DISK
        self._tx.write_many(_UPDATE_STEPS, changed)
        self._tx.write_many(_INSERT_STEPS, new)
        self._tx.write_many(_INSERT_TAGS, self._tags)
        self._shed()
        self.changed_runs, self.changed_steps, self._tags, self._loaded = {}, {}, [], []

    def _shed(self) -> None:
        """Keep memory bounded whatever the backlog: the database has everything."""
        known = self._runs
        crowded = len(known) > _REMEMBERED_RUNS
        for run in (*self.changed_runs, *self._loaded):
            is_waiting = run.started_at is None
            if run.finished_at is not None or (is_waiting and (crowded or len(run.input) > _SMALL)):
                known.pop(run.id, None)
        if len(known) > 2 * _REMEMBERED_RUNS:
            for run_id in list(islice(known, _REMEMBERED_RUNS)):
                del known[run_id]
