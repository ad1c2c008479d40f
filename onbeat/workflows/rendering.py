"""Fills in the expressions of a step."""

from collections.abc import Mapping
from typing import Any

from onbeat.core.errors import Invalid
from onbeat.expressions.rendering import Rendering, without_nul
from onbeat.workflows.graph import Step
from onbeat.workflows.kinds.registry import kind_of


def render_step(step: Step, variables: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str], str | None]:
    """The step's config, environment and folder."""
    rendering = Rendering(variables)
    env = {name: without_nul(rendering.text(value), f"env {name}") for name, value in step.env.items()}
    cwd = None if step.cwd is None else without_nul(rendering.text(step.cwd), "cwd")
    if cwd == "":
        raise Invalid(f"cwd is empty after filling in {step.cwd}; give it a default")
    return kind_of(step.kind).render(step.config, rendering), env, cwd
