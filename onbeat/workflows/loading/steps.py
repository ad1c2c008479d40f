"""Reads one step."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from onbeat.core.limits import MAX_STEPS
from onbeat.core.places import Place, exact_value
from onbeat.expressions.expression import VARIABLES
from onbeat.expressions.rendering import check_condition
from onbeat.expressions.syntax import parse, sole_expression
from onbeat.expressions.usage import WITHOUT_ITEM, Usage
from onbeat.workflows.graph import Step
from onbeat.workflows.kinds.base import Kind
from onbeat.workflows.loading import fields
from onbeat.workflows.loading.actions import SHORT_FORMS, read_action, read_config
from onbeat.workflows.loading.files import on_no_worker, read_artifacts, with_file_needs
from onbeat.workflows.loading.poll import read_poll

MAX_ID = 100
STEP_KEYS = (
    *SHORT_FORMS,
    *("uses", "with", "id", "name", "needs", "if", "env", "cwd", "python", "timeout", "retries", "poll"),
    *("continue_on_error", "for_each", "max_parallel", "requires", "artifacts"),
)
_OTHER_SPELLINGS = {
    "needs": "depends_on depends-on dependsOn depends dependencies after",
    "if": "when condition",
    "env": "environment variables",
    "cwd": "dir workdir working_dir working-directory working_directory",
    "for_each": "loop matrix with_items items",
    "continue_on_error": "ignore_errors allow_failure",
    "uses": "type kind action node",
    "with": "config args params",
    "name": "description",
    "artifacts": "artefacts outputs files",
}
KEY_HINTS = {
    **{other: f" Did you mean {key!r}?" for key, others in _OTHER_SPELLINGS.items() for other in others.split()},
    **{other: f" Did you mean {key!r}?" for key, kind in SHORT_FORMS.items() for other in kind.other_spellings},
    **{key: hint for kind in SHORT_FORMS.values() for key, hint in kind.step_hints.items()},
}


class ReadStep(Struct):
    step: Step
    place: Place
    usage: Usage


def read_id(text: str, place: Place) -> str:
    if len(text) > MAX_ID or not re.fullmatch(r"\w[\w.-]*", text):
        raise place.error(
            f"{text[:MAX_ID]!r} is not a valid step id: use up to {MAX_ID} letters, digits, '_', '.' and '-'"
        )
    return text


def read_step(
    step_id: str, place: Place, follows: tuple[str, ...], top: dict[str, Place], kinds: Mapping[str, Kind]
) -> ReadStep:
    """`follows` is what the step needs unless it says otherwise; `top` has the file's own settings."""
    written = fields.settings(place, "a step", "run: echo hello", STEP_KEYS, KEY_HINTS)
    found = fields.given(written)
    usage = Usage()
    allowed = VARIABLES if "for_each" in written else WITHOUT_ITEM
    kind, config_place = read_action(place, written, kinds)
    config, templated = read_config(kind, config_place, usage, allowed)
    more: dict[str, Any] = {}
    for key in found.keys() & kind.refused_settings.keys():
        raise found[key].error(f"{kind.name} cannot have {key}: {kind.refused_settings[key]}")

    env: dict[str, Place] = {}
    for level in (top, found):
        if "env" in level:
            env |= fields.environment(level["env"])
    if env:
        more["env"] = {name: member.content for name, member in env.items()}
        templated |= usage.scan(Place(place.file, place.line, env), allowed)
    if cwd := found.get("cwd") or top.get("cwd"):
        more["cwd"] = fields.typed(cwd, "cwd") or None
        templated |= usage.scan(cwd, allowed)
    if python := found.get("python") or top.get("python"):
        more["python"] = fields.fixed(python, "python")

    if "if" in written:
        condition = parse(written["if"].check(check_condition, fields.typed(written["if"], "if")))
        with on_no_worker(usage):
            usage.note(condition, written["if"], WITHOUT_ITEM)
        more.update(condition=condition.source, cleanup=bool(condition.functions & {"failure", "always"}))
    if "for_each" in written:
        with on_no_worker(usage):
            more["for_each"] = _for_each(written["for_each"], usage)
    if "artifacts" in found:
        more["artifacts"], has_expression = read_artifacts(found["artifacts"], kind, usage, allowed)
        templated |= has_expression
    if "max_parallel" in found:
        if "for_each" not in written:
            raise found["max_parallel"].error("max_parallel limits the items of for_each, and this step has none")
        more["max_parallel"] = fields.whole_number(found["max_parallel"], "max_parallel")
    if "name" in found:
        more["name"] = fields.typed(found["name"], "name")
    if "timeout" in found:
        more["timeout_ms"] = fields.duration(found["timeout"], "timeout")
    if "retries" in found:
        more["retries"] = fields.retries(found["retries"])
    if "poll" in written:
        more["poll"] = read_poll(written["poll"], kind, usage, allowed)
    if "continue_on_error" in found:
        more["continue_on_error"] = fields.boolean(found["continue_on_error"], "continue_on_error")
    requires = fields.capability(found["requires"]) if "requires" in found else kind.requires
    if kind.requires not in (None, requires):
        raise found["requires"].error(f"{kind.name} runs only on workers that loaded it; remove requires")

    needs = _needs(found["needs"]) if "needs" in found else follows
    reads = None if usage.any_step else tuple(usage.steps)
    step = Step(step_id, kind.name, config, needs, requires=requires, templated=templated, reads=reads, **more)
    return ReadStep(with_file_needs(step, kind, usage), place, usage)


def _needs(place: Place) -> tuple[str, ...]:
    members = place.content if isinstance(place.content, list) else [place]
    return tuple(dict.fromkeys(fields.typed(member, "a step id in needs") for member in members))


def _for_each(place: Place, usage: Usage) -> str | list[Any]:
    usage.scan(place, WITHOUT_ITEM)
    items = exact_value(place)
    if isinstance(items, list):
        if len(items) > MAX_STEPS:
            raise place.error(f"for_each has {len(items):,} items; the limit is {MAX_STEPS:,}")
        return items
    if not isinstance(items, str) or sole_expression(items.strip()) is None:
        raise place.error("for_each must be a list, or one expression that gives a list: ${{ input.items }}")
    return items.strip()
