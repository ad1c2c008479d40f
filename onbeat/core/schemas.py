"""Checks values against JSON Schemas, and words the faults. No reference is ever fetched."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from onbeat.core.allowance import TooSlow, check_allowance, is_on_trial
from onbeat.core.errors import Invalid
from onbeat.core.names import did_you_mean
from onbeat.core.shapes import FittingShapes
from onbeat.core.values import from_json, to_json

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

_PATTERN_SECONDS, _PATTERN_SECONDS_ON_TRIAL = 0.25, 0.01
_LARGE_REPEAT = re.compile(r'\{\d{4}|\)\{\d{2}|(\)\{\d[^"]{0,200}?){4}')  # in a pattern, it is slow to compile
_TYPES: dict[type, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_NULL = {"type": "null"}
_RULES = {
    "enum": "must be one of {}",
    "const": "must be {}",
    "pattern": "must match the pattern {}",
    "format": "must have the format {}",
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be more than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "must have {} or more characters",
    "maxLength": "must have {} or fewer characters",
    "minItems": "must have {} or more items",
    "maxItems": "must have {} or fewer items",
    "uniqueItems": "must not repeat an item",
    "anyOf": "must fit one of {}",
    "oneOf": "must fit exactly one of {}",
}


def dialect_of(schema: dict[str, Any]) -> "type[Validator]":
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for

    return validator_for(schema, default=Draft202012Validator)


@lru_cache(maxsize=256)
def _validator(schema_json: str) -> "Validator":
    from jsonschema.validators import extend
    from referencing import Registry

    schema = from_json(schema_json)
    dialect = dialect_of(schema)
    schema.pop("$schema", None)  # a $ref to a schema that names its dialect would go back to the stock keywords
    timed = {"pattern": _pattern, "patternProperties": _pattern_properties, "additionalProperties": _other_properties}
    keywords = {**dialect.VALIDATORS, **timed, "multipleOf": _multiple_of, "uniqueItems": _unique_items}
    stoppable = {name: _stoppable(keyword) for name, keyword in keywords.items()}
    validator: type[Validator] = extend(dialect, stoppable)  # type: ignore[no-untyped-call]
    return validator(schema, registry=Registry())


@lru_cache(maxsize=256)
def _fitting_shapes(schema_json: str) -> FittingShapes:
    return FittingShapes(from_json(schema_json))


def _stoppable(keyword: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*arguments: Any) -> Any:
        check_allowance()
        return keyword(*arguments)

    return checked


def _unique_items(_validator: "Validator", wanted: bool, value: Any, _schema: Any) -> "Iterator[ValidationError]":
    """The stock keyword compares every pair of maps."""
    from jsonschema import ValidationError

    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError("uniqueItems")


def _hashable(value: Any) -> Hashable:
    """Equal as JSON Schema has it: 1 is 1.0, and is not true."""
    check_allowance()
    if isinstance(value, dict):
        return frozenset((key, _hashable(member)) for key, member in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else value


def _multiple_of(validator: "Validator", step: float, value: Any, _schema: Any) -> "Iterator[ValidationError]":
    """By the decimals that were written: in binary, 19.99 is no multiple of 0.01."""
    from fractions import Fraction

    from jsonschema import ValidationError

    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError("multipleOf")


def _matches(pattern: str, text: str) -> bool:
    import regex

    check_allowance()
    try:
        seconds = _PATTERN_SECONDS_ON_TRIAL if is_on_trial() else _PATTERN_SECONDS
        return bool(regex.search(pattern, text, timeout=seconds))
    except TimeoutError:
        if is_on_trial():
            raise TooSlow from None
        raise Invalid("a pattern of the schema took too long on this value; simplify the pattern") from None


def _pattern(_validator: "Validator", pattern: str, value: Any, _schema: Any) -> "Iterator[ValidationError]":
    from jsonschema import ValidationError

    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError("pattern")


def _pattern_properties(validator: Any, rules: Any, value: Any, _schema: Any) -> "Iterator[ValidationError]":
    for pattern, rule in rules.items() if isinstance(value, dict) else ():
        for key in value:
            if _matches(pattern, key):
                yield from validator.descend(value[key], rule, path=key, schema_path=pattern)


def _other_properties(validator: Any, rule: Any, value: Any, schema: Any) -> "Iterator[ValidationError]":
    from jsonschema import ValidationError

    for key in _other_keys(value, schema) if isinstance(value, dict) else ():
        if rule is False:
            yield ValidationError("additionalProperties")
            return
        yield from validator.descend(value[key], rule, path=key)


def _other_keys(value: Any, schema: Any) -> Iterator[str]:
    known, patterns = schema.get("properties", ()), schema.get("patternProperties", ())
    return (key for key in value if key not in known and not any(_matches(pattern, key) for pattern in patterns))


def faults(schema: dict[str, Any], value: Any) -> "list[ValidationError]":
    from referencing.exceptions import Unresolvable

    text = to_json(schema)
    if is_on_trial():
        _check_stoppable(schema, text, len(to_json(value)))
    try:
        if value in (fitting := _fitting_shapes(text)):
            return []
        if not (found := list(_validator(text).iter_errors(value))):
            fitting.add(value)
        return found
    except Unresolvable as error:
        raise Invalid(f"the schema's $ref {error.ref!r} points outside it, and nothing is fetched") from None
    except (RecursionError, OverflowError):
        raise Invalid("the value is too deep or too large for its schema to check") from None


def _check_stoppable(schema: dict[str, Any], text: str, size: int) -> None:
    """A part that names its own dialect gets the stock keywords, and `unevaluated…` does its own matching."""
    is_quadratic = '"unevaluated' in text
    names_dialect = text.count('"$schema"') > ("$schema" in schema)
    if names_dialect or (is_quadratic and '"patternProperties"' in text) or _LARGE_REPEAT.search(text):
        raise TooSlow
    check_allowance((128 if is_quadratic else 8) * (len(text) + size))


def check_value(schema: dict[str, Any], value: Any, what: str) -> None:
    if found := faults(schema, value):
        raise Invalid(describe(found, what)[1])


def describe(found: "Iterable[ValidationError]", what: str) -> tuple[list[str | int], str]:
    """The path and wording of the most telling fault. It shows no value, as that may be a secret."""
    from jsonschema.exceptions import best_match

    found = list(found)
    # A mistyped key also leaves a required one missing; the typo is the thing to report.
    fault = best_match([each for each in found if each.validator == "additionalProperties"] or found)
    return next(describe_each([fault], what))


def describe_each(found: "Iterable[ValidationError]", what: str) -> Iterator[tuple[list[str | int], str]]:
    """The path and wording of every fault."""
    reported = set()
    fault: Any
    for fault in found:
        path, rule = list(fault.absolute_path), fault.validator
        if inner := _faults_unless_null(fault):
            yield from describe_each(inner, what)
        elif rule == "required" and isinstance(fault.validator_value, list):
            # There is a fault for each missing key, and none says which.
            if (place := (*path, id(fault.schema))) not in reported:
                reported.add(place)
                for key in (key for key in fault.validator_value if key not in fault.instance):
                    yield [*path, key], f"{spell_path(what, [*path, key])} is required, but missing"
        elif rule == "additionalProperties":
            known = fault.schema.get("properties", {})
            for key in _other_keys(fault.instance, fault.schema):
                check_allowance()
                hint = did_you_mean(key, known) or f" Known keys: {', '.join(known)[:200] or 'none'}."
                yield [*path, key], f"{spell_path(what, path)} has an unknown key {key[:60]!r} ({rule}).{hint}"
        else:
            yield path, f"{spell_path(what, path)} {_broken_rule(fault)}"


def _faults_unless_null(fault: "ValidationError") -> "list[ValidationError]":
    """An optional value is one thing or null. Since it is not null, its faults are those of that thing."""
    options = fault.validator_value
    if fault.validator in ("anyOf", "oneOf") and isinstance(options, list) and len(options) == 2 and _NULL in options:
        return [each for each in fault.context or () if each.relative_schema_path[0] != options.index(_NULL)]
    return []


def _broken_rule(fault: Any) -> str:
    rule, expected, value = fault.validator, fault.validator_value, fault.instance
    if rule == "type":
        wanted = " or ".join(map(str, expected)) if isinstance(expected, list) else expected
        return f"must be of type {wanted}, not {_TYPES.get(type(value), 'null')}"
    if rule in ("minimum", "maximum") and value == expected:  # draft 4 marks a bound as exclusive beside it
        rule = f"exclusive{rule.title()}"
    wording = _RULES.get(rule, "breaks the rule {}").format(to_json(expected)[:200]) if rule else "is not allowed"
    return f"{wording} ({rule or 'false'})"


def spell_path(root: str, path: Iterable[Any]) -> str:
    """As an expression would write it: `input.items[0]["unit-price"]`."""
    return root + "".join(
        f".{part}" if isinstance(part, str) and part.isidentifier() else f"[{to_json(part)}]" for part in path
    )
