"""Names for a crontab's jobs, from the program that does the work."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

_PREPARATION = re.compile(r"cd|test|\[\[?|\.|source|export|set|umask|ulimit|sleep|command|which|mkdir|if|fi")
_LAUNCHER = re.compile(
    r"flock|nice|ionice|env|nohup|timeout|time|exec|sudo|chronic|cronic|run-one|setsid|run-parts|then|"
    r"(?:ba|da|z|k)?sh|(?:python|php|perl|ruby|node)[0-9.]*|java|uv|poetry|pipenv|bundle|run|"
    r"manage\.py|django-admin|flask|artisan|console|occ|rake|rails|npm|yarn|make"
)
_NOT_A_PROGRAM = re.compile(r"-.*|\w+=.*|[0-9.]+[smhd]?|!")


def name_jobs(commands: Sequence[str]) -> list[str]:
    """Jobs that share a program are told apart by its first argument, or else by a number."""
    found = [_program_and_argument(command) for command in commands]
    arguments: defaultdict[str, set[str]] = defaultdict(set)
    for program, argument in found:
        arguments[program].add(argument)
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for program, argument in found:
        name = stem = _dashed(f"{program} {argument}") if len(arguments[program]) > 1 else program
        while name in names:
            repeats[stem] += 1
            name = f"{stem}-{repeats[stem] + 1}"
        names[name] = None
    return list(names)


def starts_a_command(word: str) -> bool:
    """Whether it is one of the words that usually come before a job's program."""
    return bool(_PREPARATION.fullmatch(word) or _LAUNCHER.fullmatch(word))


def _program_and_argument(command: str) -> tuple[str, str]:
    """Past whatever prepares for the program or launches it."""
    launcher = ""
    for part in re.split(r"[;|&]+", command[:500]):
        words = iter(re.findall(r"""(?:\$\{\w+\}|[^\s"'(){}])+""", re.split(r"[0-9]?[<>]|\s#", part)[0]))
        operand = False  # the next word is a launcher's lock file or user
        for word in words:
            program = word.rstrip("/").rpartition("/")[2]
            if _PREPARATION.fullmatch(program):
                break
            if _LAUNCHER.fullmatch(program) and not operand:
                launcher, operand = program, program == "flock"
            elif _NOT_A_PROGRAM.fullmatch(word):
                operand = operand or (launcher, word) == ("sudo", "-u")
            elif operand:
                operand = False
            elif name := _stem(program):
                # Only a plain word right after it: an option's value or an address may hold a password.
                argument = next(words, "")
                return name, argument if re.fullmatch(r"[^\W\d][\w:-]*", argument) else ""
    return _stem(launcher) or "job", ""


def _stem(program: str) -> str:
    return _dashed(re.sub(r"\.(?:sh|bash|py|pl|rb|php|js|jar)$", "", program))


def _dashed(text: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", text.lower()))[:48].rstrip("-")
