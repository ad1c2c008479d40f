"""Tells callers that their runs have ended, without asking the database about those that this process ends."""

import asyncio
import time
from collections import OrderedDict
from contextlib import suppress
from functools import partial

from sqlalchemy import bindparam, select

from onbeat.engine.engine import Engine
from onbeat.engine.runs.state import Run
from onbeat.secrets.vault import Vault, vault_of
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import runs

_REMEMBERED = 2_000
_SMALL_STEPS, _SMALL_INPUT = 20, 4_096
_FIRST_LOOK_SECONDS, _LOOK_EVERY_SECONDS = 0.05, 5.0
_REST_SECONDS = 0.01  # keeps a caller from looking after every commit of a busy neighbour
_IS_LIVE = Prepared(select(runs.c.id).where(runs.c.id == bindparam("run"), runs.c.finished_at.is_(None)))


class EndedRuns:
    def __init__(self, engine: Engine) -> None:
        self._database = engine.database
        self._recent: OrderedDict[str, Run | None] = OrderedDict()  # None for one that must be read again
        self._just_started: OrderedDict[str, str | None] = OrderedDict()  # with its narrow key
        self._waiting: dict[str, list[asyncio.Event]] = {}
        self._event_loop: asyncio.AbstractEventLoop | None = None
        engine.hooks.on_ended.append(
            lambda tx, ended: tx.after_commit.append(partial(self._note_ended, ended, vault_of(tx)))
        )
        engine.database.on_foreign_change.append(self._look_again)

    def note_started(self, run_id: str, narrow_key: str | None) -> None:
        self._event_loop = asyncio.get_running_loop()
        self._just_started[run_id] = narrow_key
        if len(self._just_started) > _REMEMBERED:
            self._just_started.popitem(last=False)

    def knows(self, run_id: str, narrow_key: str | None) -> bool:
        if narrow_key:
            ended = self._recent.get(run_id)
            return narrow_key == (ended.narrow_key if ended else self._just_started.get(run_id))
        return run_id in self._just_started or run_id in self._recent

    async def wait(self, run_id: str, seconds: float) -> Run | None:
        """Until it has ended or the time is up. Returns the run if all of it is at hand."""
        self._event_loop = asyncio.get_running_loop()
        waiting = self._waiting.setdefault(run_id, [])
        waiting.append(news := asyncio.Event())
        until = time.monotonic() + seconds
        try:
            while run_id not in self._recent and time.monotonic() < until:
                news.clear()
                patience = _LOOK_EVERY_SECONDS
                if run_id in self._just_started:
                    del self._just_started[run_id]
                    patience = _FIRST_LOOK_SECONDS
                elif not await self._database.read(lambda tx: tx.first(_IS_LIVE, run=run_id)):
                    break
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(patience, until - time.monotonic())):
                        await news.wait()
                if run_id not in self._recent:
                    await asyncio.sleep(_REST_SECONDS)
        finally:
            waiting.remove(news)
            if not waiting:
                del self._waiting[run_id]
        return self._recent.get(run_id)

    def _note_ended(self, ended: list[Run], vault: Vault) -> None:
        """On the writer's thread."""
        wanted = [run for run in ended if run.id in self._waiting or run.origin == "api"][-_REMEMBERED:]
        for run in wanted:
            is_small = len(run.steps) <= _SMALL_STEPS and len(run.input) <= _SMALL_INPUT and not run.fanouts
            self._recent[run.id] = run if is_small and not vault.masker.occurs_in_json(run.tags) else None
        for _ in range(len(self._recent) - _REMEMBERED):
            self._recent.popitem(last=False)
        if self._event_loop and (awaited := [run.id for run in ended if run.id in self._waiting]):
            self._event_loop.call_soon_threadsafe(self._tell, awaited)

    def _look_again(self) -> None:
        self._tell(list(self._waiting))

    def _tell(self, run_ids: list[str]) -> None:
        for run_id in run_ids:
            for news in self._waiting.get(run_id, ()):
                news.set()
