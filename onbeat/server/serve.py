"""The long-running processes: `dev`, `serve` and `worker`."""

import asyncio
import gc
import logging
import signal
from collections.abc import Sequence
from dataclasses import dataclass

import uvloop

from onbeat.core.durations import format_duration
from onbeat.core.errors import Conflict
from onbeat.engine.events.payloads import CONSOLE_URL
from onbeat.sdk.collect import collect
from onbeat.server import development
from onbeat.server.config import Config
from onbeat.server.system import System
from onbeat.storage.settings import set_setting

log = logging.getLogger("onbeat")


@dataclass(frozen=True)
class Serving:
    host: str = "127.0.0.1"
    port: int = 4400
    dev: bool = False
    python: str | None = None  # for the apps that it applies


def run(config: Config, paths: Sequence[str], serving: Serving | None) -> None:
    """Until a signal stops it. Without `serving` it is a worker, which applies nothing and has no API."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S" if serving and serving.dev else None)
    log.setLevel(logging.INFO)
    uvloop.run(_run(config, paths, serving))


async def _run(config: Config, paths: Sequence[str], serving: Serving | None) -> None:
    system, stop = System(config), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, lambda: (system.hurry if stop.is_set() else stop).set())
    try:
        if serving:
            await _serve(system, paths, serving, stop)
        else:
            files = collect(paths, python=config.python)["files"]
            await system.open({signal["name"]: file["path"] for file in files for signal in file.get("signals", ())})
            _start(system)
            await stop.wait()
    finally:
        await system.close()
    log.info("stopped")


async def _serve(system: System, paths: Sequence[str], serving: Serving, stop: asyncio.Event) -> None:
    from onbeat.server.api.app import make_app
    from onbeat.server.console import sign_in_link
    from onbeat.server.listeners import Listeners
    from onbeat.server.metrics import metrics_of

    config, listeners = system.config, Listeners()
    watching: asyncio.Task[None] | None = None
    try:
        if not listeners.bind_home(config.home, config.database) and serving.dev:
            raise Conflict(f"a server is already using {config.home}; stop it, or set ONBEAT_HOME to another folder")
        host = f"[{serving.host}]" if ":" in serving.host else serving.host
        url = f"http://{host}:{listeners.bind_port(serving.host, serving.port)}"
        await system.finish_migration()
        if paths:
            await development.apply_paths(system, paths, serving.python, dev=serving.dev)
        if paths and serving.dev:
            # Begun before the process says that it is ready, so that no save after that is missed.
            watching = asyncio.create_task(development.reapply_on_save(system, paths, serving.python, stop))
        await system.open()
        await system.write(lambda tx: set_setting(tx, CONSOLE_URL, config.public_url or url))
        app = make_app(system)
        metrics_of(app)  # counts from the start, and not from the first request
        await listeners.serve(app)
        log.info("onbeat is listening on %s", url)
        log.info("history is kept for %s", format_duration(config.retention_ms))
        if serving.dev:
            log.info("sign in to the console, once, at %s", sign_in_link(app, url))
            development.narrate(system)
        _start(system)
        await (watching or stop.wait())
        await system.drain()
    finally:
        if watching:
            watching.cancel()
        await listeners.close()


def _start(system: System) -> None:
    config = system.config
    work = "no worker" if config.work == "none" else f"{config.slots} slots for {', '.join(config.provides)}"
    log.info("using %s, with %s", system.database.backend.describe(), work)
    # Batches make many short-lived objects; by default the collector would keep rescanning all the imports.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
    system.start()
