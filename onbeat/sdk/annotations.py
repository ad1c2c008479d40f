"""What an annotation means: a JSON Schema, and how a JSON value becomes that type.

Like `app`, this needs only the standard library of Python 3.9.
"""

from __future__ import annotations

import json
import os
import sys
import types
import typing
from collections import abc
from collections.abc import Callable
from enum import Enum
from typing import Any

from onbeat.core.errors import Invalid
from onbeat.core.names import did_you_mean
from onbeat.sdk.plain_values import is_a, is_dataclass, is_model, plain

Schema = dict[str, Any]
Load = Callable[[Any, str], Any]  # a JSON value, and its path for messages

_JSON_TYPES: dict[Any, str] = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))
_LISTS = (abc.Sequence, abc.MutableSequence, abc.Iterable, abc.Collection)
_SETS = (abc.Set, abc.MutableSet)
_MAPS = (abc.Mapping, abc.MutableMapping)
_DATE = "^[0-9]{4}-[0-9]{2}-[0-9]{2}"
# What is kept of a model's schema. The model itself checks the rest.
_MODEL_RULES = ("type", "enum", "const", "required", "description", "minimum", "maximum", "minLength", "maxLength")
_TEXT_TYPES: list[tuple[str, str, Schema, str]] = [
    ("datetime", "datetime", {"type": "string", "format": "date-time", "pattern": _DATE}, "a date and time"),
    ("datetime", "date", {"type": "string", "format": "date", "pattern": _DATE + "$"}, "a date"),
    ("datetime", "time", {"type": "string", "format": "time", "pattern": "^[0-9]{2}:[0-9]{2}"}, "a time of day"),
    ("uuid", "UUID", {"type": "string", "format": "uuid", "pattern": "^[-0-9a-fA-F]{32,36}$"}, "a UUID"),
    ("decimal", "Decimal", {"type": ["string", "number"], "pattern": "^[-+]?[.0-9]+([eE][-+]?[0-9]+)?$"}, "a decimal"),
]


class Conversion(typing.NamedTuple):
    schema: Schema
    load: Load


class Unsupported(Exception):
    """No JSON value can become this type."""


AS_IT_IS = Conversion({}, lambda value, _path: value)


def resolved(annotation: Any, namespace: dict[str, Any]) -> Any:
    """One at a time, so that a name imported only for type checkers costs only its own annotation."""
    try:
        return typing.get_type_hints(types.SimpleNamespace(__annotations__={"it": annotation}), namespace)["it"]
    except (NameError, AttributeError, TypeError, SyntaxError):
        return Any


def conversion_of(annotation: Any, outer: dict[Any, list[Load]] | None = None) -> Conversion:
    """`outer` has the classes that this one is inside, since a class may refer to itself."""
    outer = outer or {}
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Literal:
        return _choice(arguments)
    if origin in _UNIONS:
        return _union(arguments, [conversion_of(each, outer) for each in arguments])
    if hasattr(origin, "__supertype__"):  # a NewType
        return conversion_of(origin.__supertype__, outer)
    if type(origin).__name__ == "TypeAliasType":
        return _recursive(origin, outer, lambda inside: conversion_of(origin.__value__, inside))
    if origin is Any or origin is object or not isinstance(origin, type):
        return AS_IT_IS
    if is_model(origin):
        return _model(origin)
    if is_dataclass(origin) or hasattr(origin, "__required_keys__") or hasattr(origin, "_field_defaults"):
        return _recursive(origin, outer, lambda inside: _record(origin, inside))
    if origin in (*_LISTS, *_SETS, *_MAPS) or issubclass(origin, (list, tuple, set, frozenset, dict)):
        inner = [conversion_of(each, outer) for each in arguments if each is not ...]
        if issubclass(origin, abc.Mapping):
            return _map(*[*inner, AS_IT_IS, AS_IT_IS][:2])
        if origin is tuple and arguments and arguments[-1] is not ...:
            return _fixed_tuple(inner)
        return _list(list if origin in _LISTS else set if origin in _SETS else origin, [*inner, AS_IT_IS][0])
    return _scalar(origin)


def or_none(conversion: Conversion) -> Conversion:
    schema, null = conversion.schema, {"type": "null"}
    if schema and null not in schema.get("anyOf", [schema]):
        schema = {"anyOf": [*schema.get("anyOf", [schema]), null]}
    return Conversion(schema, lambda value, path: None if value is None else conversion.load(value, path))


