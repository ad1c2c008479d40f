"""What people store for runs to use."""

from onbeat.storage.tables.fields import Row, bytes_field, id_field, name_field, number_field, text_field


class GraphRow(Row, table=True):
    """Compiled bodies, by the hash of their content."""

    __tablename__ = "onbeat_graphs"
    id: str = id_field(primary=True)
    stored_at: int = number_field()
    document: str = text_field()


class WorkflowRow(Row, table=True):
    """The row outlives a delete, so that version numbers are never reused."""

    __tablename__ = "onbeat_workflows"
    name: str = name_field(primary=True)
    latest: int = number_field()
    published: int | None = number_field()
    deleted: bool
    updated_at: int = number_field()


class VersionRow(Row, table=True):
    __tablename__ = "onbeat_versions"
    name: str = name_field(primary=True)
    version: int = number_field(primary=True)
    graph_id: str = id_field()
    description: str | None = text_field()
    folder: str | None = text_field()
    created_at: int = number_field()
    created_by: str = name_field()


class AppliedRow(Row, table=True):
    """What `apply` last took from a file: a workflow, a signal, a var, a calendar or a handler."""

    __tablename__ = "onbeat_applied"
    subject: str = id_field(primary=True)
    name: str = name_field(primary=True)
    source: str = text_field()
    content: str = text_field()  # a workflow's graph id, a signal's declaration, or else a hash
    scheduled: bool


class ArchiveRow(Row, table=True):
    """A part of the files that were applied with some graphs."""

    __tablename__ = "onbeat_archives"
    id: str = id_field(primary=True)
    position: int = number_field(primary=True)
    stored_at: int = number_field()
    content: bytes = bytes_field()


class HandlerRow(Row, table=True):
    __tablename__ = "onbeat_handlers"
    name: str = name_field(primary=True)
    document: str = text_field()


class CalendarRow(Row, table=True):
    __tablename__ = "onbeat_calendars"
    name: str = name_field(primary=True)
    body: str = text_field()
    packed: str = text_field()  # what was read from the body
    updated_at: int = number_field()


class VarRow(Row, table=True):
    __tablename__ = "onbeat_vars"
    name: str = name_field(primary=True)
    value: str = text_field()
    updated_at: int = number_field()


class SecretRow(Row, table=True):
    __tablename__ = "onbeat_secrets"
    name: str = name_field(primary=True)
    sealed: str = text_field()  # empty once it is deleted
    previous: str | None = (
        text_field()
    )  # its earlier values, which are still masked: sealed, newest first, between spaces
    updated_at: int = number_field()
