"""The small process that workers are forked from. It reports their exits and outlives none of them."""

from __future__ import annotations

import _socket
import gc
import os
import select
import signal
import struct
from contextlib import suppress

from onbeat.nodes.python.worker import wire
from onbeat.nodes.python.worker.loop import Worker
from onbeat.nodes.python.worker.private_folders import remove_folder

_DESCRIPTORS = struct.Struct("3i")
_REHEARSALS = 64  # Python rewrites code as it warms up, which in a worker would copy the pages that hold it


class ForkServer:
    def __init__(self, control: int, mark: bytes, folder: str) -> None:
        self._control = _socket.socket(fileno=control)
        self._worker = Worker(mark)  # made once, and copied by each fork
        self._folder = folder
        self._numbers: dict[int, int] = {}  # by process id
        self._child_exited, self._wakeup = os.pipe()

    def run(self) -> None:
        os.set_blocking(self._wakeup, False)
        signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for _ in range(_REHEARSALS):
            self._worker.rehearse()
        gc.freeze()  # a collection in a worker would otherwise copy the pages it shares
        while True:
            ready = select.select([self._control.fileno(), self._child_exited], [], [])[0]
            if self._child_exited in ready:
                os.read(self._child_exited, 4096)
                self._report_exits()
            if self._control.fileno() in ready:
                request, extra, _, _ = self._control.recvmsg(
                    wire.WORKER_NUMBER.size, _socket.CMSG_SPACE(_DESCRIPTORS.size)
                )
                if not request:
                    return
                self._fork(wire.WORKER_NUMBER.unpack(request)[0], _DESCRIPTORS.unpack(extra[0][2]))

    def kill_workers(self) -> None:
        for pid in self._numbers:
            for kill in (os.kill, os.killpg):
                with suppress(OSError):
                    kill(pid, signal.SIGKILL)
        for pid in self._numbers:
            os.waitpid(pid, 0)
        remove_folder(self._folder)

    def _folder_of(self, number: int) -> str:
        return os.path.join(self._folder, str(number))

    def _fork(self, number: int, descriptors: tuple[int, ...]) -> None:
        try:
            pid = os.fork()
        except OSError:
            self._control.sendall(wire.EXIT.pack(number, wire.FORK_FAILED))
        else:
            if pid == 0:
                self._become_worker(number, *descriptors)
            self._numbers[pid] = number
        for descriptor in descriptors:
            os.close(descriptor)

    def _become_worker(self, number: int, requests: int, tokens: int, output: int) -> None:
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self._control.close()
            os.close(self._child_exited)
            os.close(self._wakeup)
            self._worker.run(requests, tokens, output, self._folder_of(number))
            os._exit(0)
        finally:
            os._exit(1)

    def _report_exits(self) -> None:
        while self._numbers:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            if pid in self._numbers:
                number = self._numbers.pop(pid)
                self._control.sendall(wire.EXIT.pack(number, os.waitstatus_to_exitcode(status)))
                remove_folder(self._folder_of(number))


def serve(mark: bytes, folder: str) -> None:
    control = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    fork_server = ForkServer(control, mark, folder)
    try:
        with suppress(ConnectionError):
            fork_server.run()
    finally:
        fork_server.kill_workers()
