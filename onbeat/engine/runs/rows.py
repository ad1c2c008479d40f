"""Runs and steps from their rows."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import force_setattr
from sqlalchemy import select

from onbeat.engine.runs.state import EMPTY_GRAPH, NO_CONTEXT, Context, Run, StepState
from onbeat.storage.sql import among
from onbeat.storage.statements import Prepared, columns_of
from onbeat.storage.tables import live_steps, runs, steps
from onbeat.storage.transaction import Tx
from onbeat.workflows.loading.run_env import with_env
from onbeat.workflows.stored_graphs import load_graphs

_decode_context = msgspec.json.Decoder(Context).decode
_ENDED_FIELDS = ["ended_as" if name == "status" else name for name in steps.c.keys()]  # noqa: SIM118


def _ended_step(*values: Any) -> StepState:
    return StepState(waiting_for=None, **dict(zip(_ENDED_FIELDS, values, strict=True)))


def runs_where(*conditions: Any) -> Prepared:
    query = select(*columns_of(Run, runs)).where(*conditions)
    return Prepared(query, Run, {"context": lambda text: _decode_context(text) if text else NO_CONTEXT})


def ended_steps_where(*conditions: Any) -> Prepared:
    return Prepared(steps.select().where(*conditions), _ended_step)


LIVE_STEPS = select(*columns_of(StepState, live_steps))
RUNS_BY_ID = runs_where(among(runs.c.id, "ids"))


def with_graphs(tx: Tx, found: Sequence[Run]) -> Sequence[Run]:
    graphs = load_graphs(tx, (run.graph_id for run in found))
    for run in found:
        graph = graphs.get(run.graph_id, EMPTY_GRAPH).with_needs(run.context.added_needs)
        force_setattr(run, "graph", with_env(graph, run.context.env))  # which is no change to its row
    return found
