"""Real onbeat processes, started through the command line."""

import os
import re
import subprocess
import sys
import time

import psutil

from onbeat import Client
from tests.support.backends import make_home

ONBEAT = [sys.executable, "-m", "onbeat"]


def eventually(condition, seconds=40):
    began = time.monotonic()
    while not (found := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, "the condition never came true"
        time.sleep(min(0.02 + waited / 50, 0.1))
    return found


def is_alive(pid):
    """A zombie is not: nobody may be there to reap it."""
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Process:
    def __init__(self, command, env, folder, log_path):
        self._log_path = log_path
        with open(log_path, "w") as log:
            self.popen = subprocess.Popen(
                command, env=env, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def log(self):
        return self._log_path.read_text()

    def wait_until_ready(self):
        eventually(lambda: "using " in self.log() or self.popen.poll() is not None)
        assert self.popen.poll() is None, self.log()
        return self

    @property
    def url(self):
        return re.search(r"listening on (\S+)", self.log())[1]

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def stop(self):
        """Two signals, so that running steps are killed and none outlives the test."""
        for _ in range(2):
            self.popen.terminate()
            time.sleep(0.02)
        try:
            self.popen.wait(20)
        finally:
            self.kill()


class Site:
    """A home, a working folder, and the processes started in them."""

    def __init__(self, root, **env):
        self.root = root
        self.home = root / "home"
        self.folder = root / "work"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.env = {**os.environ, "ONBEAT_HOME": str(self.home), **env}
        self.processes = []
        self.launcher = []  # a command that runs onbeat's

    def start(self, *arguments, **env):
        log_path = self.root / f"process-{len(self.processes)}.log"
        self.processes.append(
            Process([*self.launcher, *ONBEAT, *arguments], {**self.env, **env}, self.folder, log_path)
        )
        return self.processes[-1]

    def serve(self, *arguments, **env):
        if "ONBEAT_DB" not in self.env | env and "ONBEAT_HOME" not in env:
            make_home(self.home)
        return self.start("serve", "--port", "0", *arguments, **env).wait_until_ready()

    def client(self):
        return Client(home=self.home)

    def cli(self, *arguments, stdin="", **env):
        return subprocess.run(
            [*self.launcher, *ONBEAT, *arguments], env={**self.env, **env}, cwd=self.folder, input=stdin, text=True,
            capture_output=True, timeout=90, check=False,
        )  # fmt: skip

    def close(self):
        for process in self.processes:
            process.stop()
