"""A run and its steps, in memory. The leading fields of each are the columns of its table."""

from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from onbeat.api.records import Priority, RunStatus, StepStatus
from onbeat.core.values import to_json
from onbeat.nodes.protocol import AskApproval
from onbeat.storage.changes import Tracked
from onbeat.workflows.graph import Graph, Step

WHOLE = -1  # the `item` of a step that is not one item of a for_each
# What a step that has not ended waits for: a worker's slot, its worker's result, the time of its next attempt,
# the end of its sleep, its child run, the items of its for_each, or slow work: its own `if` and `for_each`,
# or the checks of its child's input. Or for a later turn, because its run had too many steps for one.
# Or for a person's approval, or the time of a poll's next try.
WaitingFor = Literal[
    "slot", "result", "retry", "time", "child", "items", "expression", "check", "turn", "approval", "try"
]
# People see a delayed run as queued. It is stored apart, so that no count or search of live runs has to pass over it.
StoredStatus = RunStatus | Literal["delayed"]
DEFAULT_CAPABILITY = "polyglot"

# Where a run stands at admission. A run without a group is simply holding.
HOLDING, LEAVING, REPLACING, WAITING, THROTTLED, DELAYED = range(6)


def shown_status(status: StoredStatus) -> RunStatus:
    return "queued" if status == "delayed" else status


def serves(capabilities: set[str], lane: str) -> bool:
    """A lane names every capability that its steps need, with spaces between."""
    return capabilities.issuperset(lane.split())


class Stop(Struct, frozen=True):
    status: Literal["cancelled", "failed"]
    reason: str
    cleanup_too: bool = False  # clean-up steps are stopped as well, and no more begin
    is_unanswered: bool = False  # an approval timed out


class Skipping(Struct, frozen=True):
    """Unlike a stop it lets executing steps finish, so a cancel or a timeout may still follow."""

    step: str
    reason: str


class LeftFiles(Struct, frozen=True):
    step: str  # the first after which the run's scratch folders held files
    place: str  # the machine, and the folder on it
    at: int = 0  # steps that ended before this left none


class Delay(Struct, frozen=True, array_like=True):
    """What a delayed run will count for. Until its time these are not in its row, where others would find them."""

    target: str | None
    group: str | None
    throttle: str | None


class Handling(Struct, frozen=True, array_like=True):
    """What a handler's run is for, should it fail."""

    handler: str
    event_type: str
    schedule_id: str | None


class Context(Struct, frozen=True, omit_defaults=True):
    variables: dict[str, str] = {}  # `schedule` and `event`, as stored JSON
    requires: str | None = None
    priority: Priority | None = None  # instead of its graph's
    env: dict[str, str] = {}  # over that of each step
    quiet: bool = False  # it is a handler's run, or below one, and raises no events
    handling: Handling | None = None
    ticket: str | None = None  # for whoever submitted the run; the engine never reads it
    hops: int = 0  # how many runs, each started by the one before, have led to it
    lineage: tuple[str, ...] = ()  # the runs above it, outermost first
    parent_step: tuple[str, int] | None = None
    failed_below: tuple[str, str] | None = None  # the step whose child run failed it, and the first cause
    stop: Stop | None = None
    skipping: Skipping | None = None
    started_by: str | None = None  # if a request started it
    retry_of: str | None = None
    retried_by: str | None = None
    # By step, the approvals that a retry asks for again. The reused steps in between would not wait for them.
    added_needs: dict[str, tuple[str, ...]] = {}
    # By step and item, the child runs that succeeded with an approval. Such a step only asks for it if it runs again.
    approved_in: dict[str, dict[int, str]] = {}
    scratch: str | None = None  # the name of the scratch folders that it took over from an earlier run
    scratch_handed_to: str | None = None  # the retry that took its own over
    left_files: LeftFiles | None = None
    delay: Delay | None = None


NO_CONTEXT = Context()


class Attempt(Struct, frozen=True, gc=False, array_like=True):
    run_id: str
    step: str
    item: int
    number: int
    claim: int = 0  # the step's `claims` when it was claimed for this attempt


