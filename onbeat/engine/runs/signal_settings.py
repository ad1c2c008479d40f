"""What `@app.signal` sets beside a name, read by the rules for the same keys in a file."""

from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from onbeat.api.records import Priority
from onbeat.api.requests import SignalDeclaration
from onbeat.core.errors import Invalid, InvalidFile
from onbeat.core.places import Place
from onbeat.engine.runs.signals import CAPABILITY_PREFIX, known_signals
from onbeat.expressions.usage import AT_ADMISSION, WITHOUT_ITEM, Usage
from onbeat.storage.memory import cached
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Concurrency, Graph, Retries, Throttle
from onbeat.workflows.loading import fields
from onbeat.workflows.stored_graphs import load_graph, store_graph

_KEYS = ("retries", "env", "concurrency", "throttle", "priority")
_IN_ENV = tuple(name for name in WITHOUT_ITEM if name != "steps")  # a signal cannot know what it will follow


class SignalSettings(Struct, frozen=True):
    retries: Retries | None = None
    env: dict[str, str] = {}
    concurrency: Concurrency | None = None
    throttle: Throttle | None = None
    priority: Priority | None = None


def read_signal_settings(declaration: SignalDeclaration) -> SignalSettings:
    name = declaration["name"]
    given = {key: Place.of(value, name) for key in _KEYS if (value := declaration.get(key)) is not None}
    try:
        for key in given.keys() & {"env", "concurrency", "throttle"}:
            Usage().scan(given[key], _IN_ENV if key == "env" else AT_ADMISSION)
        env = fields.environment(given["env"]) if "env" in given else {}
        group = fields.concurrency(given["concurrency"]) if "concurrency" in given else None
        throttle = fields.throttle(given["throttle"]) if "throttle" in given else None
        own = CAPABILITY_PREFIX + name  # shared by all its runs, whichever schedule starts them
        return SignalSettings(
            fields.retries(given["retries"]) if "retries" in given else None,
            {variable: fields.typed(place, variable) for variable, place in env.items()},
            group and replace(group, group=group.group or own),
            throttle and replace(throttle, key=throttle.key or own),
            cast(Priority, fields.priority(given["priority"])) if "priority" in given else None,
        )
    except InvalidFile as error:
        raise Invalid(f"the signal {name}: {error.cause}") from None


@cached
def settings_of_signal(tx: Tx, name: str) -> SignalSettings:
    return read_signal_settings(known_signals(tx)[name].declaration)


@cached
def graph_with_settings(tx: Tx, graph_id: str, name: str) -> str:
    """A body's graph, with what its signal sets today. So a schedule follows each apply, however it was made."""
    graph, settings = load_graph(tx, graph_id), settings_of_signal(tx, name)
    gated = replace(graph, concurrency=settings.concurrency, throttle=settings.throttle, priority=settings.priority)
    whole = _with_env(gated, settings.env) if settings.env else gated
    return graph_id if whole == graph else store_graph(tx, whole)


def _with_env(graph: Graph, env: dict[str, str]) -> Graph:
    (step,), usage = graph.steps, Usage()
    is_templated = usage.scan(Place.of(env, "env"), _IN_ENV)
    step = replace(
        step,
        env=env | step.env,
        templated=step.templated or is_templated,
        uses_files=step.uses_files or bool(usage.run_dir),
    )
    return replace(graph, steps=(step,), uses=tuple(sorted({*graph.uses, *usage.variables})))
