"""Folders that a worker keeps for runs that share theirs with no other step. Making one takes longer than a step."""

from __future__ import annotations

import os
import time

from onbeat.nodes.python.worker.modules import stamp, standard_module

_BACKDATE_SECONDS = 5  # so that any later change shows, however coarse the file system's clock is


def remove_folder(path: str) -> None:
    try:
        os.rmdir(path)
    except FileNotFoundError:
        pass
    except OSError:
        standard_module("shutil").rmtree(path, ignore_errors=True)


def _backdated(path: str) -> tuple[int, ...] | None:
    earlier = time.time() - _BACKDATE_SECONDS
    os.utime(path, (earlier, earlier))
    return stamp(path)


class PrivateFolder:
    """It holds exactly the files that it is lent with, and is made again once a step has changed it."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._stamp: tuple[int, ...] | None = None
        self._files: dict[str, tuple[str, object]] = {}  # by name, the text and the stamp
        self._is_lent = False

    def lend(self, files: dict[str, str]) -> str:
        is_intact = self._stamp and (bool(files) or stamp(self._path) == self._stamp)  # its files vouch for it
        for name, (_, known) in self._files.items():
            is_intact = is_intact and stamp(f"{self._path}/{name}") == known
        if not is_intact:
            self._remove()
            os.makedirs(self._path, 0o700)
        for name, text in files.items():
            if name not in self._files or self._files[name][0] != text:
                self._write(name, text)
        if not is_intact:
            self._stamp = _backdated(self._path)
        self._is_lent = True
        return self._path

    def take_back(self) -> bool:
        """False if what a step left there cannot be removed."""
        was_lent, self._is_lent = self._is_lent, False
        if not was_lent or stamp(self._path) == self._stamp:
            return True
        self._remove()
        return not os.path.lexists(self._path)

    def _remove(self) -> None:
        self._stamp, self._files = None, {}
        remove_folder(self._path)

    def _write(self, name: str, text: str) -> None:
        path, data = f"{self._path}/{name}", text.encode()
        # Emptying it first would make ext4 write it out to the disk, and a file object costs as much as the writing.
        descriptor, written = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), 0
        try:
            while written < len(data):
                written += os.write(descriptor, data[written:])
            if os.fstat(descriptor).st_size > written:
                os.ftruncate(descriptor, written)
        finally:
            os.close(descriptor)
        self._files[name] = text, _backdated(path)
