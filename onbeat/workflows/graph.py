"""The graph of steps that every body compiles to. Its JSON is what the store keeps."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from onbeat.api.records import Priority

Form = Literal["script", "pipeline", "graph", "node"]
GroupPolicy = Literal["queue", "skip", "cancel-running"]


class Retries(Struct, frozen=True):
    max: int
    delay_ms: int = 1_000
    backoff: float = 2.0
    max_delay_ms: int = 300_000

    def wait_after(self, attempt: int) -> int:
        grown = self.delay_ms * self.backoff ** min(attempt - 1, 64)
        return int(min(grown, max(self.max_delay_ms, self.delay_ms)))


class Poll(Struct, frozen=True):
    timeout: str  # a due time
    every_ms: int = 60_000
    until: str | None = None  # an expression, without braces


class Concurrency(Struct, frozen=True):
    group: str | None = None  # may hold expressions over `input`
    limit: int = 1
    policy: GroupPolicy = "queue"
    max_queue: int = 100


class Throttle(Struct, frozen=True):
    limit: int
    period_ms: int
    key: str | None = None  # may hold expressions over `input`


class Files(Struct, frozen=True):
    """Those that were applied with a graph. Each run works in a copy of them."""

    archive: str
    folder: str  # the graph's own, inside the archive


class Step(Struct, frozen=True, omit_defaults=True):
    """The file's `env`, `cwd` and `python` are already merged into each step."""

    id: str
    kind: str
    config: dict[str, Any] = {}
    needs: tuple[str, ...] = ()
    name: str | None = None
    condition: str | None = None  # the expression of `if`, without braces
    env: dict[str, str] = {}
    cwd: str | None = None
    python: str | None = None
    timeout_ms: int | None = None
    retries: Retries | None = None
    poll: Poll | None = None
    continue_on_error: bool = False
    for_each: str | list[Any] | None = None
    max_parallel: int | None = None
    requires: str | None = None
    artifacts: tuple[str, ...] = ()  # paths or globs
    # What compiling found out, so that running does no needless work:
    cleanup: bool = False  # the condition calls failure() or always()
    templated: bool = False  # config, env or cwd holds an expression
    reads: tuple[str, ...] | None = ()  # the steps it looks at; None if that may be any upstream step
    uses_files: bool = False  # it saves or reads artifacts, has a path in its config, or reads `run.dir`
    reads_artifacts: bool = False
    paths: dict[str, bool] = {}  # the keys of its config that name files, and whether each takes a list


class Graph(Struct, frozen=True, omit_defaults=True, dict=True):
    form: Form
    steps: tuple[Step, ...]  # in the order written
    source: str | None = None  # the file's text
    filename: str | None = None
    folder: str | None = None
    name: str | None = None
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    timeout_ms: int | None = None
    requires: str | None = None
    priority: Priority | None = None
    concurrency: Concurrency | None = None
    throttle: Throttle | None = None
    output: Any = None  # a value with expressions; None for the last step's output
    extensions: dict[str, Any] = {}  # top-level keys that plugins registered
    # The variables that expressions, Python source or a shell's environment may use.
    uses: tuple[str, ...] = ()
    output_reads_artifacts: bool = False
    files: Files | None = None  # instead of `folder`

    @cached_property
    def by_id(self) -> dict[str, Step]:
        return {step.id: step for step in self.steps}

    @cached_property
    def roots(self) -> list[Step]:
        return [step for step in self.steps if not step.needs]

    @cached_property
    def dependents(self) -> dict[str, list[Step]]:
        found: dict[str, list[Step]] = {step.id: [] for step in self.steps}
        for step in self.steps:
            for need in step.needs:
                found[need].append(step)
        return found

    @cached_property
    def needs(self) -> dict[str, tuple[str, ...]]:
        return {step.id: step.needs for step in self.steps}

    def upstream(self, step: Step) -> set[str]:
        return with_upstream(step.needs, self.needs)

    def with_downstream(self, step_ids: Iterable[str]) -> set[str]:
        """These steps, and all that follow them."""
        followers = {step_id: [step.id for step in steps] for step_id, steps in self.dependents.items()}
        return with_upstream(step_ids, followers)

    def with_needs(self, added: Mapping[str, tuple[str, ...]]) -> "Graph":
        steps = (
            replace(step, needs=tuple(dict.fromkeys(step.needs + added[step.id]))) if step.id in added else step
            for step in self.steps
        )
        return replace(self, steps=tuple(steps)) if added else self


def with_upstream(step_ids: Iterable[str], needs: Mapping[str, Iterable[str]]) -> set[str]:
    """These steps, and all that they need, however indirectly."""
    found = set(step_ids)
    frontier = list(found)
    while frontier:
        for need in needs.get(frontier.pop(), ()):
            if need not in found:
                found.add(need)
                frontier.append(need)
    return found
