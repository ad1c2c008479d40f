"""Which files a step saves, and how later steps and people get them."""

import hashlib
import os

import pytest

from onbeat.core.errors import Conflict, Invalid, NotFound
from onbeat.engine.execution import artifact_files
from onbeat.engine.runs import artifact_store
from onbeat.nodes.connectors import email
from onbeat.server.backup import back_up, restore
from onbeat.server.config import Config
from tests.engine.support import begun, blocked, ended
from tests.support.processes import eventually
from tests.support.rig import steps_of
from tests.workflows.support import load

ODD_NAMES = [
    "a b.txt",
    "-rf",
    "*",
    "[1].csv",
    "q?#%2F;.txt",
    "é😀.txt",
    "line\nbreak\n",
    '"<b>\\',
    "~",
    "$(id)",
    "x" * 255,
]


def saved(rig, run_id, **choice):
    runs = rig.client.runs
    return {
        (each["step"], each["item"], each["name"]): b"".join(
            runs.read_artifact(run_id, each["name"], step=each["step"], item=each["item"])
        )
        for each in runs.artifacts(run_id, **choice)
    }


def stored_parts(rig):
    return list((rig.config.home / "artifacts").rglob("*.part"))


def test_the_last_attempt_of_each_item_stands_and_goes_with_its_run(rig, monkeypatch):
    monkeypatch.setattr(artifact_store, "PART_BYTES", 4)
    run_id = rig.start("""
        steps:
          - id: make
            for_each: [a, b]
            run: |
              mkdir -p $ONBEAT_ITEM; cd $ONBEAT_ITEM; rm -f *
              echo $ONBEAT_ITEM $ONBEAT_ATTEMPT is here > out.txt; touch empty-$ONBEAT_ATTEMPT
              [ $ONBEAT_ITEM$ONBEAT_ATTEMPT != b1 ]
            artifacts: ["${{ item }}/*"]
            retries: 1
          - run: [cat, "${{ steps.make.artifacts[1]['out.txt'] }}"]
    """)
    rig.advance("1s")
    assert rig.client.runs.get(run_id)["output"]["stdout"] == "b 2 is here"
    assert saved(rig, run_id) == {
        ("make", 0, "empty-1"): b"",
        ("make", 0, "out.txt"): b"a 1 is here\n",
        ("make", 1, "empty-2"): b"",
        ("make", 1, "out.txt"): b"b 2 is here\n",
    }
    assert len(stored_parts(rig)) == 6
    listed = rig.client.runs.artifacts(run_id)
    assert (listed[1]["size"], listed[1]["sha256"]) == (12, hashlib.sha256(b"a 1 is here\n").hexdigest())
    path = f"/runs/{run_id}/artifacts"
    first = rig.client.transport.call("GET", path, limit=3)
    assert first["items"] + rig.client.transport.call("GET", path, cursor=first["next"])["items"] == listed
    with pytest.raises(Invalid, match="several artifacts named"):
        rig.client.runs.download(run_id, "out.txt", rig.folder)

    rig.advance("29d")
    rig.prune()
    assert len(stored_parts(rig)) == 6
    rig.advance("2d")
    rig.prune()
    assert not list((rig.config.home / "artifacts").glob("*/*"))


def test_odd_file_names_stay_names(rig, tmp_path):
    (rig.folder / "out").mkdir()
    for name in ODD_NAMES:
        (rig.folder / "out" / name).write_text(name)
    run = rig.run(
        """
        steps:
          - {id: make, run: "true", cwd: out, artifacts: "${{ input.names }}"}
          - {id: one, run: "true", artifacts: ["out/${{ '*' }}", "out/[1].csv"]}
          - code: |
              import os
              paths = steps["make"]["artifacts"]
              return {name: [os.path.basename(path), open(path).read()] for name, path in paths.items()}
        """,
        input={"names": ODD_NAMES},
    )
    assert run["output"] == {name: [name, name] for name in ODD_NAMES}
    assert {name for *_, name in saved(rig, run["id"], step="one")} == {"*", "[1].csv"}
    for name in ODD_NAMES:
        rig.client.runs.download(run["id"], name, f"{tmp_path}/got/", step="make")
    assert {path.name: path.read_text() for path in (tmp_path / "got").iterdir()} == {name: name for name in ODD_NAMES}


def test_a_name_that_is_no_text_or_holds_a_secret_is_shown_safely_and_the_content_is_not_masked(sqlite_rig):
    sqlite_rig.client.secrets.set("TOKEN", "open-sesame")
    run = sqlite_rig.run(r"""
        steps:
          - run: echo $TOKEN > $TOKEN.txt; echo > $(printf 'a\377.txt')
            env: {TOKEN: "${{ secrets.TOKEN }}"}
            artifacts: "*.txt"
    """)
    assert saved(sqlite_rig, run["id"]) == {
        ("step1", None, "********.txt"): b"open-sesame\n",
        ("step1", None, "a?.txt"): b"\n",
    }


