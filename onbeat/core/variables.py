"""The environment variables that set onbeat up. The server's config and the manual's reference follow from these."""

from typing import NamedTuple


class Variable(NamedTuple):
    name: str
    help: str
    field: str = ""  # of the server's `Config`, if it is read as it is; one that ends in _ms is a duration


VARIABLES = (
    Variable("ONBEAT_HOME", "The folder for state. The default is your data folder, such as ~/.local/share/onbeat."),
    Variable(
        "ONBEAT_DB",
        "A postgresql://, mysql:// or sqlite:/// URL, or memory:// for tests. The default is SQLite in the home.",
        "database",
    ),
    Variable("ONBEAT_SCHEDULE_STORE", "A redis:// URL, to keep schedules there.", "schedule_store"),
    Variable("ONBEAT_BROKER", "A redis:// or amqp:// URL, for --executor celery.", "broker"),
    Variable("ONBEAT_SECRET_KEY", "The key for secrets. The default is secret.key in the home.", "secret_key"),
    Variable("ONBEAT_ARTIFACTS", "A shared folder or s3://BUCKET/PREFIX. The default is the home.", "artifacts"),
    Variable("ONBEAT_RETENTION", "How long history is kept.", "retention_ms"),
    Variable("ONBEAT_LEASE", "How long a silent worker keeps its steps.", "lease_ms"),
    Variable("ONBEAT_PUBLIC_URL", "The console's address, for links in alerts.", "public_url"),
    Variable("ONBEAT_URL", "A remote server, for the command line and the Python client."),
    Variable("ONBEAT_KEY", "The key for that server."),
    Variable("ONBEAT_DEBUG", "Set it to 1 to see tracebacks on the command line."),
)
