"""Refuses a flag that is given twice but takes one value. click would keep the last, and say nothing."""

from collections import Counter

import click


def refuse_repeats(parent: click.Context, name: str, command: click.Command, arguments: list[str]) -> None:
    context = click.Context(command, parent, name, resilient_parsing=True)  # other faults are reported later
    if isinstance(command, click.Group):
        if arguments and (chosen := command.get_command(context, arguments[0])):
            refuse_repeats(context, arguments[0], chosen, arguments[1:])
        return
    _, _, given = command.make_parser(context).parse_args(list(arguments))
    for option, times in Counter(given).items():
        if times > 1 and isinstance(option, click.Option) and not option.multiple:
            if option.secondary_opts:
                context.fail(f"Give only one of {' and '.join(option.opts + option.secondary_opts)}.")
            if not option.is_flag:
                context.fail(f"{max(option.opts, key=len)} takes one value, but was given {times} times.")
