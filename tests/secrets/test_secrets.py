"""Secrets reach steps, and nothing else."""

import hashlib
import html
import json
import re
import socket
import threading

import pytest
import zstandard

from onbeat.core.errors import Conflict, NotFound
from onbeat.secrets.vault import Secrets, vault_of
from onbeat.storage.tables import metadata, reports
from tests.engine.support import begun, blocked, ended, release
from tests.support import backends
from tests.support.loopback import loopback_server
from tests.support.machines import finish_steps

SECRET = 'opening-words of/a "long" secret & closing-words'
TELLING = ("opening", "closing")  # every spelling and every cut of the secret has one of these
MASK = "********"
ENV = "env: {TOKEN: '${{ secrets.TOKEN }}'}"


@pytest.fixture
def refusing_url():
    """Its error page quotes what was asked for."""
    with loopback_server(lambda request: (403, {}, html.escape(request.path, quote=False).encode())) as server:
        yield server.url


def readings_of(value):
    """As it is stored, and each compressed part of it: a log, an output, or the logs within a report."""
    yield str(value)
    for frame in re.finditer(re.escape(zstandard.FRAME_HEADER), value) if isinstance(value, bytes) else ():
        yield zstandard.ZstdDecompressor().decompressobj().decompress(value[frame.start() :]).decode()


def assert_hidden(rig):
    """From the API, from every row, and from SQLite's own files, where deleted rows linger."""
    runs = [rig.client.runs.get(run["id"]) for run in rig.client.runs.list()]
    with backends.connect(rig.config.database_address) as connection:
        rows = [connection.execute(table.select()).all() for table in metadata.tables.values()]
    places = [json.dumps(runs), *(rig.log(run["id"]) for run in runs)]
    places += [text for table in rows for row in table for value in row for text in readings_of(value)]
    files = [*rig.config.home.glob("onbeat.db*"), *rig.config.home.parent.glob("shared.db*")]
    places += [path.read_text("latin-1") for path in files]
    for word in TELLING:
        assert [place[max(0, at - 80) : at + 80] for place in places if (at := place.find(word)) >= 0] == []


def test_a_secret_travels_true_through_outputs_items_children_and_events_but_is_never_stored(rig):
    rig.client.secrets.set("TOKEN", SECRET)
    rig.client.handlers.set("told", on="run.succeeded", **rig.node("code", source="print(event); return event"))
    rig.publish("echo", "{concurrency: {group: '${{ input.text }}'}, steps: [code: return input]}")
    run_id = rig.start(
        """
        steps:
          - {id: read, run: printf %s "$TOKEN", env: {TOKEN: "${{ secrets.TOKEN }}"}}
          - sleep: 1s
          - id: items
            for_each: ["${{ steps.read.output.stdout }}", "${{ input.given }}"]
            workflow: {name: echo, input: {text: "${{ item }}"}}
          - code: |
              texts = [each["text"] for each in steps["items"]["output"]]
              open("seen", "w").write("|".join(texts))
              return {texts[0]: texts}
        """,
        input={"given": SECRET},
    )
    rig.settle()
    rig.restart()
    rig.advance("1s")

    assert rig.client.runs.get(run_id)["output"] == {MASK: [MASK, MASK]}
    assert (rig.folder / "seen").read_text() == f"{SECRET}|{SECRET}"
    assert len(rig.client.runs.list(tags=["handler:told"], status="succeeded")) == 3
    assert_hidden(rig)


def test_a_secret_is_masked_in_errors_and_in_its_other_spellings(rig, refusing_url):
    rig.client.secrets.set("TOKEN", SECRET)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        run = rig.run(
            """
            env: {TOKEN: "${{ secrets.TOKEN }}"}
            nodes:
              exception: {code: 'import os; raise ValueError(os.environ["TOKEN"])'}
              refused: {http: "${{ input.url }}/${{ secrets.TOKEN }}?key=${{ secrets.TOKEN }}"}
              unreachable: {http: "${{ input.closed }}/${{ secrets.TOKEN }}", timeout: 1s}
              stderr: {run: echo "$TOKEN" >&2; exit 1}
              expression: {if: "input[secrets.TOKEN]", run: exit 0}
              spellings:
                code: |
                  import json, os, urllib.parse
                  token = os.environ["TOKEN"]
                  print(json.dumps(token), urllib.parse.quote(token), urllib.parse.quote_plus(token))
            """,
            input={"url": refusing_url, "closed": f"http://127.0.0.1:{unused.getsockname()[1]}"},
        )

    assert [each["status"] for each in run["steps"]] == [*["failed"] * 5, "succeeded"]
    assert f"ValueError: {MASK}" in run["steps"][0]["error"]
    assert rig.log(run["id"], "spellings") == f'"{MASK}" {MASK} {MASK}\n'
    assert_hidden(rig)


