"""Short, stable names for JSON values. They are stored, so the way they are made is part of the format."""

from hashlib import blake2b

from onbeat.core.values import canonical_json


def digest(value: object, *, size: int) -> str:
    """`size` is in bytes; the text is twice as long."""
    return blake2b(canonical_json(value), digest_size=size).hexdigest()
