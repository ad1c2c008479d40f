"""Every table. Times are epoch milliseconds, and `serial` columns hold the order of writing."""

from typing import Any

from sqlalchemy import BigInteger, Index, MetaData, Table
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

from onbeat.storage.columns import CLUSTERED, LongBytes, LongText, key_type, live_index, sparse_index

metadata = MetaData()


class Row(SQLModel, registry=registry(metadata=metadata)):
    model_config = {"defer_build": True}


def _column(sa_type: Any, primary: bool = False) -> Any:
    return Field(sa_type=sa_type, primary_key=primary, sa_column_kwargs={"autoincrement": False})


def _id(primary: bool = False) -> Any:
    return _column(key_type(40), primary)


def _name(primary: bool = False) -> Any:
    return _column(key_type(320), primary)


def _number(primary: bool = False) -> Any:
    return _column(BigInteger, primary)


def _text() -> Any:
    return _column(LongText)


def _bytes() -> Any:
    return _column(LongBytes)


class WriterRow(Row, table=True):
    """One row. Writers lock it, and count their commits in it."""

    __tablename__ = "onbeat_writer"
    id: int = _number(primary=True)
    revision: int = _number()
    table_revisions: str | None = _text()  # a JSON map: the last revision that changed each table in CACHEABLE


class SettingRow(Row, table=True):
    __tablename__ = "onbeat_settings"
    name: str = _id(primary=True)
    value: str = _text()


class GraphRow(Row, table=True):
    """Compiled bodies, by the hash of their content."""

    __tablename__ = "onbeat_graphs"
    id: str = _id(primary=True)
    stored_at: int = _number()
    document: str = _text()


class WorkflowRow(Row, table=True):
    """The row outlives a delete, so that version numbers are never reused."""

    __tablename__ = "onbeat_workflows"
    name: str = _name(primary=True)
    latest: int = _number()
    published: int | None = _number()
    deleted: bool
    updated_at: int = _number()


class VersionRow(Row, table=True):
    __tablename__ = "onbeat_versions"
    name: str = _name(primary=True)
    version: int = _number(primary=True)
    graph_id: str = _id()
    description: str | None = _text()
    folder: str | None = _text()
    created_at: int = _number()
    created_by: str = _name()


class AppliedRow(Row, table=True):
    """What `apply` last took from a file: a workflow, a signal, a var, a calendar or a handler."""

    __tablename__ = "onbeat_applied"
    subject: str = _id(primary=True)
    name: str = _name(primary=True)
    source: str = _text()
    content: str = _text()  # a workflow's graph id, a signal's declaration, or else a hash
    scheduled: bool


class RunRow(Row, table=True):
    __tablename__ = "onbeat_runs"
    __table_args__ = (
        Index("onbeat_runs_status", "status", "id"),
        sparse_index("onbeat_runs_workflow", "workflow", "id"),
        sparse_index("onbeat_runs_wake", "wake_at"),
        sparse_index("onbeat_runs_narrow_key", "narrow_key", "id"),
        live_index("onbeat_runs_live_schedule", "schedule_id"),
        live_index("onbeat_runs_live_target", "target"),
        live_index("onbeat_runs_live_group", "group_name"),
    )
    id: str = _id(primary=True)
    serial: int = _number()
    graph_id: str = _id()
    title: str = _text()
    workflow: str | None = _name()
    version: int | None = _number()
    origin: str = _id()
    tags: str = _text()
    input: str = _text()
    schedule_id: str | None = _id()
    scheduled_at: int | None = _number()
    parent_id: str | None = _id()
    target: str | None = _id()  # equal for runs of one workflow or signal with one input
    group_name: str | None = _name()
    group_limit: int | None = _number()
    created_at: int = _number()
    status: str = _id()
    place: int = _number()  # where it stands at admission
    context: str | None = _text()
    output: str | None = _text()
    error: str | None = _text()
    wake_at: int | None = _number()
    started_at: int | None = _number()
    finished_at: int | None = _number()
    output_id: str | None = _id()  # instead of `output`, if that is large
    narrow_key: str | None = _name()  # the one that started it, or made its schedule


