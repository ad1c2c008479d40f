"""Declaring signals and broadcasts in Python.

This module also loads under users' own interpreters, so it needs only the standard library of Python 3.9.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, overload

from onbeat.api.settings import ENTRY_KEYS, EVENT_SOURCES, TIMINGS
from onbeat.core.errors import Invalid
from onbeat.core.names import check_name, did_you_mean
from onbeat.sdk.packages import import_root
from onbeat.sdk.signature import Signature

if TYPE_CHECKING:
    from typing import Protocol, TypeVar

    from onbeat.api.records import Priority
    from onbeat.sdk.async_client import AsyncClient
    from onbeat.sdk.client import Client
    from onbeat.sdk.jobs import Enqueuer, P, SignalFunction

    R = TypeVar("R")

    class _Decorator(Protocol):
        @overload
        def __call__(
            self, function: Callable[P, Coroutine[Any, Any, R]], /
        ) -> SignalFunction[P, Coroutine[Any, Any, R], R]: ...
        @overload
        def __call__(self, function: Callable[P, R], /) -> SignalFunction[P, R, R]: ...


_SETTINGS = ("retries", "timeout", "env", "concurrency", "throttle", "priority")
_RENAMED = "onbeat_file_"
_loading: dict[str, dict[Any, Any]] = {}  # by path, what a file that is being loaded has declared


class Signal:
    def __init__(
        self, name: str, function: Callable[..., Any], settings: dict[str, Any], schedules: list[dict[str, Any]]
    ) -> None:
        self.name = name
        self.function = function
        self.signature = Signature(name, function)
        self.settings = settings
        self.schedules = schedules

    @cached_property
    def _enqueuer(self) -> Enqueuer[..., Any]:
        from onbeat.sdk.jobs import Enqueuer  # the client needs libraries that a job's interpreter may lack

        return Enqueuer(self.signature, {})

    def enqueue(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._enqueuer.enqueue(*args, **kwargs)

    async def enqueue_async(self, /, *args: Any, **kwargs: Any) -> Any:
        return await self._enqueuer.enqueue_async(*args, **kwargs)

    def options(self, **options: Any) -> Any:
        return self._enqueuer.options(**options)


class Broadcast:
    def __init__(self, name: str, needs: dict[str, list[str]], schedules: list[dict[str, Any]]) -> None:
        self.name = name
        self.needs = needs
        self.schedules = schedules


class App:
    """Declares signals and broadcasts. It runs nothing: `onbeat apply` reads what it declares.

    Both take the settings of one schedule as keywords (`every`, `cron`, `tz`, `input`, `from_`, ...),
    or several as `schedules=[{...}, ...]`.
    """

    def __init__(self) -> None:
        self.signals: dict[str, Signal] = {}
        self.broadcasts: dict[str, Broadcast] = {}

    @property
    def client(self) -> Client:
        """The one that `enqueue` uses."""
        from onbeat.sdk.jobs import shared_client

        return shared_client()

    @property
    def async_client(self) -> AsyncClient:
        from onbeat.sdk.jobs import shared_async_client

        return shared_async_client()

    @overload
    def signal(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> SignalFunction[P, Coroutine[Any, Any, R], R]: ...
    @overload
    def signal(self, function: Callable[P, R], /) -> SignalFunction[P, R, R]: ...
    @overload
    def signal(
        self,
        function: None = None,
        /,
        *,
        name: str | None = None,
        retries: int | Mapping[str, Any] | None = None,
        timeout: str | None = None,
        env: Mapping[str, str] | None = None,
        concurrency: Mapping[str, Any] | None = None,
        throttle: Mapping[str, Any] | None = None,
        priority: Priority | None = None,
        **schedule: Any,
    ) -> _Decorator: ...
    def signal(self, function: Any = None, /, *, name: str | None = None, **schedule: Any) -> Any:
        """Make a function, sync or async, a node kind. It stays an ordinary function, and gains `enqueue`."""
        settings = {key: value for key in _SETTINGS if (value := schedule.pop(key, None)) is not None}
        if schedule.keys() & {source.key for source in (*TIMINGS, *EVENT_SOURCES)}:
            schedule["priority"] = settings.get("priority")
        schedules = _schedules(schedule, other_keys=(*_SETTINGS, "schedules"))
        retries, timeout = settings.setdefault("retries", None), settings.setdefault("timeout", None)
        if retries is not None and not isinstance(retries, dict) and (type(retries) is not int or retries < 0):
            raise Invalid(f'retries must be a whole number, or such as {{"max": 3, "delay": "5s"}}, not {retries!r}')
        # Files are applied under Python 3.11 or later; an older one cannot load the parser.
        if timeout is not None and sys.version_info >= (3, 11):
            from onbeat.core.durations import parse_duration

            parse_duration(timeout)

        def declare(function: Callable[..., Any]) -> Any:
            if not callable(function):
                raise Invalid(f"@app.signal goes on a function; to name one, write name={function!r}")
            chosen = check_name(name or getattr(function, "__name__", ""), "signal name")
            signal = Signal(chosen, function, settings, schedules)
            _declare(self.signals, signal, "signal")
            with suppress(AttributeError):  # a builtin or a bound method takes no attributes
                for method in (signal.enqueue, signal.enqueue_async, signal.options):
                    setattr(function, method.__name__, method)
            return function

        return declare if function is None else declare(function)

    def broadcast(self, name: str, graph: Mapping[Any, Iterable[Any]], **schedule: Any) -> None:
        """Declare a workflow. `graph` maps each signal, or its name, to the signals that it follows."""
        if not isinstance(graph, Mapping) or not graph:
            raise Invalid(f"the broadcast {name!r} needs a graph, such as {{fetch: [], load: [fetch]}}")
        needs: dict[str, list[str]] = {}
        for signal, upstream in graph.items():
            listed = [upstream] if callable(upstream) or isinstance(upstream, str) else upstream
            names = list(dict.fromkeys(map(self._name_of, listed)))
            for earlier in names:
                needs.setdefault(earlier, [])
            needs[self._name_of(signal)] = names
        schedules = _schedules(schedule, other_keys=("schedules",))
        _declare(self.broadcasts, Broadcast(check_name(name, "broadcast name"), needs, schedules), "broadcast")

    def _name_of(self, signal: Any) -> str:
        if isinstance(signal, str):
            return signal
        for known in self.signals.values():
            if known.function is signal:
                return known.name
        label = getattr(signal, "__name__", signal)
        raise Invalid(f"{label!r} is not a signal of this app; put @app.signal() above its other decorators")


def _schedules(settings: dict[str, Any], other_keys: tuple[str, ...]) -> list[dict[str, Any]]:
    entries = settings.pop("schedules", None) or []
    if not isinstance(entries, (list, tuple)) or not all(isinstance(entry, Mapping) for entry in entries):
        raise Invalid('schedules must be a list of dicts, such as [{"name": "often", "every": "5m"}]')
    found = []
    for entry in [settings, *entries]:
        given = {key.rstrip("_"): value for key, value in entry.items() if value is not None}
        for key in given:
            if key not in ENTRY_KEYS:
                raise Invalid(f"unknown setting {key!r}.{did_you_mean(key, ENTRY_KEYS + other_keys)}")
        if not given and entry is settings:
            continue
        timings = sum(timing.key in given for timing in TIMINGS)
        if timings > 1 or not (timings or any(source.key in given for source in EVENT_SOURCES)):
            choices = " and ".join(f"{timing.key}=" for timing in TIMINGS)
            events = ", ".join(f"{source.key}=" for source in EVENT_SOURCES)
            raise Invalid(f"a schedule needs exactly one of {choices} (or else {events}), but has {', '.join(given)}")
        found.append(given)
    return found


def _declare(known: dict[str, Any], declaration: Any, what: str) -> None:
    """A declaration belongs to the file that is loading, even if its App was made in another."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    in_file = _loading.get(frame.f_code.co_filename, {})
    if declaration.name in known or (what, declaration.name) in in_file:
        raise Invalid(f"the {what} {declaration.name!r} is declared twice; give one another name")
    known[declaration.name] = in_file[what, declaration.name] = declaration


