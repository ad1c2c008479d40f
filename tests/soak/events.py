"""Webhooks with repeats, dropped files and a chain, sent through the faults. Each must get exactly one tick."""

import hashlib
import hmac
import random
from contextlib import suppress

import httpx

from tests.soak.workload import CODE_TESTIFIES
from tests.support.processes import eventually

SECRET = "the-senders-secret"
BODY = f"steps:\n- id: quick\n  code: |\n    {CODE_TESTIFIES % 'quick'}\n"
# Each run's input says which event it was for.
SCHEDULES = {
    "hook": {"webhook": "github", "webhookSecret": "HOOK", "input": {"key": "${{ event.body }}"}},
    "files": {"onFile": "inbox/*", "settle": "100ms", "input": {"key": "${{ event.file.path }}"}},
    "second": {"afterRun": "hook", "input": {"key": "${{ event.upstream.hook.run_id }}"}},
    "third": {"afterRun": "second", "input": {"key": "${{ event.upstream.second.run_id }}"}, "overlapPolicy": "allow"},
}


class Events:
    def __init__(self, client, folder, seed):
        self.client, self.inbox, self.chance = client, folder / "inbox", random.Random(seed)
        self.answers, self.files = {}, []  # by the body of each delivery, the ticks that it was answered with
        self.http = httpx.Client(trust_env=False, verify=False, timeout=60)  # plain HTTP: loading certificates is slow
        self.inbox.mkdir()
        client.secrets.set("HOOK", SECRET)
        for name, fields in SCHEDULES.items():
            client.schedules.create(name=name, kind="pipeline", body=BODY, folder=str(folder), **fields)

    def send(self, urls):
        """A new delivery, or a repeat of any earlier one, whether that was answered or not."""
        is_repeat = self.answers and self.chance.random() < 0.4
        self.deliver(self.chance.choice(list(self.answers)) if is_repeat else f"event {len(self.answers)}", urls)
        if self.chance.random() < 0.3:
            self.drop_file()

    def deliver(self, body, urls):
        answers = self.answers.setdefault(body, [])
        headers = {
            "x-hub-signature-256": "sha256=" + hmac.new(SECRET.encode(), body.encode(), hashlib.sha256).hexdigest()
        }
        with suppress(httpx.TransportError):
            answer = self.http.post(f"{self.chance.choice(urls)}/hooks/hook", content=body, headers=headers)
            assert answer.status_code in (202, 503), answer.text
            answers += [answer.json()["id"]] if answer.status_code == 202 else []

    def drop_file(self):
        self.files.append(str(path := self.inbox / f"{len(self.files)}.csv"))
        path.touch()

    def finish(self, urls):
        for body in self.answers:
            self.deliver(body, urls)
        self.http.close()

        def is_done():
            has_files = len(self.ticks("files")) >= len(self.files)
            return has_files and all(tick["runStatus"] in ("succeeded", "failed") for tick in self.ticks(*SCHEDULES))

        eventually(is_done, 120)

    def ticks(self, *names):
        return [tick for name in names for tick in self.client.schedules.history(name, limit=None)]

    def audit(self):
        runs = {name: self.client.runs.list(tags=[f"schedule:{name}"], limit=None) for name in SCHEDULES}
        expected = {"hook": self.answers, "files": self.files}
        for name, upstream in (("second", "hook"), ("third", "second")):
            expected[name] = [run["id"] for run in runs[upstream] if run["status"] == "succeeded"]
        for name, keys in expected.items():
            assert sorted(run["input"]["key"] for run in runs[name]) == sorted(keys), name
            assert [tick["runId"] for tick in self.ticks(name)] == [run["id"] for run in runs[name]], name
        tick_of_run = {tick["runId"]: tick["id"] for tick in self.ticks("hook")}
        for run in runs["hook"]:
            assert set(self.answers[run["input"]["key"]]) == {tick_of_run[run["id"]]}
        repeats = sum(len(answers) - 1 for answers in self.answers.values())
        return {name: len(keys) for name, keys in expected.items()} | {"repeats": repeats}
