"""Compiles files before the writer's turn is taken: a large one takes a second, and ticks must not wait for it."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from fastapi import Request

from onbeat.api.requests import RunRequest
from onbeat.core.errors import Invalid
from onbeat.core.names import check_label
from onbeat.engine.runs.body import check_folder, precompiled
from onbeat.engine.runs.signals import known_kinds
from onbeat.server.api.base import system_of, write
from onbeat.server.system import System
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph
from onbeat.workflows.kinds.base import Kind
from onbeat.workflows.loading.compile import load_workflow

T = TypeVar("T")
_File = tuple[str, str, str | None]  # its text, name and folder

_WORTH_A_THREAD = 4_096  # characters; less compiles in a few milliseconds


def _load(system: System, kinds: Mapping[str, Kind], file: _File) -> Graph:
    text, name, folder = file
    name, folder = check_label(name, "file name"), check_folder(folder)
    return load_workflow(text, name, folder, kinds, system.engine.workflows.file_keys)


async def compile_file(system: System, text: str, file: str | None, folder: str | None) -> Graph:
    kinds = await system.database.read(known_kinds)
    return await asyncio.to_thread(_load, system, kinds, (text, os.path.basename(file or "workflow.yaml"), folder))


async def write_with_bodies(caller: Request, requests: Sequence[RunRequest], work: Callable[[Tx], T]) -> T:
    """`write`, which finds the pipelines among `requests` compiled already."""
    files = {
        (text, os.path.basename(request.get("target") or "pipeline"), request.get("folder"))
        for request in requests
        if (text := request.get("body")) and request.get("kind") in ("pipeline", "graph")
    }
    if sum(len(text) for text, _, _ in files) < _WORTH_A_THREAD:
        return await write(caller, work)
    system = system_of(caller)
    kinds = await system.database.read(known_kinds)

    def outcome(file: _File) -> Graph | Invalid:
        try:
            return _load(system, kinds, file)
        except Invalid as error:
            return error

    compiled = await asyncio.to_thread(lambda: {file: outcome(file) for file in files})

    def prepared(tx: Tx) -> T:
        tx.local(precompiled).update(compiled)
        return work(tx)

    return await write(caller, prepared)
