"""Claims steps, hands them to an executor, and reports what comes back."""

import logging
import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from heapq import nsmallest
from itertools import count

from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import bindparam, select

from onbeat.core.errors import OnbeatError
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.execution.claimed_runs import ClaimedRuns
from onbeat.engine.execution.claims import Source
from onbeat.engine.execution.executor import Executor, Inbox, Task
from onbeat.engine.execution.reports import Report, append_report
from onbeat.engine.runs.logs import Written
from onbeat.engine.runs.results import Fault, result_of
from onbeat.engine.runs.state import Attempt, Run
from onbeat.engine.runs.step_settings import timeout_of
from onbeat.engine.runs.variables import Variables
from onbeat.engine.runs.wakeups import Wakeups, ready_lanes
from onbeat.nodes.protocol import Answer, Failed
from onbeat.secrets.vault import Vault, vault_of
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import live_steps
from onbeat.storage.transaction import Reply, Tx, is_database_error
from onbeat.storage.turns import REVISIONS

# A step that ends within this time is reported once, and its run is never written as running.
_REPORT_BEGUN_SECONDS = 0.01
log = logging.getLogger("onbeat")
_c = live_steps.c
OWNED = Prepared(
    select(_c.run_id, _c.step, _c.item, _c.attempts, _c.claims, _c.stopping).where(_c.owner == bindparam("owner")),
    lambda run_id, step, item, attempts, claims, stopping: (Attempt(run_id, step, item, attempts, claims), stopping),
)


class Orders(Struct):
    """What a worker is to do once its pass has committed."""

    tasks: list[Task] = []
    unstartable: list[tuple[Attempt, Answer | Fault]] = []
    unreported: dict[Attempt, int] = {}  # the claims that the writer has yet to hear of, with their times
    stops: list[tuple[Attempt, str, bool]] = []
    owned: Collection[Attempt] | None = None  # by the database, if it was asked
    ended: Sequence[Run] = ()
    again: bool = False  # there is work for another pass


