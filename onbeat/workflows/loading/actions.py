"""Reads what a step does: its kind and its config."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from onbeat.core.names import did_you_mean
from onbeat.core.places import Place
from onbeat.core.schemas import describe, faults
from onbeat.expressions.syntax import has_expression, sole_expression
from onbeat.expressions.usage import Usage
from onbeat.workflows.kinds.base import BuiltinKind, Kind
from onbeat.workflows.kinds.registry import BUILTIN_KINDS
from onbeat.workflows.loading import fields

if TYPE_CHECKING:
    from jsonschema import ValidationError

SHORT_FORMS = {kind.short_form: kind for kind in BUILTIN_KINDS.values()}
_STEP_SETTINGS = dict.fromkeys(["timeout", "retries", "env", "cwd"], " It belongs to the step, one level up.")
# Rules that an expression inside the value cannot change the outcome of.
_STRUCTURAL = {"type", "required", "additionalProperties", "minItems", "maxItems", "dependentRequired"}


def find_kind(place: Place, kinds: Mapping[str, Kind]) -> Kind:
    name = fields.fixed(place, "the kind")
    if name in kinds:
        return kinds[name]
    hint = did_you_mean(name, kinds) or f" Known kinds: {', '.join(sorted(kinds)[:20])}."
    raise place.error(f"unknown node kind {name[:60]!r}.{hint}")


def actions_in(step: dict[str, Place]) -> list[str]:
    return [key for key in step if key in SHORT_FORMS or key == "uses"]


def read_action(step: Place, found: dict[str, Place], kinds: Mapping[str, Kind]) -> tuple[Kind, Place]:
    """The kind, and the place of its config as a map."""
    actions = actions_in(found)
    if not actions:
        raise step.error(f"this step does nothing; add one of {', '.join(SHORT_FORMS)} or uses")
    action, place = actions[0], found[actions[0]]
    if len(actions) > 1:
        raise found[actions[1]].error(f"a step has one action, not both {action} and {actions[1]}; make two steps")
    if action == "uses":
        config = found.get("with")
        if config is None or config.is_null:
            config = Place(place.file, place.line, {})
        return find_kind(place, kinds), config
    kind = SHORT_FORMS[action]
    if "with" in found:
        hint = f"write `uses: {kind.name}` and move {kind.main_key} under with"
        raise found["with"].error(f"with goes with uses, not with {action}; {hint}")
    if not kind.is_written(kind.main_key, place):
        raise place.error(f"{action} is empty; give it a value, in quotes if it starts with '#'")
    if not isinstance(place.content, dict):
        place = Place(place.file, place.key_line, {kind.main_key: place})
    return kind, place


def read_config(kind: Kind, place: Place, usage: Usage, allowed: Collection[str] | None) -> tuple[dict[str, Any], bool]:
    """The config, and whether it holds expressions. With `allowed` None, nothing is an expression."""
    config = {key: kind.read_value(key, member) for key, member in _config_places(kind, place).items()}
    templated = False
    if allowed is not None:
        kind.check_code(config, place)
        templated = usage.scan(place, allowed)
    if not _plainly_fits(kind, config):
        _check_schema(kind, config, place, templated)
    kind.check(config, place, templated)
    for key in config.keys() & kind.schema_keys:
        from onbeat.workflows.loading.input_schema import read_input_schema

        read_input_schema(place.at(key))
    kind.note_usage(config, place, usage)
    return config, templated


def _config_places(kind: Kind, place: Place) -> dict[str, Place]:
    what = f"the config of {kind.name}"
    if not isinstance(kind, BuiltinKind):
        return fields.entries(place, what, "with: {key: value}")
    hints = {**_STEP_SETTINGS, **kind.config_hints}
    found = fields.settings(place, what, f"{{{kind.main_key}: …}}", kind.schema["properties"], hints)
    return {key: member for key, member in found.items() if kind.is_written(key, member)}


def _plainly_fits(kind: Kind, config: dict[str, Any]) -> bool:
    """The usual short forms, which need not wait for jsonschema."""
    if len(config) != 1:
        return False
    [(key, value)] = config.items()
    return isinstance(value, str) and value != "" and isinstance(kind, BuiltinKind) and key == kind.main_key


def _check_schema(kind: Kind, config: dict[str, Any], place: Place, templated: bool) -> None:
    found = [
        fault
        for fault in place.check(faults, kind.schema, config)
        if not (kind.requires and fault.validator == "required" and not fault.absolute_path)
        and not (templated and _depends_on_expression(fault))
    ]
    if found:
        path, cause = describe(found, kind.name)
        hint = kind.fault_hints.get(str(path[0]), "") if len(path) == 1 else ""
        raise place.at(*path).error(f"bad config: {cause}{hint}")


def _depends_on_expression(fault: "ValidationError") -> bool:
    value = fault.instance
    if {"then", "else"}.intersection(map(str, fault.absolute_schema_path)):
        return True
    if not has_expression(value):
        return False
    return fault.validator not in _STRUCTURAL or (isinstance(value, str) and sole_expression(value) is not None)
