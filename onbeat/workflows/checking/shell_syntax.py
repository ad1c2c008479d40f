"""Has a shell read text without running it."""

import os
import re
import shutil
import subprocess
from typing import NamedTuple

from onbeat.core.errors import InvalidFile
from onbeat.core.places import Place
from onbeat.workflows.kinds.shell import ShellKind
from onbeat.workflows.loading.compile import ReadWorkflow

MOST_COMMANDS = 1_000  # each takes a process

_SECONDS = 5
_COMPLAINT = re.compile(r".*?(\d+): (?!warning)(.*)")
# A shell reads as it runs, so it never sees what follows an exit, and an alias changes what follows it.
_ENDS_READING = re.compile(r"^(?:exit\b|exec +[^\s\d<>&{])|\bexpand_aliases\b", re.MULTILINE)


class ShellFault(NamedTuple):
    line: int | None
    cause: str


def shell_fault(text: str, shell: str) -> ShellFault | None:
    """`shell` is sh or bash, and is installed."""
    # The text may switch extglob on as it runs, which -n would not see.
    command = [shutil.which(shell) or shell, "-n", *(["-O", "extglob"] if shell == "bash" else [])]
    try:
        checked = subprocess.run(
            command, input=text.encode(), capture_output=True, env={}, timeout=_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return ShellFault(None, f"{shell} took over {_SECONDS} s to read this; simplify it")
    if not checked.returncode:
        return None
    complaints = checked.stderr.decode(errors="replace").splitlines()
    parts = next(filter(None, map(_COMPLAINT.match, complaints)), None)
    if parts is None:
        return ShellFault(None, f"{complaints[0][:200] if complaints else 'this cannot be read'} (says {shell})")
    lines = text.rstrip("\n").split("\n")
    line = min(int(parts[1]), len(lines))
    return (
        None
        if _ENDS_READING.search("\n".join(lines[: line - 1]))
        else ShellFault(line, f"{parts[2][:200]} (says {shell})")
    )


def commands_in(workflow: ReadWorkflow) -> list[tuple[str, Place]]:
    """The shell text that sh or bash will run."""
    return [
        (config["run"], read.config_place.at("run"))
        for read in workflow.steps.values()
        if read.step.kind == ShellKind.name and isinstance((config := read.step.config)["run"], str)
        if os.path.basename(config.get("shell", "bash").partition(" -")[0]) in ("sh", "bash")
    ]


def faults_in(commands: list[tuple[str, Place]]) -> list[InvalidFile]:
    """Bash reads them all: it takes whatever sh does, and a worker's sh may be bash."""
    texts = list(dict.fromkeys(text for text, _ in commands))[:MOST_COMMANDS] if shutil.which("bash") else []
    faults = {text: shell_fault(text, "bash") for text in texts}
    return [
        place.error(f"bad shell text: {fault.cause}", text_line=fault.line)
        for text, place in commands
        if (fault := faults.get(text))
    ]