class Worker:
    """`collect` and `carry_out` run on the event loop. Between them, on the writer's thread, comes either a turn
    (`report`, `take_in_turn`) or an exchange without one.
    """

    def __init__(self, owner: str, slots: int, source: Source, executor: Executor, inbox: Inbox) -> None:
        self.owner = owner
        self.slots = slots
        self.source = source
        self.executor = executor
        self.accepting = True
        self.executing: dict[Attempt, Vault] = {}  # until the result is committed
        self.ended: deque[Run] = deque()  # runs that this process has ended, filled from the writer's thread
        self.unreported: dict[Attempt, int] = {}
        self.report_due_at = 0.0  # for `unreported`, by `time.monotonic`
        self._reported: set[Attempt] = set()  # their results wait in the table
        self._inbox = inbox
        self._begun: list[tuple[Attempt, int]] = []
        self._logs: list[Written] = []
        self._answers: list[tuple[Attempt, Answer | Fault]] = []
        self._unconfirmed = self._in_doubt = False
        self._unstarted = 0
        self._lanes = dict.fromkeys(source.capabilities, "")  # where it looks first, outside a turn
        self._claimed_runs = ClaimedRuns()
        self._serials = count()

    @property
    def awaits_turn(self) -> bool:
        return bool(self._reported)

    def collect(self, *, is_quiet: bool) -> None:
        # A commit that seemed to fail may have gone through, claims and all.
        self._in_doubt, self._unconfirmed = self._unconfirmed, True
        self._logs, self._answers = self._inbox.collect()
        waiting = self.unreported
        if (is_quiet and not self._answers) or time.monotonic() >= self.report_due_at:
            self._begun = list(waiting.items())
        else:
            mentioned = {*(attempt for attempt, _ in self._answers), *(log.attempt for log in self._logs)}
            self._begun = [(attempt, at) for attempt, at in waiting.items() if attempt in mentioned]

    def report(self) -> Report:
        results = [(attempt, result_of(answer, self.executing[attempt])) for attempt, answer in self._answers]
        return Report(self._begun, self._logs, results, self._in_doubt, self._free_slots())

    def take_in_turn(self, tx: Tx) -> Orders:
        """Stored steps go first. With none waiting, those that this turn made ready are written as claimed."""
        runs, wakeups, orders = Runs.of(tx), tx.kept(Wakeups), Orders()
        self._count_unstarted(tx)
        free, fresh = self._free_slots(), self.source.choose_fresh(runs.progress.ready)
        has_stored = free > 0 and (self.source.lanes_among(wakeups.lanes) or self.source.has_offers())
        if has_stored or self._in_doubt or wakeups.claims_unchecked or self.owner in runs.progress.owners_to_tell:
            tx.flush([live_steps])
            asked = self._claim(tx, wakeups.lanes)
            wakeups.lanes, attempts = self._compare(tx, self._look(tx), asked, orders)
            wakeups.claims_unchecked = False
            runs.progress.owners_to_tell.discard(self.owner)
            self._prepare(tx, runs.store.load(attempt.run_id for attempt in attempts), attempts, orders)
        elif fresh and free > 0:
            if len(fresh) > free:
                fresh = nsmallest(free, fresh, key=lambda each: (each[0].id, each[1].step, each[1].item))
            for run, state in fresh:
                if state.lane:  # and not listed twice
                    runs.progress.claim(state, self.owner)
                    runs.progress.begin(run, state, tx.now)
                    attempt = Attempt(run.id, state.step, state.item, state.attempts, state.claims)
                    self._add_task(tx, run, attempt, orders)
        return orders

    def exchange(self, tx: Tx, server: str, *, tidy: bool) -> Orders:
        """Report and claim in one round trip, without the writer's lock. `server` is told of the report."""
        self._count_unstarted(tx)
        report, orders = self.report(), Orders()
        tx.begin()
        if report:
            append_report(tx, self.owner, report, self._report_serials(tx))
            tx.notify(server, self.owner)
        asked = self._claim(tx, self._lanes)
        tx.commit()
        found, revisions = self._look(tx), tx.later(REVISIONS)
        lanes, attempts = self._compare(tx, found, asked, orders)
        tx.memory.catch_up(*revisions.rows[0])
        # A lane that has just had work is the best guess for the next time.
        self._lanes = {lane: lanes[lane] for lane in self.source.lanes_among(lanes)} or self._lanes
        if attempts:
            self._prepare(tx, self._claimed_runs.load(tx, attempts), attempts, orders)
        if tidy:
            busy = {attempt.run_id for attempt in orders.owned or ()}
            orders.ended = self._claimed_runs.ended(tx, busy)
        return orders

    def carry_out(self, orders: Orders, *, was_turn: bool) -> None:
        self._unconfirmed = False
        self._inbox.stored(len(self._answers))
        for attempt, _ in self._begun:
            del self.unreported[attempt]
        for attempt, _ in self._answers:
            del self.executing[attempt]
        if not was_turn:
            self._reported.update(attempt for attempt, _ in self._answers)
        if orders.owned is not None:
            self._reported.intersection_update(orders.owned)
        if orders.unreported and not self.unreported:
            self.report_due_at = time.monotonic() + _REPORT_BEGUN_SECONDS
        self.unreported |= orders.unreported
        self._begun, self._logs, self._answers = [], [], []
        self.executing.update((task.attempt, task.vault) for task in orders.tasks)
        for attempt, answer in orders.unstartable:
            self.executing[attempt] = Vault()
            self._inbox.answer(attempt, answer)
        if orders.tasks:
            self.executor.start(orders.tasks)
        for attempt, reason, kill in orders.stops:
            self.executor.stop(attempt, reason, kill=kill)
        self.executor.release([*orders.ended, *(self.ended.popleft() for _ in range(len(self.ended)))])
        self.source.settle([task.attempt for task in orders.tasks], self.executing)

    def interrupt(self, *, kill: bool) -> None:
        for attempt in list(self.executing):
            self.executor.stop(attempt, "interrupted: onbeat was shut down while this step ran", kill=kill)

    def _free_slots(self) -> int:
        busy = len(self.executing) + self._unstarted - len(self._answers)
        return self.slots - busy if self.accepting else 0

    def _count_unstarted(self, tx: Tx) -> None:
        """A commit in doubt may have claimed steps, and those need slots too."""
        self._unstarted = len(self._new_among(dict(tx.rows(OWNED, owner=self.owner)))) if self._in_doubt else 0

    def _new_among(self, owned: Mapping[Attempt, bool]) -> list[Attempt]:
        return sorted(owned.keys() - self.executing.keys() - self._reported, key=astuple)

    def _claim(self, tx: Tx, lanes: Mapping[str, str]) -> list[str]:
        """The lanes that it asked for."""
        free, chosen = self._free_slots(), self.source.lanes_among(lanes)
        if free > 0:
            self.source.claim_stored(tx, self.owner, chosen, free)
        return chosen[: max(0, free)]

    def _look(self, tx: Tx) -> tuple[Reply, Reply]:
        return tx.later(OWNED, owner=self.owner), tx.later(ready_lanes(tx.dialect))

    def _compare(
        self, tx: Tx, found: tuple[Reply, Reply], asked: list[str], orders: Orders
    ) -> tuple[dict[str, str], list[Attempt]]:
        """The lanes with work, and the attempts to start: all that it owns and has never started."""
        owned, lanes = dict(found[0].rows), dict(found[1].rows)
        answered = {attempt for attempt, _ in self._answers}
        for attempt in self.executing.keys() - answered:
            if attempt not in owned:
                orders.stops.append((attempt, "interrupted: another process took this step over", True))
            elif owned[attempt]:
                orders.stops.append((attempt, "stopped", False))
        new = self._new_among(owned)
        orders.owned, orders.unreported = owned, dict.fromkeys(new, tx.now)
        orders.unstartable += ((attempt, Failed("stopped")) for attempt in new if owned[attempt])
        left = self.source.lanes_among(lanes) if len(new) < self._free_slots() else []
        orders.again = any(new or lane not in asked for lane in left)
        return lanes, [attempt for attempt in new if not owned[attempt]]

    def _prepare(self, tx: Tx, runs: Mapping[str, Run], attempts: list[Attempt], orders: Orders) -> None:
        for attempt in attempts:
            if run := runs.get(attempt.run_id):
                self._add_task(tx, run, attempt, orders)

    def _add_task(self, tx: Tx, run: Run, attempt: Attempt, orders: Orders) -> None:
        vault = vault_of(tx)
        try:
            step = run.graph.by_id[attempt.step]
            variables = Variables.of(tx).of_step(run, step, attempt.item, attempt.number)
            orders.tasks.append(Task(attempt, run, step, variables, timeout_of(tx, run, step), vault))
        except OnbeatError as error:
            orders.unstartable.append((attempt, Failed(vault.masker.mask_error(error.message))))
        except Exception as error:
            if is_database_error(error):
                raise
            log.error("run %s hit an internal error", run.id, exc_info=error)
            orders.unstartable.append((attempt, Fault(vault.masker.mask_error(repr(error)))))

    def _report_serials(self, tx: Tx) -> Iterator[int]:
        """They follow the time, so that the oldest reports of all workers are applied first."""
        self._serials = count(max(next(self._serials), tx.now * 1000))
        return self._serials
