"""Applying files at start, and what `dev` adds: applying them on each save, and telling what runs."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import Sequence

from onbeat.core.durations import format_duration
from onbeat.core.errors import OnbeatError
from onbeat.core.text import WORKFLOW_SUFFIXES
from onbeat.core.values import to_json
from onbeat.engine.runs.state import Run
from onbeat.sdk.apply_warnings import left_over_warnings, missing_warnings
from onbeat.sdk.collect import collect
from onbeat.secrets.vault import shown
from onbeat.server.apply import apply
from onbeat.server.listeners import account_name
from onbeat.server.system import System
from onbeat.storage.transaction import Tx

log = logging.getLogger("onbeat")

_MOST_LINES = 20
_NOT_APPLIED = (
    "Nothing was applied, so workflows and schedules stay as they were. "
    "Signals run from their files: those of a file that does not load fail until it is fixed."
)


async def apply_paths(system: System, paths: Sequence[str], python: str | None, *, dev: bool) -> None:
    request = await asyncio.to_thread(collect, paths, python=python)
    if dev:  # a save can leave a file empty for a moment, which must not remove what it defines
        request["files"] = [
            file for file in request["files"] if file.get("body") or file.get("signals") or file.get("broadcasts")
        ]
    applied = await apply(system, request, account_name())
    changes = [change for change in applied["changes"] if change["action"] != "unchanged"]
    for change in changes[:_MOST_LINES]:
        log.info("%s %s %s", change["action"], change["subject"], change["name"])
    if len(changes) > _MOST_LINES:
        log.info("and %d more changes", len(changes) - _MOST_LINES)
    for line in missing_warnings(applied["missing"]) + left_over_warnings(applied["leftOver"], paths, python):
        log.warning("%s", line)


async def reapply_on_save(system: System, paths: Sequence[str], python: str | None, stop: asyncio.Event) -> None:
    from watchfiles import awatch

    # Folders are watched even for single files, because editors save by replacing the file.
    roots = [os.path.abspath(path) for path in paths]
    folders = {root if os.path.isdir(root) else os.path.dirname(root) for root in roots}

    def matters(_change: object, path: str) -> bool:
        is_given = any(path == root or path.startswith(root + os.sep) for root in roots)
        is_state = path.startswith(str(system.config.home) + os.sep)
        return is_given and not is_state and path.lower().endswith((*WORKFLOW_SUFFIXES, ".py"))

    recursive = any(map(os.path.isdir, roots))
    async for _ in awatch(
        *folders, watch_filter=matters, stop_event=stop, recursive=recursive, ignore_permission_denied=True
    ):
        try:
            await apply_paths(system, paths, python, dev=True)
        except OnbeatError as error:
            log.error("%s\n%s", error.message, _NOT_APPLIED)


def narrate(system: System) -> None:
    def on_ended(tx: Tx, ended: list[Run]) -> None:
        tx.after_commit.append(lambda: _tell(ended))

    system.engine.hooks.on_ended.append(on_ended)


def _tell(ended: list[Run]) -> None:
    if len(ended) > _MOST_LINES:
        counts = Counter(run.status for run in ended)
        log.info("%s", ", ".join(f"{count} runs {status}" for status, count in counts.items()))
        return
    for run in ended:
        took = format_duration((run.finished_at or 0) - (run.started_at or run.finished_at or 0), parts=2)
        result = (
            "(a large output)" if run.output_id and not run.error else to_json(run.error or shown(run.output))[:100]
        )
        log.info("%s  %s %s in %s  %s", run.id, run.title, run.status, took, result)