def _refusal(path: str, cause: str) -> Invalid:
    """It shows no value, as that may be a secret."""
    return Invalid(f"{path} {cause}", field=path)


def _checked(schema: Schema, takes: tuple[type, ...], meaning: str, make: Callable[[Any], Any]) -> Conversion:
    def load(value: Any, path: str) -> Any:
        if isinstance(value, takes) and (bool in takes or not isinstance(value, bool)):
            try:
                return make(value)
            except (ValueError, ArithmeticError):
                pass
        raise _refusal(path, f"must be {meaning}")

    return Conversion(schema, load)


def _scalar(kind: Any) -> Conversion:
    if issubclass(kind, Enum):
        flags = _checked({"type": "integer"}, (int,), f"a {kind.__name__}", kind)
        return flags if is_a(kind, "enum", "Flag") else _choice(list(kind))
    for module, name, schema, meaning in _TEXT_TYPES:
        if is_a(kind, module, name):
            takes: tuple[type, ...] = (str, int, float) if name == "Decimal" else (str,)
            return _checked(schema, takes, meaning, lambda value: _from_text(kind, str(value)))
    if is_a(kind, "datetime", "timedelta"):
        return _checked({"type": "number"}, (int, float), "a time span in seconds", lambda value: kind(seconds=value))
    if issubclass(kind, os.PathLike) and kind is not os.PathLike:
        return _checked({"type": "string"}, (str,), "a path", kind)
    for base in kind.__mro__:
        if name := _JSON_TYPES.get(base, ""):
            takes = (int, float) if base in (int, float) else (base,)
            return _checked({"type": name}, takes, f"of type {name}", lambda value: _as_scalar(kind, value))
    raise Unsupported(kind.__name__)


def _from_text(kind: Any, text: str) -> Any:
    return kind.fromisoformat(text.replace("Z", "+00:00")) if hasattr(kind, "fromisoformat") else kind(text)


def _as_scalar(kind: Any, value: Any) -> Any:
    if type(value) is kind:
        return value
    if issubclass(kind, int) and value % 1:
        raise ValueError
    return kind(value)


def _choice(members: abc.Sequence[Any]) -> Conversion:
    try:
        spelled = list(map(plain, members))
    except TypeError:
        raise Unsupported(f"the choice of {members[0]!r}") from None

    def load(value: Any, path: str) -> Any:
        for index, each in enumerate(spelled):
            if each == value and isinstance(each, bool) == isinstance(value, bool):
                return members[index]
        raise _refusal(path, f"must be one of {json.dumps(spelled)[:200]}")

    return Conversion({"enum": spelled}, load)


def _union(kinds: tuple[Any, ...], options: list[Conversion]) -> Conversion:
    def load(value: Any, path: str) -> Any:
        if not isinstance(value, (str, list, dict)) and type(value) in kinds:
            return value
        refusals = []
        for option in options:
            try:
                return option.load(value, path)
            except Invalid as refusal:
                refusals.append(refusal)
        deepest = max(refusals, key=lambda refusal: len(refusal.field or ""))
        if deepest.field != path:
            raise deepest
        raise _refusal(path, ", or ".join(refusal.message[len(path) + 1 :] for refusal in refusals))

    schemas = [option.schema for option in options]
    return Conversion({"anyOf": schemas} if all(schemas) else {}, load)


def _members(value: Any, kind: type, path: str) -> Any:
    if not isinstance(value, kind):
        raise _refusal(path, f"must be of type {'array' if kind is list else 'object'}")
    return value


def _list(kind: Any, item: Conversion) -> Conversion:
    def load(value: Any, path: str) -> Any:
        members = _members(value, list, path)
        return kind(item.load(member, f"{path}.{index}") for index, member in enumerate(members))

    return Conversion({"type": "array", **({"items": item.schema} if item.schema else {})}, load)


def _fixed_tuple(items: list[Conversion]) -> Conversion:
    def load(value: Any, path: str) -> Any:
        if len(_members(value, list, path)) != len(items):
            raise _refusal(path, f"must have {len(items)} items")
        return tuple(item.load(value[index], f"{path}.{index}") for index, item in enumerate(items))

    return Conversion({"type": "array", "minItems": len(items), "maxItems": len(items)}, load)


