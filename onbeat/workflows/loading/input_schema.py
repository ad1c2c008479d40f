"""Refuses an `input_schema` that could not check an input."""

from graphlib import CycleError, TopologicalSorter
from typing import Any

from jsonschema import FormatChecker
from jsonschema.validators import validator_for
from referencing.exceptions import Unresolvable

from onbeat.core.allowance import SOURCE_WEIGHT, check_allowance
from onbeat.core.limits import MAX_NESTING, MAX_STEPS
from onbeat.core.places import Place, exact_value
from onbeat.core.schemas import describe, dialect_of, faults
from onbeat.core.values import to_json
from onbeat.workflows.inputs import defaults_of, resolver_of, specification_of

_ANNOTATIONS = {"$schema", "$id", "$defs", "$comment", "definitions", "title", "description"}
_EXAMPLE = "{type: object, properties: {ref: {type: string}}}"


def read_input_schema(place: Place) -> dict[str, Any]:
    schema = place.value()
    if not isinstance(schema, dict):
        raise place.error(f"input_schema must be a JSON Schema, such as {_EXAMPLE}")
    try:
        _check_dialect(schema, place)
        _check_shape(schema, schema, place)
        _check_references(schema, place)
        _check_spelling_of_defaults(place)
    except RecursionError:
        raise place.error("input_schema is nested too deeply to check; flatten it") from None
    if schema.keys() - _ANNOTATIONS and not schema.keys() & dialect_of(schema).VALIDATORS.keys():
        raise place.error(f"input_schema has no JSON Schema keyword; list inputs under properties: {_EXAMPLE}")
    if "object" not in schema.get("type", "object"):
        raise place.at("type").error("an input is always an object; write type: object, with properties")
    if found := [fault for fault in place.check(faults, schema, defaults_of(schema)) if _in_default(fault)]:
        path, cause = describe(found, "input")
        raise place.at("properties", path[0], "default").error(f"a default breaks its own schema: {cause}")
    return schema


def _in_default(fault: Any) -> bool:
    """Other rules may depend on the rest of the input."""
    return bool(fault.absolute_path) and fault.absolute_schema_path[0] == "properties"


def _check_spelling_of_defaults(place: Place, *, holds_names: bool = False) -> None:
    """`3.10` is plainly the number 3.1 only where the type says so."""
    content = place.content
    if isinstance(content, list):
        for member in content:
            _check_spelling_of_defaults(member)
    elif isinstance(content, dict):
        for key, member in content.items():
            if holds_names or key != "default":
                _check_spelling_of_defaults(member, holds_names=not holds_names and key == "properties")
            elif place.at("type").content not in ("number", "integer"):
                exact_value(member)


def _check_dialect(schema: dict[str, Any], place: Place) -> None:
    if "$schema" not in schema:
        return
    try:
        known = isinstance(schema["$schema"], str) and validator_for(schema, default=None)  # type: ignore[arg-type]
    except ValueError:
        known = False
    if not known or "draft-03" in schema["$schema"]:
        written = _find(place, "$schema", schema["$schema"]) or place
        raise written.error("unknown $schema; leave it out for JSON Schema 2020-12")


def _check_shape(part: Any, schema: dict[str, Any], place: Place) -> None:
    check_allowance(4 * SOURCE_WEIGHT * len(to_json(part)))
    dialect: Any = dialect_of(schema)
    checker = dialect(dialect.META_SCHEMA, format_checker=FormatChecker(["regex"]))
    try:
        found = list(checker.iter_errors(part))
    except OverflowError:
        raise place.error("bad schema: a pattern repeats too often") from None
    if not found:
        return
    path, cause = describe(found, "input_schema" if part is schema else "the target of a $ref")
    if path[-2:-1] == ["properties"]:
        cause += "; write it as {type: string}"
    elif path[-1:] == ["required"]:
        cause += "; list the names beside properties, as required: [name]"
    elif "type" in path[-2:]:
        cause = 'a type must be string, number, integer, boolean, array, object or "null" (in quotes)'
    raise place.at(*path).error(f"bad schema: {cause}")


def _check_references(schema: dict[str, Any], place: Place) -> None:
    specification = specification_of(schema)
    # For each subschema, those that are applied to the very same value.
    applied: dict[int, list[int]] = {}
    pending = [(schema, resolver_of(schema))]
    targets: list[Any] = []
    while pending or targets:
        if not pending:
            target = targets.pop()
            if id(target.contents) not in applied:
                _check_shape(target.contents, schema, place)
                pending.append((target.contents, target.resolver))
            continue
        part, resolver = pending.pop()
        if not isinstance(part, dict) or id(part) in applied:
            continue
        _check_dialect(part, place)
        applied[id(part)] = [id(member) for member in _applied_in_place(part)]
        for keyword in part.keys() & {"$ref", "$dynamicRef", "$recursiveRef"}:
            try:
                targets.append(resolver.lookup(part[keyword]))
            except (Unresolvable, ValueError, TypeError, AttributeError):
                raise (_find(place, keyword, part[keyword]) or place).error(
                    f"bad schema: {keyword} {str(part[keyword])[:100]!r} points at nothing in this schema, "
                    "and nothing is ever fetched; copy it under $defs and write '#/$defs/NAME', in quotes"
                ) from None
            applied[id(part)].append(id(targets[-1].contents))
        for member in specification.subresources_of(part):
            if isinstance(member, dict):
                try:
                    pending.append((member, resolver.in_subresource(specification.create_resource(member))))
                except ValueError:
                    raise place.error("bad schema: an $id is not a valid URI") from None
    _check_finite(applied, place)


def _applied_in_place(part: dict[str, Any]) -> list[Any]:
    found = [part[key] for key in ("not", "if", "then", "else") if key in part]
    for key in ("allOf", "anyOf", "oneOf", "dependentSchemas", "dependencies"):
        members = part.get(key)
        found += members.values() if isinstance(members, dict) else members if isinstance(members, list) else ()
    return found


def _check_finite(applied: dict[int, list[int]], place: Place) -> None:
    try:
        order = list(TopologicalSorter(applied).static_order())
    except CycleError:
        raise place.error("bad schema: a $ref leads back to itself without entering a property or item") from None
    size: dict[int, int] = {}
    depth: dict[int, int] = {}
    for part in order:
        members = applied.get(part, ())
        size[part] = 1 + sum(size[member] for member in members)
        depth[part] = 1 + max((depth[member] for member in members), default=0)
        if size[part] > MAX_STEPS or depth[part] > MAX_NESTING:
            raise place.error("bad schema: its references expand too far to check; flatten it")


def _find(place: Place, key: str, value: Any) -> Place | None:
    content = place.content
    if isinstance(content, str):
        return None
    if isinstance(content, dict) and key in content and content[key].value() == value:
        return content[key]
    members = content.values() if isinstance(content, dict) else content
    return next(filter(None, (_find(member, key, value) for member in members)), None)