def test_what_cannot_be_saved_fails_its_step_and_the_rest_is_kept(sqlite_rig, monkeypatch):
    monkeypatch.setattr(artifact_files, "MOST_ARTIFACTS", 3)
    rig = sqlite_rig
    run = rig.run("""
        nodes:
          make:
            run: mkdir a b many; echo 1 | tee a/x b/x kept many/{1,2,3,4}; mkfifo pipe; truncate -s 11G huge
          missing: {needs: make, run: "true", artifacts: [kept, "none*"]}
          twice: {needs: make, run: "true", artifacts: ["[ab]/x"]}
          same: {needs: make, run: "true", artifacts: [kept, "./k*"]}
          folder: {needs: make, run: "true", artifacts: a}
          shell: {run: "true", artifacts: $ONBEAT_RUN_DIR/x}
          pipe: {needs: make, run: "true", artifacts: pipe}
          huge: {needs: make, run: "true", artifacts: huge}
          many: {needs: make, run: "true", artifacts: "many/**"}
          failing: {needs: make, run: exit 3, artifacts: [kept, none]}
          slow: {needs: make, run: sleep 60, timeout: 10ms, artifacts: kept}
          own: {run: "ln -s $ONBEAT_RUN_DIR/input.json link", artifacts: link}
          scratch: {run: "echo > $ONBEAT_RUN_DIR/mine.json", artifacts: "${{ run.dir }}/*.json"}
    """)
    errors = {name: step["error"] for name, step in steps_of(run).items() if step["error"]}
    expected = {
        "missing": "none* is missing",
        "twice": "two artifacts have the name 'x'",
        "folder": "is a folder",
        "shell": "write ${{ run.dir }}",
        "pipe": "not a regular file",
        "huge": "limit of 10 GiB",
        "many": "limit of 3 artifacts",
        "failing": "3",
        "slow": "timed out",
        "own": "never saved",
    }
    assert errors.keys() == expected.keys()
    assert not {name: error for name, error in errors.items() if expected[name] not in error}
    assert "none is missing" in rig.log(run["id"], "failing")
    assert {(step, name) for step, _, name in saved(rig, run["id"])} == {
        *((step, "kept") for step in ("missing", "same", "failing", "slow")),
        *(("twice", "x"), ("scratch", "mine.json")),
    }


def test_data_cannot_lead_out_of_the_folder_that_is_written_before_it(sqlite_rig, tmp_path):
    rig = sqlite_rig
    (rig.folder / "out").mkdir()
    for path in (tmp_path / "private", rig.folder / "beside", rig.folder / "out/inside"):
        path.touch()

    def outcome(path, value):
        run = rig.run(f'steps: [{{run: "true", artifacts: ["{path}"]}}]', input={"x": value})
        return [name for *_, name in saved(rig, run["id"])] or run["error"]

    for path, value in [
        ("out/${{ input.x }}", "../beside"),
        ("out/.${{ input.x }}/beside", "."),
        ("out/${{ input.x }}/../beside", ""),
        ("${{ input.x }}", str(tmp_path / "private")),
        ("${{ input.x }}", [f"{rig.folder}/../private"]),
        ("${{ input.x }}" + str(tmp_path / "private"), ""),
        ("${{ run.dir }}/${{ input.x }}", "../../../../../private"),
    ]:
        assert "leads out of" in outcome(path, value), (path, value)
    assert outcome("${{ run.dir }}/out/${{ input.x }}", "../x").startswith("${{ input.x }} makes")
    assert outcome("${{ input.x }}", "~/.profile").endswith("/work/~/.profile is missing")
    assert outcome("../work/out/${{ input.x }}", "inside") == ["inside"]
    assert outcome("${{ input.x }}", str(rig.folder / "beside")) == ["beside"]


def test_only_what_a_step_is_given_is_copied_and_a_spoiled_copy_is_made_again(sqlite_rig):
    rig = sqlite_rig
    run = rig.run("""
        output: {names: "${{ steps.make.artifacts | list }}", each: "${{ steps.each.output }}"}
        steps:
          - {id: make, run: echo A > a; echo B > b, artifacts: [a, b]}
          - id: spoil
            if: "'a' in steps.make.artifacts"
            run: ls $(dirname $A)/../*/*; rm -f $A; echo spoiled > $A
            env: {A: "${{ steps.make.artifacts.a }}"}
          - id: each
            for_each: ${{ steps.make.artifacts.values() | list }}
            code: return open(item).read()
    """)
    assert run["output"] == {"names": ["a", "b"], "each": ["A\n", "B\n"]}
    (copy,) = rig.log(run["id"], "spoil").split()
    eventually(lambda: not os.path.exists(os.path.dirname(copy)))


