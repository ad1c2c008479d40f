"""Reading what a Python file declares. The file runs in a child process, never in the caller's."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from onbeat.core.errors import Invalid, InvalidFile
from onbeat.core.limits import MAX_BYTES

if TYPE_CHECKING:
    from onbeat.api.requests import AppliedFile

# onbeat's own, which no user code is given.
_CREDENTIALS = ("ONBEAT_KEY", "ONBEAT_SECRET_KEY", "ONBEAT_DB", "ONBEAT_SCHEDULE_STORE", "ONBEAT_BROKER")
_OF_A_BUCKET = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_TOKEN")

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
runpy.run_module("onbeat.sdk.app_files_child", run_name="__main__")
"""


def credentials() -> tuple[str, ...]:
    """The variables that are onbeat's own, and that users' code does not inherit."""
    return _CREDENTIALS + (_OF_A_BUCKET if os.environ.get("ONBEAT_ARTIFACTS", "").startswith("s3://") else ())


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
            env={name: value for name, value in os.environ.items() if name not in credentials()},
            start_new_session=True,
        )
    except OSError as error:
        raise Invalid(f"cannot run the interpreter {python}: {error.strerror}; check --python") from None
