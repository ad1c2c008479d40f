APP = """\
from onbeat import App
app = App()

@app.signal()
def {name}(n: int): ...
"""


def places(result):
    return [line.partition(": ")[0] for line in result.stderr.splitlines()]


def test_a_folder_is_checked_with_what_its_files_give_each_other(cli, name):
    cli.write("jobs/app.py", APP.format(name=name))
    cli.write("jobs/data.yaml", "not: a workflow")
    cli.write("jobs/page.sh", "true")
    cli.write(
        "jobs/onbeat.yaml",
        f"calendars: {{{name}: {{closed: [2030-12-24]}}}}\n"
        "handlers: {a: {on: run.failed, file: page.sh}, b: {on: run.failed, workflow: good, env: {A: b}}}",
    )
    cli.write("jobs/good.yaml", f"schedules: [{{cron: '@daily', calendar: {name}}}]\nsteps: [{{uses: {name}}}]")
    assert cli("validate jobs").stdout.splitlines() == [
        "jobs/app.py: ok (Python app, 1 signal)",
        "jobs/good.yaml: ok (pipeline, 1 step)",
        "jobs/onbeat.yaml: ok (declarations, 1 calendar, 2 handlers)",
    ]

    cli.write("jobs/deep/two.yaml", f"steps:\n  - uses: {name}\n    timeout: 1\n  - run: fi")
    cli.write("jobs/wrong.yaml", f"steps:\n  - uses: {name}\n    with: {{n: text}}")
    cli.write("empty/notes.txt", "")
    result = cli("validate jobs empty", code=1)
    assert places(result) == ["jobs/deep/two.yaml:3", "jobs/deep/two.yaml:4", "jobs/wrong.yaml:3", "empty"]
    assert len(result.stdout.splitlines()) == 3
    cli.refused(f"run --node {name}")


def test_apply_says_what_is_missing_and_run_says_whose_environment_it_uses(cli, name):
    cli.write(f"{name}.yaml", f"steps: [{{run: 'echo $A', env: {{A: '${{{{ secrets.{name} }}}}'}}}}]")
    assert f"The secret {name} does not exist yet" in cli(f"apply {name}.yaml").stderr

    result = cli(f"run -w {name} --env A=given")
    assert result.stdout == "given\n"
    assert "server's environment" in result.stderr


def test_without_a_server_the_steps_have_the_callers_environment(alone):
    alone.write("flow.yaml", "steps: [{run: 'echo $A $B'}]")
    result = alone("run flow.yaml --env A=given", B="inherited")
    assert result.stdout == "given inherited\n"
    assert "environment" not in result.stderr
