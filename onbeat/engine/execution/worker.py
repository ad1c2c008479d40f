"""Claims steps, hands them to an executor, and reports what comes back."""

import asyncio
import logging
import time
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from heapq import nsmallest
from itertools import count
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from onbeat.core.errors import OnbeatError
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.execution.claimed_runs import ClaimedRuns
from onbeat.engine.execution.claims import OWNED, Claim, Source
from onbeat.engine.execution.executor import Executor, Inbox, Task
from onbeat.engine.execution.pacing import Pacer
from onbeat.engine.execution.reports import Report, append_report, has_bulk_waiting
from onbeat.engine.execution.slots import Slots, Waiting
from onbeat.engine.runs.logs import Written
from onbeat.engine.runs.queues import rank_of
from onbeat.engine.runs.results import Fault, Result, result_of
from onbeat.engine.runs.state import Attempt, Run, StepState
from onbeat.engine.runs.step_settings import timeout_of
from onbeat.engine.runs.variables import Variables
from onbeat.engine.runs.wakeups import Wakeups, ready_lanes
from onbeat.nodes.protocol import STOPPED, Answer, Failed
from onbeat.secrets.vault import NO_SECRETS, Vault, vault_of
from onbeat.storage.tables import live_steps
from onbeat.storage.transaction import Reply, Tx, is_database_error
from onbeat.storage.turns import REVISIONS

# A step that ends within this time is reported once, and its run is never written as running.
_REPORT_BEGUN_SECONDS = 0.01
_MS_FOR_RESULTS = 4
log = logging.getLogger("onbeat")


class Orders(Struct):
    """What a worker is to do once its pass has committed."""

    tasks: list[Task] = []
    unstartable: list[tuple[Attempt, Answer | Result]] = []
    queues: dict[Attempt, str] = {}  # of both
    unreported: dict[Attempt, int] = {}  # the claims that the writer has yet to hear of, with their times
    stops: list[tuple[Attempt, str, bool]] = []
    owned: Collection[Attempt] | None = None  # by the database, if it was asked
    ended: Sequence[Run] = ()
    left_work: bool = False  # in the queues, as far as it can tell
    is_behind: bool = False  # its turn has left steps waiting
    again: bool = False  # there is work for another pass


