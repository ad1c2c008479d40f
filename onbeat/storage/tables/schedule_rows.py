"""Schedules, their ticks, and what they wait for."""

from sqlalchemy import Index

from onbeat.storage.columns import CLUSTERED, key_type, sparse_index
from onbeat.storage.tables.fields import Row, field, id_field, name_field, number_field, text_field


class ScheduleRow(Row, table=True):
    __tablename__ = "onbeat_schedules"
    __table_args__ = (
        # By id within a deadline, like their runs, ticks and states: a batch then writes neighbouring rows.
        sparse_index("onbeat_schedules_due", "due_at", "id"),
        sparse_index("onbeat_schedules_source", "source"),
        Index("onbeat_schedules_name", "name", unique=True),
        # SQLite then filters a list inside the index. Elsewhere such long text cannot be indexed.
        Index("onbeat_schedules_serial", "serial", "enabled", "kind", "tags", "search").ddl_if(dialect="sqlite"),
        Index("onbeat_schedules_serial", "serial").ddl_if(dialect=("postgresql", "mysql")),  # type: ignore[arg-type]
        sparse_index("onbeat_schedules_narrow_key", "narrow_key", "serial"),
        Index("onbeat_schedules_target", "target", "serial"),
        CLUSTERED,
    )
    id: str = id_field(primary=True)
    serial: int = number_field()
    name: str | None = name_field()
    kind: str = id_field()
    target: str | None = name_field()
    tags: str = text_field()
    search: str = text_field()  # its words in lower case, alike on every database
    settings: str = text_field()
    source: str | None = field(key_type(700))  # the file or crontab that defines it
    source_key: str | None = text_field()  # which entry there
    created_at: int = number_field()
    created_by: str = name_field()
    updated_at: int = number_field()
    revision: int = number_field()
    enabled: bool
    paused_reason: str | None = text_field()
    deadline: int | None = number_field()
    due_at: int | None = number_field()  # the deadline plus jitter; null while paused
    decided_through: int = number_field()  # the greatest deadline ever decided
    planned_at: int = number_field()  # when `deadline` was worked out
    narrow_key: str | None = name_field()  # the one that made it


class ScheduleStateRow(Row, table=True):
    """What ticks and runs remember about a schedule. It stays in SQL wherever schedules are kept."""

    __tablename__ = "onbeat_schedule_states"
    __table_args__ = (
        sparse_index("onbeat_schedule_states_wake", "wake_at"),
        sparse_index("onbeat_schedule_states_waiting", "waiting_on"),
        sparse_index("onbeat_schedule_states_failing", "failing_since"),
        sparse_index("onbeat_schedule_states_deleted", "deleted_name"),
        CLUSTERED,
    )
    schedule_id: str = id_field(primary=True)
    held: str | None = text_field()
    catching_up: bool
    wake_at: int | None = number_field()
    waiting_on: str | None = id_field()
    skips: int = number_field()
    failures: int = number_field()
    failing_since: int | None = number_field()
    failing_reason: str | None = text_field()
    success_at: int | None = number_field()
    success_run_id: str | None = id_field()
    pruned_through: int | None = number_field()
    pause_cause: str | None = id_field()
    last_pause: str | None = text_field()
    manual_skip: str | None = text_field()
    closed_stretch: str | None = text_field()
    held_events: int | None = number_field()
    event_tick_at: int | None = number_field()
    event_came_at: int | None = number_field()
    succeeded_at: int | None = number_field()
    deleted_name: str | None = name_field()


class TickRow(Row, table=True):
    """The only index of history that starts with the schedule: each one dirties a page per tick."""

    __tablename__ = "onbeat_ticks"
    __table_args__ = (CLUSTERED,)
    schedule_id: str = id_field(primary=True)
    scheduled_at: int = number_field(primary=True)
    decided_at: int = number_field()
    outcome: str = id_field()
    reason: str | None = text_field()
    run_id: str | None = id_field()
    count: int = number_field()


