"""The types of what `settings` declares: in a request, in a record and as stored. Type checkers cannot infer them."""

from msgspec import Struct
from typing_extensions import TypedDict

from onbeat.api.settings import MisfirePolicy, OnClosed, OverlapPolicy, OverlapScope, WebhookSender

_WindowFields = TypedDict("_WindowFields", {"from": str | None, "until": str | None}, total=False)
_WindowRecord = TypedDict("_WindowRecord", {"from": str | None, "until": str | None})


class CadenceFields(_WindowFields, total=False):
    interval: str | None
    cron: str | list[str] | None
    rrule: str | None
    timezone: str | None
    jitter: str | None
    calendar: str | None
    onClosed: OnClosed | None


class CadenceRecord(_WindowRecord):
    interval: str | None
    cron: str | list[str] | None
    rrule: str | None
    timezone: str | None
    jitter: str | None
    calendar: str | None
    onClosed: OnClosed | None


class EventFields(TypedDict, total=False):
    afterRun: str | list[str] | None
    webhook: WebhookSender | None
    webhookSecret: str | None
    onFile: str | None
    settle: str | None
    condition: str | None
    lookBack: str | None
    giveUp: str | None


class EventRecord(TypedDict):
    afterRun: list[str] | None
    webhook: WebhookSender | None
    webhookSecret: str | None
    onFile: str | None
    settle: str | None
    condition: str | None
    lookBack: str | None
    giveUp: str | None


class PolicyFields(TypedDict, total=False):
    overlapPolicy: OverlapPolicy | None
    overlapScope: OverlapScope | None
    misfirePolicy: MisfirePolicy | None
    misfireGraceMs: int | None
    pauseAfterFailures: int | None
    expectBy: str | None
    expectEvery: str | None


class PolicyRecord(TypedDict):
    overlapPolicy: OverlapPolicy
    overlapScope: OverlapScope
    misfirePolicy: MisfirePolicy
    misfireGraceMs: int
    pauseAfterFailures: int | None
    expectBy: str | None
    expectEvery: str | None


class Policies(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A default here is what stored JSON means by leaving the key out, so it never changes."""

    misfire: MisfirePolicy
    overlap: OverlapPolicy = "skip"
    scope: OverlapScope | None = None  # None leaves it to the kind of target
    grace_ms: int = 60_000
    pause_after_failures: int | None = None
    expect_by: str | None = None
    expect_every: str | None = None
