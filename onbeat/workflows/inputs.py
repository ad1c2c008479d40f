"""Checks a run's input against its workflow's schema."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from onbeat.core.allowance import check_allowance
from onbeat.core.errors import Invalid
from onbeat.core.faults import MOST_FAULTS
from onbeat.core.limits import MAX_NESTING
from onbeat.core.schemas import describe, describe_each, dialect_of, faults
from onbeat.core.values import from_json, to_json
from onbeat.expressions.syntax import has_expression

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from referencing import Specification


def check_input(schema: dict[str, Any] | None, value: dict[str, Any]) -> dict[str, Any]:
    """`value` with the schema's top-level defaults filled in. `value` itself is not changed."""
    if not isinstance(value, dict):
        raise Invalid('input must be a JSON object, such as {"name": "value"}')
    if not schema:
        return value
    filled = defaults_of(schema) | value
    _refuse(faults(schema, filled))
    return filled


def check_fixed_input(schema: dict[str, Any] | None, value: dict[str, Any]) -> None:
    """For an input that may hold expressions: refuses what is wrong whatever they come to."""
    if schema:
        is_fixed = not has_expression(value)
        _refuse([fault for fault in faults(schema, defaults_of(schema) | value) if is_fixed or _is_certain(fault)])


def _is_certain(fault: "ValidationError") -> bool:
    if {"then", "else"}.intersection(fault.absolute_schema_path):
        return False
    return fault.validator in ("required", "additionalProperties") or not has_expression(fault.instance)


def _refuse(found: "list[ValidationError]") -> None:
    if found:
        path, cause = describe(found, "input")
        causes = {_field(path): cause}
        for other_path, other in islice(describe_each(found, "input"), MOST_FAULTS - 1):
            causes.setdefault(_field(other_path), other)
        raise Invalid(cause, field=_field(path), causes=causes)


def _field(path: list[str | int]) -> str:
    return ".".join(map(str, ("input", *path)))


def defaults_of(schema: dict[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = from_json(_defaults_json(to_json(schema)))
    return defaults


def specification_of(schema: dict[str, Any]) -> "Specification[Any]":
    from referencing.jsonschema import specification_with

    meta: Any = dialect_of(schema).META_SCHEMA
    return specification_with(meta["$schema"])


def resolver_of(schema: dict[str, Any]) -> Any:
    """Knows the schema itself and the meta-schemas that ship with jsonschema, and fetches nothing."""
    from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

    return REGISTRY.resolver_with_root(specification_of(schema).create_resource(schema))


@lru_cache(maxsize=256)
def _defaults_json(schema_json: str) -> str:
    """Kept as text, so that no two inputs share a default list or map."""
    schema = from_json(schema_json)
    defaults: dict[str, Any] = {}
    for whole, resolver in _parts(schema, resolver_of(schema)):
        for name, member in whole.get("properties", {}).items():
            for part, _ in _parts(member, resolver):
                if "default" in part:
                    defaults.setdefault(name, part["default"])
    return to_json(defaults)


def _parts(
    schema: Any, resolver: Any, depth: int = 0, seen: set[int] | None = None
) -> Iterator[tuple[dict[str, Any], Any]]:
    """The schema, and those that it includes through `$ref` and `allOf`, each once."""
    from referencing.exceptions import Unresolvable

    seen = set() if seen is None else seen
    if not isinstance(schema, dict) or depth > MAX_NESTING or id(schema) in seen:
        return
    check_allowance()
    seen.add(id(schema))
    yield schema, resolver
    if "$ref" in schema:
        try:
            target = resolver.lookup(schema["$ref"])
        except Unresolvable:
            return  # validation reports it
        yield from _parts(target.contents, target.resolver, depth + 1, seen)
    for member in schema.get("allOf", ()):
        yield from _parts(member, resolver, depth + 1, seen)
