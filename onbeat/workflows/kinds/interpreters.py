"""Finds the arguments of a command that a shell, here or over ssh, or another interpreter would run as code."""

import re
from collections.abc import Iterator

_INTERPRETER = re.compile(r"(?:.*/)?(?:(?P<shell>(?:ba|da|z|k|a)?sh)|python[\d.]*)")
_SHELL_OPTION_WITH_VALUE = re.compile(r"[-+][a-np-zA-NP-Z]*[oO][a-zA-Z]*|--rcfile|--init-file")
_SHELL_TEXT_OPTION = re.compile(r"-[abd-zA-Z]*c[a-zA-Z]*")
# The rest of the word is the option's value, or else the next word is.
_PYTHON_OPTION_WITH_VALUE = re.compile(r"(?:-[a-zA-Z]*?([cmWX])|--check-hash-based-pycs)(.*)", re.DOTALL)
_SSH_OPTION_WITH_VALUE = re.compile(r"-[46AaCfGgKkMNnqsTtVvXxYy]*[BbcDEeFIiJLlmOoPpQRSWw]")
_WRAPPERS = {"env", "sudo", "doas", "timeout", "nice", "ionice", "nohup", "flock", "sshpass"}
# Options whose value is code.
_CODE_OPTIONS = {
    **dict.fromkeys(("su", "runuser", "flock"), re.compile(r"(-[flmpP]*c|--command=?)(.*)", re.DOTALL)),
    **dict.fromkeys(("perl", "ruby"), re.compile(r"(-[alnpw]*e)(.*)", re.DOTALL)),
    "node": re.compile(r"(-pe|-[ep]|--eval=?|--print=?)(.*)", re.DOTALL),
}


def code_arguments(argv: list[str]) -> Iterator[tuple[str, int]]:
    """How each piece of code is introduced, and its index. That may follow a wrapper, such as `env` or `sudo`."""
    yield from _shell_or_python_code(argv)
    names = [word.rpartition("/")[2] for word in argv]
    # These names are also common as plain arguments, as in `rsync -e ssh`.
    for start, name in enumerate(names[: 20 if names and names[0] in _WRAPPERS else 1]):
        if name == "ssh" and "rsync" not in names[:start]:
            yield from (("ssh HOST", index) for index in _remote_command(argv, start + 1))
        elif name in _CODE_OPTIONS:
            yield from _code_option_values(argv, name, start + 1)


def _remote_command(argv: list[str], index: int) -> range:
    """ssh joins these words into one line for a shell. Its options may come before and after the host."""
    has_host = False
    while index < len(argv) and ((is_option := argv[index].startswith("-")) or not has_host):
        has_host |= not is_option
        index += 2 if _SSH_OPTION_WITH_VALUE.fullmatch(argv[index]) else 1
    return range(index, len(argv))


def _code_option_values(argv: list[str], name: str, start: int) -> Iterator[tuple[str, int]]:
    operands_left = 1 if name in ("su", "runuser", "flock") else 0  # a user, or a file to lock
    for index in range(start, len(argv)):
        if option := _CODE_OPTIONS[name].fullmatch(argv[index]):
            if (code := index if option[2] else index + 1) < len(argv):
                yield f"{name} {option[1].rstrip('=')}", code
            return
        if not (argv[index].startswith("-") or argv[index].isdigit()):
            if not operands_left:
                return  # a script or a program, which has options of its own
            operands_left -= 1


def _shell_or_python_code(argv: list[str]) -> Iterator[tuple[str, int]]:
    index = 0
    while index < len(argv):
        program = _INTERPRETER.fullmatch(argv[index])
        index += 1
        if program:
            index, is_code = (_shell_operand if program["shell"] else _python_operand)(argv, index)
            if is_code and index < len(argv):
                yield f"{program[0]} -c", index


def _shell_operand(argv: list[str], index: int) -> tuple[int, bool]:
    """Where the options end, and whether code is there. A shell's -c may come anywhere among them."""
    is_code = False
    while index < len(argv) and (option := argv[index]).startswith(("-", "+")):
        if option in ("-", "--"):
            return index + 1, is_code
        is_code |= bool(_SHELL_TEXT_OPTION.fullmatch(option))
        index += 2 if _SHELL_OPTION_WITH_VALUE.fullmatch(option) else 1
    return index, is_code


def _python_operand(argv: list[str], index: int) -> tuple[int, bool]:
    while index < len(argv) and argv[index].startswith("-") and argv[index] not in ("-", "--"):
        if option := _PYTHON_OPTION_WITH_VALUE.fullmatch(argv[index]):
            letter, value = option.groups()
            index += not value
            if letter in ("c", "m"):
                return index, letter == "c"
        index += 1
    return index, False
