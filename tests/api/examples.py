"""A request that each operation accepts after `stock`, with as many fields as fit together."""

from tests.api.served import APP_FILE, HELLO, SHELL

_OPTIONS = {"env": {"A": "b"}, "cwd": "sub", "python": "python3", "timeout": "1m", "retries": 1, "folder": "/app"}
_COMMON = {"input": {"currency": "EUR"}, "tags": ["etl"], "requires": "gpu", "priority": "low"}
_CRON = {"cron": "30 6 * * *", "timezone": "Asia/Tokyo", "jitter": "1m", "from": "2027-02-01", "until": "2030-01-01"}
_POLICIES = {
    "overlapPolicy": "allow", "overlapScope": "target", "misfirePolicy": "skip", "misfireGraceMs": 1000,
    "pauseAfterFailures": 2, "enabled": True,
}  # fmt: skip
_NODE = {**SHELL, **_OPTIONS, **_COMMON}
_PIPELINE = {"kind": "pipeline", "target": "hello.yaml", "body": HELLO}
_WORKFLOW = {"body": HELLO, "file": "hello.yaml", "folder": "/app", "publish": True, "force": True}
_HANDLER = {"on": "run.cancelled", "condition": "event.reason", **SHELL}
_SCHEDULED_FILE = {"path": "/app/hello.yaml", "body": f"schedules: [{{every: 1h}}]\n{HELLO}"}

BODIES = {
    "create_schedule": {**_NODE, **_CRON, **_POLICIES},
    "create_schedules": [{"kind": "graph", "target": "deploy", "version": 1, "interval": "5m", "name": None}],
    "update_schedule": {**_NODE, **_CRON, **_POLICIES},
    "set_schedule": {**_NODE, **_CRON, **_POLICIES},
    "pause_schedules": {"schedule": "nightly", "reason": "a break", "until": "2030-01-01"},
    "skip_deadlines": {"n": 2, "reason": "a break"},
    "set_calendar": {"body": "{holidays: [DE-BY], closed: [2027-12-24..2027-12-31]}", "file": "thing.yaml"},
    "resume_schedules": {"tag": "etl"},
    "import_schedules": {
        "text": "0 1 * * * true\n", "file": "crontab", "timezone": "UTC", "user": "ada", "home": "/app",
        "system": False,
    },
    "preview_cadence": {"calendar": "DE", "onClosed": "next", **_CRON, "n": 3, "after": "2027-03-01"},
    "preview_schedule": {"n": 3, "after": "2027-03-01"},
    "run_schedule_now": {"alongside": True},
    "backfill_schedule": {"from": "2027-01-01", "to": "2027-01-03", "maxParallel": 2, "dryRun": True},
    "start_run": {"kind": "script", "target": "job.sh", "body": "echo hello", **_OPTIONS, **_COMMON},
    "start_runs": [_PIPELINE, {"kind": "signal", "target": "fetch_rates", "config": {"currency": "EUR"}}],
    "cancel_runs": {"tags": ["a"], "status": "queued", "workflow": "deploy", "dryRun": True},
    "set_workflow": _WORKFLOW,
    "post_workflow": {"name": "other", **_WORKFLOW},
    "publish_workflow": {"version": 1, "force": False},
    "validate_file": {"body": HELLO, "file": "hello.yaml"},
    "apply_files": {"roots": ["/app"], "files": [APP_FILE, _SCHEDULED_FILE], "remote": True, "prune": False},
    "set_handler": {**_HANDLER, "schedule": "nightly"},
    "post_handler": {"name": "other", **_HANDLER, "scheduleTag": "etl"},
    "set_var": {"value": "eu"},
    "import_definitions": {"export": {"onbeat_export": 1}},
    "set_secret": {"value": "correct horse"},
    "post_secret": {"name": "other", "value": "correct horse"},
    "create_key": {"name": "other", "scope": "read"},
    "switch_maintenance": {"enabled": False},
}  # fmt: skip
