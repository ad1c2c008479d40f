"""The runs that a transaction reads and changes. Live ones stay in memory from one transaction to the next."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, islice

from onbeat.engine.runs.rows import LIVE_STEPS, RUNS_BY_ID, ended_steps_where, with_graphs
from onbeat.engine.runs.state import DELAYED, Run, StepState
from onbeat.engine.runs.wakeups import Wakeups
from onbeat.storage.changes import Changes, new_and_changed
from onbeat.storage.sql import among
from onbeat.storage.statements import Delete, Insert, Prepared, Update
from onbeat.storage.tables import live_steps, runs, steps, tags
from onbeat.storage.transaction import Part, Tx

_REMEMBERED_RUNS = 10_000
_REMEMBERED_INPUT = 2048  # characters, for a run that is only waiting
_CHANGING = ["status", "place", "context", "output", "output_id", "error", "wake_at", "started_at", "finished_at"]
_INSERT_RUNS = Insert(runs, context="context_json")
_UPDATE_RUNS = Update(runs, _CHANGING, context="context_json")
_RELABEL_RUNS = Update(runs, ["serial", "target", "group_name", "group_limit"])
_INSERT_LIVE, _UPDATE_LIVE, _DELETE_LIVE = Insert(live_steps), Update(live_steps), Delete(live_steps)
_INSERT_ENDED = Insert(steps, status="ended_as")
_INSERT_TAGS = Insert(tags)
_LIVE_OF_RUNS = Prepared(LIVE_STEPS.where(among(live_steps.c.run_id, "ids")), StepState)
_ENDED_OF_RUNS = ended_steps_where(among(steps.c.run_id, "ids"))
_LOCK_LIVE = Prepared(LIVE_STEPS.where(among(live_steps.c.run_id, "ids")).with_for_update(), StepState)


class _Remembered:
    def __init__(self, _tx: Tx) -> None:
        self.runs: dict[str, Run] = {}
        self.changed_runs = Changes[Run]()
        self.changed_steps = Changes[StepState]()


class RunRepository(Part):
    def __init__(self, tx: Tx) -> None:
        super().__init__(tx)
        self.added: list[Run] = []
        self.left_ready: Counter[str] = Counter()  # by lane, the steps that were written for a worker to claim
        remembered = tx.kept(_Remembered)
        self._runs = remembered.runs
        self._changed_runs, self._changed_steps = remembered.changed_runs, remembered.changed_steps
        self._tags = Changes[tuple[str, str]]()
        self._relabelled = Changes[Run]()
        self._used: list[Run] = []
        tx.track([runs, tags], [self._changed_runs, self._tags], self._write_runs)
        tx.track([live_steps, steps], [self._changed_steps], self._write_steps)
        tx.after_commit.append(self._shed)

    def add(self, run: Run, indexed_tags: Iterable[str]) -> None:
        self._runs[run.id] = run
        self.added.append(run)
        run.track(self._changed_runs, is_stored=False)
        self.index(run, indexed_tags)

    def index(self, run: Run, keys: Iterable[str]) -> None:
        for tag in keys:
            self._tags.add((tag, run.id))

    def relabel(self, run: Run) -> None:
        """Also save the columns that only the end of a delay changes."""
        self._relabelled.add(run)

    def add_step(self, run: Run, state: StepState) -> StepState:
        run.add(state)
        state.track(self._changed_steps, is_stored=False)
        return state

    def get(self, run_id: str) -> Run | None:
        return self._runs.get(run_id) or self.load([run_id]).get(run_id)

    def load(self, run_ids: Iterable[str]) -> dict[str, Run]:
        """A mapping that holds at least those of `run_ids` that exist."""
        known = self._runs
        if missing := [run_id for run_id in set(run_ids) if run_id not in known]:
            found, *states = [self.tx.later(each, ids=missing) for each in (RUNS_BY_ID, _LIVE_OF_RUNS, _ENDED_OF_RUNS)]
            for run in with_graphs(self.tx, found.rows):
                run.track(self._changed_runs, is_stored=True)
                known[run.id] = run
                self._used.append(run)
            for state in chain(*(each.rows for each in states)):
                state.track(self._changed_steps, is_stored=True)
                known[state.run_id].add(state)
        return known

    def lock_live_steps(self, run_ids: list[str]) -> Sequence[StepState]:
        """Copies of their rows, which no worker can claim from now until the commit."""
        return self.tx.rows(_LOCK_LIVE, ids=run_ids)

    def _write_runs(self) -> None:
        tx, taken = self.tx, self._changed_runs.take()
        new, changed = new_and_changed(taken)
        tx.save(_UPDATE_RUNS, changed)
        tx.save(_INSERT_RUNS, new)
        if self._relabelled.current:
            tx.save(_RELABEL_RUNS, self._relabelled.take())
        tx.write_many(_INSERT_TAGS, list(self._tags.take()))
        self._used += taken
        if wakeups := tx.memory.kept.get(Wakeups):
            wakeups.note_runs(taken)

    def _write_steps(self) -> None:
        tx, taken = self.tx, self._changed_steps.take()
        ended = [state for state in taken if state.ended_as]
        live = {state: None for state in taken if not state.ended_as}
        new, changed = new_and_changed(live)
        tx.save(_DELETE_LIVE, (state for state in ended if state.is_stored))
        tx.save(_UPDATE_LIVE, changed)
        tx.save(_INSERT_LIVE, new)
        tx.save(_INSERT_ENDED, ended)
        changed_runs = map(self._runs.get, {state.run_id for state in taken})
        self._used += (run for run in changed_runs if run and run.derived.has_asked)
        self.left_ready.update(state.lane for state in live if state.lane)
        if wakeups := tx.memory.kept.get(Wakeups):
            wakeups.note_steps(live)

    def _shed(self) -> None:
        """Keep memory bounded whatever the backlog: the database has everything."""
        known = self._runs
        is_crowded = len(known) > _REMEMBERED_RUNS
        for run in self._used:
            is_waiting = run.started_at is None
            if (
                run.finished_at is not None
                or (is_waiting and (is_crowded or len(run.input) > _REMEMBERED_INPUT))
                or run.place == DELAYED
            ):
                known.pop(run.id, None)
            elif run.derived.has_asked and all(state.question or state.ended_as for state in run.steps.values()):
                known.pop(run.id, None)  # only a person can move it
        if len(known) > 2 * _REMEMBERED_RUNS:
            for run_id in list(islice(known, _REMEMBERED_RUNS)):
                del known[run_id]
