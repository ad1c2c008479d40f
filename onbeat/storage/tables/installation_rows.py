"""The installation itself: its processes, who may use it, and what they changed."""

from sqlalchemy import Index

from onbeat.storage.columns import sparse_index
from onbeat.storage.tables.fields import Row, id_field, name_field, number_field, text_field


class WriterRow(Row, table=True):
    """One row. Writers lock it, and count their commits in it."""

    __tablename__ = "onbeat_writer"
    id: int = number_field(primary=True)
    revision: int = number_field()
    table_revisions: str | None = text_field()  # a JSON map: the last revision that changed each table in CACHEABLE


class SettingRow(Row, table=True):
    __tablename__ = "onbeat_settings"
    name: str = id_field(primary=True)
    value: str = text_field()


class InstanceRow(Row, table=True):
    """A live process and its lease. `seen_at` is by the database's clock."""

    __tablename__ = "onbeat_instances"
    id: str = id_field(primary=True)
    host: str = text_field()
    pid: int = number_field()
    ticking: bool
    slots: int = number_field()
    provides: str = text_field()
    started_at: int = number_field()
    seen_at: int = number_field()
    short_of: str | None = id_field()  # the resource for want of which its worker leaves steps queued


class KeyRow(Row, table=True):
    __tablename__ = "onbeat_keys"
    __table_args__ = (Index("onbeat_keys_digest", "digest", unique=True),)
    name: str = name_field(primary=True)
    digest: str = name_field()
    scope: str = id_field()
    created_at: int = number_field()
    targets: str | None = text_field()  # of a narrow key, a JSON list: the only workflows and signals that it may start


class SessionRow(Row, table=True):
    """A console sign-in. It ends with the key that began it."""

    __tablename__ = "onbeat_sessions"
    digest: str = name_field(primary=True)
    key_digest: str | None = name_field()
    expires_at: int = number_field()


class AuditRow(Row, table=True):
    """One change, written in its commit."""

    __tablename__ = "onbeat_audit"
    __table_args__ = (
        Index("onbeat_audit_time", "made_at"),
        Index("onbeat_audit_name", "name"),
        sparse_index("onbeat_audit_schedule", "schedule_id", "serial"),
        sparse_index("onbeat_audit_workflow", "workflow", "serial"),
    )
    serial: int = number_field(primary=True)
    made_at: int = number_field()
    actor: str = name_field()
    subject: str = id_field()
    name: str = name_field()
    action: str = id_field()
    schedule_id: str | None = id_field()
    workflow: str | None = name_field()
    old_values: str | None = text_field()
    new_values: str | None = text_field()
