"""How each kind of sender signs a delivery, and how its repeats are known. Pure functions."""

import binascii
import hashlib
import hmac
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable

import msgspec
from msgspec import Struct

from onbeat.api.settings import WebhookSender
from onbeat.core.clock import MINUTE, SECOND
from onbeat.core.errors import Invalid, Unauthorized

_TOLERANCE_MS = 5 * MINUTE  # that of Stripe's and the Standard Webhooks' own libraries


class Delivery(Struct):
    body: bytes
    headers: dict[str, str]  # by lower-case name
    query: dict[str, str]


class BadSignature(Unauthorized):
    """It says no more to an unknown schedule than to a known one."""

    def __init__(self) -> None:
        super().__init__(
            "the signature is missing, wrong or more than five minutes old, or no schedule has a webhook at this URL"
        )


def signing_key(sender: WebhookSender, secret: str) -> bytes:
    if sender != "standard":
        return secret.encode()
    try:
        encoded = secret.strip().removeprefix("whsec_").rstrip("=")
        if key := b64decode(encoded + "=" * (-len(encoded) % 4), validate=True):
            return key
    except (binascii.Error, ValueError):
        pass
    raise Invalid("a Standard Webhooks secret is base64, usually after whsec_")


def verify(sender: WebhookSender, key: bytes, delivery: Delivery, now: int) -> str | None:
    """What its repeats have in common, if they can be known. Raises `BadSignature`."""
    return _VERIFIERS[sender](key, delivery, now)


def _github(key: bytes, delivery: Delivery, _now: int) -> str:
    expected = "sha256=" + _signature(key, delivery.body).hex()
    _require_among(expected.encode(), [delivery.headers.get("x-hub-signature-256", "")])
    return hashlib.sha256(delivery.body).hexdigest()


class _StripeEvent(Struct):
    id: str


def _stripe(key: bytes, delivery: Delivery, now: int) -> str:
    parts = [part.strip().partition("=") for part in delivery.headers.get("stripe-signature", "").split(",")]
    sent_at = _recent(next((value for name, _, value in parts if name == "t"), ""), now)
    expected = _signature(key, f"{sent_at}.".encode() + delivery.body).hex()
    _require_among(expected.encode(), (value for name, _, value in parts if name == "v1"))
    try:
        return msgspec.json.decode(delivery.body, type=_StripeEvent).id
    except (msgspec.DecodeError, ValueError, RecursionError):
        return hashlib.sha256(delivery.body).hexdigest()  # or else it could be replayed for five minutes


def _standard(key: bytes, delivery: Delivery, now: int) -> str:
    headers = delivery.headers
    if not (message_id := headers.get("webhook-id")):
        raise BadSignature
    signed = f"{message_id}.{_recent(headers.get('webhook-timestamp', ''), now)}.".encode() + delivery.body
    _require_among(b"v1," + b64encode(_signature(key, signed)), headers.get("webhook-signature", "").split())
    return message_id


def _token(key: bytes, delivery: Delivery, _now: int) -> str | None:
    scheme, _, bearer = delivery.headers.get("authorization", "").partition(" ")
    _require_among(key, [bearer.strip() if scheme.lower() == "bearer" else "", delivery.query.get("token", "")])
    return delivery.headers.get("idempotency-key") or None


def _signature(key: bytes, signed: bytes) -> bytes:
    """`hmac.digest` lets go of the interpreter for the shortest text, and must then wait for the writer."""
    return hmac.new(key, signed, "sha256").digest()


def _recent(seconds: str, now: int) -> str:
    is_number = seconds.isascii() and seconds.isdigit() and len(seconds) < 16
    if not (is_number and abs(int(seconds) * SECOND - now) <= _TOLERANCE_MS):
        raise BadSignature
    return seconds


def _require_among(expected: bytes, given: Iterable[str]) -> None:
    """A sender that is changing its secret signs with both."""
    if not any(hmac.compare_digest(expected, each.encode()) for each in given):
        raise BadSignature


_VERIFIERS: dict[WebhookSender, Callable[[bytes, Delivery, int], str | None]] = {
    "github": _github,
    "stripe": _stripe,
    "standard": _standard,
    "token": _token,
}
