"""Where plugins join the engine. Every hook runs inside the transaction that called for it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Select

from onbeat.engine.runs.state import Run, StepState
from onbeat.storage.transaction import Tx

NameAndZone = tuple[str | None, str | None]


@dataclass
class Hooks:
    # Runs that admission has just let in, before any of their steps is looked at.
    on_admitted: list[Callable[[Tx, list[Run]], None]] = field(default_factory=list)
    on_timeout_begun: list[Callable[[Tx, list[Run]], None]] = field(default_factory=list)
    # Just before the commit: the steps left for workers to claim, by lane, and the workers with steps to stop.
    on_work: list[Callable[[Tx, Mapping[str, int], set[str]], None]] = field(default_factory=list)
    on_ended: list[Callable[[Tx, list[Run]], None]] = field(default_factory=list)
    # Steps that have begun to wait for approval.
    on_asked: list[Callable[[Tx, list[tuple[Run, StepState]]], None]] = field(default_factory=list)
    # The `schedule` of an event, for each of the `schedule_id` labels given.
    describe_schedules: list[Callable[[Tx, set[str]], dict[str, dict[str, Any]]]] = field(default_factory=list)
    # Their names, even of those that were deleted.
    name_schedules: list[Callable[[Tx, set[str]], dict[str, NameAndZone]]] = field(default_factory=list)
    # A query for the runs that carry a tag but are not in the tag index, newest first, below a run id.
    unindexed_runs: list[Callable[[str, str | None], Select[Any] | None]] = field(default_factory=list)
    # Of these old runs, the ids that retention must keep.
    runs_to_keep: list[Callable[[Tx, Sequence[Any]], set[str]]] = field(default_factory=list)
