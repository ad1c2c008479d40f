"""Text as logs and large outputs are stored: UTF-8 in a Zstandard frame."""

import zstandard


def compress(text: str) -> bytes:
    return zstandard.compress(text.encode(), 1)


def decompress(data: bytes) -> str:
    return zstandard.decompress(data).decode()
