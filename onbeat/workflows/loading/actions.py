"""Reads what a step does: its kind and its config."""

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from onbeat.core.durations import parse_wait
from onbeat.core.names import check_name, did_you_mean
from onbeat.core.places import Place
from onbeat.core.schemas import describe, faults
from onbeat.core.times import parse_time
from onbeat.core.values import to_json
from onbeat.expressions.rendering import check_header
from onbeat.expressions.syntax import OPEN, BadExpression, Expression, has_expression, sole_expression, split
from onbeat.expressions.usage import Usage
from onbeat.nodes.kinds import BUILTIN_KINDS, Kind
from onbeat.workflows.loading import fields
from onbeat.workflows.loading.interpreters import code_arguments

if TYPE_CHECKING:
    from jsonschema import ValidationError

# The key of each short form, the kind it stands for, and the config key that a lone value fills.
SHORT_FORMS = {
    "run": ("shell", "run"),
    "http": ("http", "url"),
    "code": ("code", "source"),
    "sleep": ("sleep", "duration"),
    "workflow": ("workflow", "name"),
}
SHELL_VARIABLES = ("input", "schedule", "event")  # they reach a shell through its environment
_TYPED_AS_IS = {"run", "source", "stdin", "body", "duration", "until", "name"}
_CONFIG_HINTS = {
    "command": " Did you mean 'run'?",
    "cmd": " Did you mean 'run'?",
    "params": " Did you mean 'query'?",
    "data": " Did you mean 'json' or 'body'?",
    **dict.fromkeys(["timeout", "retries", "env", "cwd"], " It belongs to the step, one level up."),
}
# Rules that an expression inside the value cannot change the outcome of.
_STRUCTURAL = {"type", "required", "additionalProperties", "minItems", "maxItems", "dependentRequired"}


def find_kind(place: Place, kinds: Mapping[str, Kind]) -> Kind:
    name = fields.fixed(place, "the kind")
    if name in kinds and name != "script":
        return kinds[name]
    hint = did_you_mean(name[:100], kinds) or f" Known kinds: {', '.join(sorted(kinds)[:20])}."
    raise place.error(f"unknown node kind {name[:60]!r}.{hint}")


def read_action(step: Place, found: dict[str, Place], kinds: Mapping[str, Kind]) -> tuple[Kind, Place]:
    """The kind, and the place of its config as a map."""
    actions = [key for key in found if key in SHORT_FORMS or key == "uses"]
    if not actions:
        raise step.error("this step does nothing; add one of run, http, code, sleep, workflow or uses")
    action, place = actions[0], found[actions[0]]
    if len(actions) > 1:
        raise found[actions[1]].error(f"a step has one action, not both {action} and {actions[1]}; make two steps")
    if action == "uses":
        config = found.get("with")
        if config is None or config.is_null:
            config = Place(place.file, place.line, {})
        return find_kind(place, kinds), config
    name, main_key = SHORT_FORMS[action]
    if "with" in found:
        hint = f"write `uses: {name}` and move {main_key} under with"
        raise found["with"].error(f"with goes with uses, not with {action}; {hint}")
    if place.is_null and (action != "run" or not place.content):
        raise place.error(f"{action} is empty; give it a value, in quotes if it starts with '#'")
    if not isinstance(place.content, dict):
        place = Place(place.file, place.key_line, {main_key: place})
    return BUILTIN_KINDS[name], place


def read_config(kind: Kind, place: Place, usage: Usage, allowed: Collection[str] | None) -> tuple[dict[str, Any], bool]:
    """The config, and whether it holds expressions. With `allowed` None, nothing is an expression."""
    builtin = kind.name in BUILTIN_KINDS
    if builtin:
        known = kind.schema["properties"]
        found = fields.settings(
            place, f"the config of {kind.name}", f"{{{next(iter(known))}: …}}", known, _CONFIG_HINTS
        )
        config = {
            key: _builtin_value(key, member)
            for key, member in found.items()
            if not member.is_null or key == "json" or (key == "run" and member.content)
        }
    else:
        found = fields.entries(place, f"the config of {kind.name}", "with: {key: value}")
        config = {key: _connector_value(kind, key, member) for key, member in found.items()}
    templated = False
    if allowed is not None:
        if builtin:
            _refuse_expressions_in_source(config, place)
        templated = usage.scan(place, allowed)
    if not (builtin and _plainly_fits(kind, config)):
        _check_schema(kind, config, place, templated)
    if builtin:
        _check_builtin(kind.name, config, place, templated)
    if kind.name == "code":
        usage.scan_python(found["source"], config["source"])
    elif kind.name == "shell":
        usage.variables.update(SHELL_VARIABLES)
    elif kind.requires:
        usage.variables.add("input")
    return config, templated


def _typed_map(place: Place, what: str) -> Any:
    if not isinstance(place.content, dict):
        return place.value()
    return {name: fields.typed(member, f"{what} {name}") for name, member in place.content.items()}


def _builtin_value(key: str, place: Place) -> Any:
    content = place.content
    if key == "run" and isinstance(content, list):
        return [fields.typed(argument, "an argument of run") for argument in content]
    if key in _TYPED_AS_IS and isinstance(content, str):
        return content if key in ("stdin", "body") else fields.typed(place, key)
    if key == "url":
        return fields.typed(place, key).strip()
    if key == "headers":
        return _typed_map(place, "the header")
    if key == "query" and isinstance(content, dict):
        return {name: _query_value(member) for name, member in content.items()}
    return place.value()


