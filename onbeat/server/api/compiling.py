"""Compiles a workflow's file, in another process if it is large."""

import os
from collections.abc import Mapping

from onbeat.core.names import check_label
from onbeat.engine.runs.body import check_folder
from onbeat.engine.runs.signals import Signal, kinds_with, known_signals
from onbeat.server.system import System
from onbeat.workflows.graph import Graph
from onbeat.workflows.loading.compile import ExtensionCheck, load_workflow


def file_name(file: str | None) -> str:
    return check_label(os.path.basename(file or "workflow.yaml"), "file name")


async def compile_file(system: System, text: str, file: str | None, folder: str | None) -> Graph:
    name, engine = file_name(file), system.engine
    signals = await system.read(known_signals)
    arguments = text, name, check_folder(folder), signals, engine.workflows.file_keys
    return await engine.slow_work.call(f"file {hash(text)}", _load, *arguments)


def _load(
    text: str, name: str, folder: str | None, signals: dict[str, Signal], file_keys: Mapping[str, ExtensionCheck]
) -> Graph:
    return load_workflow(text, name, folder, kinds_with(signals), file_keys)
