"""Further keys in the tag index, so that the failures of one tag or workflow are found without a scan.

Runs that succeed get none, which keeps the cost off the common path. No tag holds a tab, so none collides.
"""

from typing import Any

from onbeat.core.values import from_json

RARE_ENDS = ("failed", "cancelled", "skipped")
FAILED_HANDLERS = "failed\thandler"


def ending_key(status: str, *, tag: str | None = None, workflow: str | None = None) -> str:
    return f"{status}\ttag\t{tag}" if tag else f"{status}\tworkflow\t{workflow}"


def ending_keys(run: Any) -> list[str]:
    """From a `Run` or from its row."""
    if run.status not in RARE_ENDS:
        return []
    keys = [ending_key(run.status, tag=tag) for tag in from_json(run.tags)]
    if (run.origin, run.status) == ("handler", "failed"):
        keys.append(FAILED_HANDLERS)
    return [*keys, ending_key(run.status, workflow=run.workflow)] if run.workflow else keys
