"""The file that `export` writes and `import` reads."""

import os
from pathlib import Path
from typing import Any

from onbeat.core.drafts import private_draft
from onbeat.core.errors import InvalidFile
from onbeat.core.limits import MAX_EXPORT_BYTES
from onbeat.core.text import read_text
from onbeat.core.yaml import read_places
from onbeat.core.yaml_output import to_yaml

_HEADING = "# Written by `onbeat export`. Load it, unedited, with `onbeat import`.\n"


def write_export(path: str | Path, document: dict[str, Any]) -> None:
    """Only its owner can read it, and an earlier export is replaced only by a whole one."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise InvalidFile(str(path), None, "its folder does not exist")
    if target.exists() and not _is_export(target):
        raise InvalidFile(str(path), None, "it exists, and is not an earlier export; choose another name")
    with private_draft(target) as draft, draft.open("w", encoding="utf-8") as file:
        file.write(_HEADING)
        for key, value in document.items():
            file.write(f"{key}:\n{to_yaml(value)}" if value and isinstance(value, list) else to_yaml({key: value}))


def _is_export(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_HEADING)) == _HEADING.encode()


def read_export(path: str | Path) -> dict[str, Any]:
    document = read_places(read_text(path, largest=MAX_EXPORT_BYTES), str(path)).value()
    if not isinstance(document, dict):
        raise InvalidFile(str(path), None, "`onbeat export` did not write this")
    return document
