"""As much of a run as a worker needs to start a step that it claimed without a turn."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec.structs import replace
from sqlalchemy import bindparam

from onbeat.engine.runs.rows import LIVE_STEPS, RUNS_BY_ID, ended_steps_where, runs_where, with_graphs
from onbeat.engine.runs.state import WHOLE, Attempt, Run, StepState
from onbeat.engine.runs.variables import steps_read_by
from onbeat.storage.sql import among
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import live_steps, runs, steps
from onbeat.storage.transaction import Tx

_REMEMBERED_RUNS = 64
_c = live_steps.c
_ENDED = ended_steps_where(steps.c.run_id == bindparam("run"), among(steps.c.step, "step_ids"))
_WHOLE_FOR_EACH = Prepared(
    LIVE_STEPS.where(_c.run_id == bindparam("run"), _c.step == bindparam("step_id"), _c.item == WHOLE), StepState
)
_ENDED_RUNS = runs_where(among(runs.c.id, "ids"), runs.c.finished_at.is_not(None))


class ClaimedRuns:
    """A step that has ended never changes, so what was read of the latest runs is kept."""

    def __init__(self) -> None:
        self._remembered: dict[str, Run] = {}
        self._visited: set[str] = set()

    def load(self, tx: Tx, attempts: list[Attempt]) -> dict[str, Run]:
        ids = {attempt.run_id for attempt in attempts}
        self._visited |= ids
        found = {run.id: self._with_known_steps(run) for run in with_graphs(tx, tx.rows(RUNS_BY_ID, ids=list(ids)))}
        wanted: defaultdict[str, set[str]] = defaultdict(set)
        replies = []
        for run_id, step_id, is_item in {(each.run_id, each.step, each.item != WHOLE) for each in attempts}:
            if (run := found.get(run_id)) and (step := run.graph.by_id.get(step_id)):
                wanted[run_id].update(
                    read for read in steps_read_by(run, step) if read not in run.steps or not run.steps[read].ended_as
                )
                if is_item and step_id not in run.steps:
                    replies.append(tx.later(_WHOLE_FOR_EACH, run=run_id, step_id=step_id))
        replies += (tx.later(_ENDED, run=run_id, step_ids=list(read)) for run_id, read in wanted.items() if read)
        for state in [state for reply in replies for state in reply.rows]:
            found[state.run_id].add(state)
        self._remembered |= {run.id: run for run in found.values() if run.steps}
        for run_id in list(self._remembered)[:-_REMEMBERED_RUNS]:
            del self._remembered[run_id]
        return found

    def ended(self, tx: Tx, busy: Collection[str], among_these: set[str]) -> Sequence[Run]:
        """Those that this worker has done with since it last asked, and that have ended."""
        idle = self._visited.difference(busy)
        self._visited -= idle
        for run_id in idle:
            self._remembered.pop(run_id, None)
        ids = list(idle & among_these)
        return with_graphs(tx, tx.rows(_ENDED_RUNS, ids=ids)) if ids else ()

    def _with_known_steps(self, run: Run) -> Run:
        known = self._remembered.pop(run.id, None)
        return replace(run, steps=known.steps, derived=known.derived) if known else run
