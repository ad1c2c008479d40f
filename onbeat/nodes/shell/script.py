"""Running a stored script as if it were still the file that it came from."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from onbeat.core.text import clean_text
from onbeat.nodes.config import text_of
from onbeat.nodes.protocol import Call
from onbeat.nodes.shell.command import Command
from onbeat.nodes.shell.node import ShellNode

_SHELLS = {"sh", "bash", "dash", "ash", "ksh", "mksh"}
_PYTHON = re.compile(r"(python|pypy)[0-9.]*t?")
_RUN_PYTHON_AS = """\
def run():
    import linecache, os, sys, traceback
    del globals()["run"], sys.argv[0]
    with open(sys.argv.pop(), encoding="utf-8") as copy:
        source = copy.read()
    path = globals()["__file__"] = sys.argv[0]
    if sys.path[0] == "":
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    linecache.cache[path] = len(source), None, source.splitlines(True), path
    sys.excepthook = lambda kind, error, trace: traceback.print_exception(
        kind, error, trace.tb_next and trace.tb_next.tb_next
    )
    exec(compile(source, path, "exec"), globals())
run()
"""


class ScriptNode(ShellNode):
    def argv(self, call: Call, command: Command) -> list[str]:
        return _script_argv(call, command.scratch)


def _script_argv(call: Call, scratch: Callable[[], str]) -> list[str]:
    """The command that runs the stored text. Copies go in the folder that `scratch` makes."""
    source = clean_text(text_of(call.config, "source"))
    name = os.path.basename(text_of(call.config, "filename", "")) or "script"
    folder = text_of(call.config, "folder", "")
    python = os.path.expanduser(call.python) if call.python else None
    interpreter = _interpreter(source, name, python)
    program = _program(interpreter)
    is_python = interpreter in ([python], [sys.executable]) or _PYTHON.fullmatch(program)
    if is_python:
        interpreter += ["-u", "-B"]  # live logs, and no __pycache__ in the user's folder

    def copy(text: str = source, at: str = name) -> str:
        path = Path(scratch(), at)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return str(path)

    if not folder:
        return [*interpreter, copy()]
    original = os.path.abspath(os.path.join(folder, name))
    # A shell reads its file as it goes, so it gets a copy even if the original is unchanged so far.
    if program in _SHELLS and "BASH_SOURCE" not in source:
        options = [word for word in interpreter if word not in ("-", "--")]
        return [*options, "-c", f'eval "$(command -p cat {shlex.quote(copy())} || echo exit 126)"', original]
    if _holds(original, source):
        return [*interpreter, original]
    if is_python:
        return [*interpreter, "-c", _RUN_PYTHON_AS, original, copy()]
    if program in _SHELLS:
        # BASH_SOURCE is the path that bash opened, and cannot be set. So that path goes through a link,
        # which the script's first line turns from the copy to the real folders.
        link = os.path.join(scratch(), "root")
        os.symlink("copy", link)
        copy(f"command -p ln -sfn / {shlex.quote(link)}; {source}", "copy" + original)
        return [*interpreter, link + original]
    path = copy(at="copy" + original)
    _link_neighbours(Path(original), Path(path))
    return [*interpreter, path]


def _interpreter(source: str, name: str, python: str | None) -> list[str]:
    first_line = source.partition("\n")[0]
    shebang = first_line[2:].split() if first_line.startswith("#!") else []
    if "-S" in shebang[1:2] and ("'" in first_line or '"' in first_line):
        shebang = shlex.split(first_line[2:])
    suffix = os.path.splitext(name)[1].lower()
    if python and (suffix == ".py" or _PYTHON.fullmatch(_program(shebang))):
        return [python]
    if shebang:
        return shebang
    if suffix == ".py":
        return [sys.executable]
    if suffix == ".sh" and (bash := shutil.which("bash")):
        return [bash]
    return ["/bin/sh"]


def _program(interpreter: list[str]) -> str:
    """The name of the program that reads the script, looking past `env` and its settings."""
    names = (os.path.basename(word) for word in interpreter if word[:1] != "-" and "=" not in word)
    return next((name for name in names if name != "env"), "")


def _holds(path: str, source: str) -> bool:
    content = source.encode()
    try:
        return os.path.getsize(path) == len(content) and Path(path).read_bytes() == content
    except OSError:
        return False


def _link_neighbours(original: Path, copy: Path) -> None:
    """Surround the copy with links to all that surrounds the original."""
    for real, mirror in zip(original.parents, copy.parents, strict=False):
        with suppress(OSError):
            for name in set(os.listdir(real)) - set(os.listdir(mirror)):
                (mirror / name).symlink_to(real / name)
