"""The child process that runs a Python file, and writes out what it declares."""

import inspect
import json
import os
import sys
from datetime import date, timedelta, tzinfo
from typing import Any

from onbeat.core.durations import format_duration
from onbeat.core.errors import Invalid
from onbeat.sdk.app import Signal, load_file, locate, module_name
from onbeat.sdk.packages import import_root


def _describe_signal(declared: Signal) -> dict[str, Any]:
    return {
        "name": declared.name,
        "description": inspect.getdoc(declared.function),
        "parameters": list(declared.signature.parameters),
        "inputSchema": declared.signature.input_schema(),
        **declared.settings,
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