def test_a_retry_has_the_artifacts_and_logs_of_the_steps_that_it_reuses(rig):
    first = rig.run("""
        steps:
          - id: make
            for_each: [a, b]
            max_parallel: 1
            run: echo $ONBEAT_ITEM $ONBEAT_RUN_ID | tee $ONBEAT_ITEM; [ $ONBEAT_ITEM = a -o -e mended ]
            artifacts: ${{ item }}
          - run: [cat, "${{ steps.make.artifacts[0].a }}", "${{ steps.make.artifacts[1].b }}"]
    """)["id"]
    (rig.folder / "mended").touch()
    rig.advance("10d")
    retry = rig.client.runs.retry(first)["id"]
    rig.advance("25d")
    rig.prune()

    expected = f"a {first}\nb {retry}\n"
    assert b"".join(saved(rig, retry).values()).decode() == rig.log(retry, "make") == expected
    assert rig.log(retry) == 2 * expected
    assert [line["runId"] for line in rig.client.runs.search_logs("^a", run=retry, step="make")] == [first]
    rig.advance("6d")
    rig.prune()
    rig.prune()
    assert not stored_parts(rig)


def test_a_poll_keeps_the_files_of_its_last_try_only(sqlite_rig):
    run_id = sqlite_rig.start("""
        steps:
          - run: echo try >> tries; wc -l < tries; echo $ONBEAT_RUN_DIR
            artifacts: tries
            poll: {every: 1s, timeout: 1m, until: "output.stdout.split() == ['3', run.dir]"}
    """)
    sqlite_rig.advance("5s")
    assert saved(sqlite_rig, run_id) == {("step1", None, "tries"): b"try\n" * 3}
    assert len(stored_parts(sqlite_rig)) == 1


def test_a_connector_gets_the_paths_of_copies(sqlite_rig, monkeypatch):
    sent = []
    monkeypatch.setattr(email, "_deliver", lambda message, *_, **__: sent.append(message))

    def send(attachments):
        return sqlite_rig.run(
            f"""
            steps:
              - {{id: make, run: echo A > a; echo B > b; echo C > c, artifacts: [a, b]}}
              - uses: email.send
                with: {{host: 127.0.0.1, from: a@localhost, to: b@localhost, subject: Hi, attachments: {attachments}}}
            """,
            input={"name": "../secret"},
        )

    assert send('["${{ steps.make.artifacts }}", c]')["error"] is None
    assert "leads out of" in send('"./${{ input.name }}"')["error"]
    [message] = sent
    assert [part.get_content() for part in message.iter_attachments()] == [b"A\n", b"B\n", b"C\n"]


def test_a_cancelled_step_saves_what_it_has(sqlite_rig):
    run_id = sqlite_rig.start(f"steps: [{{run: '{blocked('work')}', artifacts: work.pid}}]")
    begun(sqlite_rig, "work")
    sqlite_rig.client.runs.cancel(run_id)
    assert ended(sqlite_rig, run_id)["status"] == "cancelled"
    assert list(saved(sqlite_rig, run_id)) == [("step1", None, "work.pid")]


def test_a_backup_has_the_artifacts_and_a_damaged_one_is_never_served(sqlite_rig, make_rig, tmp_path):
    rig = sqlite_rig
    run_id = rig.run("steps: [{run: echo kept > a, artifacts: a}]")["id"]
    rig.embedded.call(back_up(rig.system, tmp_path / "backup"))
    restore(Config(tmp_path / "restored"), tmp_path / "backup")
    assert saved(make_rig(home=tmp_path / "restored"), run_id) == {("step1", None, "a"): b"kept\n"}

    stored_parts(rig)[0].write_text("lost\n")
    with pytest.raises(Conflict, match="is damaged"):
        rig.client.runs.download(run_id, "a", tmp_path / "a")
    with pytest.raises(NotFound, match="no such artifact"):
        rig.client.runs.download(run_id, "b", tmp_path / "a")
    assert not (tmp_path / "a").exists()


def test_only_steps_that_may_touch_files_take_the_slower_path():
    graph = load("""
        steps:
          - {id: saves, run: x, artifacts: a}
          - {id: plain, run: [x, "${{ steps.saves.output }}", "${{ run.id }}"]}
          - id: plain_code
            code: from subprocess import run; run(steps["saves"]["output"])
          - {id: whole, run: [x, "${{ steps.saves }}"]}
          - {id: whole_code, code: return steps}
          - {id: folder, run: [x, "${{ run.dir }}"]}
    """)
    assert [step.id for step in graph.steps if not step.uses_files] == ["plain", "plain_code"]
    assert [step.id for step in graph.steps if step.reads_artifacts] == ["whole", "whole_code"]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ("{sleep: 1s, artifacts: a}", "makes no files"),
        ("{run: x, artifacts: {a: b}}", "a list of paths"),
        ("{run: x, artifacts: ['']}", "is empty"),
        ("{run: x, artifact: a}", "Did you mean 'artifacts'"),
        ("{id: a, run: x}, {run: [x, '${{ steps.a.artifacts.b }}']}", "saves no artifacts"),
        ("{run: x, for_each: ['${{ run.dir }}']}", "run.dir is a folder on a worker"),
    ],
)
def test_a_mistake_is_refused_as_the_file_is_loaded(steps, cause):
    with pytest.raises(Invalid, match=cause):
        load(f"steps: [{steps}]")
