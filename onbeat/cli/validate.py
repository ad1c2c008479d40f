"""`validate`."""

import os
import re
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import click

from onbeat.api.records import Fault
from onbeat.api.requests import AppliedFile
from onbeat.cli.bodies import form_option, kind_of
from onbeat.cli.connection import connect
from onbeat.cli.output import output_option, show
from onbeat.cli.parameters import PATH, app_python_option, read_file
from onbeat.cli.terminal import say, tell
from onbeat.core.errors import Conflict, Invalid, InvalidFile, NotFound
from onbeat.core.faults import MOST_FAULTS
from onbeat.core.wording import counted
from onbeat.sdk.client import Client
from onbeat.sdk.collect import collect, definitions_in, is_app
from onbeat.sdk.declaring_files import declaring_root

_INTERPRETER = re.compile(r"#!\s*(?:\S*/env\s+(?:-S\s+)?)?(?:\S*/)?([a-z]*)")


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
@form_option
@app_python_option
@output_option
def validate(paths: tuple[str, ...], form: str | None, python: str | None, output: str) -> None:
    """Check pipelines, graphs, scripts and Python apps, and store nothing.

    A folder stands for the files that `apply` would take. Each error is reported as FILE:LINE: CAUSE, and makes the
    exit status 1. Scripts are not run: shell and Python ones have their syntax checked. A Python app is imported.

    \b
    Example:
      onbeat validate jobs/ backup.sh
    """
    reports = _Checker(form, python).check(paths)
    show(reports, output, _print_reports)
    click.get_current_context().exit(0 if all(report["valid"] for report in reports) else 1)


def _print_reports(reports: list[dict[str, Any]]) -> None:
    for report in reports:
        if report["valid"]:
            say(f"{report['file']}: ok ({report['message']})")
        for error in report["errors"]:
            tell(InvalidFile(report["file"], error["line"], error["message"]).message, "red")
        if len(report["errors"]) == MOST_FAULTS:
            tell(f"{report['file']}: checking stopped after {MOST_FAULTS} errors")


class _Checker:
    """Checks each file alone. Apps and declarations, which files share, are then tried in a dry run of `apply`."""

    def __init__(self, form: str | None, python: str | None) -> None:
        self._form = form
        self._python = python
        self._reports: dict[str, dict[str, Any]] = {}
        self._applied: dict[str, AppliedFile] = {}
        self._shared: set[str] = set()  # the apps and declarations among those, and the workflows that use them
        self._signals: list[str] = []
        self._calendars: list[str] = []

    @cached_property
    def _client(self) -> Client:
        return connect()

    def check(self, paths: tuple[str, ...]) -> list[dict[str, Any]]:
        for path in paths:
            for file in self._files_at(path):
                if file not in self._reports:
                    self._describe(file, "")
                    with self._reporting(file):
                        self._read(file)
        for file, applied in list(self._applied.items()):
            if "body" in applied:
                with self._reporting(file):
                    self._validate(file, applied)
        while self._shared & self._applied.keys() and not self._try_together():
            pass
        return list(self._reports.values())

    def _files_at(self, path: str) -> list[str]:
        if not os.path.isdir(path):
            return [path]
        with self._reporting(path):
            if found := definitions_in(path):
                return [os.path.normpath(file) for file in found]
            raise Invalid("this folder has no workflow file or Python app; a script is checked only if you name it")
        return []

    def _read(self, file: str) -> None:
        text = read_file(file)
        if kind_of(file, self._form) == "pipeline":
            self._applied[file] = {"path": os.path.abspath(file), "body": text}
            if self._form or (root := declaring_root(file, text)) is None:
                return
            if (calendars := root.at("calendars")) is not root and isinstance(calendars.content, dict):
                self._calendars += calendars.content
        elif self._form or not (file.lower().endswith(".py") and is_app(text)):
            self._describe(file, _script(file, text))
            return
        (self._applied[file],) = collect([file], python=self._python)["files"]
        self._signals += (signal["name"] for signal in self._applied[file].get("signals", ()))
        self._shared.add(file)

    def _validate(self, file: str, applied: AppliedFile) -> None:
        beside = {"included": applied.get("included", {}), "signals": self._signals, "calendars": self._calendars}
        checked = self._client.workflows.validate(applied["body"], file, **beside)
        if not checked["valid"]:
            self._refuse(file, checked["errors"])
            return
        self._describe(file, f"{checked['kind']}, {counted(len(checked['steps']), 'step')}")
        uses_signal = any(step["kind"] in self._signals for step in checked["steps"])
        if uses_signal or any(name in applied["body"] for name in self._calendars):
            self._shared.add(file)

    def _try_together(self) -> bool:
        """False if a file was refused, which is then left out."""
        files = {applied["path"]: file for file, applied in self._applied.items()}
        request = {"roots": list(files), "files": [self._applied[file] for file in files.values()]}
        options = {"remote": self._client.is_remote, "dryRun": True, "force": True}
        try:
            changes = self._client.transport.call("POST", "/apply", request | options)["changes"]
        except (Invalid, Conflict, NotFound) as error:
            named = (file for path, file in files.items() if error.message.startswith(f"{path}:"))
            blamed = next(named, None) or min(self._shared & self._applied.keys())
            if blamed in self._shared:
                self._refuse(blamed, [_fault(blamed, error)])
            else:  # it is here only for the others' sake, and is sound alone
                del self._applied[blamed]
            return False
        subjects: dict[str, list[str]] = {path: [] for path in files}
        for change in changes:
            if change["action"] != "removed" and change["source"] in subjects:
                subjects[change["source"]].append(change["subject"])
        for path, found in subjects.items():
            if "included" in (applied := self._applied[files[path]]) or "body" not in applied:
                counts = (counted(found.count(each), each) for each in dict.fromkeys(found))
                self._describe(files[path], ", ".join(["declarations" if "body" in applied else "Python app", *counts]))
        return True

    @contextmanager
    def _reporting(self, file: str) -> Iterator[None]:
        try:
            yield
        except (Invalid, Conflict, NotFound) as error:
            self._refuse(file, [_fault(file, error)])

    def _describe(self, file: str, description: str) -> None:
        self._reports[file] = {"file": file, "valid": True, "line": None, "message": description, "errors": []}

    def _refuse(self, file: str, errors: list[Fault]) -> None:
        self._reports[file] = {"file": file, "valid": False, **errors[0], "errors": errors}
        self._applied.pop(file, None)


def _fault(file: str, error: Invalid | Conflict | NotFound) -> Fault:
    names = "|".join(map(re.escape, (os.path.abspath(file), file)))
    place = re.match(rf"(?:{names})(?::(\d+))?: ", error.message)
    return {
        "line": int(place[1]) if place and place[1] else None,
        "message": error.message[place.end() if place else 0 :],
    }


def _script(file: str, text: str) -> str:
    from onbeat.workflows.checking.shell_syntax import shell_fault
    from onbeat.workflows.loading.compile import StepOptions, script_graph

    script_graph(text, file, None, StepOptions())
    shebang = _INTERPRETER.match(text)
    interpreter = shebang[1] if shebang else "python" if file.lower().endswith(".py") else "sh"
    if interpreter == "python":
        _check_python(file, text)
    elif interpreter in ("sh", "bash") and shutil.which(interpreter):
        if fault := shell_fault(text, interpreter):
            raise InvalidFile(file, *fault)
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
