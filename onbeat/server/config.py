"""How one onbeat process is set up."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from onbeat.core.clock import DAY, SECOND
from onbeat.core.durations import parse_duration
from onbeat.core.errors import Invalid
from onbeat.core.home import database_fingerprint, default_home
from onbeat.core.variables import VARIABLES
from onbeat.engine.execution.leases import LEASE_MS
from onbeat.engine.runs.state import DEFAULT_CAPABILITY
from onbeat.storage.file_stores import check_store_address

DATABASE_FILE = "onbeat.db"
_SHORTEST_LEASE_MS = 2 * SECOND


@dataclass(frozen=True)
class Config:
    home: Path
    database: str | None = field(default=None, repr=False)
    schedule_store: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    broker: str | None = field(default=None, repr=False)
    artifacts: str | None = None
    public_url: str | None = None
    retention_ms: int = 30 * DAY
    grace_ms: int = 30 * SECOND
    lease_ms: int = LEASE_MS
    ticking: bool = False
    # Which steps this process executes: none, any that it provides for, or those of the runs that it starts.
    work: Literal["none", "any", "own"] = "none"
    slots: int = 256
    provides: tuple[str, ...] = (DEFAULT_CAPABILITY,)
    executor: Literal["local", "celery"] = "local"
    may_migrate: bool = True  # not beside the server that this one is to replace
    python: str | None = None  # a worker's interpreter for signals, in place of the one that `apply` remembered

    def __post_init__(self) -> None:
        if self.lease_ms < _SHORTEST_LEASE_MS:
            raise Invalid("ONBEAT_LEASE must be at least 2s, or busy workers would be taken for dead")
        if self.artifacts:
            check_store_address(self.artifacts)
        if self.executor == "celery" and not self.broker:
            raise Invalid("--executor celery needs ONBEAT_BROKER, such as redis://host:6379/0 or amqp://user:pw@host")
        if self.executor == "celery" and self.ticking:
            object.__setattr__(self, "work", "none")  # a server leaves every step to the fleet

    @classmethod
    def from_environment(cls, **settings: Any) -> Self:
        for name, _, key in VARIABLES:
            if key and key not in settings and (text := os.environ.get(name)):
                try:
                    settings[key] = parse_duration(text) if key.endswith("_ms") else text
                except Invalid as error:
                    raise Invalid(f"{name}: {error.message}") from None
        settings["public_url"] = settings.get("public_url", "").rstrip("/") or None
        return cls(home=default_home(), **settings)

    @property
    def database_address(self) -> str:
        from sqlalchemy import URL

        return self.database or URL.create("sqlite", database=str(self.home / DATABASE_FILE)).render_as_string()

    @property
    def work_folder(self) -> Path:
        """For what live processes and runs keep on disk."""
        return self.home / "work" / database_fingerprint(self.database)

    def prepare_database(self) -> None:
        """SQLite would make its file readable by all. Its other files take the mode of this one."""
        if not self.database:
            with suppress(OSError):  # it exists, or opening it will say what is wrong
                (self.home / DATABASE_FILE).touch(0o600, exist_ok=False)

    def prepare_home(self) -> None:
        """Access to the home is the right to run anything, so it is its owner's alone.

        Another user's is taken as it is, as a container's volume must be, and what is made in it is private.
        """
        try:
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            found = self.home.stat()
            is_own = found.st_uid == os.geteuid()
            if found.st_mode & (stat.S_ISVTX if is_own else stat.S_ISVTX | stat.S_IWOTH):
                raise Invalid(f"{self.home} is a shared folder; set ONBEAT_HOME to a folder of its own")
            if is_own:
                self.home.chmod(0o700)
            for folder in (self.work_folder.parent, self.work_folder):
                folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise Invalid(f"cannot use {self.home} as onbeat's home: {error.strerror}; check ONBEAT_HOME") from None
