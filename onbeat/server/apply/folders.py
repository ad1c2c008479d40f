"""The folders that an apply has sent along."""

import os
from collections.abc import Callable, Iterable, Iterator

from onbeat.api.requests import AppliedFile, ApplyRequest
from onbeat.core.errors import Invalid
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Files
from onbeat.workflows.sent_files import check_inner_path, pack
from onbeat.workflows.stored_graphs import EncodedGraph


class SentFolders:
    def __init__(self, request: ApplyRequest) -> None:
        folders = request.get("folders", ())
        self._archives = {folder["path"]: pack(folder["files"]) for folder in folders}
        self.paths = sorted({f"{folder['path']}/{file['path']}" for folder in folders for file in folder["files"]})

    def files_of(self, file: AppliedFile) -> Files | None:
        """Those of the innermost folder that holds it."""
        if "localPath" not in file:
            return None
        path = file["path"]
        folder = max((each for each in self._archives if path.startswith(f"{each}/")), key=len, default=None)
        if folder is None:
            raise Invalid("it has a `localPath`, but none of the `folders` holds it")
        return Files(self._archives[folder].id, os.path.dirname(check_inner_path(path.removeprefix(f"{folder}/"))))

    def turns(self, new_graphs: Iterable[EncodedGraph]) -> Iterator[Callable[[Tx], None]]:
        needed = {each.graph.files.archive for each in new_graphs if each.graph.files}
        return (turn for archive in self._archives.values() if archive.id in needed for turn in archive.turns())
