"""Commits that fail on demand."""

from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

LOST, UNCONFIRMED = "lost", "unconfirmed"  # an unconfirmed commit goes through, and still reports a failure


class Commits:
    """Set `fate` for the next commit."""

    def __init__(self, monkeypatch):
        self.fate = None
        real_commit = Connection.commit

        def commit(connection):
            fate, self.fate = self.fate, None
            if fate != LOST:
                real_commit(connection)
            if fate:
                raise OperationalError("COMMIT", None, ConnectionError("the connection was lost"))

        monkeypatch.setattr(Connection, "commit", commit)
