"""The environment variables that a step's process gets."""

import os
import re
from typing import Any

from onbeat.core.errors import Invalid
from onbeat.core.limits import MAX_ENV_VALUE
from onbeat.core.values import as_text, to_json
from onbeat.nodes.process_registry import OWNER_VARIABLE, ProcessRegistry
from onbeat.nodes.protocol import Call
from onbeat.sdk.declarations import CREDENTIALS

_OF_A_RUN = "RUN_ID STEP_ID ATTEMPT RUN_DIR INPUT EVENT ITEM SCHEDULE_ID SCHEDULED_AT PREVIOUS_SUCCESS_AT"
_WITHHELD = {*map(str.encode, CREDENTIALS), *(f"ONBEAT_{name}".encode() for name in _OF_A_RUN.split())}
# The system limits the environment as a whole, so an input of many keys must not fill it.
_ROOM_FOR_INPUT_KEYS = 4 * MAX_ENV_VALUE
_NOT_IN_A_NAME = re.compile(r"\W")


def base_environment(processes: ProcessRegistry) -> dict[bytes, bytes]:
    """This process's environment, less its credentials and what an outer run gave it."""
    inside_a_run = "ONBEAT_RUN_ID" in os.environ
    kept = {
        name: value
        for name, value in os.environb.items()
        if name not in _WITHHELD and not (inside_a_run and name.startswith(b"INPUT_"))
    }
    return kept | {OWNER_VARIABLE.encode(): processes.owner.encode()}


def run_variables(call: Call) -> dict[str, str]:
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
    room = _ROOM_FOR_INPUT_KEYS
    for key, value in given.items():
        if isinstance(value, dict | list):
            continue
        name, text = "INPUT_" + _NOT_IN_A_NAME.sub("_", key.upper()), as_text(value)
        if name in found:
            call.log(f"onbeat: the input key {key!r} gets no variable, as an earlier key is also {name}\n")
            continue
        room -= len(name.encode()) + (size if (size := len(text.encode())) <= MAX_ENV_VALUE else 0)
        if room < 0:
            call.log(f"onbeat: the environment has no room for {name[:80]} and later keys; see input.json\n")
            break
        found[name] = text
    return found


def usable(call: Call, variables: dict[str, Any], source: str) -> dict[str, str]:
    """The variables that an environment can hold. The log names the others, unless `source` needs one from `env`."""
    kept = {}
    for name, value in variables.items():
        text = as_text(value)
        if not name or "=" in name or "\0" in name:
            raise Invalid(f"{name!r} cannot be the name of an environment variable")
        if "\0" in text:
            _leave_out(call, name, "it holds a NUL character", source)
        elif len(text.encode()) > MAX_ENV_VALUE:
            _leave_out(call, name, "it is larger than 64 KiB", source)
        else:
            kept[name] = text
    return kept


def _leave_out(call: Call, name: str, cause: str, source: str) -> None:
    if name in call.env and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", source):
        raise Invalid(
            f"the step uses {name}, which cannot be an environment variable, as {cause}; pass it through a shell "
            "step's `stdin`, read $ONBEAT_RUN_DIR/input.json, or use `input` and `steps` in a code step"
        )
    call.log(f"onbeat: {name} is left out of the environment, as {cause}\n")
