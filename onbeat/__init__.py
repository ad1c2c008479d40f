"""onbeat: a small, durable workflow engine.

The exports load on first use, so that the command line and step workers start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onbeat.core.errors import OnbeatError
    from onbeat.sdk.app import App
    from onbeat.sdk.async_client import AsyncClient
    from onbeat.sdk.client import Client
    from onbeat.sdk.jobs import AsyncJob, Job, JobFailed

__all__ = ["App", "AsyncClient", "AsyncJob", "Client", "Job", "JobFailed", "OnbeatError"]
__version__ = "0.2.0"

_MODULES = {
    "App": "onbeat.sdk.app",
    "AsyncClient": "onbeat.sdk.async_client",
    "Client": "onbeat.sdk.client",
    "OnbeatError": "onbeat.core.errors",
    **dict.fromkeys(["AsyncJob", "Job", "JobFailed"], "onbeat.sdk.jobs"),
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'onbeat' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
