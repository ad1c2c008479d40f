"""Work whose cost a user controls: expressions, schema checks, compiling, decoding and masking.

It is tried in the turn, where nearly all of it ends within a small allowance. The rest goes to another process, and
what needed it is done again in a later turn, which finds the result under the same key. Results are never stored:
whatever waits for one also has a stored timer, and after a crash it simply asks again.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from onbeat.core.allowance import Allowance, TooSlow
from onbeat.core.clock import SECOND
from onbeat.core.digests import digest
from onbeat.core.errors import Invalid, OnbeatError, Unavailable
from onbeat.engine.runs.slow_processes import SlowProcesses, Work
from onbeat.secrets.vault import Vault
from onbeat.storage.database import Database
from onbeat.storage.transaction import Part, Tx

T = TypeVar("T")
log = logging.getLogger("onbeat")

ASK_AGAIN_MS = 10 * SECOND  # in case the process that was to go on has died
_KEPT_SECONDS = 60  # for whoever needs several results at once
_QUICK_TO_MASK = 2048  # characters


class Pending(Invalid):
    """The result is not there yet. Unless `resume_after` is told, the whole request is undone and made again.

    It is a refusal so that a batch goes on, and has asked for all its results by the time that it is undone.
    """

    def __init__(self, work: Work) -> None:
        super().__init__("it is still being worked out")
        self.work = work


class SlowWork:
    def __init__(self, database: Database) -> None:
        self.processes = SlowProcesses()
        self.known: WeakValueDictionary[Hashable, Work] = WeakValueDictionary()  # while anything waits for it
        self.awaited: dict[str, set[Work]] = {}  # by the id of what waits
        self.on_resumed: Callable[[], None] = lambda: None
        self._database = database
        self._is_open = False
        self._lock = threading.Lock()
        self._allowance: Allowance | None = None

    def open(self) -> None:
        self._event_loop, self._is_open = asyncio.get_running_loop(), True

    def close(self) -> None:
        self._is_open = False
        self.processes.close()

    async def write(self, request: Callable[[Tx], T], actor: str) -> T:
        """`Database.write`, for a request that may need slow work."""
        results: dict[Hashable, Any] = {}
        missing: dict[Pending, Work] = {}

        def attempt(tx: Tx) -> T:
            turn = Results.of(tx)
            missing.clear()
            turn.of_request, turn.missing = results, missing
            try:
                outcome = request(tx)
            finally:
                turn.of_request, turn.missing = None, {}
            if missing:
                raise next(iter(missing))
            return outcome

        while True:
            try:
                return await self._database.write(attempt, actor)
            except OnbeatError:
                if not missing:
                    raise
            for work in missing.values():
                self.processes.start(work)
            for work in reversed(missing.values()):
                if not work.done():
                    with suppress(Exception):  # the next attempt meets it
                        await asyncio.shield(asyncio.wrap_future(work))

    async def call(self, job: str, function: Callable[..., T], *arguments: Any) -> T:
        """For the event loop, outside any turn."""
        with suppress(TooSlow):
            return self.attempt(job, function, *arguments)
        result: T = await self.hand_over(job, function, *arguments)
        return result

    def attempt(self, job: str, function: Callable[..., T], *arguments: Any) -> T:
        """On the event loop, each pass of which has one allowance."""
        if self._allowance is None:
            self._allowance = Allowance()
            self._event_loop.call_soon(setattr, self, "_allowance", None)
        return self._allowance.attempt(job, function, *arguments)

    def hand_over(self, job: str, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        self.processes.start(work := Work(job, function, arguments, is_private=True))
        return asyncio.wrap_future(work)

    def read(self, work: Callable[[Tx], T]) -> T:
        """For the thread that hands slow work over."""
        return asyncio.run_coroutine_threadsafe(self._database.read(work), self._event_loop).result()

    def watch(self, work: Work, waiter: str, resume: Callable[[Tx], object]) -> None:
        def on_done(_: object) -> None:
            if self._is_open and not work.cancelled():
                asyncio.run_coroutine_threadsafe(self._resume(work, waiter, resume), self._event_loop)

        with self._lock:
            if work in (watched := self.awaited.setdefault(waiter, set())) and work.is_private:
                return  # its timer has asked again
            watched.add(work)
        work.add_done_callback(on_done)
        self.processes.start(work)

    def forget(self, waiters: Iterable[str]) -> None:
        """These runs have ended, so what only they could use need not be done."""
        for waiter in waiters if self.awaited else ():
            with self._lock:
                watched = self.awaited.pop(waiter, set())
            for work in watched:
                if work.is_private:
                    work.cancel()

    async def _resume(self, work: Work, waiter: str, resume: Callable[[Tx], object]) -> None:
        try:
            await self._database.write(resume)
        except Unavailable:
            pass  # its timer will ask again
        except Exception:
            log.exception("%s could not go on", waiter)
        if not work.is_private:
            self._event_loop.call_later(_KEPT_SECONDS, work.done)  # the timer's reference keeps it `known`
        self.on_resumed()
        with self._lock:
            if watched := self.awaited.get(waiter):
                watched.discard(work)
                if not watched:
                    del self.awaited[waiter]


class Results(Part):
    """A transaction's allowance, and the results that it has asked for."""

    def __init__(self, tx: Tx) -> None:
        super().__init__(tx)
        self.allowance = Allowance()
        self.of_request: dict[Hashable, Any] | None = None  # these last through all its attempts
        self.missing: dict[Pending, Work] = {}
        self._of_turn: dict[Hashable, Any] = {}
        self._slow = tx.service(SlowWork)

    def of_run(self, job: str, key: Hashable, function: Callable[..., T], *arguments: Any) -> T:
        """`function(*arguments)`, or `Pending`. `key` names the one place in one run that needs it."""
        return self._result(job, key, function, arguments, is_private=True)

    def shared(self, job: str, content: Any, function: Callable[..., T], *arguments: Any) -> T:
        """The same, for a result that depends on nothing but `content`, which is JSON."""
        key = function, digest(content, size=16)
        results = self._of_turn if self.of_request is None else self.of_request
        if key not in results or isinstance(results[key], Work):
            try:
                results[key] = self._result(job, key, function, arguments, is_private=False)
            except Pending as pending:
                results[key] = pending.work
                raise
        found: T = results[key]
        return found

    def for_request(self, content: Any, function: Callable[..., T], *arguments: Any) -> T:
        """As `shared`, with the request as the job."""
        return self.shared(f"request {id(self.of_request)}", content, function, *arguments)

    def resume_after(self, pending: Pending, waiter: str, resume: Callable[[Tx], object]) -> None:
        """`resume` gets a turn once the result is there, and must check that it is still wanted."""
        self.missing.pop(pending, None)
        self.tx.after_commit.append(partial(self._slow.watch, pending.work, waiter, resume))

    def _result(
        self, job: str, key: Hashable, function: Callable[..., T], arguments: tuple[Any, ...], *, is_private: bool
    ) -> T:
        known = self._slow.known
        work = known.get(key) if known else None
        if work is None or work.cancelled():
            with suppress(TooSlow):
                return self.allowance.attempt(job, function, *arguments)
            work = known[key] = Work(job, function, arguments, is_private)
        if not work.done():
            self.missing[pending := Pending(work)] = work
            raise pending
        if error := work.exception():
            raise copy(error)
        result: T = work.result()
        return result


def protected(tx: Tx, vault: Vault, job: str, document: str) -> str:
    """`vault.protect`, or `Pending`."""
    if len(document) <= _QUICK_TO_MASK or not vault.masker.occurs_in_json(document):
        return vault.protect(document)
    return Results.of(tx).shared(job, [document, vault.revision], Vault.protect, vault, document)
