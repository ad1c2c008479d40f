"""A secret that someone types into a schedule, a handler or a tag."""

import json
from functools import partial

import pytest

from onbeat.core.errors import Invalid
from tests.schedules.events.conftest import sender  # noqa: F401

SECRET, OTHER, MASK = "opensesame", "swordfish", "********"
TYPED = ("input", "config", "env", "tags")


@pytest.fixture
def body(sqlite_rig):
    sqlite_rig.client.secrets.set("A", SECRET)
    sqlite_rig.client.secrets.set("B", OTHER)
    return {
        **sqlite_rig.node("shell", run=f'echo {SECRET} "$E" "$ONBEAT_INPUT" > seen'),
        "input": {"keys": [SECRET, OTHER], "n": 1},
        "env": {"E": OTHER},
        "tags": [f"key-{SECRET}", "plain"],
    }


def seen(rig):
    rig.settle()
    *words, given = (rig.folder / "seen").read_text().split()
    return words, json.loads(given)


def test_it_is_shown_masked_and_no_search_of_schedules_finds_it(sqlite_rig, body, sender):  # noqa: F811
    client, http = sqlite_rig.client, sender(sqlite_rig)
    client.schedules.create(name="job", interval="1h", **body)
    ids = [client.schedules.run("job")["id"], client.runs.start(**body)["id"]]
    sqlite_rig.settle()
    shown = [client.schedules.get("job"), *map(client.runs.wait, ids), client.runs.list()]
    pages = ("/schedules", "/schedules/job", "/schedules/job/edit", "/runs", f"/runs/{ids[0]}", "/audit")
    for text in (*map(json.dumps, shown), *(http.get(page, headers={"accept": "text/html"}).text for page in pages)):
        assert MASK in text and SECRET not in text and OTHER not in text
    assert [
        len(http.get("/api/v1/schedules", params={"q": text}).json()["items"]) for text in ("key-", "key-o", "echo o")
    ] == [1, 0, 0]
    assert len(client.runs.list(tags=[f"key-{SECRET}"])) == 2


def test_an_edit_that_sends_back_what_was_shown_keeps_the_true_values(sqlite_rig, body):
    schedules = sqlite_rig.client.schedules
    created = schedules.create(name="job", interval="1h", **body)
    shown = {field: created[field] for field in TYPED}
    schedules.set("job", interval="2h", **body | shown)
    schedules.update("job", **shown | {"input": {**shown["input"], "n": 2}, "tags": ["new", shown["tags"][0]]})
    for field, changed in (("config", {"run": f"printf {MASK}"}), ("input", {"keys": [MASK]})):
        with pytest.raises(Invalid, match=f"`{field}` has .* changed"):
            schedules.update("job", **{field: changed})
    schedules.run("job")
    assert seen(sqlite_rig) == ([SECRET, OTHER], {"keys": [SECRET, OTHER], "n": 2})
    assert len(schedules.list(tag=f"key-{SECRET}")) == 1


def test_a_handler_is_masked_too_and_can_be_set_as_it_was_shown(sqlite_rig, body):
    handlers = sqlite_rig.client.handlers
    handlers.set("told", on="run.cancelled", **body)
    (shown,) = handlers.list()
    assert SECRET not in json.dumps(shown) and OTHER not in json.dumps(shown)
    handlers.set("told", on="run.failed", **body | {field: shown[field] for field in TYPED})
    handlers.test("told")
    assert seen(sqlite_rig) == ([SECRET, OTHER], body["input"])


def test_a_copy_of_what_was_shown_is_refused_and_a_banner_is_not(sqlite_rig, body):
    schedules, handlers = sqlite_rig.client.schedules, sqlite_rig.client.handlers
    shown = schedules.create(name="job", interval="1h", **body)
    banner = sqlite_rig.node("shell", run=f"echo '{'*' * 20}'")
    schedules.create(name="plain", interval="1h", **banner)
    for field in TYPED:
        copy = body | {field: shown[field]}
        for store in (
            partial(schedules.create, interval="1h"),
            partial(schedules.set, "copy", interval="1h"),
            partial(schedules.set, "plain", interval="1h"),
            partial(handlers.set, "copy", on="run.failed"),
        ):
            with pytest.raises(Invalid, match=f"`{field}` has .* write what it stands for"):
                store(**copy)
    assert (len(schedules.list()), handlers.list()) == (2, [])
