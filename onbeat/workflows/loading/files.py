"""Reads `artifacts`, and works out which steps have to do with files. The others pay nothing for that."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from onbeat.core.faults import report
from onbeat.core.places import Place, typed
from onbeat.expressions.usage import Usage
from onbeat.workflows.graph import Step
from onbeat.workflows.kinds.base import Kind
from onbeat.workflows.loading import fields


def read_artifacts(place: Place, kind: Kind, usage: Usage, allowed: Collection[str]) -> tuple[tuple[str, ...], bool]:
    """The paths, and whether any holds an expression."""
    if kind.only_asks_engine:
        raise place.error(f"a {kind.name} step makes no files; put artifacts on the step that does")
    if isinstance(place.content, dict):
        raise place.error("artifacts is a list of paths, such as artifacts: [report.csv, out/*.png]")
    paths = []
    for member in fields.members(place):
        if not (path := typed(member, "a path in artifacts")).strip():
            raise member.error("a path in artifacts is empty")
        paths.append(path)
    return tuple(paths), usage.scan(place, allowed)


def with_file_needs(step: Step, kind: Kind, usage: Usage) -> Step:
    given = (key for key in kind.path_keys if step.config.get(key) is not None)
    paths = {key: "array" in kind.schema["properties"][key].get("type", ()) for key in given}
    return replace(step, uses_files=True, paths=paths) if step.artifacts or paths or usage.run_dir else step


def with_artifact_needs(step: Step, usage: Usage, saving: set[str]) -> Step:
    """`saving` has the steps of its graph that save artifacts."""
    return replace(step, uses_files=True, reads_artifacts=True) if reads_artifacts(usage, saving) else step


def reads_artifacts(usage: Usage, saving: set[str]) -> bool:
    for step_id, (place, line) in usage.artifacts.items():
        if step_id not in saving:
            report(place.error(f"step {step_id!r} saves no artifacts; list its files under artifacts", text_line=line))
    return bool(usage.artifacts or (saving and usage.any_artifacts) or saving & usage.whole_steps)


@contextmanager
def on_no_worker(usage: Usage) -> Iterator[None]:
    """Around the reading of expressions that the engine works out itself."""
    before = usage.run_dir, usage.named_run_dir
    usage.named_run_dir = None
    yield
    if usage.named_run_dir:
        raise usage.named_run_dir.error(
            "run.dir is a folder on a worker, so only a step's action, env, cwd and artifacts know it"
        )
    usage.run_dir, usage.named_run_dir = before
