import click
import pytest

from onbeat.cli import main


def _commands(group, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from _commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def test_no_flag_of_any_command_drops_a_value(cli):
    single = [
        (line, option)
        for line, command in _commands(main)
        for option in command.params
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag)
    ]
    assert len(single) > 100
    for line, option in single:
        message = cli.refused(line, option.opts[0], "1", option.opts[-1], "2", code=2)
        assert f"{max(option.opts, key=len)} takes one value" in message
        assert f"onbeat {line} --help" in message


@pytest.mark.parametrize(
    ("line", "cause"),
    [("schedule list --active --paused", "only one of"), ("run job.sh --env A=1 --env A=2", "A is given two values")],
)
def test_flags_that_contradict_each_other_are_refused(cli, line, cause):
    assert cause in cli.refused(line, code=2)


def test_a_value_that_looks_like_its_flag_is_no_repeat(cli):
    assert cli.json("schedule list --search --search") == []
