"""Reads keys and applies filters, tests and methods: on plain data only, and within a budget."""

import json
import math
import operator
import re
from collections.abc import Iterator, Mapping, MappingView, Sequence
from functools import cached_property
from itertools import islice
from string import Formatter
from typing import Any

from jinja2 import Environment, StrictUndefined, Undefined
from jinja2.runtime import Context

from onbeat.core.cut_off import CUT_OFF, is_partial, partial_outputs
from onbeat.core.errors import Invalid
from onbeat.core.names import did_you_mean
from onbeat.core.schemas import spell_path
from onbeat.core.values import as_text, from_json, lenient_json
from onbeat.expressions.budget import ITEM, Budget, weight
from onbeat.expressions.dates import date, shift
from onbeat.expressions.expression import ZONE
from onbeat.expressions.operations import (
    FILTERS,
    MAX_INTEGER_BITS,
    METHODS,
    TESTS,
    TEXT_FILTERS,
    operator_price,
    prices,
)

_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}


class Missing(StrictUndefined):
    """A key that is not there. It is an error to do anything with it but ask for a default."""

    __slots__ = ()

    def __init__(self, owner: Any, key: Any, where: str) -> None:
        super().__init__(where, owner, key, Invalid)  # type: ignore[arg-type]

    @property
    def _undefined_message(self) -> str:
        owner, key, where = self._undefined_obj, self._undefined_name, self._undefined_hint or ""
        if where == "secrets":
            return f"the secret {key} is not set; run `onbeat secret set {key}`"
        if where == "vars":
            return f"the var {key} is not set; run `onbeat var set {key} VALUE`"
        missing = f"{spell_path(where, [key])} is undefined"
        if isinstance(owner, Mapping):
            hint = did_you_mean(str(key), map(str, islice(owner, 1000)))
            return f"{missing}.{hint or ' If it is optional, add | default(…).'}"
        if isinstance(owner, list | tuple):
            return f"{missing}: {where} is a list of length {len(owner)}"
        return f"{missing}: {where} is {'null' if owner is None else 'not a map'}"


def defined(value: Any) -> Any:
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    return value


