"""A signal's parameters and result, to and from JSON. Like `app`, this needs only the standard library of 3.9."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from onbeat.core.errors import Invalid
from onbeat.core.names import did_you_mean
from onbeat.sdk.annotations import AS_IT_IS, Conversion, Unsupported, conversion_of, or_none, resolved
from onbeat.sdk.plain_values import plain, survives

if TYPE_CHECKING:
    import inspect

_NOTHING: dict[str, Any] = {"not": {}}
_USABLE = "use JSON's types, dates, times, Decimal, UUID, enums, dataclasses or pydantic models"


class Signature:
    """Annotations are read on first use, when the names in them are defined."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name = name
        self._function = function
        self._unsupported: dict[str, str] = {}  # by parameter, the type at fault

    @cached_property
    def _declared(self) -> inspect.Signature:
        import inspect

        return inspect.signature(self._function)

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The ones that have a name."""
        everything = self._declared.parameters.values()
        return {p.name: p for p in everything if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}

    @cached_property
    def _other_keys(self) -> Conversion | None:
        found = (p for p in self._declared.parameters.values() if p.kind == p.VAR_KEYWORD)
        return next((self._conversion(p.name, p.annotation) for p in found), None)

    @cached_property
    def _conversions(self) -> dict[str, Conversion]:
        found = {name: self._conversion(name, each.annotation) for name, each in self.parameters.items()}
        return found | {name: or_none(found[name]) for name, each in self.parameters.items() if each.default is None}

    @cached_property
    def _result(self) -> Conversion:
        return self._conversion("return", self._declared.return_annotation)

    def _conversion(self, name: str, annotation: Any) -> Conversion:
        from inspect import unwrap

        def refuse(_value: Any, _path: str) -> None:
            raise self._unusable(name)

        if annotation is self._declared.empty:
            return AS_IT_IS
        try:
            return conversion_of(resolved(annotation, getattr(unwrap(self._function), "__globals__", {})))
        except Unsupported as fault:
            self._unsupported[name] = str(fault)
            return Conversion(_NOTHING, refuse)

    def _unusable(self, name: str) -> Invalid:
        what = "the result" if name == "return" else f"the parameter {name!r}"
        return Invalid(f"{what} of {self.name} cannot travel as JSON, because of {self._unsupported[name]}; {_USABLE}")

    def input_schema(self) -> dict[str, Any]:
        """Refuses an annotation that cannot work, unless its parameter can be left to its default."""
        required = [name for name, each in self.parameters.items() if each.default is each.empty]
        for name, conversion in [*((name, self._conversions[name]) for name in required), ("return", self._result)]:
            if conversion.schema is _NOTHING:
                raise self._unusable(name)
        return {
            "type": "object",
            "properties": {name: self._property(name) for name in self.parameters},
            "required": required,
            "additionalProperties": self._other_keys is not None,
        }

    def _property(self, name: str) -> dict[str, Any]:
        conversion, default = self._conversions[name], self.parameters[name].default
        # The engine fills defaults in, so only one that comes back from JSON unchanged may be stated.
        with suppress(TypeError, ValueError, Invalid):
            stated = json.loads(json.dumps(default.value if isinstance(default, Enum) else default, allow_nan=False))
            arrives = conversion.load(stated, name)
            if arrives is default or repr(stated) == repr(default):
                return {**conversion.schema, "default": stated}
        return conversion.schema

    def bind(self, config: dict[str, Any], run_input: dict[str, Any] | None) -> Callable[[], Any]:
        """The function with its arguments: `config`, over those keys of the input that it takes."""
        given = {key: value for key, value in (run_input or {}).items() if self._other_keys or key in self.parameters}
        arguments = {key: self._load(key, value) for key, value in {**given, **config}.items()}
        by_position = []
        for key, parameter in self.parameters.items():
            if key not in arguments and parameter.default is parameter.empty:
                raise Invalid(f"{self.name} needs a value for {key!r}; give it in the input")
            if parameter.kind == parameter.POSITIONAL_ONLY:
                by_position.append(arguments.pop(key, parameter.default))
        return partial(self._function, *by_position, **arguments)

    def _load(self, key: str, value: Any) -> Any:
        conversion = self._conversions.get(key, self._other_keys)
        if conversion is None:
            cause = f"{self.name} has no parameter {key!r}.{did_you_mean(key, self.parameters)}"
            raise Invalid(cause, field=f"input.{key}")
        return conversion.load(value, f"input.{key}")

    def input_of(self, by_position: tuple[Any, ...], by_name: dict[str, Any]) -> dict[str, Any]:
        """A call as a run's input. Each argument is tried on the way that it will go."""
        try:
            bound = self._declared.bind(*by_position, **by_name).arguments
        except TypeError as error:
            raise Invalid(f"{self.name}: {error}", field="input") from None
        run_input = {}
        for name, value in bound.items():
            if isinstance(value, tuple) and name not in self.parameters:
                raise Invalid(f"{self.name}: a run's input has names, so *{name} can take nothing", field="input")
            for key, member in [(name, value)] if name in self.parameters else value.items():
                run_input[key] = self._tried(key, member)
        return run_input

    def _tried(self, key: str, value: Any) -> Any:
        path = f"input.{key}"
        try:
            sent = plain(value)
        except (TypeError, ValueError, RecursionError) as error:
            raise Invalid(f"{path} cannot travel as JSON: {error}", field=path) from None
        if not survives(value, self._load(key, sent)):
            raise Invalid(
                f"{path} would not arrive as it is: its annotation must name its type, and JSON must keep all of it",
                field=path,
            )
        return sent

    def result_of(self, output: Any) -> Any:
        return None if output is None else self._result.load(output, "output")
