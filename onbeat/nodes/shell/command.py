"""One running command: its pipes, its exit and its answer."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from onbeat.core.cut_off import CUT_OFF
from onbeat.core.ids import random_id
from onbeat.core.limits import MAX_BYTES
from onbeat.nodes.output import NOT_JSON, READ_SIZE, LogDecoder, fits, last_line, parsed, too_long
from onbeat.nodes.process_registry import ProcessRegistry
from onbeat.nodes.processes import FIRST_LOOK_SECONDS, Reaper, describe_exit
from onbeat.nodes.protocol import STOPPED, Call, Failed, Succeeded, failure
from onbeat.nodes.shell.spawning import Started, start_process

# Time for helpers such as `> >(tee log)` to finish writing after the shell has gone.
LINGER_SECONDS = 2.0

_QUICK_SECONDS = 0.05  # a quick command is seen to end by its pipes, which saves four system calls
_LONGEST_POLL_SECONDS = 0.25
_STDERR_KEPT = 4096
_LEFTOVERS = (
    "onbeat: background processes are left running, and what they print from now on is discarded; "
    "`wait` for them to make them part of the step\n"
)
_CLOSED_PIPE = (
    " (a command wrote to a closed pipe, as one does before `| head`; `pipefail` makes that a failure, "
    "and `set +o pipefail` allows it)"
)
_CUT_OFF_REASON = too_long("stdout", "Write it to a file in $ONBEAT_RUN_DIR instead.")
_STILL_OPEN_REASON = (
    "a background process still held stdout when the step ended. "
    "`wait` for it, or send its output elsewhere (`command >log 2>&1 &`)."
)


class Command:
    """Driven by callbacks on descriptors, so that a running step costs no thread and no task."""

    def __init__(
        self, call: Call, processes: ProcessRegistry, reaper: Reaper, on_lasting: Callable[[int], None]
    ) -> None:
        self._call = call
        self._on_lasting = on_lasting
        self._processes = processes
        self._reaper = reaper
        self._loop = asyncio.get_running_loop()
        self._process: subprocess.Popen[bytes] | None = None
        self._clean_up = ExitStack()
        self._slot: int | None = None
        self._pipes: dict[int, tuple[LogDecoder, Callable[[bytes], None]]] = {}
        self._exit_watch: int | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._stdout: bytearray | None = bytearray()
        self._stdout_pipe: int | None = None
        self._stderr = b""
        self._ending = False
        self._finished = False
        self._kill = False
        self.stopped = False
        call.on_stop = self._stop

    def private_file(self, name: str, text: str) -> str:
        """The path of a new file, in a folder of the command's own."""
        folder = Path(self._clean_up.enter_context(self._processes.temporary_folder()))
        (folder / name).write_bytes(text.encode())
        return str(folder / name)

    def hidden_file(self, beside: str, text: str) -> str:
        """The path of a new file next to another, with a name that ends as that one's does."""
        folder, name = os.path.split(beside)
        path = Path(folder, f".{random_id('onbeat')}-{name[-50:]}")
        self._clean_up.enter_context(self._processes.temporary_file(path))
        path.touch(0o700, exist_ok=False)
        path.write_bytes(text.encode())
        return str(path)

    def spawn(self, argv: list[str], cwd: str, env: dict[bytes, bytes], stdin: str | None, threads: Executor) -> None:
        def on_thread() -> None:
            spawned: Started | Failed
            try:
                spawned = Failed(STOPPED) if self.stopped else start_process(argv, cwd, env, stdin)
            except Exception as error:
                spawned = failure(error)
            self._loop.call_soon_threadsafe(self._spawned, spawned, slot)

        slot = self._slot = self._processes.reserve()
        threads.submit(on_thread)

    def _spawned(self, spawned: Started | Failed, slot: int) -> None:
        if isinstance(spawned, Failed):
            self.finish(spawned)
            return
        self._process, self._stdout_pipe = spawned.process, spawned.stdout
        self._call.session = spawned.process.pid
        for pipe, keep in ((spawned.stdout, self._keep_stdout), (spawned.stderr, self._keep_stderr)):
            os.set_blocking(pipe, False)
            self._pipes[pipe] = LogDecoder(), keep
            self._loop.add_reader(pipe, self._on_readable, pipe)
        self._timer = self._loop.call_later(_QUICK_SECONDS, self._note_lasting, spawned.process.pid)
        if self.stopped:
            self._stop(self._kill)
        self._processes.record(slot, self._process.pid)

    def finish(self, answer: Succeeded | Failed) -> None:
        self._finished = True
        self._stop_watching()
        for pipe in list(self._pipes):
            self._close_pipe(pipe)
        if self._slot is not None:
            self._processes.release(self._slot)
        self._clean_up.close()
        self._call.on_stop = None
        self._call.finish(answer)

    def _close_pipe(self, pipe: int) -> None:
        decoder, _ = self._pipes.pop(pipe)
        self._loop.remove_reader(pipe)
        os.close(pipe)
        if rest := decoder.decode(b"", final=True):
            self._call.log(rest, pipe)

    def _read(self, pipe: int) -> None:
        try:
            data = os.read(pipe, READ_SIZE)
        except BlockingIOError:
            return
        if not data:
            self._close_pipe(pipe)
            return
        decoder, keep = self._pipes[pipe]
        keep(data)
        self._call.log(decoder.decode(data), pipe)

    def _on_readable(self, pipe: int) -> None:
        self._read(pipe)
        if not self._pipes:
            self._check()
            if not (self._finished or self._ending):
                self._watch_exit()

    def _keep_stdout(self, data: bytes) -> None:
        if self._stdout is not None:
            self._stdout += data
            if len(self._stdout) > MAX_BYTES:
                self._stdout = None

    def _keep_stderr(self, data: bytes) -> None:
        self._stderr = (self._stderr + data)[-_STDERR_KEPT:]

    def _note_lasting(self, session: int) -> None:
        self._on_lasting(session)
        self._watch_exit()

    def _watch_exit(self) -> None:
        assert self._process is not None
        self._stop_watching()
        self._exit_watch = _exit_descriptor(self._process.pid)
        if self._exit_watch is None:
            self._poll(FIRST_LOOK_SECONDS)
        else:
            self._loop.add_reader(self._exit_watch, self._check)

    def _poll(self, delay: float) -> None:
        def look() -> None:
            self._poll(min(delay * 2, _LONGEST_POLL_SECONDS))
            self._check()

        self._timer = self._loop.call_later(delay, look)

    def _stop_watching(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._exit_watch is not None:
            self._loop.remove_reader(self._exit_watch)
            os.close(self._exit_watch)
            self._exit_watch = None

    def _check(self) -> None:
        if self._ending or self._process is None or self._process.poll() is None:
            return
        if self._pipes:
            self._stop_watching()
            self._timer = self._loop.call_later(LINGER_SECONDS, self._leave_leftovers)
        else:
            self._answer()

    def _leave_leftovers(self) -> None:
        self._call.log(_LEFTOVERS)
        # Without a reader, their next write would kill them.
        for pipe in map(os.dup, self._pipes):
            self._loop.add_reader(pipe, _discard, self._loop, pipe)
        self._answer()

    def _stop(self, kill: bool) -> None:
        self.stopped = True
        self._kill |= kill
        if not self._finished and self._process is not None:
            self._ending = True
            self._stop_watching()
            self._reaper.end(self._process.pid, self._answer, kill=kill)

    def _answer(self) -> None:
        if self._finished or self._process is None:
            return
        code = self._process.wait()
        for _ in range(2):  # what is left in a pipe, then its end
            for pipe in list(self._pipes):
                self._read(pipe)
        exit_code = code if code >= 0 else 128 - code
        if self._stdout_pipe in self._pipes:
            output = _without_stdout(exit_code, _STILL_OPEN_REASON)
        else:
            output = _output(exit_code, self._stdout)
        if self.stopped:
            self.finish(Failed(STOPPED, output))
        elif code:
            said = last_line(self._stderr, is_whole=len(self._stderr) < _STDERR_KEPT)
            hint = _CLOSED_PIPE if exit_code == 128 + signal.SIGPIPE else ""
            self.finish(Failed(describe_exit(code) + hint + (f": {said}" if said else ""), output))
        else:
            self.finish(Succeeded(output))


def _discard(loop: asyncio.AbstractEventLoop, pipe: int) -> None:
    with suppress(BlockingIOError):
        if not os.read(pipe, READ_SIZE):
            loop.remove_reader(pipe)
            os.close(pipe)


def _exit_descriptor(pid: int) -> int | None:
    """A descriptor that becomes readable when the process exits, on systems that have one."""
    if sys.platform == "linux":
        with suppress(AttributeError, OSError):
            return os.pidfd_open(pid)
    return None


def _output(exit_code: int, stdout: bytearray | None) -> dict[str, Any]:
    """As much of `stdout` and `json` as fits. The parsed value is the last to go."""
    if stdout is not None:
        text = stdout.decode(errors="replace").removesuffix("\n")
        value = parsed(text) if text else NOT_JSON
        values = {"stdout": text} if value is NOT_JSON else {"stdout": text, "json": value}
        for kept in (values, *({key: values[key]} for key in reversed(values))):
            output = {"exit_code": exit_code, **kept}
            if kept is not values:
                output[CUT_OFF] = dict.fromkeys(values.keys() - kept.keys(), _CUT_OFF_REASON)
            if fits(output, len(text)):
                return output
        return {"exit_code": exit_code, CUT_OFF: dict.fromkeys(values, _CUT_OFF_REASON)}
    return _without_stdout(exit_code, _CUT_OFF_REASON)


def _without_stdout(exit_code: int, reason: str) -> dict[str, Any]:
    return {"exit_code": exit_code, CUT_OFF: {"stdout": reason, "json": reason}}