class StoredEventRow(Row, table=True):
    """An event that no run has had yet: its tick is held, or it is there for a deadline to use."""

    __tablename__ = "onbeat_stored_events"
    schedule_id: str = id_field(primary=True)
    source: str = name_field(primary=True)  # `held`, or the condition that it meets: `file` or an upstream
    serial: int = number_field(primary=True)
    tick_at: int | None = number_field()  # while its tick is held
    happened_at: int = number_field()  # an upstream's deadline, or else when it came
    trigger_tag: str = id_field()
    hops: int = number_field()
    is_wanted: bool  # the schedule's filter has let it through
    document: str = text_field()  # sealed, if it holds a secret


class DeliveryRow(Row, table=True):
    """A webhook's delivery, by which its repeats are known."""

    __tablename__ = "onbeat_deliveries"
    __table_args__ = (Index("onbeat_deliveries_tick", "tick_at", "schedule_id"), CLUSTERED)
    id: str = id_field(primary=True)
    schedule_id: str = id_field()
    tick_at: int = number_field()


class UpstreamRow(Row, table=True):
    """Finds the schedules that follow a workflow or a schedule, wherever schedules are kept."""

    __tablename__ = "onbeat_upstreams"
    __table_args__ = (CLUSTERED,)
    source: str = name_field(primary=True)
    schedule_id: str = id_field(primary=True)


class FileWatchRow(Row, table=True):
    __tablename__ = "onbeat_file_watches"
    schedule_id: str = id_field(primary=True)
    pattern: str = text_field()
    settle_ms: int = number_field()
    since_ns: int = number_field()  # when it began, by the clock that dates files
    existing: int | None = number_field()  # how many files were there by then; null until they have all been noted
    revision: int = number_field()  # changes with its seen files
    unreadable_since: int | None = number_field()
    problem: str | None = text_field()  # once the schedule is failing for it


class SeenFileRow(Row, table=True):
    __tablename__ = "onbeat_seen_files"
    __table_args__ = (sparse_index("onbeat_seen_files_gone", "gone_at"), CLUSTERED)
    schedule_id: str = id_field(primary=True)
    path_hash: str = id_field(primary=True)
    size: int = number_field()
    modified_ns: int = number_field()
    changed_ns: int = number_field()
    gone_at: int | None = number_field()


class ExpectationRow(Row, table=True):
    """A success that a schedule with `expect_by` or `expect_every` is waiting for."""

    __tablename__ = "onbeat_expectations"
    __table_args__ = (Index("onbeat_expectations_check", "check_at"), CLUSTERED)
    schedule_id: str = id_field(primary=True)
    kind: str = id_field(primary=True)
    since: int = number_field(primary=True)
    check_at: int = number_field()
    is_raised: bool


class LateSuccessRow(Row, table=True):
    """A deadline's successful run that its tick does not name: a retry or a backfill."""

    __tablename__ = "onbeat_late_successes"
    __table_args__ = (CLUSTERED,)
    schedule_id: str = id_field(primary=True)
    scheduled_at: int = number_field(primary=True)
    run_id: str = id_field(primary=True)


class BackfillRow(Row, table=True):
    __tablename__ = "onbeat_backfills"
    id: str = id_field(primary=True)
    schedule_id: str = id_field()
    max_parallel: int = number_field()
    total: int = number_field()
    running: int = number_field()
    succeeded: int = number_field()
    failed: int = number_field()
    created_at: int = number_field()
    skipped: int | None = number_field()  # never null, nor is the next: both were added to a table with rows
    rerun: bool | None  # it includes the deadlines that have succeeded


class BackfillDeadlineRow(Row, table=True):
    """Some consecutive deadlines that a backfill has yet to start."""

    __tablename__ = "onbeat_backfill_deadlines"
    __table_args__ = (CLUSTERED,)
    backfill_id: str = id_field(primary=True)
    scheduled_at: int = number_field(primary=True)  # the first
    later: str | None = text_field()  # a JSON list: how long after it each of the others is