class Sandbox(Environment):
    """Jinja's filters reach data and other filters only through the methods overridden here."""

    def __init__(self, budget: Budget, variables: Mapping[str, Any]) -> None:
        self.budget = budget
        self._variables = variables

    @cached_property
    def _context(self) -> Context:
        # Most expressions use no filter, and need not pay for setting up an environment.
        super().__init__(undefined=StrictUndefined, cache_size=0)
        self.filters.update(join=self._join, tojson=self._tojson, format=self._format)
        self.filters.update(date=self._date, shift=self._shift)
        self.tests["null"] = self.tests["none"]
        self.tests["divisibleby"] = lambda value, num: self.operate("%", value, num) == 0
        self.tests["odd"] = lambda value: self.operate("%", value, 2) == 1
        self.tests["even"] = lambda value: self.operate("%", value, 2) == 0
        return Context(self, {}, None, {})

    def read(self, owner: Any, key: Any, where: str) -> Any:
        """A key or an index, never an attribute."""
        if isinstance(owner, Undefined):
            return owner
        try:
            return owner[key]
        except (LookupError, TypeError):
            if isinstance(owner, Mapping):
                self.refuse_if_cut_off(owner, key)
            elif isinstance(owner, tuple) and key in getattr(owner, "_fields", ()):
                return getattr(owner, key)  # `grouper` and `list`, from groupby
            return Missing(owner, key, where)

    def refuse_if_cut_off(self, owner: Mapping[Any, Any], key: Any) -> None:
        if is_partial(owner) and key in owner[CUT_OFF] and id(owner) in self._partial_outputs:
            raise Invalid(f"{key} was cut off: {owner[CUT_OFF][key]}")

    @cached_property
    def _partial_outputs(self) -> set[int]:
        return {id(holder[key]) for holder, key in partial_outputs(self._variables)}

    def getitem(self, obj: Any, argument: Any) -> Any:
        self.budget.check_time()
        found = self.read(obj, argument, "(an item)")
        self.budget.spend(len(found) if isinstance(found, str) else 8)
        return found

    def made(self, value: Any) -> Any:
        """Pay for a new value, and make it plain data."""
        if isinstance(value, Iterator | MappingView | range):
            items = []
            for item in value:  # type: ignore[union-attr]
                self.budget.check_time()
                self.budget.spend(weight(item) + 8)
                items.append(item)
            return items
        if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
            raise Invalid("the result is not a number that JSON can hold")
        if isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
            raise Invalid("a number is too large")
        if isinstance(value, str):
            value = str.__str__(value)  # not Markup, which escapes whatever is added to it
        self.budget.spend(weight(value))
        return value

    def operate(self, symbol: str, left: Any, right: Any) -> Any:
        self.budget.spend(operator_price(symbol, left, right))
        return self.made(_OPERATORS[symbol](left, right))

    def call_filter(
        self,
        name: str,
        value: Any,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        context: Any = None,
        eval_ctx: Any = None,
    ) -> Any:
        if name not in FILTERS:
            raise Invalid(f"unknown filter {name!r}.{did_you_mean(str(name), FILTERS)}")
        if name not in ("default", "d"):
            defined(value)
        if name in TEXT_FILTERS or (name == "urlencode" and value is None):
            value = as_text(value)
        self._pay(name, value, args or (), kwargs or {})
        result = super().call_filter(name, value, args, kwargs, self._context)
        if isinstance(result, Undefined) and not isinstance(result, Missing):
            return StrictUndefined(f"the list given to {name} is empty", exc=Invalid)  # type: ignore[arg-type]
        return self.made(result)

    def call_test(
        self,
        name: str,
        value: Any,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        context: Any = None,
        eval_ctx: Any = None,
    ) -> Any:
        if name not in TESTS:
            raise Invalid(f"unknown test {name!r}.{did_you_mean(str(name), TESTS)}")
        if name not in ("defined", "undefined"):
            defined(value)
        self.budget.check_time()
        return super().call_test(name, value, args, kwargs, self._context)

    def call_method(self, owner: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not any(isinstance(owner, kind) and name in names for kind, names in METHODS.items()):
            raise Invalid(f"{'null' if owner is None else type(owner).__name__} has no method {name}()")
        if name == "get" and args and args[0] not in owner:
            self.refuse_if_cut_off(owner, args[0])
        if name == "join" and len(args) == 1 and not kwargs:
            return self.call_filter("join", args[0], [owner])
        if name == "format":
            return self.made(_PlainFormatter(self.budget).vformat(owner, args, kwargs))
        self._pay(name, owner, args, kwargs)
        return self.made(getattr(owner, name)(*args, **kwargs))

    def _pay(self, name: str, value: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.budget.check_time()
        for price in prices(name):
            self.budget.spend(price(value, [*args, *kwargs.values()]))

    def _join(self, value: Any, d: Any = "", attribute: Any = None) -> str:
        if attribute is not None:
            value = self.call_filter("map", value, kwargs={"attribute": attribute})
        separator = as_text(d)
        self.budget.spend(len(value) * len(separator))
        return separator.join(map(as_text, value))

    def _format(self, value: str, *args: Any, **kwargs: Any) -> Any:
        return self.operate("%", value, kwargs or args)

    def _date(self, value: Any, format: Any = "%Y-%m-%d", tz: Any = None) -> str:
        return date(value, format, self._zone(tz))

    def _shift(self, value: Any, duration: Any, tz: Any = None) -> str:
        return shift(value, duration, self._zone(tz))

    def _zone(self, given: Any) -> Any:
        return given or self._variables.get(ZONE) or "UTC"

    def _tojson(self, value: Any, indent: int | None = None) -> str:
        """Plain JSON. Jinja's own filter sorts keys and escapes for HTML."""
        if indent is None:
            return lenient_json(value).decode()
        if indent not in range(17):
            raise Invalid("tojson takes an indent from 0 to 16")
        chunks = json.JSONEncoder(indent=indent, ensure_ascii=False).iterencode(from_json(lenient_json(value)))
        return "".join(self.made(chunks))


class _PlainFormatter(Formatter):
    """`str.format` with no way to attributes, and with widths paid for."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget

    def parse(self, format_string: str) -> Any:
        self.budget.spend(ITEM * (format_string.count("{") + format_string.count("}")))
        return super().parse(format_string)

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if not field_name.replace("_", "").isalnum():
            raise Invalid("format() takes plain fields, such as {}, {0} or {name}")
        return super().get_field(field_name, args, kwargs)

    def format_field(self, value: Any, format_spec: str) -> Any:
        self.budget.check_time()
        self.budget.spend(ITEM * len(format_spec))
        self.budget.spend(weight(value) + sum(map(int, re.findall(r"\d+", format_spec))))
        return format(value if isinstance(value, int | float) and format_spec else as_text(value), format_spec)
