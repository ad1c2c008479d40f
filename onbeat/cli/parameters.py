"""What several commands read alike: files, JSON objects, and groups of flags."""

import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click
import msgspec

from onbeat.core.errors import InvalidFile
from onbeat.core.limits import MAX_BYTES
from onbeat.core.text import decode_text, read_text

F = TypeVar("F", bound=Callable[..., Any])

STDIN = "-"
# The type only makes shells complete file names. Reading the file gives the better error.
PATH = click.Path(readable=False, allow_dash=True)
app_python_option = click.option(
    "--python", metavar="PATH", type=PATH, help="The interpreter that loads the Python apps and runs their signals."
)


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in flags.items()
        if value not in (None, ())
    }


def read_stdin() -> bytes:
    data = sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
    if len(data) > MAX_BYTES:
        raise InvalidFile("stdin", None, "this is larger than the limit of 1 MiB")
    return data


def read_file(path: str, errors: str = "strict") -> str:
    return decode_text(read_stdin(), "stdin", errors) if path == STDIN else read_text(path, errors)


class JsonObject(click.ParamType[Any]):
    name = "JSON|@FILE"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from onbeat.core.yaml import load_yaml

        if ctx and ctx.resilient_parsing:  # completing: reading stdin would hang the prompt
            return None
        if value.startswith("@"):
            path = os.path.expanduser(value[1:])
            if not path:
                self.fail("name a file after the @, such as @input.json, or use @- for stdin.", param, ctx)
            return _read_object(path)
        hint = """Write an object in single quotes, such as '{"key": "value"}', or name a file as @FILE."""
        try:
            content = msgspec.json.decode(value)
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            self.fail(
                f"{value[:60]!r} is not JSON ({str(error).removeprefix('JSON is malformed: ')}). {hint}", param, ctx
            )
        if not isinstance(content, dict):
            self.fail(f"{value[:60]!r} is not an object. {hint}", param, ctx)
        return load_yaml(value, param.opts[0] if param else "JSON")  # which also refuses a key given twice


def _read_object(path: str) -> Any:
    from onbeat.core.places import exact_value
    from onbeat.core.yaml import checked_text, read_places

    root = read_places(checked_text(read_file(path), path), path)
    if not isinstance(root.content, dict):
        raise InvalidFile(path, None, 'this must hold an object, such as {"key": "value"} or key: value')
    # YAML would take Python's None and NaN for text, which nobody means in a JSON file.
    places = [root] if path.lower().endswith(".json") else []
    for place in places:
        if not isinstance(place.content, str):
            places += place.content.values() if isinstance(place.content, dict) else place.content
        elif place.bare and isinstance(place.value(), str):
            raise place.error(f"{place.content[:40]} is not a JSON value; write null or a number, or quote it")
    return exact_value(root) if path.lower().endswith((".yaml", ".yml")) else root.value()
