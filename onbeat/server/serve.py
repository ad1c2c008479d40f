"""The long-running processes: `dev`, `serve` and `worker`."""

import asyncio
import gc
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import uvloop

from onbeat.core.durations import format_duration
from onbeat.core.errors import Conflict
from onbeat.engine.events.payloads import CONSOLE_URL
from onbeat.sdk.collect import collect
from onbeat.server import development
from onbeat.server.config import Config
from onbeat.server.process import ServerProcess
from onbeat.server.reloading import Reloader
from onbeat.server.system import System
from onbeat.storage.settings import set_setting

if TYPE_CHECKING:  # a worker does without the API's imports
    from onbeat.server.listeners import Listeners

log = logging.getLogger("onbeat")


@dataclass(frozen=True)
class Serving:
    host: str = "127.0.0.1"
    port: int = 4400
    dev: bool = False
    python: str | None = None  # for the apps that it applies


def run(config: Config, paths: Sequence[str], serving: Serving | None, process: ServerProcess) -> None:
    """Until it is stopped or replaced. Without `serving` it is a worker, which applies nothing and has no API."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S" if serving and serving.dev else None)
    log.setLevel(logging.INFO)
    process.import_what_is_in_use()
    uvloop.run(_run(replace(config, may_migrate=not process.is_replacement), paths, serving, process))


async def _run(config: Config, paths: Sequence[str], serving: Serving | None, process: ServerProcess) -> None:
    system, stop, reload_asked = System(config), asyncio.Event(), asyncio.Event()
    event_loop = asyncio.get_running_loop()

    def set_soon(*events: asyncio.Event) -> None:
        with suppress(RuntimeError):  # it has ended already
            for event in events:
                event_loop.call_soon_threadsafe(event.set)

    process.take_signals(lambda count: set_soon(*[stop, system.hurry][:count]), lambda: set_soon(reload_asked))
    listeners: Listeners | None = None
    tasks: list[asyncio.Task[Any]] = []
    try:
        if serving:
            from onbeat.server import listeners as listening

            listeners = listening.Listeners(process.inherited)
        reloader = Reloader(system, process, listeners)
        if serving and listeners:
            await _open_server(system, paths, serving, listeners, reloader, tasks)
        else:
            files = collect(paths, python=config.python)["files"]
            await system.open({signal["name"]: file["path"] for file in files for signal in file.get("signals", ())})
            await _try_first_pass(system)
        _start(system)
        process.say_ready()
        tasks += map(asyncio.create_task, (stop.wait(), reloader.reload_when(reload_asked), reloader.finish()))
        for first in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            first.result()
        await system.drain()
    finally:
        for task in tasks:
            task.cancel()
        if listeners:
            await listeners.close()
        await system.close()
    log.info("%s", f"the old process {os.getpid()} has finished" if process.is_replaced else "stopped")


async def _open_server(
    system: System,
    paths: Sequence[str],
    serving: Serving,
    listeners: "Listeners",
    reloader: Reloader,
    tasks: list[asyncio.Task[Any]],
) -> None:
    from onbeat.server.app import make_app
    from onbeat.server.console import sign_in_link
    from onbeat.server.metrics import metrics_of

    config = system.config
    if not listeners.bind_home(config.home, config.database) and serving.dev:
        raise Conflict(f"a server is already using {config.home}; stop it, or set ONBEAT_HOME to another folder")
    host = f"[{serving.host}]" if ":" in serving.host else serving.host
    url = f"http://{host}:{listeners.bind_port(serving.host, serving.port)}"
    await system.open()
    app = make_app(system)
    metrics_of(app)  # counts from the start, and not from the first request
    if paths:  # as late as can be, so that a start that fails has changed nothing
        await development.apply_paths(system, paths, serving.python, dev=serving.dev)
    if paths and serving.dev:
        # Begun before the process says that it is ready, so that no save after that is missed.
        tasks.append(asyncio.create_task(_watch(system, paths, serving, reloader)))
    await system.write(lambda tx: set_setting(tx, CONSOLE_URL, config.public_url or url))
    await _try_first_pass(system)
    system.reload = reloader.reload
    await listeners.serve(app)
    log.info("onbeat is listening on %s", url)
    log.info("history is kept for %s", format_duration(config.retention_ms))
    if serving.dev:
        log.info("sign in to the console, once, at %s", sign_in_link(app, url))
        development.narrate(system)


async def _watch(system: System, paths: Sequence[str], serving: Serving, reloader: Reloader) -> None:
    await development.reapply_on_save(system, paths, serving.python, reloader.replaced)
    await asyncio.Future()  # the server goes on


async def _try_first_pass(system: System) -> None:
    """A running loop waits out any failure. A replacement must prove that it works before the old server yields."""
    if system.loop and not system.config.may_migrate:
        await system.loop.step()


def _start(system: System) -> None:
    config = system.config
    work = "no worker" if config.work == "none" else f"{config.slots} slots for {', '.join(config.provides)}"
    log.info("using %s, with %s", system.database.backend.describe(), work)
    gc.freeze()  # the collector would keep rescanning all the imports
    system.start()
