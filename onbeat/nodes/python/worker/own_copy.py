"""A worker's own copy of the files that a signal was applied with. It serves runs only until one changes it."""

from __future__ import annotations

import os

from onbeat.nodes.python.worker.modules import stamp, standard_module


class OwnCopy:
    def __init__(self, sent: str, private_folder: str) -> None:
        self._source = os.path.dirname(sent)  # the folder itself may be a package, imported from above
        self._folder = f"{private_folder}/files"
        self._stamps: dict[str, object] = {}

    def path_of(self, path: str) -> str:
        return self._folder + path[len(self._source) :] if f"{path}/".startswith(f"{self._source}/") else path

    def make(self) -> None:
        standard_module("shutil").copytree(self._source, self._folder, symlinks=True)

    def note_state(self) -> None:
        """Folders are backdated, as the files are, so that a change shows however coarse the clock is."""
        for folder, _, names in os.walk(self._folder):
            os.utime(folder, (earlier := os.path.getmtime(folder) - 2, earlier))
            self._stamps.update((path, stamp(path)) for path in (folder, *(f"{folder}/{name}" for name in names)))

    def is_changed(self) -> bool:
        return any(stamp(path) != known for path, known in self._stamps.items())
