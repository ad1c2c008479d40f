"""Replaces this server with one that runs the installed code."""

import asyncio
import logging
import socket
from collections.abc import Sequence
from typing import TYPE_CHECKING

from onbeat.core.errors import Conflict, OnbeatError
from onbeat.server.process import READY, ServerProcess
from onbeat.server.system import System

if TYPE_CHECKING:
    from onbeat.server.listeners import Listeners

log = logging.getLogger("onbeat")

_LONGEST_START_SECONDS = 240  # a `Client` waits for 300


class Reloader:
    def __init__(self, system: System, process: ServerProcess, listeners: "Listeners | None") -> None:
        self.replaced = asyncio.Event()
        self._system = system
        self._process = process
        self._listeners = listeners
        self._one_at_a_time = asyncio.Lock()

    async def reload(self) -> int:
        """The new server's process id, once it serves. From then on this one takes no new work."""
        async with self._one_at_a_time:
            if self.replaced.is_set():
                raise Conflict("this server has just been replaced; ask again", code="replaced")
            log.info("reloading")
            try:
                pid = await self._start_replacement()
            except OnbeatError as error:
                message = f"the reload failed, and the old code goes on: {error.message}"
                log.error("%s", message)
                raise Conflict(message, code="reload_failed") from None
            self._process.is_replaced = True
            if self._listeners:
                self._listeners.hand_over()
            self._system.stop_taking_work()
            self.replaced.set()
            log.info("reloaded: process %d has taken over", pid)
            return pid

    async def reload_when(self, asked: asyncio.Event) -> None:
        """Whoever asks during a reload gets another, because the code may have changed again."""
        while await asked.wait():
            asked.clear()
            try:
                await self.reload()
            except Conflict as error:
                if error.code == "replaced":
                    self._process.ask_for_reload()

    async def finish(self) -> None:
        """Ends when this server has been replaced, and has seen its steps and requests through."""
        await self.replaced.wait()
        await self._system.finish_steps()
        if self._listeners:
            await self._listeners.finish()

    async def _start_replacement(self) -> int:
        if self._system.closing.is_set():
            raise Conflict("this server is shutting down")
        if self._system.database.backend.describe() == "memory://":
            raise Conflict("a database in memory cannot pass to another process")
        await self._system.check_stores()
        self._system.keep_folders()
        descriptors = self._listeners.descriptors() if self._listeners else []
        try:
            report = self._process.start_replacement(descriptors)
        except OSError as error:
            raise Conflict(f"cannot start a process: {error.strerror}") from None
        said, is_ready, pid = (await self._read(report)).partition(READY)
        lines = said.decode(errors="replace").strip().splitlines()
        if len(lines) > (0 if is_ready else 2):
            log.warning("the new process said:\n%s", "\n".join(lines))
        if not is_ready:
            raise Conflict(_cause(lines))
        return int(pid)

    async def _read(self, report: socket.socket) -> bytes:
        reader, writer = await asyncio.open_connection(sock=report)
        try:
            return await asyncio.wait_for(reader.read(), _LONGEST_START_SECONDS)
        except TimeoutError:
            self._process.abandon_replacement()
            raise Conflict(f"the new process was still starting after {_LONGEST_START_SECONDS}s") from None
        finally:
            writer.close()


def _cause(lines: Sequence[str]) -> str:
    """Python's own account of a failure ends with the cause."""
    shown = lines if len(lines) <= 2 else lines[-1:]
    return "\n".join(shown).removeprefix("Error: ") or "the new process ended without a word"
