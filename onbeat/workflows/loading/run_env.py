"""The `env` that a request gives to a whole workflow."""

from msgspec.structs import replace

from onbeat.core.errors import Invalid
from onbeat.core.places import Place
from onbeat.core.values import checked_json
from onbeat.expressions.usage import WITHOUT_ITEM, Usage
from onbeat.workflows.graph import Graph
from onbeat.workflows.loading import fields

_MOST_VARIABLES = 256  # each is copied into every step
_VARIABLES = tuple(name for name in WITHOUT_ITEM if name != "steps")  # no step is upstream of them all


def check_env(env: dict[str, str]) -> Usage:
    if len(env) > _MOST_VARIABLES:
        raise Invalid(f"env has {len(env):,} variables; the limit for a workflow is {_MOST_VARIABLES}", field="env")
    checked_json(env, "env")
    place, usage = Place.of(env, "env", "env"), Usage()
    with fields.of_request():
        fields.environment(place)
        usage.scan(place, _VARIABLES)
    return usage


def with_env(graph: Graph, env: dict[str, str]) -> Graph:
    """Each step gets it, over the variables that the file sets."""
    if not env:
        return graph
    usage = check_env(env)
    steps = (
        replace(
            step,
            env=step.env | env,
            templated=step.templated or bool(usage.expressions),
            uses_files=step.uses_files or usage.run_dir,
        )
        for step in graph.steps
    )
    return replace(graph, steps=tuple(steps), uses=tuple(dict.fromkeys([*graph.uses, *sorted(usage.variables)])))
