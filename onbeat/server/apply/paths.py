"""How the paths of one apply relate to the files that earlier ones recorded."""

import os
from collections.abc import Callable
from functools import cache

from onbeat.api.requests import ApplyRequest
from onbeat.core.errors import Invalid
from onbeat.engine.runs.body import check_folder

_LONGEST_PATH = 700


class AppliedPaths:
    """A folder is the same folder through any link to it, unless the paths are another machine's."""

    def __init__(self, request: ApplyRequest) -> None:
        files = [file["path"] for file in request["files"]]
        files += (file["localPath"] for file in request["files"] if "localPath" in file)
        for path in (*files, *request["roots"]):
            check_folder(path)
            if len(path) > _LONGEST_PATH:
                raise Invalid(f"the path {path[:80]}… is longer than the limit of {_LONGEST_PATH} characters")
        self._is_remote = request.get("remote", False)
        self._real_folder: Callable[[str], str] = str if self._is_remote else cache(os.path.realpath)
        self._files = set(map(self._resolved, files))
        self._folders = {os.path.dirname(file) for file in self._files}
        roots = [
            (root, self._real_folder(root) if os.path.isdir(root) else self._resolved(root))
            for root in request["roots"]
        ]
        self._roots = tuple({spelling.rstrip("/") + "/" for spellings in roots for spelling in spellings})

    def has(self, source: str) -> bool:
        return self._resolved(source) in self._files

    def is_under_roots(self, source: str) -> bool:
        return any(f"{spelling}/".startswith(self._roots) for spelling in (source, self._resolved(source)))

    def has_vanished(self, source: str) -> bool:
        """Whether a file is gone from under the given paths, or from beside the given files."""
        if self._is_remote:
            return self.is_under_roots(source) and not self.has(source)
        is_near = self.is_under_roots(source) or os.path.dirname(self._resolved(source)) in self._folders
        return is_near and not os.path.exists(source)

    def is_another_file(self, source: str, path: str) -> bool:
        """Whether `source` still exists outside this apply, and is not `path` by another name."""
        if self.has(source) or not os.path.exists(source):
            return False
        return not (os.path.exists(path) and os.path.samefile(source, path))

    def _resolved(self, path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.join(self._real_folder(folder), name)
