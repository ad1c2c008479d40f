"""The keys that a file may have, each with the JSON Schema of its value. The loader takes no others."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from onbeat.api.records import Priority
from onbeat.core.limits import MAX_STEPS
from onbeat.workflows.graph import GroupPolicy

Rule = dict[str, Any]

MAX_ID = 100
LARGEST_COUNT = 1_000_000_000

# The loader takes the characters typed, whatever YAML makes of them.
TEXT: Rule = {"type": ["string", "number", "boolean", "null"]}
TEXTS: Rule = {"type": [*TEXT["type"], "array"], "items": TEXT}
DURATION: Rule = {"type": "string", "pattern": r"[0-9]\s*[A-Za-z]"}
EXPRESSION: Rule = {"type": "string", "pattern": r"\$\{\{"}
STEP_ID: Rule = {**TEXT, "maxLength": MAX_ID, "pattern": r"^[^\x00-\x2f:-@\[-^`{-\x7f][^\x00-,/:-@\[-^`{-\x7f]*$"}


def count(least: int = 1, most: int = LARGEST_COUNT) -> Rule:
    return {"type": "integer", "minimum": least, "maximum": most}


def described(rule: Rule, description: str) -> Rule:
    return {"description": description, **rule}


def or_empty(rule: Rule) -> Rule:
    """A key without a value counts as left out."""
    if "enum" in rule:
        return {**rule, "enum": [*rule["enum"], None]}
    if "anyOf" in rule:
        return {**rule, "anyOf": [*rule["anyOf"], {"type": "null"}]}
    return with_types(rule, "null")


def with_types(rule: Rule, *more: str) -> Rule:
    return {**rule, "type": list(dict.fromkeys([*types_of(rule), *more]))} if "type" in rule else rule


def types_of(rule: Rule) -> list[str]:
    types = rule.get("type", [])
    return [types] if isinstance(types, str) else list(types)


def closed_map(keys: Mapping[str, Rule], required: Sequence[str] = ()) -> Rule:
    properties = {key: rule if key in required else or_empty(rule) for key, rule in keys.items()}
    closed: Rule = {"type": "object", "properties": properties, "additionalProperties": False}
    return {**closed, "required": list(required)} if required else closed


RETRIES_KEYS = {
    "max": described(count(0), "How many more attempts to make."),
    "delay": described({"anyOf": [DURATION, {"enum": [0, "0"]}]}, "The first wait. The default is 1s."),
    "backoff": described({"type": "number", "minimum": 1, "maximum": 1000}, "Multiplies each wait. The default is 2."),
    "max_delay": described(DURATION, "The longest wait. The default is 5m."),
}
CONCURRENCY_KEYS = {
    "group": described(TEXT, "Runs of one group share the limit. It may hold expressions over input and vars."),
    "limit": described(count(), "How many run at once. The default is 1."),
    "policy": described(
        {"enum": list(get_args(GroupPolicy))}, "What a run does when the group is full. The default is queue."
    ),
    "max_queue": described(count(0), "How many may wait. The default is 100."),
}
THROTTLE_KEYS = {
    "limit": described(count(), "How many runs are accepted in a period."),
    "period": described(DURATION, "The length of that period, such as 1m."),
    "key": described(TEXT, "Runs of one key share the limit. It may hold expressions over input and vars."),
}
POLL_KEYS = {
    "every": described(DURATION, "The pause between tries. The default is 1m."),
    "timeout": described({"type": "string"}, "A duration, or a time of day such as 06:00."),
    "until": described(TEXT, "A condition over the try's output."),
}
# A step gets these from the file, unless it has its own.
INHERITED_KEYS = {
    "env": described({"type": "object", "additionalProperties": TEXT}, "Environment variables."),
    "cwd": described(TEXT, "The folder to run in."),
    "python": described(TEXT, "The path of the interpreter for Python."),
}
REQUIRES = described(TEXT, "One capability that a worker must provide.")
PRIORITY = described({"enum": list(get_args(Priority))}, "Whose waiting steps start first.")
# Beside the short form of each builtin kind.
STEP_SETTINGS = {
    "uses": described({"type": "string"}, "A kind of node: a builtin, a connector action or a signal."),
    "with": described({"type": "object"}, "The config for uses."),
    "id": described(STEP_ID, "What other steps call it."),
    "name": described(TEXT, "A label for people."),
    "needs": described(TEXTS, "The ids of the steps that it follows."),
    "if": described(TEXT, "A condition."),
    **INHERITED_KEYS,
    "timeout": described(DURATION, "The limit for one attempt, such as 90s."),
    "retries": described(
        {**count(0), **closed_map(RETRIES_KEYS, ["max"]), "type": ["integer", "object"]},
        "More attempts after a failure.",
    ),
    "continue_on_error": described({"type": "boolean"}, "Lets the run go on if the step fails."),
    "for_each": described(
        {**EXPRESSION, "type": ["array", "string"], "maxItems": MAX_STEPS},
        "A list, or one expression that gives a list. The step runs once for each item.",
    ),
    "max_parallel": described(count(), "How many items of for_each run at once. The default is 64."),
    "requires": REQUIRES,
    "artifacts": described(TEXTS, "Paths or globs of files to keep."),
    "poll": described(closed_map(POLL_KEYS, ["timeout"]), "Repeats the step until it succeeds."),
}
_STEP = {"$ref": "#/definitions/step"}
TOP_KEYS = {
    "steps": described(
        {"type": "array", "items": _STEP, "minItems": 1, "maxItems": MAX_STEPS},
        "A pipeline: each step follows the one above it, unless it has needs.",
    ),
    "nodes": described(
        {"type": "object", "additionalProperties": _STEP, "propertyNames": STEP_ID, "minProperties": 1},
        "A graph: steps by their ids, ordered only by needs.",
    ),
    "name": described(TEXT, "The workflow's name. The default is that of the file."),
    "description": described(TEXT, "Text for people."),
    "input_schema": described({"type": "object"}, "A JSON Schema for the run's input."),
    "output": described({}, "The run's output: any value, with expressions."),
    **INHERITED_KEYS,
    "timeout": described(DURATION, "The limit for the whole run, such as 1h30m."),
    "requires": REQUIRES,
    "priority": PRIORITY,
    "concurrency": described(closed_map(CONCURRENCY_KEYS), "Limits how many runs go on at once."),
    "throttle": described(closed_map(THROTTLE_KEYS, ["limit", "period"]), "Limits how often runs start."),
    "$schema": described({}, "For editors; onbeat ignores it."),
}
