"""A worker: learn which job it serves, then take a token, run that request, answer, and again."""

from __future__ import annotations

import json
import os
import resource
import select
import signal
import sys
import time
from collections import deque
from contextlib import suppress
from functools import partial
from time import monotonic
from types import CoroutineType
from typing import Any

from onbeat.core.errors import OnbeatError
from onbeat.nodes.python.worker import functions, wire
from onbeat.nodes.python.worker.application import Application
from onbeat.nodes.python.worker.code_steps import CodeSteps
from onbeat.nodes.python.worker.loading import loading
from onbeat.nodes.python.worker.own_copy import OwnCopy
from onbeat.nodes.python.worker.runner import Runner
from onbeat.nodes.python.worker.stopping import Stopped, Stopping
from onbeat.nodes.python.worker.surroundings import RunDir, Surroundings, open_streams_ahead

_SLOW_SECONDS = 0.002
# Leaks add up, not least the C library's copy of every run id that was ever in the environment.
_MOST_REQUESTS = 20_000
_SECONDS_TO_EXIT = 5
_RSS_PER_MEGABYTE = 1 << (20 if sys.platform == "darwin" else 10)


class Worker:
    def __init__(self, mark: bytes) -> None:
        self._mark = mark
        self._pid = os.getpid()
        self._stopping = Stopping()
        self._read_ahead: deque[bytes] = deque()
        self._output = -1  # until it is forked
        self._rehearsals = 0
        self._megabytes = 0
        open_streams_ahead()

    def rehearse(self) -> None:
        """Run a made-up step. In a new fork, this copies the shared pages that a real one would wait for."""
        self._rehearsals += 1
        source = f"import time\nreturn time.time() + {self._rehearsals}"
        line = json.dumps([source, [None] * len(wire.VARIABLES), None, "", "", 1, None])
        self._perform(self._runner_for("", None, "", {}, None), line.encode())

    def run(self, requests: int, tokens: int, output: int, private_folder: str) -> None:
        for descriptor in (requests, tokens, output):
            os.set_inheritable(descriptor, False)
        self._requests = open(requests, "rb")  # noqa: SIM115
        self._tokens = tokens
        self._output = output
        self._pid = os.getpid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        loading.announce = self._announce_loading
        self.rehearse()
        self._first_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        self._stopping.listen()
        self._send(wire.READY, str(self._pid).encode())
        if job := self._requests.readline():
            runner = self._runner_for(private_folder, *functions.decode_request(job.decode()))
            last_answer = None
            with suppress(Stopped):
                last_answer = self._serve(runner)
                if last_answer is None:  # no timeout covers the exit hooks
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(_SECONDS_TO_EXIT)
            runner.close()
            self._stopping.die_if_stopped()
            if last_answer:
                self._send(*last_answer)

    def _runner_for(
        self, private_folder: str, file: str | None, folder: str, env: dict[str, str], sent: str | None
    ) -> Runner:
        if env:
            os.environ.update(env)
            time.tzset()
        surroundings = partial(Surroundings, self._output, private_folder, env, self._ask_for_run_dir)
        copy = OwnCopy(sent, private_folder) if sent else None
        return Application(surroundings(), file, folder, env, copy) if file else CodeSteps(surroundings, env)

    def _serve(self, runner: Runner) -> tuple[int, bytes] | None:
        """Returns the answer that this worker ends with, if there is one."""
        lines_read = 0
        while number := self._take_token():
            line = b""
            while lines_read < number:  # the lines in between were taken back
                line = self._read_ahead.popleft() if self._read_ahead else self._requests.readline()
                lines_read += 1
            if runner.is_outdated():
                return wire.DECLINED | wire.LAST, b""
            flags, payload = self._perform(runner, line)
            if flags & wire.SLOW or loading.seconds:
                loading.seconds = 0
                grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - self._first_rss
                self._megabytes = min(grown // _RSS_PER_MEGABYTE, 0xFFFF)
            if self._stopping.has_begun:
                break
            if flags & wire.LAST or number >= _MOST_REQUESTS:
                return flags | wire.LAST, payload
            self._send(flags, payload)
        return None

    def _take_token(self) -> int:
        """The line number of the next request, or 0 when the engine has let go of this worker."""
        while True:
            try:
                return int.from_bytes(os.read(self._tokens, wire.TOKEN.size), "little")
            except BlockingIOError:
                select.select([self._tokens], [], [])

    def _perform(self, runner: Runner, line: bytes) -> tuple[int, bytes]:
        source_or_name, values, *place = functions.decode_request(line.decode())
        began = monotonic() - loading.seconds
        try:
            value = runner.function(source_or_name, values, place)()
            if isinstance(value, CoroutineType):
                value = runner.complete(value)
            flags, payload = 0, functions.encode_result(value, is_typed=isinstance(runner, Application))
        except BaseException as error:
            code: Any = (error.code or 0) if isinstance(error, SystemExit) else 1
            if os.getpid() != self._pid:
                os._exit(code if isinstance(code, int) else 1)
            if code == 0:
                flags, payload = 0, b"null"
            else:
                flags, payload = wire.ERROR, runner.explain(error, source_or_name).encode(errors="replace")
        if os.getpid() != self._pid:  # the function forked, and only the original may answer
            os._exit(0)
        flags |= runner.finish()
        return flags | (wire.SLOW if monotonic() - loading.seconds - began > _SLOW_SECONDS else 0), payload

    def _announce_loading(self, has_begun: bool) -> None:
        if os.getpid() == self._pid:
            self._send(wire.LOADING, b"1" if has_begun else b"")

    def _ask_for_run_dir(self) -> RunDir:
        self._send(wire.ASKS_RUN_DIR, b"")
        while (line := self._requests.readline()) and not line.startswith(wire.RUN_DIR_REPLY):
            self._read_ahead.append(line)
        reply: tuple[RunDir, str | None] = json.loads(line[len(wire.RUN_DIR_REPLY) :])
        run_dir, problem = reply
        if problem:
            raise OnbeatError(problem)
        return run_dir

    def _send(self, flags: int, payload: bytes) -> None:
        start = 0
        while len(payload) - start > wire.LONGEST_PAYLOAD:
            self._write(wire.MORE, payload[start : (start := start + wire.LONGEST_PAYLOAD)])
        self._write(flags, payload[start:])

    def _write(self, flags: int, payload: bytes) -> None:
        frame = wire.HEADER.pack(self._mark, flags, self._megabytes, len(payload)) + payload
        try:
            os.write(self._output, frame)
        except BlockingIOError:  # a step's child made the shared pipe non-blocking
            os.set_blocking(self._output, True)
            os.write(self._output, frame)