class LiveStepRow(Row, table=True):
    """A step, or an item of a for_each, from when all that it needs has ended until it ends itself.

    Workers change these rows without the writer's lock, but only to claim one that waits for a slot.
    """

    __tablename__ = "onbeat_live_steps"
    __table_args__ = (
        sparse_index("onbeat_live_steps_ready", "lane", "queue", "run_id", "step", "item"),
        sparse_index("onbeat_live_steps_owner", "owner"),
        sparse_index("onbeat_live_steps_wake", "wake_at"),
        sparse_index("onbeat_live_steps_timeout", "timeout_at"),
        CLUSTERED,
    )
    run_id: str = _id(primary=True)
    step: str = _name(primary=True)
    item: int = _number(primary=True)
    waiting_for: str = _id()  # see `WaitingFor`
    lane: str | None = _name()  # while it waits for a slot: the capabilities it needs
    queue: str | None = _id()  # its priority and its job, once it has been ready
    owner: str | None = _id()  # while it waits for a result: the instance that is executing it
    claims: int = _number()  # how often it has been claimed; only the latest claim may report
    attempts: int = _number()
    stopping: bool
    tainted: bool  # it, or a step before it, failed
    wake_at: int | None = _number()  # the end of its sleep, or of the wait before a retry
    timeout_at: int | None = _number()  # for the timeouts that no executor enforces
    timed_out: bool  # and it now waits for its child to stop
    child_id: str | None = _id()
    started_at: int | None = _number()
    error: str | None = _text()  # of the last attempt
    item_list: str | None = _text()  # of a whole for_each
    question: str | None = _text()  # while it waits for approval: the message, and who may answer
    last_try: str | None = _text()  # of a poll: how many it has made, and what became of the last


class StepRow(Row, table=True):
    """A step or an item that has ended. It is written once."""

    __tablename__ = "onbeat_ended_steps"
    __table_args__ = (sparse_index("onbeat_ended_steps_reused", "reused_from"), CLUSTERED)
    run_id: str = _id(primary=True)
    step: str = _name(primary=True)
    item: int = _number(primary=True)
    status: str = _id()
    attempts: int = _number()
    tainted: bool
    child_id: str | None = _id()
    started_at: int | None = _number()
    finished_at: int = _number()
    error: str | None = _text()
    output: str | None = _text()
    output_id: str | None = _id()
    item_list: str | None = _text()
    reused_from: str | None = _id()  # the earlier run that executed it, and has its log and artifacts


class OutputRow(Row, table=True):
    """A large output. A run and the step that it took its output from share the row."""

    __tablename__ = "onbeat_outputs"
    __table_args__ = (Index("onbeat_outputs_run", "run_id"),)
    id: str = _id(primary=True)
    run_id: str = _id()
    size: int = _number()  # in characters, before it was compressed
    compressed: bytes = _bytes()


class ReportRow(Row, table=True):
    """What a worker has to tell, until a turn has applied it. Workers append these without the writer's lock."""

    __tablename__ = "onbeat_reports"
    serial: int = _number(primary=True)  # grows with each of one worker's reports
    owner: str = _id(primary=True)
    content: bytes = _bytes()


class TagRow(Row, table=True):
    __tablename__ = "onbeat_tags"
    __table_args__ = (CLUSTERED,)
    tag: str = _name(primary=True)
    run_id: str = _id(primary=True)


class LogRow(Row, table=True):
    __tablename__ = "onbeat_log_chunks"
    run_id: str = _id(primary=True)
    serial: int = _number(primary=True)
    step: str = _name()
    item: int = _number()
    attempt: int = _number()
    start: int = _number()  # the characters that the attempt wrote before this chunk
    written_at: int = _number()
    compressed: bytes = _bytes()


