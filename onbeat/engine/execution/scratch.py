"""The folders that a run's steps on this machine share.

They last as long as the run. Those of a body's latest failures last longer, because a retry skips the steps that
filled them. The retry takes them over at the same path, so they keep the name of the first run.
"""

import os
import shutil
import socket
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from heapq import nlargest
from pathlib import Path

from msgspec.structs import replace

from onbeat.core.clock import DAY
from onbeat.core.errors import Conflict
from onbeat.core.values import to_json
from onbeat.engine.runs.rows import RUNS_BY_ID
from onbeat.engine.runs.state import LeftFiles, Run, StepState
from onbeat.engine.runs.step_settings import lane_of
from onbeat.secrets.vault import Vault
from onbeat.storage.database import Database
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph, Step
from onbeat.workflows.kinds.registry import kind_of

_KEPT_FOR_RETRY_MS = 7 * DAY
_RETRIED = ("failed", "cancelled")
_FAILURES_KEPT = 20  # of each body
_FILES = ("input.json", "event.json")
_WORKSPACE = ".work"
_SUFFIXES = ("", _WORKSPACE)


def run_files(run: Run, vault: Vault) -> dict[str, str]:
    stored = run.input, run.context.variables.get("event")
    return {name: to_json(vault.reveal(value)) for name, value in zip(_FILES, stored, strict=True)}


def scratch_root(work_folder: Path) -> Path:
    return work_folder / "runs"


def hand_over(
    old: Run, root: Path, graph: Graph, reused: Iterable[StepState], from_steps: Iterable[str]
) -> tuple[str | None, LeftFiles | None]:
    """The name of the folders that a retry of `old` takes over, if any, and what its reused steps left there.

    It is refused if it would lack their files.
    """
    left, holder = old.context.left_files, old.context.scratch_handed_to
    name = _name(old) if _is_kept_for_retry(old) and not holder else None
    writers = _possible_writers(old, left, reused) if left else set()
    if not (left and writers):
        return name, None
    first = _first_of(graph, writers)[0]
    if name and (left.place != _place(root) or _exists(root, old)):
        return name, replace(left, step=first)
    problem = f"its retry {holder} has taken them over; retry that run, or" if holder else "they are gone;"
    flags = " ".join(f"--from {step_id}" for step_id in _first_of(graph, {*writers, *from_steps}))
    raise Conflict(
        f"step {first} left files in the scratch folder of {old.id}, and {problem} make them again with {flags}"
    )


def _possible_writers(old: Run, left: LeftFiles, reused: Iterable[StepState]) -> set[str]:
    """Only the first files are noticed, so any step that was executing then, or later, may have left some."""
    before = old.graph.upstream(old.graph.by_id[left.step])
    return {
        state.step
        for state in reused
        if state.attempts
        and state.finished_at is not None
        and (state.step == left.step or (state.finished_at >= left.at and state.step not in before))
        and not kind_of(old.graph.by_id[state.step].kind).only_asks_engine
    }


def _first_of(graph: Graph, step_ids: set[str]) -> list[str]:
    """Those that follow none of the others."""
    later = graph.with_downstream(step.id for step_id in step_ids for step in graph.dependents[step_id])
    return [step.id for step in graph.steps if step.id in step_ids and step.id not in later]


