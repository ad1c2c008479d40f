"""The filters, tests, methods and operators that expressions may use, and what each may cost.

Whatever can make a result far larger than its operands is priced here, before it runs.
"""

import re
from collections.abc import Callable, Mapping, Sized
from typing import Any

from jinja2.tests import TESTS as JINJA_TESTS

from onbeat.core.errors import Invalid
from onbeat.expressions.budget import ITEM, MAX_DATA, weight
from onbeat.expressions.expression import TIME_FILTERS

MAX_INTEGER_BITS = 4096


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


TEXT_FILTERS = _names(
    "capitalize center e escape format indent lower replace string title trim truncate upper wordcount"
)
_LIST_FILTERS = _names(
    "batch dictsort groupby items join list map max min reject rejectattr reverse select selectattr slice "
    "sort sum unique"
)
FILTERS = (
    TEXT_FILTERS
    | _LIST_FILTERS
    | TIME_FILTERS
    | _names("abs count d default filesizeformat first float int last length random round tojson urlencode")
)
TESTS = frozenset(JINJA_TESTS) - {"filter", "test", "callable", "escaped"} | {"null"}
METHODS: dict[type, frozenset[str]] = {
    str: _names(
        "capitalize center count endswith find format index isalnum isalpha isdigit islower isupper join "
        "ljust lower lstrip partition removeprefix removesuffix replace rfind rjust rpartition rsplit rstrip "
        "split splitlines startswith strip title upper zfill"
    ),
    list: _names("count index"),
    Mapping: _names("get items keys values"),
}

_PERCENT_FIELD = re.compile(r"%(\([^()]*\))?[-#0 +]*(\*|[0-9]*)(?:\.(\*|[0-9]*))?(.?)", re.DOTALL)


def _length(value: Any) -> int:
    return len(value) if isinstance(value, Sized) else 1


def _largest(arguments: list[Any]) -> int:
    return int(max((abs(number) for number in arguments if isinstance(number, int | float)), default=0))


def _replacing(text: str, arguments: list[Any]) -> int:
    texts = [str(argument) for argument in arguments]
    # By keyword, the old and the new text may come in either order.
    return max(text.count(old) * (len(new) - len(old)) for old in texts[:3] for new in texts[:3]) if texts else 0


def _searching(text: Any, arguments: list[Any]) -> int:
    """These compare each position with each character of the argument."""
    return _length(text) * sum(map(_length, arguments)) // 16


_Price = Callable[[Any, list[Any]], int]
_PRICES: list[tuple[frozenset[str], _Price]] = [
    (_LIST_FILTERS, lambda value, _: ITEM * _length(value)),
    (_names("title wordcount urlencode split rsplit splitlines indent"), lambda value, _: 8 * _length(value)),
    (_names("center ljust rjust zfill"), lambda _, arguments: _largest(arguments)),
    (_names("batch slice"), lambda _, arguments: _largest(arguments) * (ITEM + weight(arguments))),
    (_names("round"), lambda _, arguments: _largest(arguments) ** 2),
    (_names("groupby"), lambda value, arguments: _length(value) * weight(arguments)),
    (_names("replace"), _replacing),
    (_names("trim strip lstrip rstrip rfind rsplit rpartition"), _searching),
    (
        _names("indent"),
        lambda text, arguments: (len(text.splitlines()) + 1) * (_largest(arguments) + weight(arguments)),
    ),
    (
        _names("sum"),  # adding lists copies the total so far each time
        lambda value, arguments: (
            _length(value) * weight([value, arguments]) // 64
            if any(isinstance(start, list | tuple) for start in arguments)
            else 0
        ),
    ),
]


def prices(name: str) -> list[_Price]:
    """For a filter or method: functions of its value and arguments, to pay one after another."""
    return [price for names, price in _PRICES if name in names]


def operator_price(operator: str, left: Any, right: Any) -> int:
    if operator == "**" and isinstance(left, int) and isinstance(right, int):
        if (abs(left).bit_length() - 1) * right > MAX_INTEGER_BITS:
            raise Invalid("a number is too large")
    elif operator == "*":
        for repeated, times in ((left, right), (right, left)):
            if isinstance(repeated, str) and isinstance(times, int):
                return len(repeated) * times
            if isinstance(repeated, list | tuple) and isinstance(times, int):
                return (weight(repeated) + 8) * times
    elif operator == "%" and isinstance(left, str):
        return _formatting(left, right)
    return 0


def _formatting(template: str, values: Any) -> int:
    price = 8 * ITEM * template.count("%")
    if price > MAX_DATA:
        return price
    size = weight(values)
    for key, width, precision, conversion in _PERCENT_FIELD.findall(template):
        if conversion == "(" or "*" in (width, precision):
            raise Invalid("a format takes plain keys, and widths as digits, such as %5d")
        price += int(width or 0) + int(precision or 0) + (size if key else 0)
    return price
