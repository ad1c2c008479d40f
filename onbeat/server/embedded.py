"""onbeat on a thread of this process, for commands that find no server, for tests, and for embedding."""

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any, Self, TypeVar

import uvloop

from onbeat.core.clock import Clock
from onbeat.sdk.client import Client
from onbeat.server.app import make_app
from onbeat.server.config import Config
from onbeat.server.listeners import Listeners
from onbeat.server.system import System

T = TypeVar("T")


class Embedded:
    """With `stepped`, nothing runs by itself: call `system.loop.step()` for each pass."""

    def __init__(self, config: Config, clock: Clock | None = None, *, stepped: bool = False) -> None:
        self.system = System(config, clock)
        self.app = make_app(self.system)
        self._listeners = Listeners()
        self._event_loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._event_loop.run_forever, name="onbeat", daemon=True)
        self._thread.start()
        self.client = Client(home=self._listeners.bind_privately(config.home))
        try:
            self.call(self._start(stepped))
        except BaseException:
            self.close()
            raise

    async def _start(self, stepped: bool) -> None:
        await self.system.open()
        await self._listeners.serve(self.app)
        if not stepped:
            self.system.start()

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._event_loop).result()

    def close(self) -> None:
        async def close() -> None:
            await self._listeners.close(at_once=True)
            await self.system.close()
            await self._event_loop.shutdown_default_executor()

        self.client.close()
        self.call(close())
        self._event_loop.call_soon_threadsafe(self._event_loop.stop)
        self._thread.join()
        self._event_loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_details: object) -> None:
        self.close()
