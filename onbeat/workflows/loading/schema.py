"""The JSON Schema of a workflow's keys, for editors. It takes every file that the loader does."""

from collections.abc import Mapping
from typing import Any

from onbeat.workflows.kinds.base import BuiltinKind, Kind
from onbeat.workflows.loading.actions import SHORT_FORMS
from onbeat.workflows.loading.keys import EXPRESSION, STEP_SETTINGS, TEXT, Rule, closed_map, types_of, with_types

_MAPS_OF_RULES = ("properties", "patternProperties", "$defs", "definitions")
_LISTS_OF_RULES = ("anyOf", "allOf", "oneOf", "prefixItems")
_SINGLE_RULES = ("items", "additionalProperties")
# An expression's value may decide the first four, and the rest hold only for a schema on its own.
_LEFT_OUT = ("if", "then", "else", "not", "$id", "$schema")


def step_definitions(kinds: Mapping[str, Kind]) -> dict[str, Rule]:
    """That of a step, and that of each kind's config."""
    step = closed_map({**{key: {} for key in SHORT_FORMS}, **STEP_SETTINGS})
    step["properties"] |= {key: short_form(kind) for key, kind in SHORT_FORMS.items()} | {"uses": kind_name(kinds)}
    step["oneOf"] = [{"required": [action]} for action in (*SHORT_FORMS, "uses")]
    step["allOf"] = [
        {"if": {"required": ["with"]}, "then": {"required": ["uses"]}},
        {"if": given("max_parallel"), "then": {"required": ["for_each"]}},
        *config_rules(kinds, "uses", "with"),
        *(_refusals(kind) for kind in SHORT_FORMS.values() if kind.refused_settings or kind.only_asks_engine),
    ]
    return {"step": step, **{f"config.{name}": _config(kind) for name, kind in kinds.items()}}


def given(key: str) -> Rule:
    return {"required": [key], "properties": {key: {"not": {"type": "null"}}}}


def kind_name(kinds: Mapping[str, Kind]) -> Rule:
    """Any other name may be a signal's."""
    return {**STEP_SETTINGS["uses"], "anyOf": [{"enum": list(kinds)}, {"type": "string"}]}


def config_rules(kinds: Mapping[str, Kind], kind_key: str, config_key: str) -> list[Rule]:
    rules = []
    for name, kind in kinds.items():
        config: Rule = {"properties": {config_key: {"$ref": _pointer(kind)}}}
        if kind.schema.get("required") and not kind.requires:
            config["allOf"] = [given(config_key)]
        rules.append({"if": {"required": [kind_key], "properties": {kind_key: {"const": name}}}, "then": config})
    return rules


def short_form(kind: BuiltinKind) -> Rule:
    keys = ", ".join(kind.schema["properties"])
    lone_value = {"$ref": f"{_pointer(kind)}/properties/{kind.main_key}"}
    return {
        "description": f"The kind {kind.name}: its {kind.main_key}, or a map of {keys}.",
        "not": {"type": "null"},
        "if": {"type": "object"},
        "then": {"$ref": _pointer(kind)},
        "else": lone_value,
    }


def _refusals(kind: BuiltinKind) -> Rule:
    refused = [*kind.refused_settings, *(("poll", "artifacts") if kind.only_asks_engine else ())]
    named = {"required": ["uses"], "properties": {"uses": {"const": kind.name}}}
    return {
        "if": {"anyOf": [{"required": [kind.short_form]}, named]},
        "then": {"properties": {key: {"type": "null"} for key in refused}},
    }


def _pointer(kind: Kind) -> str:
    return f"#/definitions/config.{kind.name}"


def _config(kind: Kind) -> Rule:
    config: Rule = _as_written(kind.schema, _pointer(kind))
    if kind.requires:  # the run's input may give the rest
        config.pop("required", None)
    if isinstance(kind, BuiltinKind):
        for rule in config["properties"].values():
            if "anyOf" in rule:
                rule["anyOf"].append({"type": "null"})
    return with_types(config, "null")


def _as_written(rule: Any, home: str) -> Any:
    """A rule about a config as its node gets it, turned into one about the config in a file."""
    if not isinstance(rule, dict):
        return rule
    written: Rule = {}
    for word, value in rule.items():
        if word in _MAPS_OF_RULES:
            written[word] = {key: _or_expression(member, home) for key, member in value.items()}
        elif word in _LISTS_OF_RULES:
            # An expression fits each of several choices.
            written["anyOf" if word == "oneOf" else word] = [_or_expression(member, home) for member in value]
        elif word in _SINGLE_RULES:
            written[word] = _or_expression(value, home)
        elif word == "$ref":
            written[word] = home + value[1:] if value.startswith("#") else value
        elif word not in _LEFT_OUT:
            written[word] = value
    return with_types(written, *TEXT["type"]) if "string" in types_of(written) else written


def _or_expression(rule: Any, home: str) -> Any:
    if not isinstance(rule, dict) or not rule:
        return rule
    written = _as_written(rule, home)
    notes = {word: written[word] for word in ("description", "default") if word in written}
    return {**notes, "anyOf": [written, EXPRESSION]}
