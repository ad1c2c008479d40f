"""Keeps the process that the user started in charge of the servers that a reload puts in its place.

It starts each of them as its child, passes signals on, and ends when they have. It begins as a thread beside the first
server. When that has finished, the process becomes this file alone, so it imports only the standard library.

Each server holds one end of a socket, and kills itself when the other end closes. The messages are single bytes. A
supervisor outlives many releases, so their meaning, and that of `INHERITED`, must not change.
"""

import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

# From a server. START comes with descriptors: the new server's stderr while it starts, then whatever else it inherits.
START, ABANDON, SERVING = b"s", b"a", b"r"
RELOAD = b"h"  # in either direction
STOPS = (b"1", b"2")  # to a server: the first signal, and the second
INHERITED = "ONBEAT_INHERITED"  # a new server's descriptors: its socket, the real stderr, and the rest from START
_STATE, _SOURCE = "ONBEAT_SUPERVISOR_STATE", "ONBEAT_SUPERVISOR"
_MOST_DESCRIPTORS = 16


class Supervisor:
    def __init__(self, command: list[str], folder: str, hangup_reloads: bool, current: int) -> None:
        self.links: dict[int, socket.socket] = {}  # by process id, oldest first
        self._command = command
        self._folder = folder
        self._hangup_reloads = hangup_reloads
        self._current = current
        self._starting: int | None = None
        self._stops = 0
        self._exit_code = 0
        self._reaped: dict[int, int] = {}

    def stop(self, signals: int) -> None:
        self._stops = max(self._stops, min(signals, len(STOPS)))
        for pid in list(self.links):
            self._tell(pid, STOPS[self._stops - 1])

    def take_signals(self) -> None:
        def on_signal(number: int, _frame: object) -> None:
            if number == signal.SIGHUP and self._hangup_reloads:
                self._tell(self._current, RELOAD)
            else:
                self.stop(self._stops + 1)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, on_signal)

    def run_beside_server(self) -> None:
        while os.getpid() in self.links:
            self._listen()

    def run_alone(self) -> NoReturn:
        """It also reaps the orphans that process 1 is given."""
        woken, wake = socket.socketpair()
        wake.setblocking(False)
        signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_details: None)
        self.take_signals()
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        while self.links:
            with suppress(ChildProcessError):
                while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                    if ended[0] in self.links:
                        self._reaped[ended[0]] = ended[1]
            self._listen(woken)
        sys.exit(self._exit_code)

    def become_process(self, source: str) -> NoReturn:
        """Free the memory of all else. `source` is this file as it was at the start: an install may have changed it."""
        if self.links:
            signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
            for link in self.links.values():
                link.set_inheritable(True)
            settings = [self._command, self._folder, self._hangup_reloads, self._current]
            links = [(pid, link.fileno()) for pid, link in self.links.items()]
            state = json.dumps([settings, links, self._starting, self._stops, self._exit_code])
            start = f"import os; exec(os.environ.pop({_SOURCE!r}))"
            with suppress(OSError):  # the interpreter has been removed
                arguments = [sys.executable, "-IS", "-c", start, *self._command]  # the command is there for `ps`
                os.execve(sys.executable, arguments, {**os.environ, _STATE: state, _SOURCE: source})
            for link in self.links.values():
                link.set_inheritable(False)
        self.run_alone()

    @classmethod
    def resume(cls) -> NoReturn:
        settings, links, *progress = json.loads(os.environ.pop(_STATE))
        supervisor = cls(*settings)
        supervisor._starting, supervisor._stops, supervisor._exit_code = progress
        for pid, descriptor in links:
            os.set_inheritable(descriptor, False)
            supervisor.links[pid] = socket.socket(fileno=descriptor)
        supervisor.run_alone()

    def _listen(self, *woken: socket.socket) -> None:
        waiting = select.poll()
        for each in (*self.links.values(), *woken):
            waiting.register(each, select.POLLIN)
        readable = dict(waiting.poll())
        for each in woken:
            if each.fileno() in readable:
                each.recv(4096)
        # Newest first: a server says that it is serving before the one that it replaces ends.
        for pid, link in reversed(list(self.links.items())):
            if link.fileno() in readable:
                self._hear(pid, link)

    def _hear(self, pid: int, link: socket.socket) -> None:
        try:
            message, descriptors, *_ = socket.recv_fds(link, 1, _MOST_DESCRIPTORS)
        except ConnectionError:
            message, descriptors = b"", []
        if message == START:
            self._start(*descriptors)
        elif message == ABANDON and self._starting:
            with suppress(ProcessLookupError):
                os.kill(self._starting, signal.SIGKILL)
        elif message == SERVING:
            self._current, self._starting = pid, None
        elif message == RELOAD:
            self._tell(self._current, RELOAD)
        elif not message:
            self._forget(pid)

    def _start(self, report: int, *inherited: int) -> None:
        ours, theirs = socket.socketpair()
        passed = [theirs.detach(), os.dup(2), *inherited]
        try:
            for descriptor in passed:
                os.set_inheritable(descriptor, True)
            os.set_inheritable(report, False)
            with suppress(OSError):
                os.chdir(self._folder)  # a deployment may have made it anew
            env = {**os.environ, INHERITED: ",".join(map(str, passed))}
            pid = os.posix_spawn(self._command[0], self._command, env, file_actions=[(os.POSIX_SPAWN_DUP2, report, 2)])
        except OSError as error:
            ours.close()
            with suppress(OSError):
                os.write(report, os.fsencode(f"cannot run {self._command[0]}: {error.strerror}"))
        else:
            self.links[pid], self._starting = ours, pid
            if self._stops:
                self.stop(self._stops)
        finally:
            for descriptor in (report, *passed):
                os.close(descriptor)

    def _forget(self, pid: int) -> None:
        self.links.pop(pid).close()
        status = self._reaped.pop(pid, None)
        if status is None:
            status = 0 if pid == os.getpid() else os.waitpid(pid, 0)[1]
        if pid == self._starting:
            self._starting = None
        if pid == self._current:
            # Nothing serves any more, so the rest shut down, and a service manager can start again.
            code = os.waitstatus_to_exitcode(status)
            self._exit_code = code if code >= 0 else 128 - code
            self.stop(1)

    def _tell(self, pid: int, message: bytes) -> None:
        with suppress(KeyError, OSError):  # it has just ended
            self.links[pid].send(message, socket.MSG_DONTWAIT)


if __name__ == "__main__":
    Supervisor.resume()
