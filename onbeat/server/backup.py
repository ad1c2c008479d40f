"""A SQLite home in one file: the database, with the secret key and the artifacts in tables of their own."""

import asyncio
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from sqlalchemy import select

from onbeat.core.drafts import private_draft
from onbeat.core.errors import Conflict, Invalid
from onbeat.engine.execution.leases import retire
from onbeat.engine.runs.artifact_store import HOME_FOLDER
from onbeat.schedules.ticking.ticker import set_maintenance
from onbeat.secrets.vault import KEY_FILE, Secrets, write_key
from onbeat.server.config import DATABASE_FILE, Config
from onbeat.server.system import System
from onbeat.storage.file_stores import Folder
from onbeat.storage.tables import instances, sessions
from onbeat.storage.transaction import Tx


async def back_up(system: System, path: Path) -> None:
    """Copies one snapshot while writers go on. Without the key it is still made, since all else is worth keeping."""
    await asyncio.to_thread(_copy, system.config, path)
    if await system.database.read(lambda tx: _lacks_key(tx, system.config)):
        raise Conflict(
            f"backed up to {path}, but the key to the secrets is missing from it, so a restored home cannot start.\n"
            f"Put the right {KEY_FILE} back in {system.config.home}, and back up again.",
            code="key_missing",
        )


def _copy(config: Config, path: Path) -> None:
    _require_sqlite_home(config)
    if path.exists():
        raise Conflict(f"{path} already exists; choose another name, or remove it first")
    key_file = config.home / KEY_FILE
    with _new_file(path) as draft, closing(sqlite3.connect(config.home / DATABASE_FILE)) as live:
        live.execute("VACUUM INTO ?", (str(draft),))
        key = config.secret_key or (key_file.read_text().strip() if key_file.exists() else None)
        with closing(sqlite3.connect(draft)) as copy, copy:
            copy.execute("CREATE TABLE onbeat_backup (secret_key TEXT)")
            copy.execute("INSERT INTO onbeat_backup VALUES (?)", (key,))
            copy.execute("CREATE TABLE onbeat_backup_files (path TEXT, content BLOB)")
            copy.executemany("INSERT INTO onbeat_backup_files VALUES (?, ?)", _parts_in(config.home / HOME_FOLDER))


def _parts_in(root: Path) -> Iterator[tuple[str, bytes]]:
    """Read after the snapshot, so they include every artifact that it names."""
    for folder, _, names in os.walk(root):
        for path in (Path(folder, name) for name in names):
            with suppress(FileNotFoundError):  # it has just been pruned
                yield str(path.relative_to(root)), path.read_bytes()


def _restore_parts(backup: sqlite3.Connection, root: Path) -> None:
    if backup.execute("SELECT 1 FROM sqlite_master WHERE name = 'onbeat_backup_files'").fetchone():
        for key, content in backup.execute("SELECT path, content FROM onbeat_backup_files"):
            if os.path.isabs(key) or ".." in Path(key).parts:
                raise sqlite3.DatabaseError(f"it names the file {key!r}")
            root.mkdir(0o700, exist_ok=True)
            Folder(root).put(key, content)


def restore(config: Config, path: Path) -> None:
    """Fills an empty home, and leaves it in maintenance."""
    _require_sqlite_home(config)
    if not path.is_file():
        raise Invalid(f"{path} is not a file")
    if (config.home / DATABASE_FILE).exists() or (config.home / KEY_FILE).exists():
        raise Conflict(f"{config.home} is not empty; set ONBEAT_HOME to a new folder, or move this one away")
    config.prepare_home()
    with _new_file(config.home / DATABASE_FILE) as draft:
        try:
            with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as backup:
                (key,) = backup.execute("SELECT secret_key FROM onbeat_backup").fetchone()
                backup.execute("VACUUM INTO ?", (str(draft),))
                _restore_parts(backup, config.home / HOME_FOLDER)
        except sqlite3.DatabaseError as error:
            raise Invalid(f"{path} is not a whole onbeat backup: {error}") from None
        with closing(sqlite3.connect(draft)) as copy:
            copy.executescript("PRAGMA secure_delete=OFF; DROP TABLE IF EXISTS onbeat_backup_files")
            copy.executescript("PRAGMA secure_delete=ON; DROP TABLE onbeat_backup")
            if (config.home / HOME_FOLDER).exists():
                copy.execute("VACUUM")  # or it would stay as large as they are
        # The draft is put in maintenance before it takes its name, so that no crash leaves a ticking copy.
        restored = replace(config, database=f"sqlite:///{draft}", secret_key=config.secret_key or key)
        lacks_key = asyncio.run(_quieten(restored))
        if key:
            write_key(config.home / KEY_FILE, key)
    if lacks_key:
        raise Conflict(
            f"restored into {config.home}, but the key to its secrets is missing, so no server can start there.\n"
            f"Put the original {KEY_FILE} there, set ONBEAT_SECRET_KEY to it, or `onbeat secret delete` each one.",
            code="key_missing",
        )


def _lacks_key(tx: Tx, config: Config) -> bool:
    """Read afresh: a running server remembers a key whose file is gone."""
    return Secrets(config.home, config.secret_key).open(tx).problem is not None


async def _quieten(config: Config) -> bool:
    """Returns whether its secrets lack their key."""

    def quieten(tx: Tx) -> bool:
        set_maintenance(tx, True)
        tx.write(sessions.delete())
        for instance_id in tx.scalars(select(instances.c.id)):
            retire(tx, instance_id, "the backup was taken")
        return _lacks_key(tx, config)

    system = System(config)
    try:
        return await system.write(quieten)
    finally:
        await system.close()


@contextmanager
def _new_file(path: Path) -> Iterator[Path]:
    try:
        with private_draft(path) as draft:
            yield draft
    except (OSError, sqlite3.Error) as error:
        raise Invalid(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from None


def _require_sqlite_home(config: Config) -> None:
    if config.database or config.schedule_store:
        raise Conflict("backup and restore cover the SQLite database in the home; for another store, use its own tools")
