"""A worker: take a token, run that request, answer, and again."""

from __future__ import annotations

import os
import select
from time import monotonic
from types import CoroutineType
from typing import Any

from onbeat.nodes.python.worker import functions, wire
from onbeat.nodes.python.worker.modules import LocalModules, standard_module
from onbeat.nodes.python.worker.surroundings import Surroundings

_SLOW_SECONDS = 0.002
# Leaks add up, not least the C library's copy of every run id that was ever in the environment.
_MOST_REQUESTS = 20_000


class Worker:
    def __init__(self, requests: int, tokens: int, output: int, mark: bytes, private_folder: str) -> None:
        for descriptor in (requests, tokens, output):
            os.set_inheritable(descriptor, False)
        self._requests = open(requests, "rb")  # noqa: SIM115
        self._tokens = tokens
        self._output = output
        self._mark = mark
        self._pid = os.getpid()
        self._surroundings = Surroundings(output, private_folder)
        self._modules = LocalModules()

    def run(self) -> None:
        self._send(wire.READY, str(self._pid).encode())
        lines_read = 0
        while number := self._take_token():
            line = b""
            while lines_read < number:  # the lines in between were taken back
                line = self._requests.readline()
                lines_read += 1
            flags, payload = self._run_request(*functions.decode_request(line.decode()))
            if not (self._surroundings.leave() and self._modules.can_unload and number < _MOST_REQUESTS):
                self._send(flags | wire.LAST, payload)
                return
            self._send(flags, payload)

    def _take_token(self) -> int:
        """The line number of the next request, or 0 when the engine has let go of this worker."""
        while True:
            try:
                return int.from_bytes(os.read(self._tokens, wire.TOKEN.size), "little")
            except BlockingIOError:
                select.select([self._tokens], [], [])

    def _run_request(
        self,
        signal_file: str | None,
        source_or_name: str,
        values: list[Any],
        cwd: str | None,
        env: dict[str, str] | None,
        identity: list[str],
    ) -> tuple[int, bytes]:
        began = None
        try:
            self._surroundings.enter(cwd, identity, env)
            self._modules.enter(cwd, signal_file, env)
            if signal_file:
                function = functions.signal_function(self._modules.active, signal_file, source_or_name, values)
            else:
                function = functions.code_function(source_or_name, values)
            began = monotonic()
            value = function()
            if isinstance(value, CoroutineType):
                value = standard_module("asyncio").run(value)
            flags, payload = 0, functions.encode_result(value)
        except BaseException as error:
            if os.getpid() != self._pid:
                code = (error.code or 0) if isinstance(error, SystemExit) else 1
                os._exit(code if isinstance(code, int) else 1)
            source = None if signal_file else source_or_name
            message, details = functions.explain(error, signal_file or functions.STEP_FILE, source)
            self._surroundings.log(details)
            flags, payload = wire.ERROR, message.encode(errors="replace")
        if os.getpid() != self._pid:  # the body forked, and only the original may answer
            os._exit(0)
        if began is None or monotonic() - began > _SLOW_SECONDS:
            flags |= wire.SLOW
        if not signal_file:
            self._tidy_modules(cwd, env)
        return flags, payload

    def _tidy_modules(self, cwd: str | None, env: dict[str, str] | None) -> None:
        """Keep a step's modules only if the next step would load the same ones to the same effect."""
        workspace = self._modules.active
        if workspace.path_changed() or (
            workspace.has_modules() and (cwd is None or self._surroundings.environment_changed(env))
        ):
            self._modules.forget()

    def _send(self, flags: int, payload: bytes) -> None:
        last = max(len(payload) - 1, 0) // wire.LONGEST_PAYLOAD * wire.LONGEST_PAYLOAD
        for start in range(0, last, wire.LONGEST_PAYLOAD):
            self._write(wire.MORE, payload[start : start + wire.LONGEST_PAYLOAD])
        self._write(flags, payload[last:])

    def _write(self, flags: int, payload: bytes) -> None:
        frame = wire.HEADER.pack(self._mark, flags, len(payload)) + payload
        try:
            os.write(self._output, frame)
        except BlockingIOError:  # a body's child made the shared pipe non-blocking
            os.set_blocking(self._output, True)
            os.write(self._output, frame)
