"""A step that makes a request."""

import re
from typing import Any, ClassVar
from urllib.parse import quote

from onbeat.core.cut_off import CUT_OFF
from onbeat.core.errors import Invalid
from onbeat.core.places import Place, typed
from onbeat.core.values import as_text
from onbeat.expressions.expression import OPEN, Expression
from onbeat.expressions.rendering import Rendering, without_nul
from onbeat.expressions.syntax import split
from onbeat.nodes.http.importing import ImportedAtFirstUse
from onbeat.nodes.protocol import Node
from onbeat.nodes.registry import Nodes
from onbeat.workflows.kinds.base import FILLED, MAP, TEXT, BuiltinKind, Config, config_schema, typed_map

_STATUS = {"type": "integer", "minimum": 100, "maximum": 599}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class HttpKind(BuiltinKind):
    name = short_form = "http"
    main_key = "url"
    schema = config_schema(
        ["url"],
        url=FILLED,
        method={"type": "string", "pattern": "^[A-Za-z-]+$"},
        headers={**MAP, "additionalProperties": TEXT},
        query=MAP,
        json={},
        body=TEXT,
        save_to=FILLED,
        expect_status={**_STATUS, "type": ["integer", "array"], "minItems": 1, "items": _STATUS},
    )
    text_keys = ("method", "body", "save_to")
    output_keys = ("status", "headers", "body", "path", "size", CUT_OFF)
    path_keys = ("save_to",)
    config_hints: ClassVar = {"params": " Did you mean 'query'?", "data": " Did you mean 'json' or 'body'?"}
    step_hints: ClassVar = dict.fromkeys(
        ["url", "method", "headers", "query", "json", "body", "save_to"], " Indent it under http."
    )
    fault_hints: ClassVar = {"body": "; use json to send a map or a list"}
    needs_folder = False

    def is_written(self, key: str, place: Place) -> bool:
        return not place.is_null or key == "json"

    def read_value(self, key: str, place: Place) -> Any:
        content = place.content
        if key == "url":
            return typed(place, key).strip()
        if key == "headers":
            return typed_map(place, "the header")
        if key == "query" and isinstance(content, dict):
            return {name: _query_value(member) for name, member in content.items()}
        return content if key == "body" and isinstance(content, str) else place.value()

    def check(self, config: Config, place: Place, templated: bool) -> None:
        url = config["url"]
        if not re.match("(?i)https?://.", url) and not (templated and OPEN in url[:8]):
            raise place.at("url").error("url must start with http:// or https://")
        if "json" in config and "body" in config:
            raise place.at("body").error("a request has one body; keep either json or body")
        if isinstance(config.get("headers"), dict):
            for name, value in config["headers"].items():
                literal = "".join(p for p in split(value) if isinstance(p, str)) if templated else value
                place.at("headers", name).check(_check_header, name, literal)

    def render_value(self, key: str, value: Any, rendering: Rendering) -> Any:
        if key == "url":
            return _render_url(value, rendering)
        rendered = super().render_value(key, value, rendering)
        if key == "headers" and isinstance(rendered, dict):
            return {name: _check_header(name, as_text(member)) for name, member in rendered.items()}
        return rendered

    def node(self, nodes: Nodes) -> Node:
        return ImportedAtFirstUse(nodes.processes)


def _query_value(place: Place) -> Any:
    """A number that would be spelled differently in the URL (`1.10`, `007`) stays as typed."""
    if isinstance(place.content, list):
        return [_query_value(member) for member in place.content]
    return place.content if place.is_respelled else place.value()


def _check_header(name: str, value: str) -> str:
    if not _HEADER_NAME.fullmatch(name):
        raise Invalid(f"{name[:60]!r} is not a valid header name; use letters, digits and '-'")
    if "\n" in value or "\r" in value:
        raise Invalid(f"the header {name} holds a line break, which is not allowed; remove it, or add | trim")
    return without_nul(value, f"the header {name}")


def _render_url(template: str, rendering: Rendering) -> str:
    url = marked = ""  # `marked` has NUL for each dot that an expression gave
    for index, part in enumerate(split(template)):
        text = rendering.join([part])
        is_encoded = index > 0 and isinstance(part, Expression)
        if is_encoded:
            text = quote(text, safe="")
        url += text
        marked += text.replace(".", "\0") if is_encoded else text
    # Encoding leaves dots alone, and clients resolve a segment of `..` by going up the path.
    if re.match(r"[^?#]*/(?:\0[.\0]?|\.\0)(?:[/?#]|$)", marked):
        raise Invalid("an expression put '.' or '..' in the URL's path, which would lead somewhere else")
    return url