class Worker:
    """`collect` and `carry_out` run on the event loop. Between them, on the writer's thread, comes either a turn
    (`report`, `take_in_turn`) or an exchange without one.
    """

    def __init__(self, owner: str, slots: int, source: Source, executor: Executor, inbox: Inbox, pacer: Pacer) -> None:
        self.owner = owner
        self.slots = slots
        self.source = source
        self.executor = executor
        self.pacer = pacer
        self.accepting = True
        self.has_heard_of_work = True
        self._looks = True
        self._is_behind = False
        self._with_files: set[str] | None = None  # now and then, the runs to ask whether they have ended elsewhere
        self.executing: dict[Attempt, str] = {}  # each with its queue, until the result is committed
        self.ended: deque[Run] = deque()  # runs that this process has ended, filled from the writer's thread
        self.unreported: dict[Attempt, int] = {}
        self.report_due_at = 0.0  # for `unreported`, by `time.monotonic`
        self._reported: set[Attempt] = set()  # their results wait in the table
        self._inbox = inbox
        self._begun: list[tuple[Attempt, int]] = []
        self._logs: list[Written] = []
        self._answers: list[tuple[Attempt, Answer | Result]] = []
        self._unconfirmed = self._in_doubt = False
        self._slots = Slots(slots, keeps_reserves=source.sees_all_queues)
        self._held: Counter[str] = Counter()  # by queue, the steps that go on executing after this pass
        self._vaults: dict[Attempt, Vault] = {}  # the secrets that steps were given, which may since have changed
        self._lanes = list(source.capabilities)  # where it looks first, outside a turn
        self._claimed_runs = ClaimedRuns()
        self._serials = count()

    @property
    def awaits_turn(self) -> bool:
        return bool(self._reported)

    @property
    def answered(self) -> int:
        """How many of the executing steps have ended since the last pass."""
        return len(self._inbox.answers)

    def collect(self, *, is_by_hand: bool, is_periodic: bool) -> None:
        self._with_files = self.executor.runs_with_files() if is_periodic else None
        # A commit that seemed to fail may have gone through, claims and all.
        self._in_doubt, self._unconfirmed = self._unconfirmed, True
        self._logs, self._answers = self._inbox.collect()
        self.pacer.note_ended(attempt for attempt, _ in self._answers)
        self._held = Counter(self.executing.values())
        self._held.subtract(Counter([self.executing[attempt] for attempt, _ in self._answers]))
        waiting = self.unreported
        # After quick steps, every worker that has had some would race the one that is told of the next.
        only_quick = all(attempt in waiting for attempt, _ in self._answers) and not self.source.has_offers()
        self._looks = self.has_heard_of_work or is_by_hand or is_periodic or self._in_doubt or not only_quick
        self.has_heard_of_work = False
        if (is_by_hand and not self._answers) or time.monotonic() >= self.report_due_at:
            self._begun = list(waiting.items())
        else:
            mentioned = {*(attempt for attempt, _ in self._answers), *(log.attempt for log in self._logs)}
            self._begun = [(attempt, at) for attempt, at in waiting.items() if attempt in mentioned]

    def report(self) -> Report:
        results = [
            (attempt, result_of(answer, self._vaults.get(attempt, NO_SECRETS))) for attempt, answer in self._answers
        ]
        just_begun = len(self.unreported) - len(self._begun)
        free = (
            min(self.slots, self._slots.free(self._held) + just_begun)
            if self.accepting and not self.pacer.short_of
            else 0
        )
        return Report(self._begun, self._logs, results, self._in_doubt, free)

    def take_in_turn(self, tx: Tx) -> Orders:
        """With no stored step waiting, those that this turn made ready are written as claimed."""
        runs, wakeups, orders = Runs.of(tx), tx.kept(Wakeups), Orders()
        fresh = self.source.choose_fresh(runs.progress.ready)
        has_stored = self.accepting and (self.source.lanes_among(wakeups.lanes) or self.source.has_offers())
        if self._in_doubt or wakeups.claims_unchecked or self.owner in runs.progress.owners_to_tell:
            wakeups.claims_unchecked = False
            runs.progress.owners_to_tell.discard(self.owner)
            owned = tx.later(OWNED, owner=self.owner)
        elif has_stored:
            owned = None
        else:
            self._take_fresh(tx, fresh if self.accepting else [], orders)
            return orders
        tx.flush([live_steps])
        waiting = self.source.look(tx, self.source.lanes_among(wakeups.lanes))
        offered = self._share_out(waiting(), owned)
        if any(offered.values()):
            self._claim(tx, offered)
            owned = tx.later(OWNED, owner=self.owner)
        if owned or not offered:
            wakeups.lanes = set(tx.rows(ready_lanes(tx.dialect)))
        orders.is_behind = bool(wakeups.lanes)
        attempts = self._compare(tx, owned.rows, offered, orders) if owned else []
        self._prepare(tx, runs.store.load(attempt.run_id for attempt in attempts), attempts, orders)
        return orders

    def exchange(self, tx: Tx, server: str) -> Orders:
        """Without the writer's lock, in up to three round trips: report and look, claim, and read what was claimed.

        `server` is told of the report.
        """
        report, orders = self.report(), Orders()
        if self._inbox.is_behind:  # or a flood of log would queue in front of every worker's results
            self._inbox.is_held_up = has_bulk_waiting(tx, self.owner)
        if report:
            tx.begin()
            append_report(tx, self.owner, report, self._report_serials(tx))
            tx.notify(server, self.owner)
            tx.commit()
        if not self._looks:
            tx.send()
            return orders
        lanes, waiting = tx.later(ready_lanes(tx.dialect)), self.source.look(tx, self._lanes)
        owned, revisions = tx.later(OWNED, owner=self.owner), tx.later(REVISIONS)
        offered = self._share_out(found := waiting(), owned)
        if any(offered.values()):
            tx.begin()
            self._claim(tx, offered)
            tx.commit()
            owned = tx.later(OWNED, owner=self.owner)
        attempts = self._compare(tx, owned.rows, offered, orders)
        served = self.source.lanes_among(lanes.rows)
        orders.again |= not set(served).issubset(self._lanes)
        taken = Counter(orders.queues.values())
        orders.left_work = orders.again or any(taken[each.queue] >= offered.get(each, 0) for each in found)
        self._lanes = served or self._lanes  # a lane that has just had work is the best guess for the next time
        if attempts:
            revisions = tx.later(REVISIONS)  # the secrets must be no older than the step
            claimed = self._claimed_runs.load(tx, attempts)
        tx.memory.catch_up(*revisions.rows[0])
        if attempts:
            self._prepare(tx, claimed, attempts, orders)
        if self._with_files is not None:
            busy = {attempt.run_id for attempt in orders.owned or ()}
            orders.ended = self._claimed_runs.ended(tx, busy, self._with_files)
        return orders

    def carry_out(self, orders: Orders, *, was_turn: bool) -> None:
        self._unconfirmed = False
        self.has_heard_of_work |= orders.left_work
        self._inbox.stored(len(self._answers))
        for attempt, _ in self._begun:
            del self.unreported[attempt]
        for attempt, _ in self._answers:
            del self.executing[attempt]
            if self._vaults:
                self._vaults.pop(attempt, None)
        if not was_turn:
            self._reported.update(attempt for attempt, _ in self._answers)
        if orders.owned is not None:
            self._reported.intersection_update(orders.owned)
        if orders.unreported and not self.unreported:
            self.report_due_at = time.monotonic() + _REPORT_BEGUN_SECONDS
        self.unreported |= orders.unreported
        self._begun, self._logs, self._answers = [], [], []
        self.executing |= orders.queues
        self._is_behind = bool(orders.tasks) and (orders.is_behind or len(self.executing) > self.slots // 2)
        self.pacer.note_pass(orders.tasks, orders.queues)
        for attempt, answer in orders.unstartable:
            self._inbox.answer(attempt, answer)
        if orders.tasks:
            self._vaults.update((task.attempt, task.vault) for task in orders.tasks if task.vault.masks_anything)
            self.executor.start(orders.tasks)
        for attempt, reason, kill in orders.stops:
            self.executor.stop(attempt, reason, kill=kill)
        self.executor.release([*orders.ended, *(self.ended.popleft() for _ in range(len(self.ended)))])
        self.source.settle([task.attempt for task in orders.tasks], self.executing)

    async def let_quick_steps_end(self) -> None:
        """A step that starts in the turn that makes it costs a third less, so a burst waits a moment for room."""
        for _ in range(_MS_FOR_RESULTS if self._is_behind else 0):
            await asyncio.sleep(0.001)
            if self.answered == len(self.executing):
                return

    def interrupt(self, *, kill: bool) -> None:
        for attempt in list(self.executing):
            self.executor.stop(attempt, "interrupted: onbeat was shut down while this step ran", kill=kill)

    def _take_fresh(self, tx: Tx, fresh: list[tuple[Run, StepState]], orders: Orders) -> None:
        progress = Runs.of(tx).progress
        queues: defaultdict[tuple[Any, Any], list[tuple[Run, StepState]]] = defaultdict(list)
        for each in fresh:
            queues[each[1].lane, each[1].queue].append(each)
        waiting = [Waiting(*key, min(run.id for run, _ in ready), len(ready)) for key, ready in queues.items()]
        shares = self._slots.share_out(waiting, self._held, self.pacer.budget(waiting)) if waiting else {}
        for chosen, share in shares.items():
            ready = queues[chosen.lane, chosen.queue]
            if share < len(ready):
                orders.is_behind = True
                ready = nsmallest(share, ready, key=lambda each: (each[0].id, each[1].step, each[1].item))
                orders.again = len(shares) > 1  # another queue may have left some of its share
            for run, state in ready:
                if state.lane:  # and not listed twice
                    progress.claim(state, self.owner)
                    progress.begin(run, state, tx.now)
                    attempt = state.latest_attempt()
                    orders.queues[attempt] = chosen.queue
                    self._add_task(tx, run, attempt, orders)

    def _share_out(self, waiting: list[Waiting], owned: Reply | None) -> dict[Waiting, int]:
        held = self._held
        if owned and self._in_doubt:  # that commit may have claimed steps, and those need slots too
            held = held + Counter(claim.queue for claim in self._new_among(owned.rows))
        return self._slots.share_out(waiting, held, self.pacer.budget(waiting)) if self.accepting else {}

    def _claim(self, tx: Tx, offered: dict[Waiting, int]) -> None:
        shares = {chosen: share for chosen, share in offered.items() if share}
        self.source.claim(tx, self.owner, shares)

    def _compare(self, tx: Tx, claims: Sequence[Claim], offered: dict[Waiting, int], orders: Orders) -> list[Attempt]:
        """The attempts to start: all that it owns, and has never started."""
        orders.owned = stopping = {claim.attempt: claim.stopping for claim in claims}
        for attempt in self.executing.keys() - {attempt for attempt, _ in self._answers}:
            if attempt not in stopping:
                orders.stops.append((attempt, "interrupted: another process took this step over", True))
            elif stopping[attempt]:
                orders.stops.append((attempt, STOPPED, False))
        new = self._new_among(claims)
        orders.queues = {claim.attempt: claim.queue for claim in new}
        orders.unreported = dict.fromkeys(orders.queues, tx.now)
        orders.unstartable += ((claim.attempt, Failed(STOPPED)) for claim in new if claim.stopping)
        # A queue's length is not known, so what a short one left of its share goes to the others next time.
        orders.again = len(offered) > 1 and len(new) < sum(offered.values())
        return [claim.attempt for claim in new if not claim.stopping]

    def _new_among(self, claims: Sequence[Claim]) -> list[Claim]:
        new = [claim for claim in claims if claim.attempt not in self.executing and claim.attempt not in self._reported]
        return sorted(new, key=lambda claim: (rank_of(claim.queue), astuple(claim.attempt)))

    def _prepare(self, tx: Tx, runs: Mapping[str, Run], attempts: list[Attempt], orders: Orders) -> None:
        for attempt in attempts:
            if run := runs.get(attempt.run_id):
                self._add_task(tx, run, attempt, orders)
            else:  # it was taken back, and has been pruned
                orders.unstartable.append((attempt, Failed(STOPPED)))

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
