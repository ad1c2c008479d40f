"""The folder for temporary files, which may be read-only, or be deleted under a running process."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path


class TemporaryFolder:
    def __init__(self, fallback: Path) -> None:
        """Where the system has none that can be written, `fallback` becomes this process's and its steps'."""
        try:
            is_usable = tempfile.gettempdir() != os.getcwd() or "TMPDIR" in os.environ  # its last resort is ours
        except FileNotFoundError:
            is_usable = tempfile.tempdir is not None  # then it is the working folder that is missing
        if not is_usable:
            fallback.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.environ["TMPDIR"] = tempfile.tempdir = str(fallback)
        self._path = Path(tempfile.gettempdir())
        self._mode = stat.S_IMODE(self._path.stat().st_mode) if self._path.exists() else 0o700

    def keep(self) -> None:
        if not self._path.exists():
            with suppress(OSError):  # whatever needs it will say so
                self._path.mkdir(mode=0o700, parents=True)
                self._path.chmod(self._mode)
