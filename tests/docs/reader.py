"""Follows a page of the manual as its reader would."""

import os
import re
import shlex
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from click.testing import CliRunner

from onbeat.cli import main
from tests.docs.pages import ROOT, examples, file_name


class Reader:
    """Works in the current folder. Every `https://….example` leads to `web`.

    `onbeat` runs in this process, which spares an interpreter for each line. Other commands go to bash.
    """

    def __init__(self, engine, web, monkeypatch):
        self.engine, self.web, self._patch = engine, web, monkeypatch
        monkeypatch.setenv("PATH", os.pathsep.join([str(Path("bin").resolve()), os.environ["PATH"]]))
        self.write("token.txt", "a-long-token\n")
        self.write("url.txt", f"{web.url}/private/address\n")

    def write(self, name, text):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(re.sub(r"https://\w+\.example", self.web.url, text))

    def program(self, name, text):
        self.write(name, f"#!/bin/sh\n{text}\n")
        Path(name).chmod(0o755)

    def follow(self, page):
        """Saves the page's files and types its blocks of commands. Returns what they print."""
        typed = []
        for language, text in examples(ROOT / "docs" / page):
            if name := file_name(text):
                self.write(name, text)
            elif language == "sh":
                typed.append(text)
        lines = "".join(typed).replace("\\\n", "").splitlines()
        return "".join(self.type(line) for line in lines)

    def type(self, line):
        if assignment := re.fullmatch(r"(\w+)=\$\((.*)\)", line):
            self._patch.setenv(assignment[1], self._run(assignment[2]).stdout.strip())
            return ""
        first, _, second = line.partition(" | xargs ")
        done = self._run(f"{second} {self._run(first).stdout}" if second else first)
        return done.stdout + done.stderr

    def python(self, text):
        return self._meanwhile(subprocess.check_output, [sys.executable, "-c", text], text=True)

    def _run(self, line):
        command = re.fullmatch(r"(?:(\w+)=(\S+) )?onbeat (.*?)(?: < (\S+))?\s*", line)
        if not command:
            return subprocess.run(["bash", "-c", line], capture_output=True, text=True, check=True)
        variable, value, arguments, stdin = command.groups()
        words = [os.environ[word[1:]] if re.fullmatch(r"\$\w+", word) else word for word in shlex.split(arguments)]
        env = {variable: value} if variable else {}
        done = self._meanwhile(CliRunner().invoke, main, words, input=stdin and Path(stdin).read_text(), env=env)
        assert done.exit_code == 0, f"{line}\n{done.output}"
        return done

    def _meanwhile(self, function, *arguments, **keywords):
        """The engine works only while it is being waited for."""
        done = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(self.engine.until, done.is_set)
            try:
                return function(*arguments, **keywords)
            finally:
                done.set()
