"""Adds the files that git tracks to an apply, under paths that do not depend on where the checkout lies."""

import os
import re
import stat
import subprocess
from base64 import b64encode
from pathlib import Path

from onbeat.api.records import Applied
from onbeat.api.requests import ApplyRequest, SentFile
from onbeat.core.errors import Invalid, InvalidFile, OnbeatError, TooLarge
from onbeat.core.limits import MAX_BYTES, MAX_SENT_BYTES
from onbeat.sdk.packages import import_root
from onbeat.sdk.transport import Transport

_HOSTED = re.compile(r"(?!file:)[^/]+:.*?([\w.-]+(?:/[\w.-]+)?)/?")


def apply_with_files(transport: Transport, request: ApplyRequest) -> Applied:
    checkouts = _Checkouts(request)
    try:
        applied: Applied = transport.call("POST", "/apply", request)
    except OnbeatError as error:
        error.message = checkouts.with_local_paths(error.message)
        error.args = (error.message,)
        raise
    applied["files"] = list(map(checkouts.with_local_paths, applied["files"]))
    for each in (*applied["changes"], *applied["leftOver"], *applied["missing"]):
        each["source"] = checkouts.with_local_paths(each["source"])
    return applied


class _Checkouts:
    def __init__(self, request: ApplyRequest) -> None:
        """Changes `request`."""
        self._local: dict[str, str] = {}  # each folder here, by its path in its repository
        self._size = 0
        folders = {root: root if os.path.isdir(root) else os.path.dirname(root) for root in request["roots"]}
        given = sorted(set(folders.values()), reverse=True)
        portable = {folder: _portable_path(folder) for folder in given}
        for file in request["files"]:
            path = file["localPath"] = file["path"]
            folder = next(folder for folder in given if Path(path).is_relative_to(folder))
            if "body" not in file:
                folder = _with_whole_package(folder, path)
            portable[folder] = portable.get(folder) or _portable_path(folder)
            file["path"] = os.path.join(portable[folder], os.path.relpath(path, folder))
            self._local[portable[folder]] = folder
        request["roots"] += [portable[folder] + root.removeprefix(folder) for root, folder in folders.items()]
        request["folders"] = [{"path": path, "files": self._tracked(folder)} for path, folder in self._local.items()]
        sent = {f"{folder['path']}/{file['path']}" for folder in request["folders"] for file in folder["files"]}
        for file in request["files"]:
            if file.get("signals") and file["path"] not in sent:
                raise InvalidFile(file["localPath"], None, "--with-files sends what git tracks; `git add` this file")

    def with_local_paths(self, text: str) -> str:
        for path, folder in self._local.items():
            if text.startswith(f"{path}/"):
                return folder + text.removeprefix(path)
        return text

    def _tracked(self, folder: str) -> list[SentFile]:
        """As they are now, committed or not. Links and submodules are left out, and so is whatever lies behind one."""
        found: dict[str, os.stat_result] = {}
        real = os.path.realpath(folder)
        for name in filter(None, _git(folder, "ls-files", "-z").split("\0")):
            if os.path.isfile(path := os.path.join(real, name)) and os.path.realpath(path) == path:
                if not name.isprintable():
                    raise InvalidFile(folder, None, f"the name {name!r} is not printable UTF-8 text; rename that file")
                found[name] = os.stat(path)
        self._size += sum(each.st_size for each in found.values())
        if self._size > MAX_SENT_BYTES:
            largest = max(found, key=lambda name: found[name].st_size)
            raise TooLarge(
                f"the files that git tracks come to {self._size / MAX_BYTES:,.1f} MiB, and the limit is 16 MiB; "
                f"the largest in {folder} is {largest}"
            )
        return [
            {
                "path": name,
                "executable": bool(each.st_mode & stat.S_IXUSR),
                "base64": b64encode(Path(real, name).read_bytes()).decode(),
            }
            for name, each in found.items()
        ]


def _with_whole_package(folder: str, app: str) -> str:
    """`folder`, or the app's outermost package if that lies above it."""
    root = import_root(app)
    return folder if Path(root).is_relative_to(folder) else os.path.join(root, Path(app).relative_to(root).parts[0])


def _portable_path(folder: str) -> str:
    """A repository is known by its origin's name, or else by its first commit, so that none prunes another's."""
    inside = _git(folder, "rev-parse", "--show-prefix").removesuffix("\n")
    origin = _git(folder, "config", "--default=", "--get", "remote.origin.url").strip()
    if hosted := _HOSTED.fullmatch(origin):
        name = hosted[1].removesuffix(".git")
    else:
        name = _git(folder, "rev-list", "--first-parent", "--max-parents=0", "--ignore-missing", "HEAD")[:12] or "new"
    return os.path.normpath(f"/git/{name}/{inside}")


def _git(folder: str, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, check=False)
    except FileNotFoundError:
        raise Invalid("--with-files sends what git tracks, and git is not installed here") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").partition("\n")[0].removeprefix("fatal: ")
        raise InvalidFile(folder, None, f"--with-files sends what git tracks, and git says: {cause}")
    return os.fsdecode(done.stdout)
