"""The kinds of step, and the config that each takes."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from onbeat.core.schemas import check_value


class Kind(Struct, frozen=True):
    name: str
    schema: dict[str, Any]  # JSON Schema of its config
    requires: str | None = None  # a capability forced on its steps


def check_config(kind: Kind, config: dict[str, Any]) -> None:
    """Refuse a rendered config that does not fit the kind's schema."""
    check_value(kind.schema, config, kind.name)


def _kind(name: str, required: Sequence[str], /, **properties: dict[str, Any]) -> Kind:
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return Kind(name, {**schema, "required": list(required)})


_TEXT = {"type": "string"}
_FILLED = {"type": "string", "minLength": 1}
_MAP = {"type": "object"}
_STATUS = {"type": "integer", "minimum": 100, "maximum": 599}

BUILTIN_KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in (
        _kind(
            "shell",
            ["run"],
            run={"type": ["string", "array"], "minLength": 1, "minItems": 1, "items": _TEXT},
            shell=_FILLED,
            stdin=_TEXT,
        ),
        _kind(
            "http",
            ["url"],
            url=_FILLED,
            method={"type": "string", "pattern": "^[A-Za-z-]+$"},
            headers={**_MAP, "additionalProperties": _TEXT},
            query=_MAP,
            json={},
            body=_TEXT,
            expect_status={**_STATUS, "type": ["integer", "array"], "minItems": 1, "items": _STATUS},
        ),
        _kind("code", ["source"], source=_FILLED),
        _kind("sleep", [], duration=_FILLED, until=_FILLED),
        _kind("workflow", ["name"], name=_FILLED, input=_MAP),
    )
}

# What a script compiles to. Files cannot name it.
SCRIPT_KIND = _kind("script", ["source", "filename"], source=_FILLED, filename=_TEXT)
