"""What differs from one database to the next."""

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from onbeat.core.errors import Invalid
from onbeat.storage.backends.base import Backend


def backend_for(address: str) -> Backend:
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = None
    scheme = url and url.get_backend_name()
    if url and scheme in ("sqlite", "memory"):
        from onbeat.storage.backends.sqlite import Sqlite

        return Sqlite(url)
    if url and scheme in ("postgresql", "postgres"):
        from onbeat.storage.backends.postgres import Postgres

        return Postgres(url)
    if url and scheme in ("mysql", "mariadb"):
        from onbeat.storage.backends.mysql import MySql

        return MySql(url)
    raise Invalid("ONBEAT_DB must be a URL that starts with postgresql://, mysql://, sqlite:/// or memory://")
