"""A run and its steps, in memory. The leading fields of each are its table's columns, in order."""

from typing import Any, Literal

from msgspec import Struct

from onbeat.api.records import RunStatus, StepStatus
from onbeat.workflows.graph import Graph

WHOLE = -1  # the `item` of a step that is not one item of a for_each
ON_DISK = ""  # stands for an output too large to keep in memory
DEFAULT_CAPABILITY = "polyglot"

# Where a run stands at admission. A run without a group is simply holding.
HOLDING, LEAVING, REPLACING, WAITING, THROTTLED = range(5)


def serves(capabilities: set[str], lane: str) -> bool:
    """A lane names every capability that its steps need, with spaces between."""
    return capabilities.issuperset(lane.split())


class Stop(Struct, frozen=True):
    status: Literal["cancelled", "failed"]
    reason: str
    cleanup_too: bool = False  # clean-up steps are stopped as well, and no more begin


class Context(Struct, frozen=True, omit_defaults=True):
    variables: dict[str, str] = {}  # `schedule` and `event`, as stored JSON
    requires: str | None = None
    quiet: bool = False  # raises no events
    ticket: str | None = None  # for whoever submitted the run; the engine never reads it
    lineage: tuple[str, ...] = ()  # the runs above it, outermost first
    parent_step: tuple[str, int] | None = None
    stop: Stop | None = None
    retry_of: str | None = None


NO_CONTEXT = Context()


class StepState(Struct, eq=False, gc=False):
    run_id: str
    step: str
    item: int = WHOLE
    status: StepStatus = "queued"
    attempts: int = 0
    lane: str | None = None
    owner: str | None = None
    stopping: bool = False
    tainted: bool = False
    wake_at: int | None = None
    child_id: str | None = None
    started_at: int | None = None
    finished_at: int | None = None
    error: str | None = None
    output: str | None = None

    @property
    def awaited_child(self) -> str | None:
        """`child_id` outlasts the wait, so that the record can name the child."""
        return self.child_id if self.status == "running" else None


class Fanout(Struct, eq=False):
    """The items of one for_each step. They get their rows as they are launched."""

    states: dict[int, StepState] = {}
    values: list[Any] | None = None  # read from the step's row when first needed
    reads: dict[str, Any] | None = None  # the variable `steps`, which is the same for every item
    next_item: int = 0
    active: int = 0


class Run(Struct, eq=False):
    id: str
    serial: int
    graph_id: str
    title: str
    workflow: str | None
    version: int | None
    origin: str
    tags: str
    input: str
    schedule_id: str | None
    scheduled_at: int | None
    parent_id: str | None
    target: str | None
    group_name: str | None
    group_limit: int | None
    created_at: int
    status: RunStatus
    place: int
    context: Context
    output: str | None
    error: str | None
    wake_at: int | None
    started_at: int | None
    finished_at: int | None

    graph: Graph
    unfinished: int  # of the graph's steps, begun or not
    steps: dict[str, StepState] = {}
    fanouts: dict[str, Fanout] | None = None
    unmet: dict[str, set[str]] | None = None  # for steps with several needs, those still to end
    values: dict[str, Any] | None = None  # the variables that all its steps share

    def state(self, step: str, item: int) -> StepState | None:
        if item == WHOLE:
            return self.steps.get(step)
        return self.fanout(step).states.get(item)

    def fanout(self, step: str) -> Fanout:
        if self.fanouts is None:
            self.fanouts = {}
        if step not in self.fanouts:
            self.fanouts[step] = Fanout()
        return self.fanouts[step]

    def add(self, state: StepState) -> None:
        if state.item == WHOLE:
            self.steps[state.step] = state
            self.unfinished -= state.finished_at is not None
        else:
            fanout = self.fanout(state.step)
            fanout.states[state.item] = state
            fanout.active += state.finished_at is None

    def unfinished_states(self) -> list[StepState]:
        """Items come before the step they belong to."""
        items = [state for fanout in (self.fanouts or {}).values() for state in fanout.states.values()]
        return [state for state in (*items, *self.steps.values()) if state.finished_at is None]
