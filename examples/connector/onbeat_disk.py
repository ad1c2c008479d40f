"""An example connector. Install it beside onbeat, then:

onbeat run --node disk.check --config '{"path": "/", "min_free_percent": 10}'
"""

import shutil
from typing import Any

from onbeat.nodes.connector import ActionError, Connector

connector = Connector("disk")


@connector.action(
    "check",
    {
        "type": "object",
        "required": ["path"],
        "properties": {
            "path": {"type": "string"},
            "min_free_percent": {"type": "number", "minimum": 0, "maximum": 100},
        },
        "additionalProperties": False,
    },
)
def check(config: dict[str, Any]) -> dict[str, Any]:
    usage = shutil.disk_usage(config["path"])
    free_percent = 100 * usage.free / usage.total
    if free_percent < config.get("min_free_percent", 0):
        raise ActionError(f"only {free_percent:.1f}% of {config['path']} is free")
    return {"free_bytes": usage.free, "free_percent": round(free_percent, 1)}