def _query_value(place: Place) -> Any:
    """A number that would be spelled differently in the URL (`1.10`, `007`) stays as typed."""
    if isinstance(place.content, list):
        return [_query_value(member) for member in place.content]
    value = place.value()
    return place.content if type(value) in (int, float) and str(value) != place.content else value


def _connector_value(kind: Kind, key: str, place: Place) -> Any:
    # A signal's parameters have the types that its annotations give them, whatever their names.
    return _typed_map(place, key) if key in ("env", "headers") and not kind.requires else place.value()


def _refuse_expressions_in_source(config: dict[str, Any], place: Place) -> None:
    run = config.get("run")
    if isinstance(run, list):
        for interpreter, index in code_arguments(run):
            if OPEN in run[index]:
                raise place.at("run", index).error(
                    f"an expression in the text after `{interpreter} -c` would run data as code; "
                    "pass it in env, or as an argument of its own"
                )
        return
    key = "source" if "source" in config else "run"
    text = config.get(key)
    if not isinstance(text, str) or OPEN not in text:
        return
    number, line = next((n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if OPEN in line)
    try:
        parts = split(line)
    except BadExpression:
        parts = []
    cause = _rewritten_shell(parts) if key == "run" else _rewritten_python(parts)
    raise place.at(key).error(cause, text_line=number)


def _rewritten_shell(parts: list[str | Expression]) -> str:
    env: dict[str, str] = {}
    line = ""
    for part in parts[:20] or ["echo ", *split("${{ input.name }}")]:
        if isinstance(part, str):
            line += part[:80]
            continue
        last = str(part.paths[0][-1]) if part.tree is None else ""
        name = last.upper() if last.isidentifier() else "VALUE"
        if name in ("PATH", "HOME", "USER", "SHELL", "ENV", "LANG", "IFS", "PWD", "UID"):
            name += "_VALUE"
        written = f"{OPEN} {part.source} }}}}"
        if env.setdefault(name, written) != written:
            name += f"_{len(env)}"
            env[name] = written
        if line.count('"') % 2:
            line += f"${{{name}}}"
        else:
            line += f"'\"${name}\"'" if line.count("'") % 2 else f'"${name}"'
    pairs = ", ".join(f"{name}: {to_json(written)}" for name, written in env.items())
    return (
        "an expression inside shell text would run data as commands; pass it through env:\n"
        f"  write `run: {line.replace(chr(39) * 2, '')}` with `env: {{{pairs}}}`"
    )


def _rewritten_python(parts: list[str | Expression]) -> str:
    path = next((part.paths[0] for part in parts if isinstance(part, Expression) and part.paths), ("input", "name"))
    if path[0] == "secrets":
        name = path[-1] if len(path) > 1 else "NAME"
        fix = f'add `env: {{{name}: "{OPEN} secrets.{name} }}}}"}}` and read os.environ["{name}"]'
    else:
        fix = f"use the variable itself: {path[0]}" + "".join(f"[{to_json(key)}]" for key in path[1:])
    return f"an expression inside Python source would run data as code; {fix}"


def _plainly_fits(kind: Kind, config: dict[str, Any]) -> bool:
    """The usual short forms, which need not wait for jsonschema."""
    if len(config) != 1:
        return False
    [(key, value)] = config.items()
    return isinstance(value, str) and value != "" and (kind.name, key) in SHORT_FORMS.values()


def _check_schema(kind: Kind, config: dict[str, Any], place: Place, templated: bool) -> None:
    found = [
        fault
        for fault in place.check(faults, kind.schema, config)
        if not (kind.requires and fault.validator == "required" and not fault.absolute_path)
        and not (templated and _depends_on_expression(fault))
    ]
    if found:
        path, cause = describe(found, kind.name)
        hint = "; use json to send a map or a list" if kind.name == "http" and path == ["body"] else ""
        raise place.at(*path).error(f"bad config: {cause}{hint}")


def _depends_on_expression(fault: "ValidationError") -> bool:
    value = fault.instance
    if {"then", "else"}.intersection(map(str, fault.absolute_schema_path)):
        return True
    if not has_expression(value):
        return False
    return fault.validator not in _STRUCTURAL or (isinstance(value, str) and sole_expression(value) is not None)


def _check_builtin(kind: str, config: dict[str, Any], place: Place, templated: bool) -> None:
    """What a schema cannot say."""

    def written(key: str) -> bool:
        return key in config and not (templated and has_expression(config[key]))

    if kind == "shell":
        run = config["run"]
        if isinstance(run, list) and run[0].startswith("-"):
            raise place.at("run").error("YAML reads `[ … ]` as a list of arguments; quote a shell test")
    elif kind == "http":
        url = config["url"]
        if not re.match("(?i)https?://.", url) and not (templated and OPEN in url[:8]):
            raise place.at("url").error("url must start with http:// or https://")
        if "json" in config and "body" in config:
            raise place.at("body").error("a request has one body; keep either json or body")
        if isinstance(config.get("headers"), dict):
            for name, value in config["headers"].items():
                literal = "".join(p for p in split(value) if isinstance(p, str)) if templated else value
                place.at("headers", name).check(check_header, name, literal)
    elif kind == "sleep":
        if len(config) != 1:
            raise place.error("sleep takes either a duration (sleep: 5m) or a time (sleep: {until: …})")
        if written("duration"):
            place.at("duration").check(parse_wait, config["duration"])
        elif written("until"):
            place.at("until").check(parse_time, config["until"])
    elif kind == "workflow" and written("name"):
        name = re.sub(r"@[0-9]+\Z", "", config["name"])
        place.at("name").check(check_name, name, "workflow name (NAME or NAME@3)")
