"""The processes that do slow work. On a thread it would keep the interpreter from the loop that ticks."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from onbeat.core.errors import Invalid, OnbeatError
from onbeat.core.garbage import collect_rarely

_MOST_PROCESSES = 8
_IDLE_SECONDS = 30
_MOST_CPU_SECONDS = 30
_MAIN = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import answer_calls; answer_calls()"


class Work(Future[Any]):
    """A call of a module's function that changes nothing. Its arguments, result and error are pickled."""

    def __init__(self, job: str, function: Callable[..., Any], arguments: tuple[Any, ...], is_private: bool) -> None:
        super().__init__()
        self.job = job
        self.call: Any = function, arguments
        self.is_private = is_private  # to one run
        self.is_queued = False


class SlowProcesses:
    """A job has one process at a time. If there are more jobs than processes, they take turns."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[str, deque[Work]] = {}  # by job, for as long as it has work waiting or under way
        self._next_jobs: SimpleQueue[str | None] = SimpleQueue()
        self._threads: dict[threading.Thread, _Process] = {}

    def start(self, work: Work) -> None:
        with self._lock:
            if work.is_queued:
                return
            work.is_queued = True
            if work.job in self._waiting:
                self._waiting[work.job].append(work)
            else:
                self._waiting[work.job] = deque([work])  # before a thread hears of it, for that takes no lock
                self._next_jobs.put(work.job)
            if len(self._threads) < min(len(self._waiting), _MOST_PROCESSES):
                process = _Process()
                thread = threading.Thread(target=self._serve, args=[process], name="onbeat-slow-work", daemon=True)
                self._threads[thread] = process
                thread.start()

    def close(self) -> None:
        with self._lock:
            threads, waiting = dict(self._threads), [work for queue in self._waiting.values() for work in queue]
        for work in waiting:
            work.cancel()
        for process in threads.values():
            process.kill()
            self._next_jobs.put(None)

    def _serve(self, process: "_Process") -> None:
        while (job := self._next_job()) is not None:
            queue = self._waiting[job]
            if (work := queue.popleft()).set_running_or_notify_cancel():
                try:
                    work.set_result(process.call(work.call))
                except Exception as error:
                    work.set_exception(error)
            work.call = None
            del work
            with self._lock:
                if queue:
                    self._next_jobs.put(job)
                else:
                    del self._waiting[job]
        process.close()

    def _next_job(self) -> str | None:
        while True:
            with suppress(Empty):
                return self._next_jobs.get(timeout=_IDLE_SECONDS)
            with self._lock:
                if len(self._waiting) < len(self._threads):
                    del self._threads[threading.current_thread()]
                    return None


class _Process:
    _child: subprocess.Popen[bytes] | None = None
    _is_wanted = True

    def call(self, call: Any) -> Any:
        message = pickle.dumps(call)
        for _ in range(2):  # a process may be killed through no fault of this work
            if not self._is_wanted:
                break
            # In a session of its own, so that Ctrl-C leaves it to finish. It ends when its input does.
            child = self._child = self._child or subprocess.Popen(
                [sys.executable, "-c", _MAIN, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            assert child.stdin
            assert child.stdout
            try:
                pickle.dump(message, child.stdin)
                child.stdin.flush()
                result, error = pickle.load(child.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                self.close()
                if child.returncode == -signal.SIGPROF:
                    raise Invalid(f"working this out takes too long (the limit is {_MOST_CPU_SECONDS} s)") from None
                continue
            if error:
                raise error
            return result
        raise OnbeatError("the process that was working this out was killed; the machine may be short of memory")

    def kill(self) -> None:
        self._is_wanted = False
        if child := self._child:
            child.kill()

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(OSError), child:
                child.kill()


def answer_calls() -> None:
    collect_rarely()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # an installed connector may print as it is imported
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError), answers:
        while True:
            message = pickle.load(sys.stdin.buffer)
            signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)
            pickle.dump(_outcome(message), answers)
            answers.flush()


def _outcome(message: bytes) -> tuple[Any, Exception | None]:
    try:
        function, arguments = pickle.loads(message)
        return function(*arguments), None
    except OnbeatError as error:
        return None, error
    except Exception as error:
        return None, RuntimeError(repr(error))
