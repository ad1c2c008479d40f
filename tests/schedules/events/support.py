"""Senders of webhooks, and folders that the test looks at when it chooses."""

import hashlib
import hmac
import json

from onbeat.core.durations import parse_duration
from tests.schedules.helpers import NAP

SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
ECHO = "output: ${{ event }}"


def echoing(rig, nap=None, header=""):
    """A body whose output is its event."""
    return {**rig.pipeline(f"{header}\n{ECHO}{NAP}"), "input": {"nap": nap}}


def create_hook(rig, name="hook", sender="token", **fields):
    rig.client.secrets.set("HOOK", SECRET)
    body = {} if "kind" in fields else echoing(rig, fields.pop("nap", None), fields.pop("header", ""))
    return rig.client.schedules.create(name=name, webhook=sender, webhookSecret="HOOK", **{**body, **fields})


def send(http, body, name="hook", key=None):
    headers = {"authorization": f"Bearer {SECRET}", **({"idempotency-key": key} if key else {})}
    return http.post(f"/hooks/{name}", json=body, headers=headers)


def as_github(body, secret=SECRET):
    return {"x-hub-signature-256": "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()}


def look(rig):
    rig.embedded.call(rig.system.file_watcher.look())


def notice_files(rig, settle="5s"):
    """Two looks, with the settling time between."""
    look(rig)
    rig.clock.advance(parse_duration(settle))
    look(rig)
    rig.settle()


def encoded(value):
    return json.dumps(value).encode()
