"""Running a stored script as if it were still the file that it came from."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from onbeat.core.errors import Invalid
from onbeat.core.text import clean_text
from onbeat.nodes.config import text_of
from onbeat.nodes.protocol import Call
from onbeat.nodes.shell.command import Command
from onbeat.nodes.shell.node import ShellNode

_SHELLS = {"sh", "bash", "dash", "ash", "ksh", "mksh"}
_PYTHON = re.compile(r"(python|pypy)[0-9.]*t?")
_RUNNER = "onbeat_stored_script"
# Runs stored text under the path of its original. The children of a spawn pool load the parent's main module
# by the name in its `__spec__` if it has one, and so they run this too, and not what is at that path now.
_RUN_PYTHON_AS = """\
def run(source, path):
    import importlib.machinery, linecache, os, sys, traceback
    names = globals()
    if __name__ == "__main__":
        names["__spec__"] = importlib.machinery.ModuleSpec({runner!r}, None)
        here = os.path.dirname(os.path.realpath(__file__))
        sys.path[:] = [os.path.dirname(os.path.realpath(path)) if each == here else each for each in sys.path] + [here]
    del names["run"]
    names["__file__"] = sys.argv[0] = path
    linecache.cache[path] = len(source), None, source.splitlines(True), path
    sys.excepthook = lambda kind, error, trace: traceback.print_exception(
        kind, error, trace.tb_next and trace.tb_next.tb_next
    )
    exec(compile(source, path, "exec"), names)
run({source!a}, {path!a})
"""


class ScriptNode(ShellNode):
    def text(self, call: Call) -> str:
        return text_of(call.config, "source")

    def argv(self, call: Call, command: Command) -> list[str]:
        source = clean_text(self.text(call))
        name = os.path.basename(text_of(call.config, "filename", "")) or "script"
        folder = text_of(call.config, "folder", "")
        python = os.path.expanduser(call.python) if call.python else None
        interpreter = _interpreter(source, name, python)
        program = _program(interpreter)
        is_python = interpreter in ([python], [sys.executable]) or _PYTHON.fullmatch(program)
        if is_python:
            interpreter += ["-u", "-B"]  # live logs, and no __pycache__ in the user's folder
        if not folder:
            return [*interpreter, command.private_file(name, source)]
        original = os.path.abspath(os.path.join(folder, name))
        # A shell reads its file as it goes, so it gets a copy even if the original is unchanged so far.
        # But BASH_SOURCE is the path that bash opened, and cannot be set.
        if program in _SHELLS and "BASH_SOURCE" not in source:
            options = [word for word in interpreter if word not in ("-", "--")]
            copy = shlex.quote(command.private_file(name, source))
            return [*options, "-c", f'eval "$(command -p cat {copy} || echo exit 126)"', original]
        if _holds(original, source):
            return [*interpreter, original]
        if is_python:
            runner = _RUN_PYTHON_AS.format(runner=_RUNNER, source=source, path=original)
            return [*interpreter, command.private_file(f"{_RUNNER}.py", runner)]
        try:
            return [*interpreter, command.hidden_file(original, source)]
        except OSError as error:
            raise Invalid(
                f"{original} no longer holds the stored script, and a copy of that cannot be put beside it: "
                f"{error.strerror}; restore the file, or store its new text"
            ) from None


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
