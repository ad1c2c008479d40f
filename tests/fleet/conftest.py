import os
import signal
import textwrap

import pytest

from onbeat import Client
from tests.support.processes import Site, eventually

SECRET_KEY = "a key that every machine of the test shares"


class Fleet(Site):
    """Each process has a home of its own, so that only its lease tells the others whether it is alive."""

    def __init__(self, root):
        super().__init__(root, ONBEAT_DB=f"sqlite:///{root}/shared.db", ONBEAT_SECRET_KEY=SECRET_KEY, ONBEAT_LEASE="4s")
        self._homes = {}

    def machine(self, *arguments):
        home = self.root / f"home-{len(self.processes)}"
        process = self.start(*arguments, *(("--port", "0") if arguments[0] == "serve" else ()), ONBEAT_HOME=str(home))
        self._homes[process] = home
        return process

    def connect(self, server):
        for process in self.processes:
            if process.popen.returncode is None:
                process.wait_until_ready()
        self.api = Client(home=self._homes[server])
        return self.api

    def body(self, text):
        return {"kind": "pipeline", "body": textwrap.dedent(text), "folder": str(self.folder)}

    def blocked_run(self, name, requires):
        """A run that is executing, and goes on until `release(name)`. Returns its id and its shell's."""
        script = f"echo $$ > {name}.pid; echo began; until [ -e {name}.go ]; do sleep 0.1; done; echo late"
        run = self.api.runs.start(**self.body(f"{{requires: {requires}, steps: [run: '{script}']}}"))
        eventually(lambda: "began" in self.logs(run["id"]) or self.api.runs.get(run["id"])["finishedAt"])
        assert self.api.runs.get(run["id"])["error"] is None
        return run["id"], int((self.folder / f"{name}.pid").read_text())

    def release(self, name):
        (self.folder / f"{name}.go").touch()

    def logs(self, run_id):
        return "".join(chunk["text"] for chunk in self.api.runs.logs(run_id))

    def ended(self, run_id):
        return eventually(lambda: (run := self.api.runs.get(run_id))["finishedAt"] and run)

    def close(self):
        for path in self.folder.glob("*.pid"):
            self.release(path.stem)
        living = [process for process in self.processes if process.popen.poll() is None]
        for process in living:
            os.kill(process.popen.pid, signal.SIGCONT)
            process.popen.terminate()
        super().close()
        while self.processes:
            process = self.processes.pop(0)
            print(f"--- {' '.join(process.popen.args[3:])}\n{process.log()}")


@pytest.fixture
def fleet(tmp_path):
    made = Fleet(tmp_path)
    yield made
    made.close()
