def test_update_and_delete_take_every_schedule_with_a_tag(cli, name):
    for number in (1, 2):
        cli(f"schedule create job.sh --every 1h --tag {name} --name {name}-{number} --env N={number}")
    other = cli.id("schedule create job.sh --every 1h")
    cli.write("new.sh", "echo new\n")

    assert "Updated 2 schedules" in cli(f"schedule update --tagged {name} new.sh --every 2h --env A=b").stderr
    found = cli.json(f"schedule list --tag {name}")
    assert [(each["body"], each["env"]) for each in found] == [("echo new\n", {"N": n, "A": "b"}) for n in "21"]
    assert "pipe" in cli.refused(f"schedule update --tagged {name} -", stdin="echo piped\n", code=2)
    cli.refused(f"schedule update {other} --tagged {name} --every 2h", code=2)

    cli.write(f"{name}.yaml", f"schedules: [{{every: 1d, tags: [{name}]}}]\nsteps: [{{sleep: 1s}}]")
    cli(f"apply {name}.yaml")
    told = cli(f"schedule delete --tagged {name}", code=1).stderr
    assert "is defined in" in told
    assert "Deleted 2 schedules" in told
    assert [each["name"] for each in cli.json(f"schedule list --tag {name}")] == [name]
    assert cli.json(f"schedule get {other}")["body"] == "echo hello\n"
    assert "no schedule has the tag" in cli.refused("schedule delete --tagged ''")