class Scratch:
    def __init__(self, root: Path) -> None:
        root.mkdir(mode=0o700, exist_ok=True)
        self._root = str(root)
        self._place = _place(root)
        self._remover = ThreadPoolExecutor(1, thread_name_prefix="onbeat-scratch")
        self._made: dict[str, str] = {}  # each folder's name, with the run that it was made ready for

    def run_dir(self, run: Run, vault: Vault) -> str:
        path = f"{self._root}/{_name(run)}"
        if self._make(run, ""):
            for name, text in run_files(run, vault).items():
                with open(f"{path}/{name}", "wb", buffering=0) as file:
                    file.write(text.encode())
        return path

    def workspace(self, run: Run) -> str:
        """The working folder of a body that has none of its own."""
        self._make(run, _WORKSPACE)
        return f"{self._root}/{_name(run)}{_WORKSPACE}"

    def require_inherited_files(self, run: Run, step: Step) -> None:
        """A retry may be claimed by a machine that lacks them. A step that is meant for other machines needs none."""
        left = run.context.left_files
        if not left or not run.context.scratch or _exists(self._root, run):
            return
        if left.place == self._place or lane_of(run, step) == lane_of(run, run.graph.by_id[left.step]):
            raise Conflict(
                f"step {left.step} left files in its scratch folder under {left.place}, "
                f"and this worker does not have them; retry with --from {left.step}, or start a new run"
            )

    def place_of_files(self, run: Run, has_only_applied_files: bool) -> str | None:
        """Where this is, if steps have put files in the run's folders here, which a retry would need."""
        if not self._made or not is_watched_for_files(run):
            return None
        for name in self._made_for(run):
            if has_only_applied_files and name.endswith(_WORKSPACE):
                continue
            with suppress(OSError):
                if set(os.listdir(f"{self._root}/{name}")).difference(() if name.endswith(_WORKSPACE) else _FILES):
                    return self._place
        return None

    def _make(self, run: Run, suffix: str) -> bool:
        name = _name(run) + suffix
        path = f"{self._root}/{name}"
        if self._made.get(name) == run.id and os.path.isdir(path):
            return False
        os.makedirs(path, exist_ok=True)
        self._made[name] = run.id
        return True

    def _made_for(self, run: Run) -> list[str]:
        return [name for suffix in _SUFFIXES if self._made.get(name := _name(run) + suffix) == run.id]

    def holders(self) -> set[str]:
        return set(self._made.values())

    def release(self, ended: Iterable[Run]) -> None:
        doomed = []
        for run in ended if self._made else ():
            for name in self._made_for(run):
                del self._made[name]
                if not _is_kept_for_retry(run):
                    doomed.append(name)
        self._remove(doomed)

    async def sweep(self, database: Database) -> None:
        """Remove what runs that ended in another process, or long ago, have left."""
        os.makedirs(self._root, 0o700, exist_ok=True)
        if owners := {name: name.removesuffix(_WORKSPACE) for name in os.listdir(self._root)}:
            kept = await database.read(lambda tx: _still_needed(tx, set(owners.values())))
            doomed = [name for name, first_run in owners.items() if first_run not in kept]
            for name in doomed:
                self._made.pop(name, None)
            self._remove(doomed)

    def _remove(self, names: list[str]) -> None:
        def remove() -> None:
            for name in names:
                _remove_folder(f"{self._root}/{name}")

        if names:
            self._remover.submit(remove)


def _remove_folder(path: str) -> None:
    """Most runs add nothing to their folder, and removing that by name takes a quarter of the system calls."""
    try:
        for name in _FILES:
            os.unlink(f"{path}/{name}")
        with suppress(FileNotFoundError):
            os.rmdir(f"{path}/work")
        os.rmdir(path)
    except OSError:
        shutil.rmtree(path, ignore_errors=True)


def _name(run: Run) -> str:
    return run.context.scratch or run.id


def _place(root: Path) -> str:
    return f"{socket.gethostname()}:{root}"


def _exists(root: str | Path, run: Run) -> bool:
    return any(os.path.isdir(f"{root}/{_name(run)}{suffix}") for suffix in _SUFFIXES)


def is_watched_for_files(run: Run) -> bool:
    return not run.context.left_files and _outlives_failure(run)


def _is_kept_for_retry(run: Run) -> bool:
    return run.status in _RETRIED and _outlives_failure(run)


def _outlives_failure(run: Run) -> bool:
    """Whether a retry might skip a part of it."""
    steps = run.graph.steps
    return len(steps) > 1 or any(step.for_each is not None for step in steps)


def _still_needed(tx: Tx, names: set[str]) -> set[str]:
    """The names of the folders whose holder is live, or is a recent failure."""
    kept: set[str] = set()
    failures: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
    run_ids = list(names)
    while run_ids:
        found: list[Run] = list(tx.rows(RUNS_BY_ID, ids=run_ids))
        run_ids = []
        for run in found:
            if run.context.scratch_handed_to:
                run_ids.append(run.context.scratch_handed_to)
            elif run.finished_at is None:
                kept.add(_name(run))
            elif run.status in _RETRIED and run.finished_at > tx.now - _KEPT_FOR_RETRY_MS:
                failures[run.graph_id].append((run.serial, _name(run)))
    return kept.union(name for each in failures.values() for _, name in nlargest(_FAILURES_KEPT, each))