class ArtifactRow(Row, table=True):
    """A file that a step's last attempt saved. The row is written only once all of its content is in its store."""

    __tablename__ = "onbeat_artifacts"
    __table_args__ = (CLUSTERED,)
    run_id: str = _id(primary=True)
    step: str = _name(primary=True)
    item: int = _number(primary=True)
    position: int = _number(primary=True)
    name: str = _name()
    size: int = _number()
    sha256: str = _name()
    location: str = _name()
    home: str | None = _text()


class AdmissionRow(Row, table=True):
    """What a throttle has spent."""

    __tablename__ = "onbeat_admissions"
    __table_args__ = (Index("onbeat_admissions_expiry", "expires_at"), CLUSTERED)
    throttle: str = _name(primary=True)
    serial: int = _number(primary=True)
    admitted_at: int = _number()
    expires_at: int = _number()


class IdempotencyRow(Row, table=True):
    __tablename__ = "onbeat_idempotency"
    __table_args__ = (Index("onbeat_idempotency_run", "run_id"),)
    id: str = _id(primary=True)
    request_hash: str = _id()
    run_id: str = _id()


class InstanceRow(Row, table=True):
    """A live process and its lease. `seen_at` is by the database's clock."""

    __tablename__ = "onbeat_instances"
    id: str = _id(primary=True)
    host: str = _text()
    pid: int = _number()
    ticking: bool
    slots: int = _number()
    provides: str = _text()
    started_at: int = _number()
    seen_at: int = _number()
    short_of: str | None = _id()  # the resource for want of which its worker leaves steps queued


class CalendarRow(Row, table=True):
    __tablename__ = "onbeat_calendars"
    name: str = _name(primary=True)
    body: str = _text()
    packed: str = _text()  # what was read from the body
    updated_at: int = _number()


class VarRow(Row, table=True):
    __tablename__ = "onbeat_vars"
    name: str = _name(primary=True)
    value: str = _text()
    updated_at: int = _number()


class ArchiveRow(Row, table=True):
    """A part of the files that were applied with some graphs."""

    __tablename__ = "onbeat_archives"
    id: str = _id(primary=True)
    position: int = _number(primary=True)
    stored_at: int = _number()
    content: bytes = _bytes()


class SecretRow(Row, table=True):
    __tablename__ = "onbeat_secrets"
    name: str = _name(primary=True)
    sealed: str = _text()  # empty once it is deleted
    previous: str | None = _text()  # its earlier values, which are still masked: sealed, newest first, between spaces
    updated_at: int = _number()


class KeyRow(Row, table=True):
    __tablename__ = "onbeat_keys"
    __table_args__ = (Index("onbeat_keys_digest", "digest", unique=True),)
    name: str = _name(primary=True)
    digest: str = _name()
    scope: str = _id()
    created_at: int = _number()
    targets: str | None = _text()  # of a narrow key, a JSON list: the only workflows and signals that it may start


class AuditRow(Row, table=True):
    """One change, written in its commit."""

    __tablename__ = "onbeat_audit"
    __table_args__ = (
        Index("onbeat_audit_time", "made_at"),
        Index("onbeat_audit_name", "name"),
        sparse_index("onbeat_audit_schedule", "schedule_id", "serial"),
        sparse_index("onbeat_audit_workflow", "workflow", "serial"),
    )
    serial: int = _number(primary=True)
    made_at: int = _number()
    actor: str = _name()
    subject: str = _id()
    name: str = _name()
    action: str = _id()
    schedule_id: str | None = _id()
    workflow: str | None = _name()
    old_values: str | None = _text()
    new_values: str | None = _text()


class SessionRow(Row, table=True):
    """A console sign-in. It ends with the key that began it."""

    __tablename__ = "onbeat_sessions"
    digest: str = _name(primary=True)
    key_digest: str | None = _name()
    expires_at: int = _number()


