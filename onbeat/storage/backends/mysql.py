"""MySQL and MariaDB, through PyMySQL and its asynchronous twin."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import URL, Connection, Engine, create_engine
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from onbeat.core.errors import Unavailable
from onbeat.storage.backends.base import (
    FROZEN_SECONDS,
    LOCK_WAIT_SECONDS,
    Backend,
    on_connect,
    require_extra,
    require_version,
)
from onbeat.storage.bulk import Bulk

_DRIVER_OPTIONS = {"charset": "utf8mb4", "connect_timeout": 5}
_MIGRATIONS = "CONCAT('onbeat.', MD5(DATABASE()))"  # named locks are server-wide and short


class MySql(Backend):
    def __init__(self, url: URL) -> None:
        require_extra("mysql", "pymysql", "aiomysql")
        super().__init__(url)

    def writing_engine(self) -> Engine:
        engine = create_engine(
            self.url.set(drivername="mysql+pymysql"),
            connect_args={**_DRIVER_OPTIONS, "read_timeout": 6 * LOCK_WAIT_SECONDS},
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
        )
        on_connect(
            engine,
            f"SET SESSION wait_timeout = {FROZEN_SECONDS}, innodb_lock_wait_timeout = {LOCK_WAIT_SECONDS}",
            "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', default_storage_engine = InnoDB",
        )
        return engine

    def reading_engine(self) -> AsyncEngine:
        return create_async_engine(
            self.url.set(drivername="mysql+aiomysql"),
            connect_args=_DRIVER_OPTIONS,
            isolation_level="REPEATABLE READ",
            pool_pre_ping=True,
        )

    def check_version(self, connection: Connection) -> None:
        found = connection.dialect.server_version_info
        if getattr(connection.dialect, "is_mariadb", False):
            require_version("MariaDB", found, (10, 6))
        else:
            require_version("MySQL", found, (8,))

    @contextmanager
    def migration_lock(self, connection: Connection) -> Iterator[None]:
        with connection.begin():
            if not connection.exec_driver_sql(f"SELECT GET_LOCK({_MIGRATIONS}, 100)").scalar():
                raise Unavailable("another process is still migrating the database; try again when it has finished")
        try:
            with connection.begin():
                yield
        finally:
            with connection.begin():
                connection.exec_driver_sql(f"SELECT RELEASE_LOCK({_MIGRATIONS})")

    def compile_bulk(self, connection: Connection, bulk: Bulk) -> str:
        return super().compile_bulk(connection, bulk).replace("?", "%s")
