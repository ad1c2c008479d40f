"""Alembic's entry point. `migrate` has already begun the transaction and taken the lock."""

from alembic import context

from onbeat.storage.migrate import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
