"""What differs from one database to the next."""

from onbeat.core.errors import Invalid
from onbeat.storage.address import Address
from onbeat.storage.backends.base import Backend


def backend_for(text: str) -> Backend:
    text = text.strip()
    product = text.partition("://")[0].partition("+")[0].lower() if "://" in text else None
    if product in ("sqlite", "memory"):
        from onbeat.storage.backends.sqlite import Sqlite

        return Sqlite(text)
    if product in ("postgresql", "postgres"):
        from onbeat.storage.backends.postgres import Postgres

        return Postgres(Address("ONBEAT_DB", text, several_hosts=True))
    if product in ("mysql", "mariadb"):
        from onbeat.storage.backends.mysql import MySql

        return MySql(Address("ONBEAT_DB", text))
    raise Invalid("ONBEAT_DB must be a URL that starts with postgresql://, mysql://, sqlite:/// or memory://")