class HandlerRow(Row, table=True):
    __tablename__ = "onbeat_handlers"
    name: str = _name(primary=True)
    document: str = _text()


class WaitingEventRow(Row, table=True):
    """An event whose handler has no run yet, because starting one takes slow work."""

    __tablename__ = "onbeat_waiting_events"
    serial: int = _number(primary=True)
    handler: str = _name()
    event: str = _text()  # sealed, if it holds a secret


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
    id: str = _id(primary=True)
    serial: int = _number()
    name: str | None = _name()
    kind: str = _id()
    target: str | None = _name()
    tags: str = _text()
    search: str = _text()  # its words in lower case, alike on every database
    settings: str = _text()
    source: str | None = _column(key_type(700))  # the file or crontab that defines it
    source_key: str | None = _text()  # which entry there
    created_at: int = _number()
    created_by: str = _name()
    updated_at: int = _number()
    revision: int = _number()
    enabled: bool
    paused_reason: str | None = _text()
    deadline: int | None = _number()
    due_at: int | None = _number()  # the deadline plus jitter; null while paused
    decided_through: int = _number()  # the greatest deadline ever decided
    planned_at: int = _number()  # when `deadline` was worked out
    narrow_key: str | None = _name()  # the one that made it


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
    schedule_id: str = _id(primary=True)
    held: str | None = _text()
    catching_up: bool
    wake_at: int | None = _number()
    waiting_on: str | None = _id()
    skips: int = _number()
    failures: int = _number()
    failing_since: int | None = _number()
    failing_reason: str | None = _text()
    success_at: int | None = _number()
    success_run_id: str | None = _id()
    pruned_through: int | None = _number()
    pause_cause: str | None = _id()
    last_pause: str | None = _text()
    manual_skip: str | None = _text()
    closed_stretch: str | None = _text()
    held_events: int | None = _number()
    event_tick_at: int | None = _number()
    event_came_at: int | None = _number()
    succeeded_at: int | None = _number()
    deleted_name: str | None = _name()


class TickRow(Row, table=True):
    """The only index of history that starts with the schedule: each one dirties a page per tick."""

    __tablename__ = "onbeat_ticks"
    __table_args__ = (CLUSTERED,)
    schedule_id: str = _id(primary=True)
    scheduled_at: int = _number(primary=True)
    decided_at: int = _number()
    outcome: str = _id()
    reason: str | None = _text()
    run_id: str | None = _id()
    count: int = _number()


class StoredEventRow(Row, table=True):
    """An event that no run has had yet: its tick is held, or it is there for a deadline to use."""

    __tablename__ = "onbeat_stored_events"
    schedule_id: str = _id(primary=True)
    source: str = _name(primary=True)  # `held`, or the condition that it meets: `file` or an upstream
    serial: int = _number(primary=True)
    tick_at: int | None = _number()  # while its tick is held
    happened_at: int = _number()  # an upstream's deadline, or else when it came
    trigger_tag: str = _id()
    hops: int = _number()
    is_wanted: bool  # the schedule's filter has let it through
    document: str = _text()  # sealed, if it holds a secret


class DeliveryRow(Row, table=True):
    """A webhook's delivery, by which its repeats are known."""

    __tablename__ = "onbeat_deliveries"
    __table_args__ = (Index("onbeat_deliveries_tick", "tick_at", "schedule_id"), CLUSTERED)
    id: str = _id(primary=True)
    schedule_id: str = _id()
    tick_at: int = _number()


class UpstreamRow(Row, table=True):
    """Finds the schedules that follow a workflow or a schedule, wherever schedules are kept."""

    __tablename__ = "onbeat_upstreams"
    __table_args__ = (CLUSTERED,)
    source: str = _name(primary=True)
    schedule_id: str = _id(primary=True)


