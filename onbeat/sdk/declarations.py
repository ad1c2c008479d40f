"""Reading what a Python file declares. The file runs in a child process, never in the caller's."""

import inspect
import json
import os
import signal
import subprocess
import sys
import tempfile
import typing
from collections import abc
from contextlib import suppress
from datetime import date, timedelta, tzinfo
from enum import Enum
from pathlib import Path
from types import NoneType, SimpleNamespace, UnionType
from typing import TYPE_CHECKING, Any

from onbeat.core.durations import format_duration
from onbeat.core.errors import Invalid, InvalidFile
from onbeat.core.limits import MAX_BYTES
from onbeat.sdk.app import Signal, import_root, load_file, locate, module_name

if TYPE_CHECKING:
    from onbeat.api.requests import AppliedFile, SignalDeclaration

# onbeat's own, which no user code is given.
CREDENTIALS = ("ONBEAT_KEY", "ONBEAT_SECRET_KEY", "ONBEAT_DB", "ONBEAT_SCHEDULE_STORE", "ONBEAT_BROKER")

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_LISTS = (list, abc.Sequence, abc.MutableSequence, abc.Iterable, abc.Collection)
_MAPS = (dict, abc.Mapping, abc.MutableMapping)
_DEEPEST_TYPE = 6  # types may refer to themselves

# The interpreter may not have onbeat, and must see none of the packages that are installed beside it.
_TOO_OLD = 111
_START = f"""
import sys
if sys.version_info < (3, 11):
    sys.exit({_TOO_OLD})
sys.path = [entry for entry in sys.path if entry]
import importlib.util, runpy
spec = importlib.util.spec_from_file_location("onbeat", sys.argv.pop())
sys.modules["onbeat"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["onbeat"])
runpy.run_module("onbeat.sdk.declarations", run_name="__main__")
"""


def describe_file(path: str, *, python: str | None = None, timeout: float = 60) -> "AppliedFile":
    """The signals and broadcasts that running the file declares. `timeout` is in seconds."""
    file = os.path.abspath(path)
    if not os.path.isfile(file):
        raise InvalidFile(path, None, "no such file; check the path")
    if os.path.getsize(file) > MAX_BYTES:
        raise InvalidFile(path, None, "the file is larger than the limit of 1 MiB")
    with tempfile.TemporaryFile() as answer:
        child = _start(python or sys.executable, file, answer.fileno())
        try:
            code = child.wait(timeout)
        except subprocess.TimeoutExpired:
            raise InvalidFile(
                path, None, f"still loading after {timeout:g}s; move its work into the signals' functions"
            ) from None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        answer.seek(0)
        described = json.loads(answer.read() or "null")
    if described is None and python and code == _TOO_OLD:
        raise Invalid(f"--python needs Python 3.11 or later, and {python} is older")
    if described is None:
        raise InvalidFile(path, None, f"Python exited with status {code} while loading the file")
    if "error" in described:
        raise InvalidFile(path, described["line"], described["error"])
    for declared in described["signals"] if python else ():
        declared["python"] = python
    return {"path": file, "signals": described["signals"], "broadcasts": described["broadcasts"]}


def _start(python: str, file: str, answer: int) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(
            [python, "-B", "-c", _START, file, str(answer), str(Path(__file__).parents[1] / "__init__.py")],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[answer],
            cwd=os.path.dirname(file),
            env={name: value for name, value in os.environ.items() if name not in CREDENTIALS},
            start_new_session=True,
        )
    except OSError as error:
        raise Invalid(f"cannot run the interpreter {python}: {error.strerror}; check --python") from None


def _schema_of(annotation: Any, depth: int = 0) -> dict[str, Any]:
    """Arguments arrive as plain JSON values, so a type that is not one of those allows anything."""
    if depth > _DEEPEST_TYPE:
        return {}
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Literal:
        return {"enum": list(arguments)}
    inner = [_schema_of(argument, depth + 1) for argument in arguments]
    if origin in (typing.Union, UnionType):
        return {"anyOf": inner} if all(inner) else {}
    if origin in _LISTS or origin is tuple:
        items = inner[0] if inner and (len(inner) == 1 or arguments[-1] is ...) else {}
        return {"type": "array", **({"items": items} if items else {})}
    if origin in _MAPS:
        return {"type": "object", **({"additionalProperties": inner[1]} if any(inner[1:]) else {})}
    if not isinstance(origin, type):
        return {}
    if issubclass(origin, Enum):
        return {"enum": [member.value for member in origin]}
    if issubclass(origin, dict) and hasattr(origin, "__required_keys__"):
        fields = {name: _schema_of(hint, depth + 1) for name, hint in typing.get_type_hints(origin).items()}
        return {"type": "object", "properties": fields, "required": sorted(origin.__required_keys__)}
    return {"type": _SCALARS[origin]} if origin in _SCALARS else {}


def _property(parameter: inspect.Parameter, namespace: dict[str, Any]) -> dict[str, Any]:
    schema: dict[str, Any] = {}
    # One at a time, so that a name imported only for type checkers costs only its own parameter's schema.
    with suppress(NameError, AttributeError, TypeError, SyntaxError):
        holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
        schema = _schema_of(typing.get_type_hints(holder, namespace)["it"])
    default = parameter.default
    if default is None and schema and {"type": "null"} not in schema.get("anyOf", [schema]):
        schema = {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}]}
    # The engine fills defaults in, so only one that comes back from JSON unchanged may be stated.
    with suppress(TypeError, ValueError):
        if repr(json.loads(json.dumps(default, allow_nan=False))) == repr(default):
            schema["default"] = default
    return schema


def _describe_signal(declared: Signal) -> "SignalDeclaration":
    namespace = getattr(inspect.unwrap(declared.function), "__globals__", {})
    parameters = declared.parameters
    return {
        "name": declared.name,
        "description": inspect.getdoc(declared.function),
        "parameters": list(parameters),
        "inputSchema": {
            "type": "object",
            "properties": {name: _property(parameter, namespace) for name, parameter in parameters.items()},
            "required": [name for name, parameter in parameters.items() if parameter.default is parameter.empty],
            "additionalProperties": declared.takes_any_key,
        },
        "retries": declared.retries,
        "timeout": declared.timeout,
        "schedules": declared.schedules,
    }


def _as_text(value: Any) -> str:
    """Dates, zones and time spans in a schedule's settings."""
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return format_duration(round(value.total_seconds() * 1000))
    if isinstance(value, tzinfo):
        return str(value)
    raise Invalid(f"a setting holds a value of type {type(value).__name__}, which JSON cannot express")


def _answer(path: str) -> str:
    sys.path.insert(0, import_root(path))
    sys.argv[:] = [path]
    try:
        signals, broadcasts = load_file(path, module_name(path))
        described = {
            "signals": list(map(_describe_signal, signals)),
            "broadcasts": list(map(vars, broadcasts)),
        }
        return json.dumps(described, default=_as_text, allow_nan=False)
    except BaseException as error:
        message, line = locate(error, path)
        if isinstance(error, ModuleNotFoundError):
            message += "; if your own environment has it, name its interpreter with --python PATH"
        return json.dumps({"error": " ".join(message.split())[:1000], "line": line})


if __name__ == "__main__":
    with open(int(sys.argv[2]), "w") as destination:
        destination.write(_answer(sys.argv[1]))
    os._exit(0)  # without waiting for threads that the file started
