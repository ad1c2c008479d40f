"""Starting a command's process. This blocks, so it is not for the event loop."""

import errno
import os
import subprocess
import tempfile
from contextlib import ExitStack
from typing import IO, NamedTuple

from onbeat.core.errors import Invalid
from onbeat.nodes.processes import prefer_for_oom_kill


class Started(NamedTuple):
    process: subprocess.Popen[bytes]
    stdout: int  # the ends of its pipes, for the caller to close
    stderr: int


def start_process(argv: list[str], cwd: str, env: dict[bytes, bytes], stdin: str | None) -> Started:
    with ExitStack() as childs_ends, ExitStack() as our_ends:

        def pipe() -> tuple[int, int]:
            ours, theirs = os.pipe()
            our_ends.callback(os.close, ours)
            childs_ends.callback(os.close, theirs)
            return ours, theirs

        source: IO[bytes] | int = subprocess.DEVNULL
        if stdin is not None:
            source = file = childs_ends.enter_context(tempfile.TemporaryFile())
            file.write(stdin.encode())
            file.seek(0)
        (our_stdout, stdout), (our_stderr, stderr) = pipe(), pipe()
        try:
            # Popen uses vfork, whose cost does not grow with the engine's memory.
            process = subprocess.Popen(
                argv, stdin=source, stdout=stdout, stderr=stderr, cwd=cwd, env=env, start_new_session=True
            )
        except OSError as error:
            cause = error.strerror
            if error.errno == errno.E2BIG:
                cause = "its arguments and `env` are larger than the system allows; pass such data through `stdin`"
            raise Invalid(f"cannot run {error.filename or argv[0]}: {cause}") from None
        our_ends.pop_all()
    prefer_for_oom_kill(process.pid)
    return Started(process, our_stdout, our_stderr)
