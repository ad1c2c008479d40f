"""Runs, their steps, and what those leave behind."""

from sqlalchemy import Index

from onbeat.storage.columns import CLUSTERED, live_index, sparse_index
from onbeat.storage.tables.fields import Row, bytes_field, id_field, name_field, number_field, text_field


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
    id: str = id_field(primary=True)
    serial: int = number_field()
    graph_id: str = id_field()
    title: str = text_field()
    workflow: str | None = name_field()
    version: int | None = number_field()
    origin: str = id_field()
    tags: str = text_field()
    input: str = text_field()
    schedule_id: str | None = id_field()
    scheduled_at: int | None = number_field()
    parent_id: str | None = id_field()
    target: str | None = id_field()  # equal for runs of one workflow or signal with one input
    group_name: str | None = name_field()
    group_limit: int | None = number_field()
    created_at: int = number_field()
    status: str = id_field()
    place: int = number_field()  # where it stands at admission
    context: str | None = text_field()
    output: str | None = text_field()
    error: str | None = text_field()
    wake_at: int | None = number_field()
    started_at: int | None = number_field()
    finished_at: int | None = number_field()
    output_id: str | None = id_field()  # instead of `output`, if that is large
    narrow_key: str | None = name_field()  # the one that started it, or made its schedule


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
    run_id: str = id_field(primary=True)
    step: str = name_field(primary=True)
    item: int = number_field(primary=True)
    waiting_for: str = id_field()  # see `WaitingFor`
    lane: str | None = name_field()  # while it waits for a slot: the capabilities it needs
    queue: str | None = id_field()  # its priority and its job, once it has been ready
    owner: str | None = id_field()  # while it waits for a result: the instance that is executing it
    claims: int = number_field()  # how often it has been claimed; only the latest claim may report
    attempts: int = number_field()
    stopping: bool
    tainted: bool  # it, or a step before it, failed
    wake_at: int | None = number_field()  # the end of its sleep, or of the wait before a retry
    timeout_at: int | None = number_field()  # for the timeouts that no executor enforces
    timed_out: bool  # and it now waits for its child to stop
    child_id: str | None = id_field()
    started_at: int | None = number_field()
    error: str | None = text_field()  # of the last attempt
    item_list: str | None = text_field()  # of a whole for_each
    question: str | None = text_field()  # while it waits for approval: the message, and who may answer
    last_try: str | None = text_field()  # of a poll: how many it has made, and what became of the last


class StepRow(Row, table=True):
    """A step or an item that has ended. It is written once."""

    __tablename__ = "onbeat_ended_steps"
    __table_args__ = (sparse_index("onbeat_ended_steps_reused", "reused_from"), CLUSTERED)
    run_id: str = id_field(primary=True)
    step: str = name_field(primary=True)
    item: int = number_field(primary=True)
    status: str = id_field()
    attempts: int = number_field()
    tainted: bool
    child_id: str | None = id_field()
    started_at: int | None = number_field()
    finished_at: int = number_field()
    error: str | None = text_field()
    output: str | None = text_field()
    output_id: str | None = id_field()
    item_list: str | None = text_field()
    reused_from: str | None = id_field()  # the earlier run that executed it, and has its log and artifacts


class OutputRow(Row, table=True):
    """A large output. A run and the step that it took its output from share the row."""

    __tablename__ = "onbeat_outputs"
    __table_args__ = (Index("onbeat_outputs_run", "run_id"),)
    id: str = id_field(primary=True)
    run_id: str = id_field()
    size: int = number_field()  # in characters, before it was compressed
    compressed: bytes = bytes_field()


class ReportRow(Row, table=True):
    """What a worker has to tell, until a turn has applied it. Workers append these without the writer's lock."""

    __tablename__ = "onbeat_reports"
    serial: int = number_field(primary=True)  # grows with each of one worker's reports
    owner: str = id_field(primary=True)
    content: bytes = bytes_field()


class TagRow(Row, table=True):
    __tablename__ = "onbeat_tags"
    __table_args__ = (CLUSTERED,)
    tag: str = name_field(primary=True)
    run_id: str = id_field(primary=True)


class LogRow(Row, table=True):
    __tablename__ = "onbeat_log_chunks"
    run_id: str = id_field(primary=True)
    serial: int = number_field(primary=True)
    step: str = name_field()
    item: int = number_field()
    attempt: int = number_field()
    start: int = number_field()  # the characters that the attempt wrote before this chunk
    written_at: int = number_field()
    compressed: bytes = bytes_field()


class ArtifactRow(Row, table=True):
    """A file that a step's last attempt saved. The row is written only once all of its content is in its store."""

    __tablename__ = "onbeat_artifacts"
    __table_args__ = (CLUSTERED,)
    run_id: str = id_field(primary=True)
    step: str = name_field(primary=True)
    item: int = number_field(primary=True)
    position: int = number_field(primary=True)
    name: str = name_field()
    size: int = number_field()
    sha256: str = name_field()
    location: str = name_field()
    home: str | None = text_field()
    executable: bool


class AdmissionRow(Row, table=True):
    """What a throttle has spent."""

    __tablename__ = "onbeat_admissions"
    __table_args__ = (Index("onbeat_admissions_expiry", "expires_at"), CLUSTERED)
    throttle: str = name_field(primary=True)
    serial: int = number_field(primary=True)
    admitted_at: int = number_field()
    expires_at: int = number_field()


class IdempotencyRow(Row, table=True):
    __tablename__ = "onbeat_idempotency"
    __table_args__ = (Index("onbeat_idempotency_run", "run_id"),)
    id: str = id_field(primary=True)
    request_hash: str = id_field()
    run_id: str = id_field()


class WaitingEventRow(Row, table=True):
    """An event whose handler has no run yet, because starting one takes slow work."""

    __tablename__ = "onbeat_waiting_events"
    serial: int = number_field(primary=True)
    handler: str = name_field()
    event: str = text_field()  # sealed, if it holds a secret