class FileWatchRow(Row, table=True):
    __tablename__ = "onbeat_file_watches"
    schedule_id: str = _id(primary=True)
    pattern: str = _text()
    settle_ms: int = _number()
    since_ns: int = _number()  # when it began, by the clock that dates files
    existing: int | None = _number()  # how many files were there by then; null until they have all been noted
    revision: int = _number()  # changes with its seen files
    unreadable_since: int | None = _number()
    problem: str | None = _text()  # once the schedule is failing for it


class SeenFileRow(Row, table=True):
    __tablename__ = "onbeat_seen_files"
    __table_args__ = (sparse_index("onbeat_seen_files_gone", "gone_at"), CLUSTERED)
    schedule_id: str = _id(primary=True)
    path_hash: str = _id(primary=True)
    size: int = _number()
    modified_ns: int = _number()
    changed_ns: int = _number()
    gone_at: int | None = _number()


class ExpectationRow(Row, table=True):
    """A success that a schedule with `expect_by` or `expect_every` is waiting for."""

    __tablename__ = "onbeat_expectations"
    __table_args__ = (Index("onbeat_expectations_check", "check_at"), CLUSTERED)
    schedule_id: str = _id(primary=True)
    kind: str = _id(primary=True)
    since: int = _number(primary=True)
    check_at: int = _number()
    is_raised: bool


class LateSuccessRow(Row, table=True):
    """A deadline's successful run that its tick does not name: a retry or a backfill."""

    __tablename__ = "onbeat_late_successes"
    __table_args__ = (CLUSTERED,)
    schedule_id: str = _id(primary=True)
    scheduled_at: int = _number(primary=True)
    run_id: str = _id(primary=True)


class BackfillRow(Row, table=True):
    __tablename__ = "onbeat_backfills"
    id: str = _id(primary=True)
    schedule_id: str = _id()
    max_parallel: int = _number()
    total: int = _number()
    running: int = _number()
    succeeded: int = _number()
    failed: int = _number()
    created_at: int = _number()
    skipped: int | None = _number()  # never null, nor is the next: both were added to a table with rows
    rerun: bool | None  # it includes the deadlines that have succeeded


class BackfillDeadlineRow(Row, table=True):
    """Some consecutive deadlines that a backfill has yet to start."""

    __tablename__ = "onbeat_backfill_deadlines"
    __table_args__ = (CLUSTERED,)
    backfill_id: str = _id(primary=True)
    scheduled_at: int = _number(primary=True)  # the first
    later: str | None = _text()  # a JSON list: how long after it each of the others is


def _table(name: str) -> Table:
    return metadata.tables[f"onbeat_{name}"]


admissions = _table("admissions")
applied = _table("applied")
archives = _table("archives")
artifacts = _table("artifacts")
audit = _table("audit")
backfill_deadlines = _table("backfill_deadlines")
backfills = _table("backfills")
calendars = _table("calendars")
deliveries = _table("deliveries")
expectations = _table("expectations")
file_watches = _table("file_watches")
graphs = _table("graphs")
handlers = _table("handlers")
idempotency = _table("idempotency")
instances = _table("instances")
keys = _table("keys")
late_successes = _table("late_successes")
live_steps = _table("live_steps")
logs = _table("log_chunks")
outputs = _table("outputs")
reports = _table("reports")
runs = _table("runs")
schedule_states = _table("schedule_states")
schedules = _table("schedules")
secrets = _table("secrets")
seen_files = _table("seen_files")
sessions = _table("sessions")
settings = _table("settings")
steps = _table("ended_steps")
stored_events = _table("stored_events")
tags = _table("tags")
ticks = _table("ticks")
upstreams = _table("upstreams")
var_values = _table("vars")
versions = _table("versions")
waiting_events = _table("waiting_events")
workflows = _table("workflows")
writer = _table("writer")

# Definitions, which change rarely and only in a turn. What is read from them may be kept between transactions.
CACHEABLE = frozenset(
    {applied, backfills, calendars, graphs, handlers, keys, secrets, settings, versions, waiting_events, workflows}
    | {file_watches, upstreams, var_values}
)
