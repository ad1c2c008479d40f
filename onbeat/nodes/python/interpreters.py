"""One pool for each interpreter, and for each set of the variables that a process reads only as it starts."""

import asyncio
import os
import re
from collections.abc import Iterable

from onbeat.nodes.process_registry import ProcessRegistry
from onbeat.nodes.processes import Reaper
from onbeat.nodes.python.fork_server import Interpreter
from onbeat.nodes.python.pool import Pool

# By Python, the dynamic linker or the C library. A fork sees to the two exceptions itself.
_READ_AT_START = re.compile("PYTHON(?!PATH$|UNBUFFERED$).+|(LD|DYLD|MALLOC)_.+|LANG|LC_ALL|LC_CTYPE")
_MOST_UNUSED = 4  # of the pools with such variables, whose values may differ for each run
_TIDY_SECONDS = 0.25


class Interpreters:
    def __init__(self, registry: ProcessRegistry, reaper: Reaper) -> None:
        self._registry = registry
        self._reaper = reaper
        self._pools: dict[Interpreter, Pool] = {}  # the latest used is last
        self._tidying: asyncio.Task[None] | None = None
        self._is_closed = False

    def pool(self, python: str, env: Iterable[tuple[str, str]] = ()) -> Pool:
        at_start = {name: text for name, text in env if _READ_AT_START.fullmatch(name) and os.getenv(name) != text}
        key = Interpreter(python, tuple(sorted(at_start.items())))
        known = self._pools.pop(key, None)
        pool = self._pools[key] = known or Pool(key, self._registry, self._reaper)
        if at_start and not self._tidying:
            self._tidying = asyncio.create_task(self._tidy())
        return pool

    async def close(self) -> None:
        self._is_closed = True
        if self._tidying:
            await self._tidying
        await self._close(list(self._pools))

    async def _tidy(self) -> None:
        while not self._is_closed and len(keys := [key for key in self._pools if key.env]) > _MOST_UNUSED:
            await self._close([key for key in keys if not self._pools[key].is_in_use()][:-_MOST_UNUSED])
            await asyncio.sleep(_TIDY_SECONDS)
        self._tidying = None

    async def _close(self, keys: list[Interpreter]) -> None:
        await asyncio.gather(*(self._pools.pop(key).close() for key in keys))
