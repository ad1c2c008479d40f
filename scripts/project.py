"""Runs the demo or the tests from a clone, in a virtual environment inside it.

python3 scripts/project.py demo [OPTIONS OF onbeat dev]
python3 scripts/project.py test [OPTIONS OF pytest]
python3 scripts/project.py install [EXTRA ...]
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
BY_GROUP = ["--dist", "loadgroup", "--no-loadscope-reorder"]


def install(*extras):
    """Does nothing if these extras were installed from this pyproject.toml before."""
    stamps = [VENV / f"installed-{each}" for each in ("base", *extras)]
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if all(stamp.exists() and stamp.read_text() == wanted for stamp in stamps):
        return
    print(f"Installing onbeat into {VENV} ...", file=sys.stderr, flush=True)
    if not (VENV / "bin" / "pip").exists():
        venv.create(VENV, with_pip=True, symlinks=True)
    target = f".[{','.join(extras)}]" if extras else "."
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "--editable", target], cwd=ROOT):
        sys.exit("The installation failed; pip says why above.")
    for stamp in stamps:
        stamp.write_text(wanted)


def main(task="", *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("onbeat needs Python 3.11 or later.")
    os.chdir(ROOT)
    if task == "demo":
        install()
        env = {name: value for name, value in os.environ.items() if not name.startswith("ONBEAT_")}
        env["ONBEAT_HOME"] = str(ROOT / ".demo")
        os.execve(PYTHON, [PYTHON, "-m", "onbeat", "dev", "examples/hello", *arguments], env)
    elif task == "test":
        install("test")
        os.execv(PYTHON, [PYTHON, "-m", "pytest", "-q", "-n", "5", *BY_GROUP, *arguments])
    elif task == "install":
        install(*arguments)
    else:
        sys.exit(__doc__)


main(*sys.argv[1:])
