import re

from tests.support.processes import eventually

APP = """
from onbeat import App
app = App()

@app.signal(every="1d")
def {name}(): return "signalled"
"""


def test_versions_are_stored_compared_published_and_deleted(cli, name):
    cli.write("flow.yaml", "steps: [{run: echo one}]\n")
    assert cli(f"workflow set {name} flow.yaml").stdout == f"{name}@1\n"
    assert "publish" in cli.refused(f"run -w {name}")
    assert "No new version" in cli(f"workflow set {name} flow.yaml --publish").stderr
    cli.write("flow.yaml", "steps: [{run: echo two}]\n")
    cli(f"workflow set {name} flow.yaml --publish")
    assert (cli(f"run -w {name}").stdout, cli(f"run -w {name}@1").stdout) == ("two\n", "one\n")
    assert "+steps: [{run: echo two}]" in cli(f"workflow diff {name}").stdout
    assert "+steps: [{run: echo one}]" in cli(f"workflow diff {name}@2 {name}@1").stdout
    cli(f"workflow publish {name}@1")
    assert re.search(rf"{name}@1 +published", cli(f"workflow versions {name}").stdout)
    assert re.search(rf"{name} +1 +2", cli("workflow list").stdout)
    assert "shell" in cli(f"workflow get {name}@2").stdout
    assert cli(f"workflow get {name} --body").stdout == "steps: [{run: echo one}]\n"
    cli.write("late.yaml", "steps: [{run: echo late}]\n")
    assert "has changed since version 1" in cli.refused(f"workflow set {name} late.yaml --if-latest 1")
    cli(f"workflow delete {name}")
    assert "no workflow" in cli.refused(f"workflow get {name}")


def test_update_moves_a_schedule_between_a_pin_and_the_published_version(cli, name):
    cli.write("flow.yaml", "steps: [{run: echo one}]\n")
    cli(f"workflow set {name} flow.yaml --publish")
    schedule = cli.id("schedule create job.sh --every 1d")
    assert cli.json(f"schedule update {schedule} -w {name}@1")["version"] == 1
    assert cli.json(f"schedule update {schedule} -w {name}")["version"] is None
    assert f"workflow get {name} --body" in cli.refused(f"schedule get {schedule} --body")


def test_apply_plans_applies_and_prunes(cli, name):
    file = cli.write(f"flows/{name}.yaml", "schedules: [{every: 1d}]\nsteps: [{run: echo hi}]")
    assert "schedules are not activated" in cli(f"workflow set {name}-copy {file}").stderr
    assert re.search(rf"added +workflow +{name} +flows/", cli("apply flows --dry-run").stdout)
    cli.refused(f"workflow get {name}")
    assert "2 added" in cli("apply flows").stderr
    assert cli("apply flows").output == "2 unchanged.\n"
    file.unlink()
    assert {change["action"] for change in cli.json("apply flows --prune")["changes"]} == {"removed"}


def test_validate_reports_every_file_and_runs_no_script(cli, name):
    good = {
        "flow.yaml": "steps: [{run: echo hi}]",
        "graph.json": '{"nodes": {"a": {"run": "true"}}}',
        "uses.yaml": f"steps: [{{uses: {name}}}]",
        "app.py": APP.format(name=name),
        "tool.py": f"open({str(cli.folder / 'ran')!r}, 'w')",
        "tool": "#!/usr/bin/env bash\na=(x y); touch ran",
    }
    bad = {
        "deep/key.yaml": ("steps:\n  - command: ls", 2),
        "syntax.py": ("x = 1\ndef f(:", 2),
        "syntax.sh": ("true\ntrue\nfi", 3),
        "broken_app.py": ("from onbeat import App\n1 / 0", 2),
    }
    for file, text in (good | {file: text for file, (text, _) in bad.items()}).items():
        cli.write(file, text)
    result = cli("validate", *bad, *good, "missing.yaml", code=1)
    assert [line.partition(": ok")[0] for line in result.stdout.splitlines()] == list(good)
    places = [f"{file}:{line}" for file, (_, line) in bad.items()]
    assert [line.partition(": ")[0] for line in result.stderr.splitlines()] == [*places, "missing.yaml"]
    assert not (cli.folder / "ran").exists()
    cli.refused(f"run --node {name}")
    assert cli.json("validate flow.yaml")[0]["valid"]


