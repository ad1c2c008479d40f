"""The folders that an apply has sent along."""

import os
from collections.abc import Callable, Iterable, Iterator

from onbeat.api.requests import AppliedFile, ApplyRequest
from onbeat.core.errors import Invalid
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Files
from onbeat.workflows.sent_files import SentSignal, check_inner_path, pack
from onbeat.workflows.stored_graphs import EncodedGraph


class SentFolders:
    def __init__(self, request: ApplyRequest) -> None:
        folders = request.get("folders", ())
        self._archives = {folder["path"]: pack(folder["files"]) for folder in folders}
        self._of_signals: set[str] = set()
        self.paths = sorted({f"{folder['path']}/{file['path']}" for folder in folders for file in folder["files"]})

    def files_of(self, file: AppliedFile) -> Files | None:
        """Those of the innermost folder that holds it."""
        if "localPath" not in file:
            return None
        archive_id, path = self._find(file, max)
        return Files(archive_id, os.path.dirname(path))

    def for_signals(self, file: AppliedFile) -> SentSignal | None:
        """Those of the outermost folder, which has the whole of its package."""
        if "localPath" not in file:
            return None
        archive_id, path = self._find(file, min)
        self._of_signals.add(archive_id)
        return {"archive": archive_id, "path": path}

    def turns(self, new_graphs: Iterable[EncodedGraph], *, has_new_signals: bool) -> Iterator[Callable[[Tx], None]]:
        needed = {each.graph.files.archive for each in new_graphs if each.graph.files}
        needed.update(self._of_signals if has_new_signals else ())
        return (turn for archive in self._archives.values() if archive.id in needed for turn in archive.turns())

    def _find(self, file: AppliedFile, choose: Callable[[list[str]], str]) -> tuple[str, str]:
        """An archive, and the file's path in it."""
        path = file["path"]
        if not (holders := [each for each in self._archives if path.startswith(f"{each}/")]):
            raise Invalid("it has a `localPath`, but none of the `folders` holds it")
        folder = choose(holders)
        return self._archives[folder].id, check_inner_path(path.removeprefix(f"{folder}/"))
