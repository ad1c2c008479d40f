"""`logs`, `runs artifacts`, and the items in `runs get`."""

import os

FLOW = """
steps:
  - id: each
    for_each: [a, b]
    max_parallel: 1
    run: printf '%s one\\n%s two %s\\n' $ONBEAT_ITEM $ONBEAT_ITEM $INPUT_MARK | tee out.txt; [ $ONBEAT_ITEM = a ]
    artifacts: out.txt
"""


def test_a_runs_logs_artifacts_and_items(cli, name):
    cli.write("flow.yaml", FLOW)
    run = cli.json("run flow.yaml --input", f'{{"mark": "{name}"}}', code=1)["id"]

    assert cli(f"logs {run} --item 0").stdout == f"a one\na two {name}\n"
    assert cli(f"logs {run} --tail 1").stdout == cli(f"logs {run} -f --tail 1").stdout == f"each[1] | b two {name}\n"
    assert cli(f"logs --grep '^a.*{name}' --since 1h --status failed").stdout == f"{run} each[0] | a two {name}\n"
    assert [line["text"] for line in cli.json(f"logs {run} --grep one")] == ["a one", "b one"]
    assert "No line matches" in cli.refused(f"logs {run} --grep three")
    assert "No line matches" in cli.refused(f"logs --grep {name} --waiting")
    assert "not a valid regular expression" in cli.refused("logs --grep [")
    assert "--grep" in cli.refused(f"logs {run} --since 1h", code=2)

    assert cli(f"runs artifacts {run}").stdout.split("\n")[1].split() == ["out.txt", "each", "0", "24"]
    assert cli(f"runs artifacts {run} out.txt --item 1 --to -").stdout == f"b one\nb two {name}\n"
    assert "several artifacts" in cli.refused(f"runs artifacts {run} out.txt")
    assert cli(f"runs artifacts {run} --to all").stdout.split() == ["all/each/0/out.txt", "all/each/1/out.txt"]
    cli(f"runs artifacts {run} out.txt --item 0 --to mine.txt")
    assert (
        (cli.folder / "mine.txt").read_text()
        == (cli.folder / "all/each/0/out.txt").read_text()
        == f"a one\na two {name}\n"
    )

    assert cli(f"runs get {run}").stdout.splitlines()[-1].split()[:3] == ["each[1]", "b", "failed"]
    assert "--items each --start 1" in cli(f"runs get {run} --items each --limit 1").stderr
    assert [item["value"] for item in cli.json(f"runs get {run} --items each --start 1")] == ["b"]


def test_a_built_program_runs_in_a_later_step_and_after_a_download(cli):
    build = "run: 'echo exit 0 | tee text > tool; chmod +x tool', artifacts: [tool, text]"
    use = """run: '"$TOOL"', env: {TOOL: "${{ steps.build.artifacts.tool }}"}"""
    cli.write("build.yaml", f"steps: [{{id: build, {build}}}, {{{use}}}]")
    cli(f"runs artifacts {cli.json('run build.yaml')['id']} --to built")
    assert [os.access(cli.folder / "built" / name, os.X_OK) for name in ("tool", "text")] == [True, False]
