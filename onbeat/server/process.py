"""A server's own process: its signals, and its ties to the supervisor and to the server that it replaces."""

import os
import re
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Self

from onbeat.core.errors import OnbeatError
from onbeat.server import supervisor
from onbeat.server.supervisor import ABANDON, INHERITED, RELOAD, SERVING, START, STOPS, Supervisor

READY = b"\0"  # in a new server's report, before its process id. Anything else there says why it could not start.
_PACKAGE_OR_OWN_MODULE = re.compile(r"(onbeat\.([a-z]\w*\.)*)?[a-z]\w*")
_SUPERVISOR_SOURCE = Path(supervisor.__file__).read_text()


class ServerProcess:
    """Entered before any thread starts. Until its first reload a server has no supervisor, unless it is process 1."""

    def __init__(self, *, hangup_reloads: bool) -> None:
        self.inherited: list[int] = []  # what the server that it replaces listens on
        self.is_replaced = False
        self._hangup_reloads = hangup_reloads
        self._command, self._folder = _own_command(), os.curdir
        with suppress(OSError):
            self._folder = os.getcwd()
        self._link: socket.socket | None = None
        self._report: int | None = None
        self._old_modules: list[str] = []
        self._supervising: tuple[Supervisor, threading.Thread] | None = None
        self._signals = 0
        self._on_stop: Callable[[int], None] = lambda _: os.kill(os.getpid(), signal.SIGTERM)
        self._on_reload: Callable[[], None] | None = None
        self._was_asked_to_reload = False

    def __enter__(self) -> Self:
        if inherited := os.environ.pop(INHERITED, None):
            link, stderr, modules, *self.inherited = map(int, inherited.split(","))
            with open(modules) as names:
                self._old_modules = names.read().split()
            self._report = os.dup(2)
            os.dup2(stderr, 2)
            os.close(stderr)
            for descriptor in (link, *self.inherited):
                os.set_inheritable(descriptor, False)
            self._link = socket.socket(fileno=link)
        if self._hangup_reloads:
            signal.signal(signal.SIGHUP, lambda *_details: self.ask_for_reload())
        if os.getpid() == 1:
            self._leave_process_1()
        if self._link:
            threading.Thread(target=self._obey, args=[self._link], name="onbeat-orders", daemon=True).start()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error and self._report is not None:
            with suppress(OSError):
                cause = error.message if isinstance(error, OnbeatError) else repr(error)
                os.write(self._report, cause.encode(errors="replace"))
        if self._supervising and self._link and (self.is_replaced or not error):
            if error:
                sys.excepthook(type(error), error, error.__traceback__)
            in_charge, thread = self._supervising
            in_charge.take_signals()
            self._link.shutdown(socket.SHUT_WR)
            thread.join()
            in_charge.become_process(_SUPERVISOR_SOURCE)

    @property
    def is_replacement(self) -> bool:
        """Whether another server is waiting for this one to be ready."""
        return self._report is not None

    def import_what_is_in_use(self) -> None:
        """While the old server still ticks. At their first use, these imports would hold up deadlines."""
        for name in self._old_modules:
            with suppress(Exception):  # this release may not have it; if it is needed, its first use says what is wrong
                import_module(name)

    def take_signals(self, on_stop: Callable[[int], None], on_reload: Callable[[], None]) -> None:
        """Both may be called on any thread. `on_stop` gets the number of signals so far."""
        self._on_stop, self._on_reload = on_stop, on_reload
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_stop_signal)
        if self._was_asked_to_reload:
            on_reload()

    def ask_for_reload(self) -> None:
        if self.is_replaced:
            self._tell_supervisor(RELOAD)
        elif self._on_reload:
            self._on_reload()
        else:
            self._was_asked_to_reload = True

    def say_ready(self) -> None:
        if self._report is not None:
            report, self._report = self._report, None
            self._tell_supervisor(SERVING)
            with suppress(OSError):  # the old server is shutting down
                os.write(report, b"%b%d" % (READY, os.getpid()))
            os.close(report)

    def start_replacement(self, descriptors: Sequence[int]) -> socket.socket:
        """Its report can be read from the result."""
        link = self._link or self._supervise()
        report, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile("w+") as modules:
            print(*filter(_PACKAGE_OR_OWN_MODULE.fullmatch, list(sys.modules)), file=modules)
            modules.seek(0)
            socket.send_fds(link, [START], [theirs.fileno(), modules.fileno(), *descriptors])
        return report

    def abandon_replacement(self) -> None:
        self._tell_supervisor(ABANDON)

    def _supervise(self) -> socket.socket:
        in_charge = Supervisor(self._command, self._folder, self._hangup_reloads, os.getpid())
        in_charge.links[os.getpid()], self._link = socket.socketpair()
        thread = threading.Thread(target=in_charge.run_beside_server, name="onbeat-supervisor", daemon=True)
        self._supervising = in_charge, thread
        thread.start()
        threading.Thread(target=self._obey, args=[self._link], name="onbeat-orders", daemon=True).start()
        return self._link

    def _leave_process_1(self) -> None:
        """Process 1 must reap every orphan, which a server cannot do without taking its steps' exit codes."""
        supervisors, own = socket.socketpair()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
        if server := os.fork():
            own.close()
            in_charge = Supervisor(self._command, self._folder, self._hangup_reloads, server)
            in_charge.links[server] = supervisors
            in_charge.become_process(_SUPERVISOR_SOURCE)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        supervisors.close()
        self._link = own

    def _on_stop_signal(self, *_details: object) -> None:
        # Counted apart from the supervisor's, because Ctrl-C reaches both processes.
        self._signals += 1
        if self._supervising:
            self._supervising[0].stop(self._signals)
        self._on_stop(self._signals)

    def _obey(self, link: socket.socket) -> None:
        with suppress(ConnectionError):
            while message := link.recv(1):
                if message == RELOAD:
                    self.ask_for_reload()
                elif message in STOPS:
                    self._on_stop(STOPS.index(message) + 1)
        if not self._supervising:
            os.kill(os.getpid(), signal.SIGKILL)  # as the process that the user started was

    def _tell_supervisor(self, message: bytes) -> None:
        if self._link:
            with suppress(OSError):
                self._link.send(message)


def _own_command() -> list[str]:
    """The `onbeat` script is run as such: a link on its path may by then lead to another environment."""
    script = os.path.abspath(sys.argv[0]) if os.path.basename(sys.argv[0]) == "onbeat" else ""
    if os.path.isfile(script) and os.access(script, os.X_OK):
        return [script, *sys.argv[1:]]
    return [sys.executable, *sys.orig_argv[1:]]
