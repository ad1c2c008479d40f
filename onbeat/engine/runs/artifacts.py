"""The record of the files that steps have saved. An artifact exists once it has a row, and is whole by then."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import bindparam, or_, select

from onbeat.core.digests import digest
from onbeat.core.errors import TooLarge
from onbeat.engine.runs.reused_rows import rows_of_run
from onbeat.engine.runs.state import WHOLE, Run, StepState
from onbeat.engine.runs.variables import output_owners
from onbeat.storage.sql import among
from onbeat.storage.statements import Insert, Prepared, columns_of
from onbeat.storage.tables import artifacts
from onbeat.storage.transaction import Tx

SCHEME = "artifact://"
_MOST_READ = 20_000  # by one step


class Artifact(Struct, array_like=True, frozen=True):
    step: str
    item: int
    position: int
    name: str
    size: int
    sha256: str
    location: str  # in its store
    home: str | None  # the machine and the home that hold it, unless it is in the shared store
    executable: bool

    @property
    def id(self) -> str:
        return digest(self.location, size=8)

    @property
    def reference(self) -> str:
        """What stands for its path where no worker is at hand, as in `if` and `for_each`."""
        return f"{SCHEME}{self.id}/{self.name}"


_c = artifacts.c
_INSERT = Insert(artifacts)
_DELETE = Prepared(
    artifacts.delete().where(
        _c.run_id == bindparam("run"), _c.step == bindparam("step_id"), _c.item == bindparam("of_item")
    )
)


def replace_artifacts(tx: Tx, state: StepState, saved: list[Artifact]) -> None:
    if state.claims > 1:
        tx.later(_DELETE, run=state.run_id, step_id=state.step, of_item=state.item)
    tx.write_many(_INSERT, [(state.run_id, *astuple(each)) for each in saved])


def find_artifacts(
    tx: Tx, run_id: str, *filters: Any, step: str | None = None, item: int | None = None, limit: int, **parameters: Any
) -> list[Artifact]:
    query = select(*columns_of(Artifact, artifacts)).where(or_(*rows_of_run(tx, artifacts, run_id, step, item)))
    query = query.where(*filters).order_by(_c.step, _c.item, _c.position).limit(limit)
    return [Artifact(*row) for row in tx.rows(query, **parameters)]


def artifacts_in(tx: Tx, run: Run, variables: dict[str, Any]) -> list[Artifact]:
    """Those of the steps in the variable `steps`."""
    step_ids = [step_id for step_id in variables.get("steps", ()) if run.graph.by_id[step_id].artifacts]
    found = find_artifacts(tx, run.id, among(_c.step, "ids"), limit=_MOST_READ + 1, ids=step_ids) if step_ids else []
    if len(found) > _MOST_READ:
        raise TooLarge(f"the steps that this reads have more than the limit of {_MOST_READ:,} artifacts")
    return found


def with_artifacts(
    run: Run, variables: dict[str, Any], found: list[Artifact], path_of: Callable[[Artifact], str]
) -> dict[str, Any]:
    """Like its output, a for_each's artifacts are a list with an entry for each item."""
    steps = dict(variables["steps"])
    paths: dict[tuple[str, int], dict[str, str]] = {}
    for artifact in found:
        paths.setdefault((artifact.step, artifact.item), {})[artifact.name] = path_of(artifact)
    for step in (run.graph.by_id[step_id] for step_id in steps):
        if step.artifacts and step.for_each is None:
            steps[step.id] = {**steps[step.id], "artifacts": paths.get((step.id, WHOLE), {})}
        elif step.artifacts:
            items = output_owners(run, step)
            count = len(items) if isinstance(items, list) else 0
            steps[step.id] = {**steps[step.id], "artifacts": [paths.get((step.id, at), {}) for at in range(count)]}
    return {**variables, "steps": steps}


def with_references(tx: Tx, run: Run, variables: dict[str, Any]) -> dict[str, Any]:
    return with_artifacts(run, variables, artifacts_in(tx, run, variables), lambda artifact: artifact.reference)
