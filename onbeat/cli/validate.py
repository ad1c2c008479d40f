"""`validate`."""

import os
import re
import shutil
import subprocess
import warnings
from functools import cached_property
from typing import Any

import click

from onbeat.cli.bodies import form_option, kind_of
from onbeat.cli.connection import connect
from onbeat.cli.output import output_option, show
from onbeat.cli.parameters import PATH, app_python_option, read_file
from onbeat.cli.terminal import say, tell
from onbeat.core.errors import Conflict, Invalid, InvalidFile, NotFound
from onbeat.core.wording import counted
from onbeat.sdk.client import Client
from onbeat.sdk.collect import is_app

_INTERPRETER = re.compile(r"#!\s*(?:\S*/env\s+(?:-S\s+)?)?(?:\S*/)?([a-z]*)")
_SHELL_COMPLAINT = re.compile(r".*?(\d+): (.*)")


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=PATH)
@form_option
@app_python_option
@output_option
def validate(files: tuple[str, ...], form: str | None, python: str | None, output: str) -> None:
    """Check pipelines, graphs, scripts and Python apps, and store nothing.

    Each bad file is reported as FILE:LINE: CAUSE, and makes the exit status 1. Scripts are not run: shell and Python
    ones have their syntax checked. A Python app is imported.

    \b
    Example:
      onbeat validate deploy.yaml backup.sh app.py
    """
    checker = _Checker(form, python)
    # Apps go first, because workflows may use their signals.
    found = {file: checker.report(file) for file in sorted(set(files), key=lambda file: not file.endswith(".py"))}
    reports = [found[file] for file in dict.fromkeys(files)]
    show(reports, output, _print_reports)
    click.get_current_context().exit(0 if all(report["valid"] for report in reports) else 1)


def _print_reports(reports: list[dict[str, Any]]) -> None:
    for report in reports:
        if report["valid"]:
            say(f"{report['file']}: ok ({report['message']})")
        else:
            tell(InvalidFile(report["file"], report["line"], report["message"]).message, "red")


class _Checker:
    def __init__(self, form: str | None, python: str | None) -> None:
        self._form = form
        self._python = python
        self._apps: list[str] = []

    @cached_property
    def _client(self) -> Client:
        return connect()

    def report(self, file: str) -> dict[str, Any]:
        try:
            return {"file": file, "valid": True, "line": None, "message": self._describe(file)}
        except InvalidFile as error:
            return {"file": file, "valid": False, "line": error.line, "message": error.cause}
        except (Invalid, Conflict, NotFound) as error:
            place = re.match(rf"{re.escape(os.path.abspath(file))}(?::(\d+))?: ", error.message)
            line = int(place[1]) if place and place[1] else None
            return {"file": file, "valid": False, "line": line, "message": error.message[place.end() if place else 0 :]}

    def _describe(self, file: str) -> str:
        text = read_file(file)
        if kind_of(file, self._form) == "pipeline":
            return self._workflow(file, text)
        if not self._form and file.lower().endswith(".py") and is_app(text):
            return self._app(file)
        return _script(file, text)

    def _workflow(self, file: str, text: str) -> str:
        checked = self._client.workflows.validate(text, file)
        if checked["valid"]:
            return f"{checked['kind']}, {counted(len(checked['steps']), 'step')}"
        if not self._apps or self._form:
            raise InvalidFile(file, checked["line"], checked["message"] or "")
        self._client.apply(*self._apps, file, dry_run=True, force=True, python=self._python)
        return "workflow, with the signals of the apps given"

    def _app(self, file: str) -> str:
        changes = self._client.apply(*self._apps, file, dry_run=True, force=True, python=self._python)["changes"]
        self._apps.append(file)
        path = os.path.abspath(file)
        subjects = [
            change["subject"] for change in changes if change["source"] == path and change["action"] != "removed"
        ]
        return ", ".join(["Python app", *(counted(subjects.count(each), each) for each in dict.fromkeys(subjects))])


def _script(file: str, text: str) -> str:
    from onbeat.workflows.loading.compile import StepOptions, script_graph

    script_graph(text, file, None, StepOptions())
    shebang = _INTERPRETER.match(text)
    interpreter = shebang[1] if shebang else "python" if file.lower().endswith(".py") else "sh"
    if interpreter == "python":
        _check_python(file, text)
    elif interpreter in ("sh", "bash") and shutil.which(interpreter):
        _check_shell(file, text, interpreter)
    else:
        return "script; its syntax was not checked"
    return f"{interpreter} script"


def _check_python(file: str, text: str) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(text, file, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise InvalidFile(file, error.lineno, error.msg) from None
    except (RecursionError, MemoryError):
        raise InvalidFile(file, None, "this is nested too deeply for Python") from None


def _check_shell(file: str, text: str, shell: str) -> None:
    # A script may switch extglob on as it runs, which -n would not see.
    command = [shell, "-n", *(["-O", "extglob"] if shell == "bash" else [])]
    checked = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if checked.returncode:
        complaint = checked.stderr.decode(errors="replace").partition("\n")[0]
        parts = _SHELL_COMPLAINT.match(complaint)
        raise InvalidFile(file, int(parts[1]) if parts else None, f"{parts[2] if parts else complaint} (says {shell})")