def test_an_error_that_is_cut_inside_a_secret_shows_none_of_it(sqlite_rig):
    sqlite_rig.client.secrets.set("TOKEN", SECRET)
    run = sqlite_rig.run(f"""
        {ENV}
        nodes:
          end_cut: {{run: printf '%0970d %s' 0 "$TOKEN" >&2; exit 1}}
          start_cut: {{run: printf '%s %04060d' "$TOKEN" 0 >&2; exit 1}}
    """)
    assert all(MASK in each["error"] for each in run["steps"])
    assert_hidden(sqlite_rig)


def test_a_secret_is_masked_when_it_is_written_in_pieces_with_stderr_between_them(sqlite_rig):
    rig = sqlite_rig
    rig.client.secrets.set("TOKEN", SECRET)
    run_id = rig.start(f"""
        {ENV}
        steps:
          - run: |
              printf 'is %s' "${{TOKEN:0:20}}"; {blocked("first")}
              echo warning! >&2; {blocked("second")}
              echo "${{TOKEN:20}}"
    """)
    for seen, gate in [("is ", "first"), ("warning!", "second")]:
        rig.until(lambda seen=seen: seen in rig.log(run_id))
        release(rig, gate)
    rig.settle()
    assert rig.log(run_id) == f"is warning!\n{MASK}\n"
    assert_hidden(rig)


def test_a_value_that_is_replaced_while_a_run_holds_it_stays_hidden(sqlite_rig):
    rig = sqlite_rig
    rig.client.secrets.set("TOKEN", SECRET)
    run_id = rig.start(f'{ENV}\nsteps: [run: \'{blocked("old")}; echo "$TOKEN"\', run: test "$TOKEN" = renewed]')
    begun(rig, "old")
    for _ in range(2):  # as a provisioning script would
        rig.client.secrets.set("TOKEN", "renewed")
    release(rig, "old")
    assert ended(rig, run_id)["status"] == "succeeded"
    assert_hidden(rig)


CARRIER = """
    steps:
      - {id: read, run: printf %s "$TOKEN", env: {TOKEN: "${{ secrets.TOKEN }}"}}
      - sleep: 1m
      - {id: late, run: 'echo "$OLD"; exit 1', env: {OLD: "${{ steps.read.output.stdout }}"}}
"""


@pytest.mark.parametrize("later_values", [[], ["second", "third", "fourth"]])
def test_a_deleted_or_replaced_value_stays_hidden_while_runs_carry_it(sqlite_rig, later_values):
    rig = sqlite_rig
    rig.client.secrets.set("TOKEN", SECRET)
    run_id = rig.start(CARRIER)
    rig.settle()
    for value in later_values:
        rig.client.secrets.set("TOKEN", value)
    if not later_values:
        rig.client.secrets.delete("TOKEN")
    rig.restart()
    rig.prune()
    rig.prune()
    rig.advance("1m")
    retry = rig.client.runs.retry(run_id)["id"]
    rig.settle()
    assert rig.log(run_id, "late") == rig.log(retry, "late") == f"{MASK}\n"
    assert_hidden(rig)

    rig.client.secrets.delete("TOKEN", unmask=True)
    with pytest.raises(Conflict, match="deleted or replaced"):
        rig.client.runs.retry(retry)


def test_a_value_that_a_step_left_in_a_file_stays_hidden_once_it_is_replaced_or_deleted(rig):
    def shown_now():
        rig.prune()
        return rig.log(rig.run("steps: [run: cat netrc]")["id"])

    rig.client.secrets.set("TOKEN", SECRET)
    rig.run(f'{ENV}\nsteps: [run: printf %s "$TOKEN" > netrc]')
    for value in ("second", "third", "second", "fourth"):
        rig.client.secrets.set("TOKEN", value)
    assert shown_now() == MASK
    rig.client.secrets.delete("TOKEN")
    rig.restart()
    assert shown_now() == MASK and rig.client.secrets.list() == []
    with pytest.raises(NotFound):
        rig.client.secrets.delete("TOKEN")
    rig.client.secrets.set("TOKEN", "fifth")
    assert shown_now() == MASK
    assert_hidden(rig)
    rig.client.secrets.delete("TOKEN")
    rig.client.secrets.delete("TOKEN", unmask=True)
    assert shown_now() == SECRET


def test_what_is_remembered_is_bounded_and_a_busy_secret_pushes_out_no_other(sqlite_rig):
    rig, secrets = sqlite_rig, sqlite_rig.client.secrets

    def shown_of(*values):
        return rig.log(rig.run(f"steps: [run: echo {' '.join(values)}]")["id"]).split()

    for number in range(101):
        secrets.set(f"GONE_{number}", f"gone-{number}-")
        secrets.delete(f"GONE_{number}")
        rig.clock.advance(1)
    assert shown_of("gone-0-", "gone-1-") == ["gone-0-", MASK]
    for number in range(1, 101):
        secrets.delete(f"GONE_{number}", unmask=True)
    for value in ("quiet-0-", "quiet-1-"):
        secrets.set("QUIET", value)
    for number in range(102):
        secrets.set("HOURLY", f"hour-{number}-")
    for number in range(5):
        secrets.set("LARGE", f"large-{number}-\n" + " " * 20_000)
    oldest = ("quiet-0-", "hour-0-", "hour-1-", "large-0-", "large-1-")
    assert shown_of(*oldest) == [MASK, "hour-0-", MASK, "large-0-", MASK]


