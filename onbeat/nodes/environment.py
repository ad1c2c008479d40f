"""The environment variables that a step's process gets."""

import os
import re
from collections.abc import Iterable
from typing import Any

from onbeat.core.errors import Invalid
from onbeat.core.values import as_text, to_json
from onbeat.core.wording import first_few
from onbeat.nodes.process_registry import OWNER_VARIABLE, ProcessRegistry
from onbeat.nodes.protocol import Call
from onbeat.sdk.app_files import credentials

_OF_A_RUN = "RUN_ID STEP_ID ATTEMPT RUN_DIR INPUT EVENT ITEM SCHEDULE_ID SCHEDULED_AT PREVIOUS_SUCCESS_AT"
_LONGEST_VARIABLE = 128 * 1024 - 1  # Linux's limit on NAME=VALUE
_COST_OF_A_VARIABLE = 9  # its pointer and its final NUL
# The system limits arguments and environment together, and the step's own commands need their half.
_ROOM = min(os.sysconf("SC_ARG_MAX"), 2 * 1024 * 1024) // 2
_NOT_IN_A_NAME = re.compile(r"\W")


def base_environment(processes: ProcessRegistry) -> dict[bytes, bytes]:
    """This process's environment, less its credentials and what an outer run gave it."""
    inside_a_run = "ONBEAT_RUN_ID" in os.environ
    withheld = {name.encode() for name in (*credentials(), *(f"ONBEAT_{each}" for each in _OF_A_RUN.split()))}
    kept = {
        name: value
        for name, value in os.environb.items()
        if name not in withheld and not (inside_a_run and name.startswith(b"INPUT_"))
    }
    return kept | {OWNER_VARIABLE.encode(): processes.owner.encode(), b"PYTHONUNBUFFERED": b"1"}


def own_variables(call: Call) -> dict[str, str]:
    """The step's `env`. All of it arrives, or the step fails."""
    variables = {name: as_text(value) for name, value in call.env.items()}
    for name, text in variables.items():
        if not name or "=" in name or "\0" in name:
            raise Invalid(f"{name!r} cannot be the name of an environment variable")
        if cause := _why_unfit(f"{name}={text}".encode()):
            raise _cannot_pass(name, cause)
    return variables


def command_variables(call: Call, command: str) -> dict[str, str]:
    """The step's `env`, and as much about its run as fits. A command that names any of the rest is refused."""
    kept = own_variables(call)
    room = _ROOM - sum(len(f"{name}={text}".encode()) + _COST_OF_A_VARIABLE for name, text in kept.items())
    left_out: dict[str, str] = {}
    for name, text in _run_variables(call).items():
        if name in kept:
            continue
        entry = f"{name}={text}".encode()
        cost = len(entry) + _COST_OF_A_VARIABLE
        if cause := _why_unfit(entry) or ("the environment has no room for it" if cost > room else None):
            left_out[name] = cause
        else:
            kept[name], room = text, room - cost
    if left_out:
        if named := left_out.keys() & re.findall(r"\w+", command):
            raise _cannot_pass(min(named), left_out[min(named)])
        names = first_few([name[:80] for name in left_out], 5)
        call.log(f"onbeat: the environment cannot hold {names}; see {_files_with(left_out)}\n")
    return kept


def _why_unfit(entry: bytes) -> str | None:
    if b"\0" in entry:
        return "it holds a NUL character"
    return "it is larger than 128 KiB" if len(entry) > _LONGEST_VARIABLE else None


def _cannot_pass(name: str, cause: str) -> Invalid:
    return Invalid(
        f"{name[:80]} cannot be an environment variable, as {cause}; pass it through a shell step's `stdin`, "
        f"read {_files_with([name])}, or use `input` and `steps` in a code step"
    )


def _files_with(names: Iterable[str]) -> str:
    files = {"event.json" if name == "ONBEAT_EVENT" else "input.json" for name in names}
    return " and ".join(f"$ONBEAT_RUN_DIR/{file}" for file in sorted(files))


def _run_variables(call: Call) -> dict[str, str]:
    """What a shell step or script is told about its run."""
    variables = call.variables
    given = variables.get("input") or {}
    found = {
        "ONBEAT_RUN_ID": call.run_id,
        "ONBEAT_STEP_ID": call.step_id,
        "ONBEAT_ATTEMPT": str(call.attempt),
        "ONBEAT_RUN_DIR": call.run_dir(),
        "ONBEAT_INPUT": to_json(given),
    }
    schedule = variables.get("schedule")
    if schedule and schedule.get("id"):
        found["ONBEAT_SCHEDULE_ID"] = schedule["id"]
        found["ONBEAT_SCHEDULED_AT"] = as_text(schedule.get("scheduled_at"))
        found["ONBEAT_PREVIOUS_SUCCESS_AT"] = as_text((schedule.get("previous") or {}).get("scheduled_at"))
    if variables.get("event") is not None:
        found["ONBEAT_EVENT"] = to_json(variables["event"])
    if variables.get("item") is not None:
        found["ONBEAT_ITEM"] = as_text(variables["item"])
    return found | _input_variables(call, given)


def _input_variables(call: Call, given: dict[str, Any]) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, value in given.items():
        if isinstance(value, dict | list):
            continue
        name, text = "INPUT_" + _NOT_IN_A_NAME.sub("_", key.upper()), as_text(value)
        if name in found:
            call.log(f"onbeat: the input key {key!r} gets no variable, as an earlier key is also {name}\n")
            continue
        found[name] = text
    return found
