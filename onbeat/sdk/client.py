"""The API in typed Python. Fields are spelled as in the API, and errors are raised as `OnbeatError`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Self

from onbeat.core.errors import Conflict
from onbeat.core.home import SOCKET_NAME, default_home
from onbeat.sdk.client_parts import Audit, Calendars, Handlers, Keys, Runs, Schedules, Secrets, Vars, Workflows
from onbeat.sdk.transport import Transport

if TYPE_CHECKING:
    from onbeat.api import records

# mypy: disable-error-code="no-any-return"


class Client:
    """With no arguments: ONBEAT_URL and ONBEAT_KEY if they are set, or else the server in ONBEAT_HOME."""

    transport_type = Transport

    def __init__(self, url: str | None = None, key: str | None = None, *, home: str | Path | None = None) -> None:
        if home is None and not url and (url := os.environ.get("ONBEAT_URL")):
            key = key or os.environ.get("ONBEAT_KEY")
        self.is_remote = bool(url)
        self.transport = self.transport_type(
            url, key, None if url else str(Path(home or default_home()).absolute() / SOCKET_NAME)
        )
        self.schedules = Schedules(self.transport)
        self.runs = Runs(self.transport)
        self.workflows = Workflows(self.transport)
        self.handlers = Handlers(self.transport)
        self.calendars = Calendars(self.transport)
        self.secrets = Secrets(self.transport)
        self.vars = Vars(self.transport)
        self.keys = Keys(self.transport)
        self.audit = Audit(self.transport)

    def status(self) -> records.Status:
        return self.transport.call("GET", "/status")

    def maintenance(self, enabled: bool) -> None:
        self.transport.call("PUT", "/maintenance", {"enabled": enabled})

    def apply(
        self,
        *paths: str | Path,
        dry_run: bool = False,
        prune: bool = False,
        force: bool = False,
        with_files: bool = False,
        python: str | Path | None = None,
    ) -> records.Applied:
        """`python` is the interpreter that loads the apps, and from then on runs their signals."""
        from onbeat.sdk.collect import collect

        request = collect(paths, may_be_gone=prune, python=python)
        request |= {"remote": self.is_remote, "dryRun": dry_run, "prune": prune, "force": force}
        if with_files:
            from onbeat.sdk.checkouts import apply_with_files

            return apply_with_files(self.transport, request)
        return self.transport.call("POST", "/apply", request)

    def export_to(self, path: str | Path) -> int:
        """Write every definition to a private file on this machine. Returns how many unfinished runs stay behind."""
        from onbeat.sdk.export_files import write_export

        write_export(path, document := self.transport.call("GET", "/export"))
        return int(document["runs_left_behind"])

    def import_from(self, path: str | Path) -> records.Imported:
        """Load an export into an empty installation, which is left in maintenance."""
        from onbeat.sdk.export_files import read_export

        return self.transport.call("POST", "/import", {"export": read_export(path)})

    def reload(self) -> records.Reloaded:
        """Replace the server with the installed code."""
        while True:
            try:
                return self.transport.call("POST", "/reload")
            except Conflict as error:
                if error.code != "replaced":  # by another reload; the next connection is to the new server
                    raise

    def backup(self, path: str | Path) -> None:
        """`path` is on the server's machine."""
        self.transport.call("POST", "/backup", {"path": str(path) if self.is_remote else os.path.abspath(path)})

    def close(self) -> None:
        self.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_details: object) -> None:
        self.close()
