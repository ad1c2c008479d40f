"""Gathers the files and folders given to `apply`."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NoReturn

from onbeat.api.requests import AppliedFile, ApplyRequest
from onbeat.core.errors import Invalid, InvalidFile
from onbeat.core.limits import MAX_BYTES
from onbeat.core.places import Place, typed
from onbeat.core.text import WORKFLOW_SUFFIXES, read_text
from onbeat.core.yaml import load_yaml
from onbeat.sdk.app_files import describe_file
from onbeat.sdk.declaring_files import WORKFLOW_KEYS, declaring_root, included_files, is_named_for_onbeat

_WORKFLOW_KEY = re.compile(r'^(?:{0}):|^[ \t{{]*"(?:{0})"\s*:'.format("|".join(WORKFLOW_KEYS)), re.MULTILINE)
# Describing a Python file runs it, so one that merely lies in a folder must plainly be part of an app.
_IMPORTS_APP = re.compile(r"^[ \t]*from onbeat[\w.]* import (?:\([^)]*|[^#\n]*)\bApp\b", re.MULTILINE)
_ALIAS = re.compile(r"\bonbeat +as +(\w+)")
_APP_FROM = re.compile(r"^[^#\n]*\b(\w+)\.App\(", re.MULTILINE)
_USES_APP = re.compile(r"^@[\w.]+\.signal\b|^app\.broadcast\(", re.MULTILINE)


def collect(
    paths: Iterable[str | Path], *, may_be_gone: bool = False, python: str | Path | None = None
) -> ApplyRequest:
    roots = [os.path.abspath(path) for path in paths]
    found: list[str] = []
    for root in roots:
        if os.path.isdir(root):
            found += definitions_in(root)
        elif os.path.exists(root):
            found.append(root)
        elif not may_be_gone:
            raise InvalidFile(root, None, "no such file or folder; check the path")
    distinct: dict[tuple[str, str], str] = {}
    for path in found:
        distinct.setdefault((os.path.realpath(os.path.dirname(path)), os.path.basename(path)), path)
    return {"roots": roots, "files": [_read(path, interpreter_path(python)) for path in distinct.values()]}


def interpreter_path(python: str | Path | None) -> str | None:
    """A bare name is left to PATH. Links stay as they are: a virtual environment's python is one."""
    typed = os.path.expanduser(python or "")
    return os.path.abspath(typed) if os.sep in typed else typed or None


def is_app(source: str) -> bool:
    """Whether Python source declares signals, as opposed to being a script."""
    return _makes_app(source) or bool(_USES_APP.search(source))


def _makes_app(source: str) -> bool:
    names = {"onbeat", *_ALIAS.findall(source)}
    return bool(_IMPORTS_APP.search(source) or names.intersection(_APP_FROM.findall(source)))


def _read(path: str, python: str | None) -> AppliedFile:
    if path.lower().endswith(WORKFLOW_SUFFIXES):
        file: AppliedFile = {"path": path, "body": read_text(path)}
        if root := declaring_root(path, file["body"]):
            file["included"] = dict(map(_included, included_files(root)))
        return file
    if path.lower().endswith(".py"):
        return describe_file(path, python=python)
    raise Invalid(f"{path} is not a workflow file or a Python app; for a script, use `onbeat schedule create FILE`")


def _included(place: Place) -> tuple[str, str]:
    name = typed(place, "file")
    # Calendar programs break long lines even inside a character, which can only spoil the name of a day.
    errors = "replace" if name.lower().endswith(".ics") else "strict"
    try:
        return name, read_text(os.path.join(os.path.dirname(place.file), name), errors)
    except InvalidFile as error:
        raise place.error(f"{name}: {error.cause}") from None


def definitions_in(folder: str) -> list[str]:
    try:
        return _definitions_in(folder)
    except OSError as error:  # passing over it would let --prune remove what it defines
        raise InvalidFile(error.filename, None, f"cannot be read: {error.strerror}") from None


def _definitions_in(root: str) -> list[str]:
    """Data files, helper modules and scripts beside the workflows are passed over."""
    paths = list(_files_in(root))
    sources = {path: _skim(path) for path in paths if path.lower().endswith(".py")}
    apps = [path for path, source in sources.items() if _makes_app(source)]
    sharing = [path for path, source in sources.items() if apps and _USES_APP.search(source)]
    workflows = [path for path in paths if path.lower().endswith(WORKFLOW_SUFFIXES) and _is_workflow(path)]
    return sorted({*apps, *sharing, *workflows, *filter(is_named_for_onbeat, paths)})


def _files_in(root: str) -> Iterator[str]:
    for folder, subfolders, names in os.walk(root, onerror=_reraise):
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith((".", "node_modules")) and not Path(folder, name, "pyvenv.cfg").exists()
        ]
        yield from filter(os.path.isfile, (os.path.join(folder, name) for name in names if not name.startswith(".")))


def _is_workflow(path: str) -> bool:
    try:
        content = load_yaml(read_text(path), path)
    except Invalid:
        return bool(_WORKFLOW_KEY.search(_skim(path)))  # a broken workflow must be reported, and other files not
    return isinstance(content, dict) and not content.keys().isdisjoint(WORKFLOW_KEYS)


def _skim(path: str) -> str:
    """The ASCII in a file of any encoding, which is enough to see what kind of file it is."""
    with open(path, encoding="ascii", errors="ignore") as file:
        return file.read(MAX_BYTES).replace("\0", "")


def _reraise(error: OSError) -> NoReturn:
    raise error