def test_a_handler_is_set_shown_tested_and_deleted(cli, name):
    cli.write("alert.sh", 'echo "$ONBEAT_EVENT"')
    cli(f"handler set {name} alert.sh --on run.failed --schedule-tag {name} --if 'event.run.id'")
    assert re.search(rf"{name} +run.failed +tagged {name} +alert.sh +event.run.id", cli("handler list").stdout)
    assert f"{cli.folder}/alert.sh" in cli(f"handler get {name}").stdout
    assert '"run.failed"' in cli(f"handler test {name}").stdout
    first, second = (cli.id("schedule create job.sh --every 1d") for _ in range(2))
    cli(f"handler set {name} alert.sh --on schedule.late --on handler.failed --schedule {first} --schedule {second}")
    assert re.search(rf"schedule.late, handler.failed +{first}, {second}", cli("handler list").stdout)
    cli(f"handler delete {name}")
    cli.refused(f"handler get {name}")


def test_a_handler_that_owns_a_schedule_is_named_and_its_failure_shown(cli, name):
    cli.write("bad.sh", "exit 9")
    schedule = cli.id("schedule create job.sh --every 1d")
    cli(f"handler set {name} bad.sh --on schedule.tick --schedule {schedule}")
    cli(f"handler set {name}-alert bad.sh --on run.failed --schedule {schedule}")
    assert f"handler {name}" in cli(f"schedule get {schedule}").stdout
    assert "a handler owns" in cli.refused(f"schedule run {schedule}")
    eventually(lambda: re.search(rf"{name}-alert +run-.*code 9", cli("status").stdout))


def test_a_secret_comes_from_stdin_less_one_newline(cli, name):
    cli(f"secret set {name}", stdin="hunter22\n\n")
    length = '{"run": "echo ${#S}"}'
    assert cli("run --node shell --env", f"S=${{{{ secrets.{name} }}}}", "--config", length).stdout == "9\n"
    assert name in cli("secret list").stdout
    assert "hunter22" not in cli.refused(f"secret set {name} hunter22", code=2)
    assert "stdin was empty" in cli.refused(f"secret set {name}", stdin="")
    cli(f"secret delete {name}")
    assert name not in cli("secret list").stdout


def test_a_remote_server_takes_a_key_and_gets_no_folder(cli, served, name):
    url = served.processes[0].url
    remote = {"ONBEAT_URL": url, "ONBEAT_HOME": str(cli.folder / "unused")}
    admin, reader = (cli.id(f"key create {name}-{scope} --scope {scope}") for scope in ("admin", "read"))
    assert re.search(rf"{name}-read +read", cli("key list").stdout)
    assert cli("run job.sh", **remote, ONBEAT_KEY=admin).stdout == "hello\n"
    assert cli.json("schedule create job.sh --every 1d", **remote, ONBEAT_KEY=admin)["folder"] is None
    assert cli.json("status", **remote, ONBEAT_KEY=reader)["ticking"]
    assert "scope" in cli.refused("run job.sh", **remote, ONBEAT_KEY=reader)
    assert "key" in cli.refused("status", **remote)
    cli(f"key revoke {name}-admin")
    assert "key" in cli.refused("status", **remote, ONBEAT_KEY=admin)
    assert not (cli.folder / "unused").exists()


def test_a_backup_is_restored_into_maintenance(cli, site, name):
    cli(f"schedule create job.sh --every 1d --name {name}")
    cli("backup copy.db")
    assert "not empty" in cli.refused("restore copy.db")
    cli("restore copy.db", ONBEAT_HOME=str(site.home))
    assert "Maintenance is on" in cli(f"schedule get {name}", ONBEAT_HOME=str(site.home)).stderr
