"""Signed webhooks: who is let in, what the body sees, and what becomes of each delivery."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest

from onbeat.core.errors import Conflict, Invalid
from onbeat.schedules.events import accepting
from onbeat.schedules.ticking import decide
from tests.api.served import Served
from tests.schedules.events.support import SECRET, as_github, create_hook, echoing, encoded, send
from tests.schedules.helpers import GROUP, column, listen, occupy_group, outcomes, runs_of


def as_stripe(body, seconds, secret=SECRET):
    from stripe import WebhookSignature

    return {"stripe-signature": WebhookSignature.generate_signature_header(body.decode(), secret, seconds)}


def as_standard(body, seconds, secret=SECRET):
    from standardwebhooks import Webhook

    signature = Webhook(secret).sign("msg_1", datetime.fromtimestamp(seconds, UTC), body.decode())
    return {"webhook-id": "msg_1", "webhook-timestamp": str(seconds), "webhook-signature": signature}


SIGNERS = {
    "github": lambda body, _seconds, secret=SECRET: as_github(body, secret),
    "stripe": as_stripe,
    "standard": as_standard,
    "token": lambda _body, _seconds, secret=SECRET: {"authorization": f"Bearer {secret}", "idempotency-key": "1"},
}


def test_senders_own_signatures_are_accepted_and_altered_stale_or_replayed_ones_start_nothing(sqlite_rig, sender):
    rig, http, body = sqlite_rig, sender(sqlite_rig), encoded({"id": "evt_1", "name": "Zoë"})
    for name, sign in SIGNERS.items():
        create_hook(rig, name, name)
        now = rig.clock.now() // 1000

        def post(headers, content=body, to=name):
            return http.post(f"/hooks/{to}", content=content, headers={"content-type": "application/json", **headers})

        bad = [({}, body), (sign(body, now, "whsec_b3RoZXI="), body)]
        if name != "token":
            bad.append((sign(body, now), body.replace(b"evt_1", b"evt_2")))
        if name in ("stripe", "standard"):
            bad += [(sign(body, now - 301), body), (sign(body, now + 302), body)]
            bad.append(({key: value.replace(str(now), str(now - 1)) for key, value in sign(body, now).items()}, body))
        if name == "standard":
            bad.append((sign(body, now) | {"webhook-id": "msg_2"}, body))
        revision = rig.system.database.revision
        refusals = [post(*each) for each in bad] + [post(sign(body, now), to="nobody")]
        assert {(each.status_code, each.text) for each in refusals} == {(401, refusals[0].text)}
        assert rig.system.database.revision == revision
        assert rig.client.schedules.get(name)["badSignatures"] == len(bad)

        first, replayed = post(sign(body, now)), post(sign(body, now))
        rig.settle()
        rig.clock.advance(3_600_000)
        resent = post(sign(body, now + 3600))

        assert [each.status_code for each in (first, replayed, resent)] == [202] * 3
        assert [each.json()["id"] for each in (first, replayed, resent)] == column(rig.ticks(name), "id") * 3
        (run,) = runs_of(rig, name, "trigger:webhook")
        assert (run["id"], run["output"]["body"]) == (first.json()["runId"], {"id": "evt_1", "name": "Zoë"})
        assert not [header for header in run["output"]["headers"] if "signature" in header or "auth" in header]


def test_the_example_in_githubs_documentation_is_accepted_until_the_secret_changes(sqlite_rig, sender):
    rig, http = sqlite_rig, sender(sqlite_rig)
    create_hook(rig, sender="github")
    signed = {"X-Hub-Signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"}

    def status():
        return http.post("/hooks/hook", content="Hello, World!", headers=signed).status_code

    assert status() == 401
    rig.client.secrets.set("HOOK", "It's a Secret to Everybody")
    assert status() == 202
    rig.client.secrets.set("HOOK", "another")
    assert status() == 401
    rig.client.secrets.delete("HOOK")
    assert "there is no secret 'HOOK'" in rig.client.schedules.get("hook")["failing"]


def test_the_body_sees_what_was_sent_as_data_and_no_credential(sqlite_rig, sender):
    rig, http = sqlite_rig, sender(sqlite_rig)
    assert create_hook(rig, "a/b c")["webhookUrl"] == "/hooks/a%2Fb%20c"
    cases = [
        ("application/json", b'\xef\xbb\xbf{"x": "${{ secrets.HOOK }}"}', {"x": "${{ secrets.HOOK }}"}),
        ("application/vnd.api+json; charset=utf-16", '["é"]'.encode("utf-16"), ["é"]),
        ("application/x-www-form-urlencoded", b"a=1+%C3%A9&b=&c=1&c=2", {"a": "1 é", "b": "", "c": ["1", "2"]}),
        ("application/x-www-form-urlencoded", b'{"from": "curl"}', {"from": "curl"}),
        ("application/json", b"{broken", "{broken"),
        ("application/json", b"[" * 5000 + b"]" * 5000, "[" * 5000 + "]" * 5000),
        ("text/plain; charset=nonsense", b"a\xff\0", "a\ufffd\0"),
        ("text/plain", f"is {SECRET}".encode(), "is ********"),
    ]
    of_gateways = ["cf-access-client-secret", "x-forwarded-access-token", "x-goog-iap-jwt-assertion"]
    for media_type, content, _ in cases:
        headers = {"content-type": media_type, "cookie": "a=b", "x-original-uri": f"/?token={SECRET}", "X-Kind": "push"}
        headers |= dict.fromkeys(of_gateways, "theirs")
        url = f"/hooks/a%2Fb%20c?token={SECRET}&env=eu&apiKey=theirs"
        assert http.post(url, content=content, headers=headers).status_code == 202
    too_large = http.post(f"/hooks/a%2Fb%20c?token={SECRET}", content=bytes(2**20 + 1))
    rig.settle()

    seen = column(runs_of(rig, "a/b c"), "output")
    assert column(seen, "body") == [expected for *_, expected in cases]
    assert (seen[0]["query"], seen[0]["headers"]["x-kind"]) == ({"env": "eu"}, "push")
    assert not {"cookie", "x-original-uri", *of_gateways} & seen[0]["headers"].keys()
    assert too_large.status_code == 413


def test_events_run_in_order_and_stay_held_through_a_pause_an_edit_maintenance_and_a_restart(rig, sender):
    http, schedules = sender(rig), rig.client.schedules
    assert create_hook(rig, nap="1m", condition="event.body > 0")["overlapPolicy"] == "queue"

    answers = [send(http, number).json()["outcome"] for number in (1, 2, 0)]
    schedules.pause("hook")
    answers.append(send(http, 3).json()["outcome"])
    schedules.update("hook", condition="event.body > 3", overlapPolicy="skip")
    rig.advance("5m")
    assert answers == ["triggered", "held", "skipped:filter", "held"]
    assert schedules.get("hook")["heldEvents"] == 2
    rig.client.maintenance(True)
    schedules.resume("hook")
    assert "maintenance" in send(http, 4).json()["reason"]
    rig.restart(down="3d")
    rig.advance("5m")
    assert outcomes(rig, "hook") == ["triggered", "held", "filter", "held", "held"]
    rig.client.maintenance(False)
    rig.advance("5m")

    runs = runs_of(rig, "hook")
    assert [run["output"]["body"] for run in runs] == [1, 2, 3, 4]
    assert column(runs[1:], "createdAt")[1:] == column(runs[1:], "finishedAt")[:-1]
    assert rig.client.schedules.get("hook")["heldEvents"] == 0


def test_repeats_get_one_tick_on_any_server_for_a_week_however_short_history_is(machines, sender):
    rigs = [machines.add(ticking=True, retention_ms=60_000) for _ in range(2)]
    create_hook(rigs[0], overlapPolicy="allow")
    senders = list(map(sender, rigs))

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda at: send(senders[at % 2], at // 6, key=str(at // 6)).json()["id"], range(24)))
    rigs[0].settle()
    rigs[0].clock.advance(7 * 86_400_000 - 1)
    rigs[0].prune()

    assert [len(set(answers[at : at + 6])) for at in range(0, 24, 6)] == [1] * 4
    assert set(answers) == set(column(rigs[1].ticks("hook"), "id"))
    assert send(senders[1], 0, key="0").json()["id"] == answers[0]
    rigs[0].clock.advance(86_400_000)
    rigs[0].prune()
    assert send(senders[1], 0, key="0").json()["id"] not in answers


def test_each_overlap_policy_and_admission_apply_to_events(sqlite_rig, sender):
    rig, http = sqlite_rig, sender(sqlite_rig)
    expected = {
        "skip": ["triggered", "overlap", "overlap"],
        "allow": ["triggered"] * 3,
        "buffer-one": ["triggered", "triggered", "overlap"],
        "cancel-other": ["triggered", "overlap", "triggered"],
        "queue": ["triggered"] * 3,
    }
    occupy_group(rig, "2m")
    create_hook(rig, "grouped", header=GROUP % "skip", overlapPolicy="skip")
    send(http, 1, "grouped")
    for policy in expected:
        create_hook(rig, policy, nap="1m", overlapPolicy=policy)
        for number in range(3):
            send(http, number, policy)
    rig.advance("5m")

    assert {policy: outcomes(rig, policy) for policy in expected} == expected
    assert column(runs_of(rig, "cancel-other"), "status") == ["cancelled", "succeeded"]
    assert column(runs_of(rig, "grouped"), "status") == ["succeeded"]


def test_only_deletion_or_asking_drops_held_events_and_too_many_are_turned_away(sqlite_rig, sender, monkeypatch):
    rig = sqlite_rig
    for module in (accepting, decide):
        monkeypatch.setattr(module, "MOST_EVENTS", 2)
    http, hook, skipped = sender(rig), create_hook(rig, enabled=False), listen(rig, "schedule.skipped")

    assert [send(http, 1, key=key).status_code for key in "abca"] == [202, 202, 429, 202]
    rig.client.schedules.resume("hook", drop_held=True)
    rig.settle()
    assert outcomes(rig, "hook") == ["dropped", "dropped"]
    rig.client.schedules.pause("hook")
    assert send(http, 1, key="c").status_code == 202
    rig.client.schedules.delete("hook")
    rig.settle()

    assert "deleted while this tick was held" in skipped()[-1]["reason"]
    assert (runs_of(rig, hook["id"]), send(http, 1).status_code) == ([], 401)


def test_the_input_is_made_from_each_event_and_checked_then(sqlite_rig, sender):
    rig, http, schedules = sqlite_rig, sender(sqlite_rig), sqlite_rig.client.schedules
    text = "input_schema: {properties: {n: {type: integer}, env: {default: eu}}}\nsteps: [{if: 'false', sleep: 1s}]"
    rig.publish("deploy", text)
    given = {"n": "${{ event.body.n }}", "note": "about ${{ event.body.note }}"}
    create_hook(rig, kind="graph", target="deploy", input=given, condition="event.body.note != 'ignore'")
    rig.publish("deploy", text + "\ndescription: published again")

    for body in ({"n": 1, "note": "${{ 1 + 1 }}"}, {"n": 1, "note": "ignore"}, {"n": SECRET, "note": ""}, {}):
        send(http, body)
    rig.settle()

    assert outcomes(rig, "hook") == ["triggered", "filter", "invalid", "invalid"]
    assert runs_of(rig, "hook")[0]["input"] == {"n": 1, "env": "eu", "note": "about ${{ 1 + 1 }}"}
    assert "input.n" in (reason := rig.ticks("hook")[2]["reason"])
    assert SECRET[:12] not in reason
    assert "the condition failed" in schedules.get("hook")["failing"]
    assert schedules.run("hook", event={"body": {"n": 2, "note": "me"}})["input"]["note"] == "about me"
    with pytest.raises(Conflict, match="would skip it"):
        schedules.run("hook", event={"body": {"n": 2, "note": "ignore"}})
    with pytest.raises(Invalid, match="--event"):
        schedules.run("hook")
    with closing(Served(rig)) as served:
        made_up = served.http.post("/schedules/hook/run", json={"event": {}}, headers=served.key_with("run"))
    assert made_up.status_code == 403


def test_a_megabyte_is_filtered_away_from_the_lock_and_keeps_its_place(sqlite_rig, sender):
    rig, http = sqlite_rig, sender(sqlite_rig)
    create_hook(
        rig, condition="event.body.n > 0", **echoing(rig) | {"input": {"nap": None, "n": "${{ event.body.n }}"}}
    )

    for number, size in ((1, 1_000_000), (0, 1_000_000), (2, 1)):
        assert send(http, {"n": number, "text": "x" * size}).status_code == 202
    rig.until(lambda: "held" not in outcomes(rig, "hook"))

    assert outcomes(rig, "hook") == ["triggered", "filter", "triggered"]
    assert [run["input"]["n"] for run in runs_of(rig, "hook")] == [1, 2]


def test_ticks_keep_the_true_time_and_their_own_ids_after_the_clock_goes_back(sqlite_rig, sender):
    rig, http = sqlite_rig, sender(sqlite_rig)
    create_hook(rig, overlapPolicy="allow")
    first = send(http, 1).json()
    rig.jump("30d")
    send(http, 2)
    rig.jump("30d", back=True)
    third = send(http, 3).json()
    rig.settle()

    assert third["scheduledAt"] == first["scheduledAt"].replace(":00Z", ":00.001Z")
    assert sorted(run["output"]["body"] for run in runs_of(rig, "hook")) == [1, 2, 3]
