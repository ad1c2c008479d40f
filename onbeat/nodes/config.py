"""Reading rendered config, where an expression may have left a value of any JSON type."""

from typing import Any

from onbeat.core.errors import Invalid

_TYPE_NAMES = {type(None): "null", bool: "a boolean", str: "text", list: "a list", dict: "a map"}


def wrong_type(key: str, wanted: str, value: Any) -> Invalid:
    return Invalid(f"`{key}` must be {wanted}, but it is {_TYPE_NAMES.get(type(value), 'a number')}")


def text_of(config: dict[str, Any], key: str, default: str | None = None) -> str:
    value = config.get(key)
    if value is None:
        value = default
    if not isinstance(value, str):
        raise wrong_type(key, "text", value)
    return value


def map_of(config: dict[str, Any], key: str) -> dict[str, Any]:
    value = config.get(key)
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise wrong_type(key, "a map", value)
    return value
