"""Output of any size and encoding, and the log that keeps it."""

import errno
import re
import tempfile

from onbeat.engine.execution import executor
from onbeat.engine.runs import log_buffer
from onbeat.storage import tables
from tests.engine.support import begun, blocked, ended, release
from tests.support.machines import finish_steps
from tests.support.rig import steps_of

MARKER = re.compile(r"\n\[… ([\d,]+) characters of log dropped …\]\n")


def test_a_log_past_the_limit_keeps_its_start_and_its_end_and_counts_the_rest(sqlite_rig, monkeypatch):
    rig = sqlite_rig
    monkeypatch.setattr(log_buffer, "LONGEST_LOG", 2**20)
    run = rig.run("""
        steps:
          - id: flood
            run: |
              echo START >&2
              head -c 5000000 /dev/zero | tr '\\0' e >&2
              head -c 5000000 /dev/zero | tr '\\0' o
              echo END
          - {id: reader, run: [echo, "${{ steps.flood.output.stdout }}"]}
    """)
    flood, reader = steps_of(run).values()
    assert flood["status"] == "succeeded"
    assert "stdout was cut off" in reader["error"]

    head, dropped, tail = MARKER.split(rig.log(run["id"], "flood"))
    head, _, notice = head[:-1].rpartition("\n")
    assert "too long" in notice
    assert head.startswith("START\neee")
    assert tail.endswith("oooEND\n")
    assert 2**20 * 1.5 <= len(head) + len(tail) < 2**20 * 1.6
    assert len(head) + int(dropped.replace(",", "")) + len(tail) == 10_000_010


def test_a_long_log_is_whole_and_masked_and_is_stored_a_share_at_a_time(machines, monkeypatch):
    monkeypatch.setattr(executor, "_LOG_BYTES_PER_PASS", 20_000)
    server, worker = machines.server, machines.add()
    server.client.secrets.set("TOKEN", "open-sesame")
    run_id = server.start("""
        steps: [{run: 'seq -f "%.0f $TOKEN" 200000 >&2', env: {TOKEN: "${{ secrets.TOKEN }}"}}]
    """)
    machines.until(lambda: worker.system.loop.worker.executing)
    finish_steps(worker)  # with no pass, so that most of it waits in a file
    for _ in range(20):
        worker.step()
    assert 0 < sum(len(row.content) for row in machines.rows(tables.reports)) < 80_000

    assert machines.ended(run_id)["status"] == "succeeded"
    expected = [f"{n} ********" for n in range(1, 200_001)]
    assert server.log(run_id).splitlines() == expected
    for count in (0, 1, 150_000, 10**9):
        tail = "".join(chunk["text"] for chunk in server.client.runs.logs(run_id, tail=count))
        assert tail.splitlines() == expected[max(0, len(expected) - count) :]
    end = server.client.transport.call("GET", f"/runs/{run_id}/logs", lastPage=True, limit=1_000)["items"]
    assert 900_000 < len(text := "".join(chunk["text"] for chunk in end)) <= 1_000_000
    assert text.endswith("\n200000 ********\n")
    search = server.client.runs.search_logs
    assert [line["text"] for line in search(r"^\d*7 \*+$", limit=100_000)] == expected[6::10]
    assert list(search("sesame")) == []


def test_a_full_disk_drops_only_what_waits_there_and_the_log_says_so(sqlite_rig, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    run_id = sqlite_rig.start("steps: [run: seq 400000 >&2]")
    sqlite_rig.step()
    finish_steps(sqlite_rig)
    assert ended(sqlite_rig, run_id)["status"] == "succeeded"
    head, dropped, tail = MARKER.split(sqlite_rig.log(run_id))
    whole = "".join(f"{n}\n" for n in range(1, 400_001))
    assert (head, tail) == (whole[: len(head)], whole[len(head) + int(dropped.replace(",", "")) :])


def test_output_that_is_not_utf8_is_stored_and_a_split_letter_stays_whole(rig):
    run_id = rig.start(rf"""
        steps:
          - run: printf 'a\262b\000c\n\303'; {blocked("half")}; printf '\251\n'
          - run: printf 'bad \262\000' >&2; exit 4
    """)
    begun(rig, "half")
    rig.until(lambda: rig.log(run_id))
    release(rig, "half")

    run = ended(rig, run_id)
    assert run["steps"][0]["output"] == {"exit_code": 0, "stdout": "a\ufffdb\0c\né"}
    assert rig.log(run_id, "step1") == "a\ufffdb\ufffdc\né\n"
    assert run["error"].endswith("4: bad \ufffd\ufffd")


def test_characters_that_a_database_refuses_stop_nothing(rig):
    rig.client.handlers.set(
        "odd", on="run.failed", condition="event.input[event.input.text]", **rig.node("shell", run=":")
    )
    run = rig.run(
        r"""
        steps:
          - code: print("\ud800"); raise ValueError("\0 \ud800")
        """,
        input={"text": "\0"},
    )
    assert rig.client.runs.list(tags=["handler:odd"])[0]["status"] == "failed"
    assert "ValueError: \ufffd" in run["error"]


def test_a_log_is_followed_live_to_the_end_of_its_run(rig):
    run_id = rig.start(f"steps: [run: 'echo one; {blocked('work')}; echo two', code: print('three')]")
    events = rig.client.runs.follow(run_id)
    rig.until(lambda: rig.log(run_id))
    first = next(data for name, data in events if name == "log")
    assert first["text"] == "one\n"

    release(rig, "work")
    rig.settle()
    *rest, (last, run) = events
    assert "".join(data["text"] for name, data in rest if name == "log") == "two\nthree\n"
    assert (last, run["status"]) == ("end", "succeeded")
    resumed = rig.client.runs.follow(run_id, cursor=first["cursor"], step="step1")
    assert [data["text"] for name, data in resumed if name == "log"] == ["two\n"]


def test_each_attempt_and_item_has_a_log_of_its_own(sqlite_rig):
    run_id = sqlite_rig.start("steps: [{for_each: [a, b], run: echo $ONBEAT_ITEM; exit 1, retries: 1}]")
    sqlite_rig.advance("1s")
    chunks = sorted((each["item"], each["attempt"], each["text"]) for each in sqlite_rig.client.runs.logs(run_id))
    assert chunks == [(0, 1, "a\n"), (0, 2, "a\n"), (1, 1, "b\n"), (1, 2, "b\n")]
