import time

import httpx

from tests.support.processes import eventually


class Held:
    """A run whose step notes each of its starts, and goes on until it is let go."""

    def __init__(self, client, folder, name="held", first="true"):
        self._client, self._path = client, folder / name
        script = f"echo $$ >> {self._path}.starts; until [ -e {self._path}.go ]; do sleep 0.05; done; echo done"
        self.id = start(client, f"{first}; {script}", retries=1, folder=str(folder))
        eventually(lambda: self.starts)

    @property
    def starts(self):
        path = self._path.with_suffix(".starts")
        return path.read_text().split() if path.exists() else []

    def let_go(self):
        self._path.with_suffix(".go").touch()

    def finish(self):
        self.let_go()
        run = self._client.runs.wait(self.id, 30)
        assert (run["status"], run["error"], len(self.starts)) == ("succeeded", None, 1)


def start(client, script, **settings):
    return client.runs.start(kind="node", target="shell", config={"run": script}, **settings)["id"]


def output_of(client, script):
    run = client.runs.wait(start(client, script), 30)
    assert run["status"] == "succeeded", run["error"]
    return "".join(chunk["text"] for chunk in client.runs.logs(run["id"])).strip()


def health(server):
    return httpx.get(f"{server.url}/healthz", trust_env=False, verify=False)


def wait_for_a_renewal(client):
    """Each begins with a look for dead neighbours."""
    for _ in range(2):
        seen = {each["seenAt"] for each in client.status()["instances"]}
        while seen & {each["seenAt"] for each in client.status()["instances"]}:
            time.sleep(0.05)
