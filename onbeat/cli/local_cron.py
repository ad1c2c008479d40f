"""Which cron this machine has, and the variables that it gives every job."""

import re
from pathlib import Path

from onbeat.api.requests import CronDialect

ROOT = Path("/")
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export )?(\w+)=(["']?)(.*?)\2[ \t]*$""", re.MULTILINE)


def local_dialect() -> CronDialect:
    """cronie's program is `crond`, on Debian too."""
    is_debians = (ROOT / "etc/debian_version").exists() and (ROOT / "usr/sbin/cron").exists()
    return "debian" if is_debians and not (ROOT / "usr/sbin/crond").exists() else "cronie"


def debian_environment() -> dict[str, str]:
    """What Debian's cron loads through pam_env."""
    files = [path for name in ("etc/environment", "etc/default/locale") if (path := ROOT / name).is_file()]
    return {name: value for file in files for name, _, value in _ASSIGNMENT.findall(file.read_text(errors="replace"))}
