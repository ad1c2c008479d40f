"""Commits that fail or wait on demand."""

from sqlalchemy.exc import OperationalError

from onbeat.storage.transaction import Tx

LOST, UNCONFIRMED = "lost", "unconfirmed"  # an unconfirmed commit goes through, and still reports a failure


class Commits:
    """Set `fate` for the next commit, or `meanwhile` to call something just before it, with its locks held."""

    def __init__(self, monkeypatch):
        self.fate = self.meanwhile = None
        real_commit = Tx.commit

        def commit(tx):
            fate, meanwhile, self.fate, self.meanwhile = self.fate, self.meanwhile, None, None
            if meanwhile:
                tx.send()
                meanwhile()
            if fate != LOST:
                real_commit(tx)
                tx.send()
            if fate:
                raise OperationalError("COMMIT", None, ConnectionError("the connection was lost"))

        monkeypatch.setattr(Tx, "commit", commit)
