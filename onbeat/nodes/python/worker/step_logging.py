"""The `logging` module in a worker. It is passed in, since only a job that uses it imports it."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from onbeat.nodes.python.worker.interception import before_calls

_UNTOUCHED = {"level": 0, "propagate": True, "disabled": False, "handlers": [], "filters": []}


class _DefaultLevel(int):
    """Equal to INFO, but told apart from an INFO that the job chose."""


def log_from_info(logging: Any) -> None:
    """Print the records that no handler takes. A handler on the root would turn `basicConfig` into a no-op."""
    root, last_resort, call_handlers = logging.root, logging.lastResort, logging.Logger.callHandlers
    root.setLevel(_DefaultLevel(logging.INFO))
    last_resort.setLevel(logging.INFO)
    last_resort.setFormatter(logging.Formatter(logging.BASIC_FORMAT))

    def also_past_null_handlers(logger: Any, record: Any) -> None:
        call_handlers(logger, record)
        handlers = list(logger.handlers)
        while logger.propagate and logger.parent:
            logger = logger.parent
            handlers += logger.handlers
        is_dropped = logger is root and {type(handler) for handler in handlers} == {logging.NullHandler}
        if is_dropped and not root.handlers and record.levelno >= last_resort.level:
            last_resort.handle(record)

    def step_aside(logger: Any, *_: Any, **__: Any) -> None:
        if logger is root and type(root.level) is _DefaultLevel and not _is_set_up_implicitly(logging):
            root.setLevel(logging.WARNING)

    logging.Logger.callHandlers = also_past_null_handlers
    before_calls(logging.Logger, "addHandler", step_aside)


def _is_set_up_implicitly(logging: Any) -> bool:
    """`logging.info()` and the like call `basicConfig` by themselves, which is not the job's choice."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "basicConfig":
        frame = frame.f_back
    return bool(frame.f_back and frame.f_back.f_globals is vars(logging))


def _loggers(logging: Any) -> list[Any]:
    named = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(logger for logger in named if isinstance(logger, logging.Logger))]


def read_loggers(logging: Any) -> dict[tuple[Any, str], Any]:
    """By logger and attribute, whatever differs from a new logger."""
    found = {}
    for logger in _loggers(logging):
        for name, untouched in _UNTOUCHED.items():
            if (value := getattr(logger, name)) != untouched:
                found[logger, name] = value.copy() if isinstance(value, list) else value
    # The two kinds of INFO are equal.
    found[logging.root, "level"] = logging.root.level, type(logging.root.level)
    return found


def write_loggers(logging: Any, saved: dict[tuple[Any, str], Any]) -> None:
    before = _handlers(logging)
    for logger in _loggers(logging):
        for name, untouched in _UNTOUCHED.items():
            value = saved.get((logger, name), untouched)
            setattr(logger, name, value.copy() if isinstance(value, list) else value)
    logging.root.setLevel(saved[logging.root, "level"][0])  # this also empties the loggers' caches
    for handler in before - _handlers(logging):
        with suppress(Exception):
            handler.close()


def flush_handlers(logging: Any) -> None:
    for handler in _handlers(logging):
        with suppress(Exception):
            handler.flush()


def _handlers(logging: Any) -> set[Any]:
    return {handler for logger in _loggers(logging) for handler in logger.handlers}