class StepState(Tracked):
    run_id: str
    step: str
    item: int = WHOLE
    waiting_for: WaitingFor | None = "slot"  # None once it has ended
    lane: str | None = None
    queue: str | None = None
    owner: str | None = None
    claims: int = 0
    attempts: int = 0
    stopping: bool = False
    tainted: bool = False
    wake_at: int | None = None
    timeout_at: int | None = None
    timed_out: bool = False
    child_id: str | None = None
    started_at: int | None = None
    error: str | None = None
    item_list: str | None = None
    question: str | None = None
    last_try: str | None = None
    ended_as: StepStatus | None = None
    finished_at: int | None = None
    output: str | None = None
    output_id: str | None = None
    reused_from: str | None = None

    @property
    def status(self) -> StepStatus:
        return self.ended_as or status_while(self.waiting_for)

    def latest_attempt(self) -> Attempt:
        return Attempt(self.run_id, self.step, self.item, self.attempts, self.claims)

    def wait_for(self, what: WaitingFor | None) -> None:
        """What belonged to the last wait goes."""
        self.waiting_for = what
        if self.owner or self.lane:
            self.owner = self.lane = None
        if self.wake_at is not None or self.timeout_at is not None or self.timed_out:
            self.wake_at, self.timeout_at, self.timed_out = None, None, False
        if self.question:
            self.question = None

    def is_held_for(self, owner: str, attempt: Attempt) -> bool:
        """The fence: only the holder of the latest claim may report."""
        return self.owner == owner and self.claims == attempt.claim


def question_of(state: StepState) -> AskApproval:
    assert state.question
    return msgspec.json.decode(state.question, type=AskApproval)


def status_while(waiting_for: WaitingFor | None) -> StepStatus:
    return "queued" if waiting_for in ("slot", "retry", "expression", "turn") else "running"


class Fanout(Struct, eq=False):
    """The items of one for_each step. They get their rows as they are launched."""

    states: dict[int, StepState] = {}
    values: list[Any] | None = None  # read from the step's row when first needed
    reads: dict[str, Any] | None = None  # the variable `steps`, which is the same for every item
    next_item: int = 0
    active: int = 0


class Derived(Struct, eq=False):
    """What is worked out about a run as it moves, and not stored."""

    ended_steps: int = 0
    has_asked: bool = False  # for approval, so it may stand still for days
    fanouts: dict[str, Fanout] = {}
    unmet: dict[str, set[str]] | None = None  # for steps with several needs, those still to end
    values: dict[str, Any] | None = None  # the variables that all its steps share


EMPTY_GRAPH = Graph("node", ())


class Run(Tracked):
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
    target: str | None
    created_at: int
    context: Context
    parent_id: str | None = None
    group_name: str | None = None
    group_limit: int | None = None
    status: StoredStatus = "queued"
    place: int = HOLDING
    output: str | None = None
    output_id: str | None = None
    error: str | None = None
    wake_at: int | None = None
    started_at: int | None = None
    finished_at: int | None = None
    narrow_key: str | None = None
    graph: Graph = EMPTY_GRAPH
    steps: dict[str, StepState] = field(default_factory=dict)
    derived: Derived = field(default_factory=Derived)

    @property
    def context_json(self) -> str | None:
        return None if self.context is NO_CONTEXT else to_json(self.context)

    @property
    def priority(self) -> Priority | None:
        return self.context.priority or self.graph.priority

    @property
    def job(self) -> str:
        return self.workflow or self.graph_id

    @property
    def counts_as_failure(self) -> bool:
        """For its schedule. A run whose approval timed out is cancelled, but nobody chose that."""
        return self.status == "failed" or bool(self.context.stop and self.context.stop.is_unanswered)

    @property
    def all_steps_ended(self) -> bool:
        return self.derived.ended_steps == len(self.graph.steps)

    @property
    def fanouts(self) -> dict[str, Fanout]:
        return self.derived.fanouts

    def passes_over(self, step: Step) -> bool:
        """Whether a `skip_run` keeps the step from beginning anything more."""
        return self.context.skipping is not None and not step.cleanup

    def has_ended(self, step_id: str) -> bool:
        return step_id in self.steps and self.steps[step_id].finished_at is not None

    def needs_are_met(self, step: Step, just_ended: str) -> bool:
        if len(step.needs) == 1:
            return True
        if self.derived.unmet is None:
            self.derived.unmet = {}
        if step.id not in self.derived.unmet:
            self.derived.unmet[step.id] = {need for need in step.needs if not self.has_ended(need)}
        self.derived.unmet[step.id].discard(just_ended)
        return not self.derived.unmet[step.id]

    def state(self, step: str, item: int) -> StepState | None:
        if item == WHOLE:
            return self.steps.get(step)
        return self.fanout(step).states.get(item)

    def fanout(self, step: str) -> Fanout:
        if step not in self.fanouts:
            self.fanouts[step] = Fanout()
        return self.fanouts[step]

    def add(self, state: StepState) -> None:
        if state.item == WHOLE:
            self.steps[state.step] = state
            self.derived.ended_steps += state.finished_at is not None
            self.derived.has_asked |= state.question is not None
        else:
            fanout = self.fanout(state.step)
            fanout.states[state.item] = state
            fanout.active += state.finished_at is None

    def unfinished_states(self) -> list[StepState]:
        """Items come before the step they belong to."""
        items = [state for fanout in self.fanouts.values() for state in fanout.states.values()]
        return [state for state in (*items, *self.steps.values()) if state.finished_at is None]
