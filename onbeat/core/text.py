"""Turns a user's file into text, and any text into one that can be stored."""

import codecs
import os

from onbeat.core.errors import InvalidFile
from onbeat.core.limits import MAX_BYTES

WORKFLOW_SUFFIXES = (".yaml", ".yml", ".json")


def clean_text(text: str) -> str:
    """Without a leading BOM, and with LF line ends."""
    return text.removeprefix("\ufeff").replace("\r\n" if "\n" in text else "\r", "\n")


def storable(text: str) -> str:
    """No database takes every character: PostgreSQL refuses NUL, and all refuse lone surrogates."""
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()


def decode_text(data: bytes, file: str, errors: str = "strict") -> str:
    """UTF-8, or UTF-16 if it starts with that BOM."""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    try:
        return clean_text(data.decode(encoding, errors))
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InvalidFile(file, line, f"this is not {encoding.upper()} text; save the file as UTF-8") from None


def read_text(path: str | os.PathLike[str], errors: str = "strict", largest: int = MAX_BYTES) -> str:
    file = os.fspath(path)
    try:
        with open(file, "rb") as stream:
            data = stream.read(largest + 1)
    except FileNotFoundError:
        raise InvalidFile(file, None, "no such file; check the path") from None
    except IsADirectoryError:
        raise InvalidFile(file, None, "this is a folder; name a file in it") from None
    except OSError as error:
        raise InvalidFile(file, None, f"cannot be read: {error.strerror}") from None
    if len(data) > largest:
        raise InvalidFile(file, None, f"the file is larger than the limit of {largest // MAX_BYTES} MiB")
    return decode_text(data, file, errors)
