"""Commits that fail on demand."""

from sqlalchemy.exc import OperationalError

from onbeat.storage.transaction import Tx

LOST, UNCONFIRMED = "lost", "unconfirmed"  # an unconfirmed commit goes through, and still reports a failure


class Commits:
    """Set `fate` for the next commit."""

    def __init__(self, monkeypatch):
        self.fate = None
        real_commit = Tx.commit

        def commit(tx):
            fate, self.fate = self.fate, None
            if fate != LOST:
                real_commit(tx)
                tx.send()
            if fate:
                raise OperationalError("COMMIT", None, ConnectionError("the connection was lost"))

        monkeypatch.setattr(Tx, "commit", commit)
