"""Tells this machine's nodes which jobs are about to be due, so that their processes are forked beforehand."""

import asyncio
import logging
import os
from contextlib import suppress

from onbeat.core.clock import MINUTE, SECOND
from onbeat.core.errors import OnbeatError, Unavailable
from onbeat.engine.execution.local import job_name
from onbeat.engine.runs.wakeups import NEVER
from onbeat.nodes.protocol import Upcoming
from onbeat.nodes.registry import Nodes
from onbeat.schedules.stores.repository import Schedules
from onbeat.storage.database import Database
from onbeat.storage.transaction import Tx
from onbeat.workflows.stored_graphs import load_graphs
from onbeat.workflows.versions import Program, Workflows

log = logging.getLogger("onbeat")

_LEAD_MS = 5 * SECOND  # twice as long as two cores take to fork a process for each of the schedules below
_MOST_SCHEDULES = 1024
_REMEMBER_MS = MINUTE  # an outdated version costs only a fork at its deadline


class UpcomingJobs:
    """It reads nothing until the loop is about to be due, and then once a second."""

    def __init__(self, database: Database, nodes: Nodes) -> None:
        self._database = database
        self._clock = database.clock
        self._nodes = nodes
        self._due_at = NEVER
        self._due_changed = asyncio.Event()
        self._watching: asyncio.Task[None] | None = None
        self._workflows: dict[tuple[str, int | None], list[Upcoming]] = {}
        self._forget_at = 0

    def note_due(self, due_at: int) -> None:
        if due_at != self._due_at:
            self._due_at = due_at
            self._due_changed.set()
            self._watching = self._watching or asyncio.create_task(self._watch())

    async def close(self) -> None:
        if self._watching:
            self._watching.cancel()
            await asyncio.wait([self._watching])

    async def look(self) -> None:
        self._nodes.expect(await self._database.read(self._find))

    async def _watch(self) -> None:
        while True:
            self._due_changed.clear()
            if (too_early_ms := self._due_at - _LEAD_MS - self._clock.now()) > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(too_early_ms, MINUTE) / SECOND):
                        await self._due_changed.wait()
                continue
            # Deadlines fall on whole seconds, so the middle of one is the quietest time.
            await asyncio.sleep((SECOND - (self._clock.now() + SECOND // 2) % SECOND) / SECOND)
            try:
                if self._due_at > self._clock.now():  # else the loop is behind, and needs the time
                    await self.look()
            except Unavailable:
                pass  # the loop has said so
            except Exception:
                log.exception("looking for upcoming jobs failed")

    def _find(self, tx: Tx) -> list[Upcoming]:
        if self._clock.monotonic() >= self._forget_at:
            self._workflows, self._forget_at = {}, self._clock.monotonic() + _REMEMBER_MS
        tx.now += _LEAD_MS
        bodies = [schedule.settings.body for schedule in Schedules.of(tx).due(_MOST_SCHEDULES)]
        inline = load_graphs(tx, (body.graph_id for body in bodies if body.graph_id))
        found = [step for graph_id, graph in inline.items() for step in _first_steps(Program(graph_id, graph))]
        for workflow in {(body.target, body.version) for body in bodies if not body.graph_id}:
            with suppress(OnbeatError):  # its tick will say why
                if workflow not in self._workflows:
                    self._workflows[workflow] = _first_steps(tx.service(Workflows).resolve(tx, *workflow))
                found += self._workflows[workflow]
        return found


def _first_steps(program: Program) -> list[Upcoming]:
    job, folder = job_name(program.workflow, program.graph_id), program.graph.folder
    # Without a folder, a relative interpreter is in one that the run has yet to make.
    steps = [step for step in program.graph.roots if folder or not step.python or os.path.isabs(step.python)]
    return [Upcoming(job, step.kind, folder, step.python) for step in steps]
