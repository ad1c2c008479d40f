"""Gathers the files and folders given to `apply`."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from onbeat.core.errors import Invalid
from onbeat.core.text import read_text
from onbeat.sdk.declarations import describe_file
from onbeat.sdk.requests import AppliedFile, ApplyRequest

WORKFLOW_SUFFIXES = (".yaml", ".yml", ".json")
_WORKFLOW_KEY = re.compile(r"""^[ \t{]*["']?(steps|nodes|schedules)["']?\s*:""", re.MULTILINE)
# Describing a Python file runs it, so one that merely lies in a folder must plainly make an app.
_MAKES_APP = re.compile(rb"^[ \t]*(from onbeat[\w.]* import [^#]*?\bApp\b|[^#\n]*\bonbeat\.App\()", re.MULTILINE)


def collect(paths: Iterable[str | Path], *, may_be_gone: bool = False) -> ApplyRequest:
    roots = [os.path.abspath(path) for path in paths]
    files: dict[str, AppliedFile] = {}
    for root in roots:
        if os.path.isdir(root):
            files |= {path: _read(path) for path in _definitions_in(root) if path not in files}
        elif os.path.exists(root) or not may_be_gone:
            files[root] = _read(root)
    return {"roots": roots, "files": list(files.values())}


def _read(path: str) -> AppliedFile:
    if path.lower().endswith(WORKFLOW_SUFFIXES):
        return {"path": path, "body": read_text(path)}
    if path.lower().endswith(".py"):
        return describe_file(path)
    if not os.path.exists(path):
        raise Invalid(f"{path} does not exist")
    raise Invalid(f"{path} is not a workflow file or a Python app; for a script, use `onbeat schedule create FILE`")


def _definitions_in(root: str) -> Iterator[str]:
    """Data files, helper modules and scripts beside the workflows are passed over."""
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith((".", "__pycache__", "node_modules"))
            and not Path(folder, name, "pyvenv.cfg").exists()
        )
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            suffix = path.suffix.lower()
            if (
                suffix == ".py"
                and path.is_file()
                and _MAKES_APP.search(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
            ) or (suffix in WORKFLOW_SUFFIXES and path.is_file() and _is_workflow(path)):
                yield str(path)


def _is_workflow(path: Path) -> bool:
    from onbeat.core.yaml import load_yaml

    with path.open("rb") as file:
        start = file.read(2 * 1024 * 1024).replace(b"\0", b"").decode(errors="ignore").lstrip("\ufeff")
    if re.search(r"^(steps|nodes|schedules):", start, re.MULTILINE):
        return True
    if not _WORKFLOW_KEY.search(start) and '"steps"' not in start and '"nodes"' not in start:
        return False
    content = load_yaml(read_text(path), str(path))
    return isinstance(content, dict) and bool(content.keys() & {"steps", "nodes", "schedules"})
