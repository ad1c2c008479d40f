"""Reads one step."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from onbeat.core.faults import on_its_own, report
from onbeat.core.limits import MAX_STEPS
from onbeat.core.places import Place, exact_value
from onbeat.expressions.expression import VARIABLES
from onbeat.expressions.rendering import check_condition
from onbeat.expressions.syntax import parse, sole_expression
from onbeat.expressions.usage import WITHOUT_ITEM, Usage
from onbeat.workflows.graph import Step
from onbeat.workflows.kinds.base import Kind
from onbeat.workflows.loading import fields
from onbeat.workflows.loading.actions import SHORT_FORMS, actions_in, read_action, read_config
from onbeat.workflows.loading.files import on_no_worker, read_artifacts, with_file_needs
from onbeat.workflows.loading.keys import MAX_ID, STEP_SETTINGS
from onbeat.workflows.loading.poll import read_poll

STEP_KEYS = (*SHORT_FORMS, *STEP_SETTINGS)
_NEVER_EMPTY = ("if", "for_each", "poll")  # without a value they are a mistake, where others count as left out
_UNREADABLE = Kind("", {})  # for a faulty action, while the rest of its file is checked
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
    config_place: Place


def read_id(text: str, place: Place) -> str:
    if len(text) > MAX_ID or not re.fullmatch(r"\w[\w.-]*", text):
        cause = f"{text[:MAX_ID]!r} is not a valid step id: use up to {MAX_ID} letters, digits, '_', '.' and '-'"
        report(place.error(cause))
    return text


def read_step(
    step_id: str, place: Place, follows: tuple[str, ...], top: dict[str, Place], kinds: Mapping[str, Kind]
) -> ReadStep:
    """`follows` is what the step needs unless it says otherwise; `top` has the file's own settings."""
    usage = Usage()
    kind, config_place = _UNREADABLE, place
    written: dict[str, Place] = {}
    more: dict[str, Any] = {"needs": follows, "templated": False}
    with on_its_own:
        written = fields.settings(place, "a step", "run: echo hello", STEP_KEYS, KEY_HINTS)
        # An unknown key, which has been reported, is probably the missing action.
        if len(written) == len(place.content) or actions_in(written):
            named, config_place = read_action(place, written, kinds)
            more["config"], more["templated"] = read_config(named, config_place, usage, _variables(written))
            kind = named
    found = fields.given(written)
    for key in found.keys() & kind.refused_settings.keys():
        report(found[key].error(f"{kind.name} cannot have {key}: {kind.refused_settings[key]}"))
    allowed = _variables(written)

    env = fields.environment(Place.of(kind.env, place.file)) if kind.env else {}
    for level in (top, found):
        if "env" in level:
            with on_its_own:
                env |= fields.environment(level["env"])
    if env:
        more["env"] = {name: member.content for name, member in env.items()}
        with on_its_own:
            more["templated"] |= usage.scan(Place(place.file, place.line, env), allowed)
    if cwd := found.get("cwd") or top.get("cwd"):
        with on_its_own:
            more["cwd"] = fields.typed(cwd, "cwd") or None
            more["templated"] |= usage.scan(cwd, allowed)
    if python := found.get("python") or top.get("python"):
        with on_its_own:
            more["python"] = fields.fixed(python, "python")
    more["requires"] = kind.requires
    # The order decides that of `reads`, and so the id of the stored graph.
    for key in STEP_SETTINGS:
        if key in found or (key in written and key in _NEVER_EMPTY):
            with on_its_own:
                _read_setting(key, written, kind, usage, more)
    step = Step(step_id, kind.name, reads=None if usage.any_step else tuple(usage.steps), **more)
    return ReadStep(with_file_needs(step, kind, usage), place, usage, config_place)


def _variables(written: dict[str, Place]) -> tuple[str, ...]:
    return VARIABLES if "for_each" in written else WITHOUT_ITEM


def _read_setting(key: str, written: dict[str, Place], kind: Kind, usage: Usage, more: dict[str, Any]) -> None:
    """Adds to `more`, the fields of the `Step`."""
    place = written[key]
    if key == "if":
        condition = parse(place.check(check_condition, fields.typed(place, key)))
        with on_no_worker(usage):
            usage.note(condition, place, WITHOUT_ITEM)
        more.update(condition=condition.source, cleanup=bool(condition.functions & {"failure", "always"}))
    elif key == "for_each":
        more[key] = []  # if it is faulty, its output is still a list
        with on_no_worker(usage):
            more[key] = _for_each(place, usage)
    elif key == "artifacts":
        more[key], has_expression = read_artifacts(place, kind, usage, _variables(written))
        more["templated"] |= has_expression
    elif key == "max_parallel":
        if "for_each" not in written:
            raise place.error("max_parallel limits the items of for_each, and this step has none")
        more[key] = fields.whole_number(place, key)
    elif key == "name":
        more[key] = fields.typed(place, key)
    elif key == "timeout":
        more["timeout_ms"] = fields.duration(place, key)
    elif key == "retries":
        more[key] = fields.retries(place)
    elif key == "poll":
        more[key] = read_poll(place, kind, usage, _variables(written))
    elif key == "continue_on_error":
        more[key] = fields.boolean(place, key)
    elif key == "requires":
        more[key] = fields.capability(place)
        if kind.requires not in (None, more[key]):
            raise place.error(f"{kind.name} runs only on workers that loaded it; remove requires")
    elif key == "needs":
        more[key] = tuple(dict.fromkeys(fields.typed(member, "a step id in needs") for member in fields.members(place)))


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
