"""The engine's side of a fork server: the process that forks the workers of one interpreter."""

import asyncio
import os
import secrets
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from onbeat.core.errors import Invalid
from onbeat.core.ids import random_id
from onbeat.nodes.environment import base_environment
from onbeat.nodes.output import READ_SIZE, last_line
from onbeat.nodes.process_registry import ProcessRegistry
from onbeat.nodes.processes import describe_exit, signal_group
from onbeat.nodes.python.worker import wire

_ENTRY_POINT = str(Path(__file__).parent / "worker" / "__main__.py")
_SECONDS_TO_EXIT = 5


class Interpreter(NamedTuple):
    python: str
    env: tuple[tuple[str, str], ...]  # what it must start with, over the worker's own


class ForkServer:
    def __init__(
        self,
        interpreter: Interpreter,
        registry: ProcessRegistry,
        on_exit: Callable[[int, int], None],
        on_lost: Callable[[str], None],
    ) -> None:
        """`on_exit` gets a worker's number and exit code, `on_lost` the reason the fork server is gone."""
        # Its first byte is never part of UTF-8, so no text is held back as a possible frame.
        self.mark = b"\xff" + secrets.token_bytes(wire.MARK_SIZE - 1).replace(b"\xff", b"\xfe")
        self._python = python = interpreter.python
        self._on_exit = on_exit
        self._on_lost = on_lost
        self._unread = b""
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._control, theirs = socket.socketpair()
        try:
            # The socket is its stdin, so the fork server sees the end of it however the engine dies.
            self._process = subprocess.Popen(
                [python, _ENTRY_POINT, self.mark.hex(), str(registry.folder / random_id("python"))],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                env=base_environment(registry)
                | {os.fsencode(name): os.fsencode(text) for name, text in interpreter.env},
                start_new_session=True,
            )
        except OSError as error:
            self._control.close()
            self._stderr.close()
            raise Invalid(f"cannot run the interpreter {python}: {error.strerror}") from None
        finally:
            theirs.close()
        self._control.setblocking(False)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._control.fileno(), self._read)

    def fork(self, number: int, descriptors: list[int]) -> None:
        try:
            socket.send_fds(self._control, [wire.WORKER_NUMBER.pack(number)], descriptors)
        except ConnectionError:
            return  # reading finds the fork server gone, and the reason

    async def close(self) -> None:
        self._hang_up()
        self._stderr.close()
        try:
            await asyncio.to_thread(self._process.wait, _SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            self._kill()

    def _hang_up(self) -> None:
        self._loop.remove_reader(self._control.fileno())
        self._control.close()

    def _kill(self) -> int:
        signal_group(self._process.pid, signal.SIGKILL)
        return self._process.wait()

    def _read(self) -> None:
        try:
            data = self._control.recv(READ_SIZE)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self._hang_up()
            ending = describe_exit(self._kill())
            with self._stderr:
                said = last_line(os.pread(self._stderr.fileno(), READ_SIZE, 0), is_whole=True)
            self._on_lost(f"the interpreter {self._python} " + (f"failed: {said}" if said else ending))
            return
        data = self._unread + data
        whole = len(data) - len(data) % wire.EXIT.size
        self._unread = data[whole:]
        for number, code in wire.EXIT.iter_unpack(data[:whole]):
            self._on_exit(number, code)
