"""Every table. Times are epoch milliseconds, and `serial` columns hold the order of writing."""

from sqlalchemy import Table

from onbeat.storage.tables import definition_rows, installation_rows, run_rows, schedule_rows
from onbeat.storage.tables.fields import Row
from onbeat.storage.tables.fields import metadata as metadata


def _table(row: type[Row]) -> Table:
    return metadata.tables[str(row.__tablename__)]


admissions = _table(run_rows.AdmissionRow)
applied = _table(definition_rows.AppliedRow)
archives = _table(definition_rows.ArchiveRow)
artifacts = _table(run_rows.ArtifactRow)
audit = _table(installation_rows.AuditRow)
backfill_deadlines = _table(schedule_rows.BackfillDeadlineRow)
backfills = _table(schedule_rows.BackfillRow)
calendars = _table(definition_rows.CalendarRow)
deliveries = _table(schedule_rows.DeliveryRow)
expectations = _table(schedule_rows.ExpectationRow)
file_watches = _table(schedule_rows.FileWatchRow)
graphs = _table(definition_rows.GraphRow)
handlers = _table(definition_rows.HandlerRow)
idempotency = _table(run_rows.IdempotencyRow)
instances = _table(installation_rows.InstanceRow)
keys = _table(installation_rows.KeyRow)
late_successes = _table(schedule_rows.LateSuccessRow)
live_steps = _table(run_rows.LiveStepRow)
logs = _table(run_rows.LogRow)
outputs = _table(run_rows.OutputRow)
reports = _table(run_rows.ReportRow)
runs = _table(run_rows.RunRow)
schedule_states = _table(schedule_rows.ScheduleStateRow)
schedules = _table(schedule_rows.ScheduleRow)
secrets = _table(definition_rows.SecretRow)
seen_files = _table(schedule_rows.SeenFileRow)
sessions = _table(installation_rows.SessionRow)
settings = _table(installation_rows.SettingRow)
steps = _table(run_rows.StepRow)
stored_events = _table(schedule_rows.StoredEventRow)
tags = _table(run_rows.TagRow)
ticks = _table(schedule_rows.TickRow)
upstreams = _table(schedule_rows.UpstreamRow)
var_values = _table(definition_rows.VarRow)
versions = _table(definition_rows.VersionRow)
waiting_events = _table(run_rows.WaitingEventRow)
workflows = _table(definition_rows.WorkflowRow)
writer = _table(installation_rows.WriterRow)

# Definitions, which change rarely and only in a turn. What is read from them may be kept between transactions.
CACHEABLE = frozenset(
    {applied, backfills, calendars, graphs, handlers, keys, secrets, settings, versions, waiting_events, workflows}
    | {file_watches, upstreams, var_values}
)