def _map(key: Conversion, member: Conversion) -> Conversion:
    def load_key(text: str, path: str) -> Any:
        try:
            return key.load(text, path)
        except Invalid as refusal:
            try:
                return key.load(json.loads(text), path)  # JSON spells a number that is a key as text
            except ValueError:
                raise refusal from None

    def load(value: Any, path: str) -> Any:
        entries = _members(value, dict, path).items()
        return {load_key(text, f"a key of {path}"): member.load(each, f"{path}.{text}") for text, each in entries}

    return Conversion({"type": "object", **({"additionalProperties": member.schema} if member.schema else {})}, load)


def _recursive(
    kind: Any, outer: dict[Any, list[Load]], make: Callable[[dict[Any, list[Load]]], Conversion]
) -> Conversion:
    if kind in outer:
        return Conversion({}, lambda value, path: outer[kind][0](value, path))
    later: list[Load] = []
    conversion = make({**outer, kind: later})
    later.append(conversion.load)
    return conversion


def _record(kind: Any, outer: dict[Any, list[Load]]) -> Conversion:
    """A dataclass, a TypedDict or a NamedTuple."""
    hints = {
        name: resolved(annotation, {base.__name__: base, **vars(sys.modules.get(base.__module__, types))})
        for base in reversed(kind.__mro__)
        for name, annotation in getattr(base, "__annotations__", {}).items()
    }
    if issubclass(kind, tuple):
        row = _fixed_tuple([conversion_of(hints.get(name, Any), outer) for name in kind._fields])
        return Conversion(row.schema, lambda value, path: kind(*row.load(value, path)))
    if is_closed := is_dataclass(kind):
        dataclasses = sys.modules["dataclasses"]
        declared = dataclasses.fields(kind)
        defaults = {field.name: field.default for field in declared if field.init}
        required = [f.name for f in declared if f.init and f.default is f.default_factory is dataclasses.MISSING]
        known = [field.name for field in declared]
    else:
        defaults, required, known = dict.fromkeys(hints, ...), sorted(kind.__required_keys__), []
    fields = {name: conversion_of(hints[name], outer) for name in defaults}
    fields |= {name: or_none(fields[name]) for name, default in defaults.items() if default is None}

    def load(value: Any, path: str) -> Any:
        for name in _members(value, dict, path) if is_closed else ():
            if name not in known:
                raise _refusal(path, f"has an unknown key {name[:60]!r}.{did_you_mean(name, known)}")
        for name in required:
            if name not in _members(value, dict, path):
                raise _refusal(f"{path}.{name}", "is required, but missing")
        given = _members(value, dict, path)
        loaded = {name: fields[name].load(given[name], f"{path}.{name}") for name in given if name in fields}
        try:
            return kind(**loaded) if is_closed else {**given, **loaded}
        except (ValueError, TypeError) as error:
            raise _refusal(path, f"is not a valid {kind.__name__}: {error}") from None

    properties = {name: field.schema for name, field in fields.items()}
    return Conversion({"type": "object", "properties": properties, "required": required}, load)


def _model(kind: Any) -> Conversion:
    def load(value: Any, path: str) -> Any:
        try:
            return kind.model_validate_json(json.dumps(value))  # a strict model takes dates as text only from JSON
        except sys.modules["pydantic_core"].ValidationError as error:
            fault = error.errors()[0]
            raise _refusal(".".join([path, *map(str, fault["loc"])]), f"is not valid: {fault['msg']}") from None

    try:
        whole = kind.model_json_schema()
    except (TypeError, RuntimeError):  # one of its fields has no JSON form, or is not defined
        raise Unsupported(kind.__name__) from None
    return Conversion(_inlined(whole, whole.get("$defs", {})), load)


def _inlined(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    """Without references, so that it can be part of any other schema."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return _inlined(definitions.get(name, {}), {key: each for key, each in definitions.items() if key != name})
    kept = {rule: schema[rule] for rule in _MODEL_RULES if rule in schema}
    for rule in ("items", "additionalProperties"):
        if rule in schema:
            kept[rule] = _inlined(schema[rule], definitions) if isinstance(schema[rule], dict) else schema[rule]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        kept["anyOf"] = [_inlined(option, definitions) for option in options]
    if "properties" in schema:
        kept["properties"] = {name: _inlined(each, definitions) for name, each in schema["properties"].items()}
    return kept