def module_name(path: str) -> str:
    """The name that the file's siblings would import it by, unless that is taken."""
    root = import_root(path)
    *packages, stem = os.path.splitext(os.path.relpath(path, root))[0].split(os.sep)
    if packages:
        init = os.path.join(root, packages[0], "__init__.py")
        if packages[0] in sys.modules and getattr(sys.modules[packages[0]], "__file__", None) != init:
            return _RENAMED + stem
        return ".".join([*packages, stem]).removesuffix(".__init__")
    return _RENAMED + stem if stem in sys.modules else stem


def load_file(path: str, name: str) -> tuple[list[Signal], list[Broadcast]]:
    """Run a file in this process as the module `name`, and return what it declares."""
    declared = _loading[path] = {}
    try:
        if is_in_package := import_root(path) != os.path.dirname(path):
            sys.path.append(os.path.dirname(path))  # last: a package's own email.py must not hide Python's
        if is_in_package and not name.startswith(_RENAMED):
            import_module(name)
        else:
            _run_file(path, name)
    finally:
        del _loading[path]
    return (
        [found for found in declared.values() if isinstance(found, Signal)],
        [found for found in declared.values() if isinstance(found, Broadcast)],
    )


def _run_file(path: str, name: str) -> None:
    with open(path, "rb") as file:
        content = file.read()
    # Python reads UTF-8 and declared encodings by itself, but not what Windows editors call Unicode.
    source = content.decode("utf-16") if content.startswith((b"\xff\xfe", b"\xfe\xff")) else content
    module = ModuleType(name)
    module.__file__ = path
    sys.modules[name] = module
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))


def locate(error: BaseException, path: str) -> tuple[str, int | None]:
    """What went wrong, and the last line of the file `path` that led to it."""
    if isinstance(error, SyntaxError) and error.filename == path:
        return f"{type(error).__name__}: {error.msg}", error.lineno
    line = None
    trace = error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == path:
            line = trace.tb_lineno
        trace = trace.tb_next
    if isinstance(error, Invalid):
        return error.message, line
    text = ""
    with suppress(Exception):  # the user's own __str__ may fail
        text = str(error)
    return type(error).__name__ + (f": {text}" if text else ""), line
