"""What `apply`, `dev` and `serve` warn of once files are applied."""

import os
import shlex
from collections.abc import Iterable

from onbeat.api.records import Definition, Missing
from onbeat.core.wording import first_few


def left_over_warnings(
    left_over: list[Definition], paths: Iterable[str], python: str | None, *, with_files: bool = False
) -> list[str]:
    by_file: dict[str, list[str]] = {}
    for each in left_over:
        by_file.setdefault(each["source"], []).append(f"{each['subject']} {each['name']}")
    lines = [
        f"{file} is gone or defines nothing, but this is still in force: {first_few(names, 10)}"
        for file, names in by_file.items()
    ]
    flags = (["--python", python] if python else []) + ["--with-files"] * with_files
    command = shlex.join(["onbeat", "apply", *paths, *flags, "--prune"])
    return [*lines, f"To remove what is left over: {command}"] if lines else []


def missing_warnings(missing: list[Missing]) -> list[str]:
    files: dict[tuple[str, str], list[str]] = {}
    for each in missing:
        files.setdefault((each["subject"], each["name"]), []).append(os.path.basename(each["source"]))
    return [
        f"The {subject} {name} does not exist yet, and is used by {first_few(users, 5)}. "
        f"Add it with `onbeat {subject} set {shlex.quote(name)}`."
        for (subject, name), users in files.items()
    ]
