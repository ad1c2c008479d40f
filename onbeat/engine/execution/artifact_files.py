"""Which files a step's `artifacts` name, once it has ended."""

import glob
import os
from collections.abc import Iterator, Sequence
from itertools import islice

from onbeat.core.text import storable
from onbeat.secrets.masking import Masker
from onbeat.workflows.paths import FilePath

MOST_ARTIFACTS = 1_000  # of one attempt
_LONGEST_NAME = 255  # bytes


def find_files(wanted: Sequence[FilePath], private: Sequence[str], masker: Masker) -> tuple[dict[str, str], list[str]]:
    """Their paths by name, and what is wrong. The `private` files are passed over, under any name."""
    files: dict[str, str] = {}
    faults: list[str] = []
    never = [os.stat(path) for path in private if os.path.exists(path)]

    def is_private(path: str) -> bool:
        return any(os.path.samestat(os.stat(path), other) for other in never)

    for each in wanted:
        matches = sorted(islice((path for path in _matches(each) if not is_private(path)), MOST_ARTIFACTS + 1))
        if not matches:
            faults.append(_why_none(each.path))
        for path in matches:
            name = storable(masker.mask(os.path.basename(path))).encode()[:_LONGEST_NAME].decode(errors="ignore")
            if os.path.abspath(other := files.setdefault(name, path)) != os.path.abspath(path):
                faults.append(f"two artifacts have the name {name!r}: {other} and {path}; rename one, or pack them")
        if len(files) > MOST_ARTIFACTS:
            return {}, [f"there are more than the limit of {MOST_ARTIFACTS:,} artifacts; pack them into an archive"]
    return files, faults


def _matches(wanted: FilePath) -> Iterator[str]:
    """A file that has the very name is meant, whatever a glob would make of it."""
    paths = [wanted.path] if os.path.lexists(wanted.path) else glob.iglob(wanted.pattern, recursive=True)
    return filter(os.path.isfile, paths)


def _why_none(path: str) -> str:
    if os.path.isdir(path):
        return f"the artifact {path} is a folder; write {os.path.join(path, '*')}, or pack it into an archive"
    if os.path.isfile(path):
        return f"{path} is onbeat's own file, which may hold secrets and is never saved"
    if "ONBEAT_RUN_DIR" in path:
        return f"the artifact {path} is missing; no shell reads this path, so write ${{{{ run.dir }}}}"
    return f"the artifact {path} is {'not a regular file' if os.path.exists(path) else 'missing'}"
