"""Finds the arguments of a command that a shell or Python would run as code."""

import re
from collections.abc import Iterator

_INTERPRETER = re.compile(r"(?:.*/)?(?:(?P<shell>(?:ba|da|z|k|a)?sh)|python[\d.]*)")
_SHELL_OPTION_WITH_VALUE = re.compile(r"[-+][a-np-zA-NP-Z]*[oO][a-zA-Z]*|--rcfile|--init-file")
_SHELL_TEXT_OPTION = re.compile(r"-[abd-zA-Z]*c[a-zA-Z]*")
# The rest of the word is the option's value, or else the next word is.
_PYTHON_OPTION_WITH_VALUE = re.compile(r"(?:-[a-zA-Z]*?([cmWX])|--check-hash-based-pycs)(.*)", re.DOTALL)


def code_arguments(argv: list[str]) -> Iterator[tuple[str, int]]:
    """Each interpreter that is given code, and the code's index. It may follow a wrapper, such as `env` or `sudo`."""
    index = 0
    while index < len(argv):
        program = _INTERPRETER.fullmatch(argv[index])
        index += 1
        if program:
            index, is_code = (_shell_operand if program["shell"] else _python_operand)(argv, index)
            if is_code and index < len(argv):
                yield program[0], index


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