@pytest.mark.parametrize("unmask", [False, True])
def test_a_deleted_value_does_not_show_in_the_next_run_of_a_schedule(sqlite_rig, unmask):
    rig = sqlite_rig
    rig.client.secrets.set("TOKEN", SECRET)
    rig.publish("job", f"""steps: [{{run: 'printf %s "$TOKEN"', {ENV}}}]""")
    schedule = rig.client.schedules.create(kind="graph", target="job", interval="1m")
    rig.advance("1m")
    rig.client.secrets.delete("TOKEN", unmask=unmask)
    rig.publish("job", """steps: [{run: 'echo "$OLD"', env: {OLD: '${{ schedule.previous.output.stdout }}'}}]""")
    rig.advance("1m")
    newest = max(rig.ticks(schedule["id"]), key=lambda tick: tick["scheduledAt"])
    assert rig.log(newest["runId"]) == f"{MASK}\n"
    assert_hidden(rig)


def test_a_missing_secret_fails_the_step_that_reads_it(sqlite_rig):
    sqlite_rig.client.secrets.set("TOKEN", SECRET)
    sqlite_rig.client.secrets.delete("TOKEN")
    assert "TOKEN" in sqlite_rig.run(f"{ENV}\nsteps: [run: exit 0]")["error"]


def test_another_machine_needs_the_same_key(rig, neighbour):
    rig.client.secrets.set("TOKEN", "expected")
    key_file = rig.config.home / "secret.key"
    assert key_file.stat().st_mode & 0o077 == 0
    for key, complaint in [(None, "this process has none"), ("a guess", "this one is [0-9a-f]{12}")]:
        with pytest.raises(Conflict, match=f"fingerprint is [0-9a-f]{{12}}, and {complaint}"):
            neighbour(rig, secret_key=key)

    other = neighbour(rig, secret_key=key_file.read_text())
    assert other.run(f'{ENV}\nsteps: [run: test "$TOKEN" = expected]')["status"] == "succeeded"


def test_the_key_can_be_changed_once_every_secret_is_deleted(sqlite_rig):
    rig = sqlite_rig
    rig.client.secrets.set("TOKEN", SECRET)
    old = rig.run(f'{ENV}\nsteps: [run: echo "$TOKEN"]')
    rig.client.secrets.delete("TOKEN")
    rig.restart(secret_key="a new key")
    rig.client.secrets.set("TOKEN", "renewed")

    assert rig.run(f'{ENV}\nsteps: [run: test "$TOKEN" = renewed]')["status"] == "succeeded"
    assert rig.client.runs.get(old["id"])["output"]["stdout"] == MASK


def test_a_report_holds_no_secret_while_it_waits_for_a_turn(sqlite_machines):
    server, worker = sqlite_machines.server, sqlite_machines.add()
    server.client.secrets.set("TOKEN", SECRET)
    server.start(f"""
        {ENV}
        nodes:
          large: {{run: 'for n in $(seq 50); do echo "$TOKEN"; done'}}
          failing: {{run: echo "$TOKEN" >&2; exit 1}}
          child: {{workflow: {{name: "${{{{ secrets.TOKEN }}}}", input: {{a: "${{{{ secrets.TOKEN }}}}"}}}}}}
    """)
    worker.step()
    finish_steps(worker)
    worker.step()
    waiting = [text for row in sqlite_machines.rows(reports) for text in readings_of(row.content)]
    assert any(f"{MASK}\n{MASK}" in text for text in waiting), "the search does not reach compressed logs"
    assert_hidden(server)
    server.step()
    assert_hidden(server)


def test_a_first_secret_that_was_rolled_back_is_not_set(sqlite_rig):
    def set_and_undo(tx):
        tx.service(Secrets).set(tx, "TOKEN", SECRET)
        assert vault_of(tx).values == {"TOKEN": SECRET}
        tx.dry_run = True

    sqlite_rig.system.database.transact(set_and_undo)
    assert "the secret TOKEN is not set" in sqlite_rig.run(f"{ENV}\nsteps: [run: 'true']")["error"]


def test_the_key_for_a_first_secret_is_derived_once_and_outside_the_turn(sqlite_rig, monkeypatch):
    scrypt, threads = hashlib.scrypt, []

    def noted(*arguments, **options):
        threads.append(threading.get_ident())
        return scrypt(*arguments, **options)

    monkeypatch.setattr(hashlib, "scrypt", noted)
    writers = []
    sqlite_rig.system.engine.secrets.on_change.append(lambda *_: writers.append(threading.get_ident()))
    sqlite_rig.client.secrets.set("FIRST", "open-sesame")
    assert len(threads) == len(writers) == 1
    assert threads != writers
