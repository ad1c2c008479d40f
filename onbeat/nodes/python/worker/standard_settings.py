"""The standard library's process-wide settings: how to read each, and how to put it back."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from onbeat.nodes.python.worker.interception import Overrides, before_calls
from onbeat.nodes.python.worker.step_logging import read_loggers, write_loggers

Setting = tuple[Callable[[], Any], Callable[[Any], object]]  # reads a copy; writes one

_SYS_ATTRIBUTES = ("excepthook", "unraisablehook", "displayhook", "tracebacklimit", "dont_write_bytecode")
_CONTEXT_FIELDS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
_SETTINGS_IN_GLOBALS = {"builtins", "tempfile", "logging", "warnings", "urllib.request", "mimetypes", "gettext"}
# Libraries such as gevent patch these along with much else, and only once. That cannot be undone by halves.
_PATCHED_FOR_GOOD = {"socket", "ssl", "threading"}
# Calls that may not be reversible.
LASTING_CALLS = {
    "os": (
        *("nice", "setpriority", "sched_setaffinity", "chroot", "setgroups"),
        *("setuid", "seteuid", "setreuid", "setresuid", "setgid", "setegid", "setregid", "setresgid"),
    ),
    "resource": ("setrlimit", "prlimit"),
    "sys": ("addaudithook",),
    "faulthandler": ("dump_traceback_later", "register"),
    "tracemalloc": ("start",),
}


def environment() -> Overrides:
    def put(name: bytes, value: bytes | None) -> None:
        if value is not None:
            os.environb[name] = value
        elif os.environb.pop(name, None) is None:
            os.unsetenv(name)

    def note(name: Any, value: Any = None) -> None:
        overrides.note(os.fsencode(name), value if value is None else os.fsencode(value))

    overrides = Overrides(os.environb.get, put)
    before_calls(os, "putenv", note)  # os.environ calls these
    before_calls(os, "unsetenv", note)
    return overrides


def settings_of(name: str, module: Any) -> Iterator[Setting]:
    if name in _SETTINGS_IN_GLOBALS:
        yield _dict(vars(module))
    if name in _PATCHED_FOR_GOOD:
        yield vars(module).copy, _cannot_write
    if name in _SETTINGS:
        yield from _SETTINGS[name](module)


def _cannot_write(_: object) -> None:
    raise RuntimeError("this setting cannot be put back")


def _dict(live: dict[Any, Any]) -> Setting:
    def write(saved: dict[Any, Any]) -> None:
        for key in live.keys() - saved.keys():
            if not isinstance(live[key], type(os)):  # a submodule stays imported
                del live[key]
        live.update(saved)

    return live.copy, write


def _list(owner: object, name: str) -> Setting:
    return lambda: list(getattr(owner, name)), lambda saved: setattr(owner, name, saved.copy())


IMPORT_PATH = _list(sys, "path")


def _attributes(owner: object, names: tuple[str, ...]) -> Setting:
    live = vars(owner)

    def write(saved: dict[str, Any]) -> None:
        for name in names:
            live.pop(name, None)
        live.update(saved)

    return lambda: {name: live[name] for name in names if name in live}, write


def _sys(_: Any) -> Iterator[Setting]:
    yield _attributes(sys, _SYS_ATTRIBUTES)
    yield IMPORT_PATH
    yield _list(sys, "argv")
    yield _list(sys, "meta_path")
    yield sys.getrecursionlimit, sys.setrecursionlimit
    yield sys.getswitchinterval, sys.setswitchinterval
    yield sys.gettrace, sys.settrace
    yield sys.getprofile, sys.setprofile
    if hasattr(sys, "get_int_max_str_digits"):
        yield sys.get_int_max_str_digits, sys.set_int_max_str_digits


def _gc(gc: Any) -> Iterator[Setting]:
    yield gc.isenabled, lambda enabled: gc.enable() if enabled else gc.disable()
    yield gc.get_threshold, lambda saved: gc.set_threshold(*saved)
    yield gc.get_debug, gc.set_debug


def _signal(_: Any) -> Iterator[Setting]:
    def put(number: int, handler: Any) -> None:
        with suppress(OSError, TypeError):  # the step's own attempt was refused too
            signal.signal(number, handler)

    handlers = Overrides(signal.getsignal, put)
    before_calls(signal, "signal", handlers.note)
    yield handlers.read, handlers.write
    yield partial(signal.pthread_sigmask, signal.SIG_BLOCK, ()), partial(signal.pthread_sigmask, signal.SIG_SETMASK)


def _decimal(decimal: Any) -> Iterator[Setting]:
    def context(find: Callable[[], Any]) -> Setting:
        def read() -> dict[str, Any]:
            found = find()
            fields = {name: getattr(found, name) for name in _CONTEXT_FIELDS}
            return {**fields, "traps": dict(found.traps), "flags": dict(found.flags)}

        def write(saved: dict[str, Any]) -> None:
            for name, value in saved.items():
                setattr(find(), name, value.copy() if isinstance(value, dict) else value)

        return read, write

    yield context(decimal.getcontext)
    yield context(lambda: decimal.DefaultContext)


def _warnings(warnings: Any) -> Iterator[Setting]:
    def write(saved: list[Any]) -> None:
        warnings.resetwarnings()  # also forgets what the old filters decided
        warnings.filters[:] = saved

    yield lambda: list(warnings.filters), write


def _logging(logging: Any) -> Iterator[Setting]:
    yield partial(read_loggers, logging), partial(write_loggers, logging)
    yield lambda: logging.root.manager.disable, logging.disable
    yield lambda: vars(logging.Formatter)["converter"], partial(setattr, logging.Formatter, "converter")


def _csv(csv: Any) -> Iterator[Setting]:
    def write_dialects(saved: dict[str, Any]) -> None:
        for name in csv.list_dialects():
            csv.unregister_dialect(name)
        for name, dialect in saved.items():
            csv.register_dialect(name, dialect)

    yield csv.field_size_limit, csv.field_size_limit
    yield lambda: {name: csv.get_dialect(name) for name in csv.list_dialects()}, write_dialects


def _random(random: Any) -> Iterator[Setting]:
    seed = random.seed
    seeded = Overrides(lambda _: None, lambda *_: seed())
    for name in ("seed", "setstate"):
        before_calls(random, name, lambda *_, **__: seeded.note("state", object()))
    yield seeded.read, seeded.write


def _start_method(multiprocessing: Any) -> Setting:
    return (
        partial(multiprocessing.get_start_method, allow_none=True),
        partial(multiprocessing.set_start_method, force=True),
    )


_SETTINGS: dict[str, Callable[[Any], Iterable[Setting]]] = {
    "sys": _sys,
    "gc": _gc,
    "signal": _signal,
    "decimal": _decimal,
    "warnings": _warnings,
    "logging": _logging,
    "csv": _csv,
    "calendar": lambda calendar: [(calendar.firstweekday, calendar.setfirstweekday)],
    "copyreg": lambda copyreg: [_dict(copyreg.dispatch_table)],
    "locale": lambda locale: [(partial(locale.setlocale, locale.LC_ALL),) * 2],
    "multiprocessing": lambda multiprocessing: [_start_method(multiprocessing)],
    "random": _random,
    "socket": lambda socket: [(socket.getdefaulttimeout, socket.setdefaulttimeout)],
    "sqlite3": lambda sqlite3: [_dict(sqlite3.adapters), _dict(sqlite3.converters)],
}
