"""Receives deliveries. A signature is checked before any turn is asked for, so a bad one never takes the lock."""

import re
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import parse_qs, quote

import msgspec
from sqlalchemy import select

from onbeat.api.records import RunStatus
from onbeat.api.settings import WebhookSender
from onbeat.core.allowance import check_allowance
from onbeat.core.clock import DAY
from onbeat.core.digests import digest
from onbeat.core.errors import Invalid, NotFound, OnbeatError, about
from onbeat.core.limits import MAX_NESTING
from onbeat.core.values import checked_json, from_json, to_json
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.events.payloads import CONSOLE_URL
from onbeat.engine.history.retention import BATCH
from onbeat.engine.runs.slow_work import SlowWork
from onbeat.engine.runs.state import shown_status
from onbeat.schedules.events.accepting import accept, room_for_events
from onbeat.schedules.events.signatures import BadSignature, Delivery, signing_key, verify
from onbeat.schedules.model import Schedule
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.tick_log import Tick, TickLog
from onbeat.schedules.ticking.decide import MOST_EVENTS
from onbeat.schedules.ticking.stored_events import Event
from onbeat.schedules.triggers import Triggers
from onbeat.secrets.vault import vault_of
from onbeat.storage.changes import Changes
from onbeat.storage.database import Database, Storage
from onbeat.storage.memory import cached
from onbeat.storage.settings import get_setting
from onbeat.storage.sql import among
from onbeat.storage.statements import Delete, Insert, Prepared
from onbeat.storage.tables import deliveries
from onbeat.storage.transaction import ONBEAT, Tx

PATH = "/hooks/"
_REPEATS_KNOWN_MS = 7 * DAY
_MOST_REMEMBERED = 10_000
_QUICK_TO_PARSE = 16_384  # bytes
_MOST_FORM_FIELDS = 10_000
# By how a name ends, because gateways add their own, such as `cf-access-client-secret`.
_CREDENTIAL_HEADER = re.compile(
    r"(authorization|cookie|token|secret|password|api-?key|jwt(-assertion)?|signature(-256)?)$"
)
_CREDENTIAL_PARAMETER = re.compile(r"(access[-_]?)?token|api[-_]?key|(client[-_]?)?secret|password", re.IGNORECASE)
_EARLIER = Prepared(select(deliveries.c.id, deliveries.c.tick_at).where(among(deliveries.c.id, "ids")))
_INSERT, _DELETE = Insert(deliveries), Delete(deliveries)


class TooManyHeld(OnbeatError):
    code = "too_many_held"
    status = 429


class BadSignatures(Counter[str]):
    """By schedule, since this process started."""


class _Hook(NamedTuple):
    schedule_id: str
    sender: WebhookSender
    key: bytes


class Received(NamedTuple):
    schedule_id: str
    tick_at: int
    tick: Tick | None = None  # None for a repeat
    run_status: RunStatus | None = None


class Webhooks:
    def __init__(self, storage: Storage, database: Database) -> None:
        self._storage = storage
        self._clock = database.clock
        self._slow_work: SlowWork = database.services[SlowWork]
        self._bad_signatures: BadSignatures = database.services[BadSignatures]
        self._hooks: dict[str, _Hook] = {}  # as last read; the turn checks that one still holds
        # The ids of the deliveries that wait for a turn, so that it looks for all their repeats at once.
        self._under_way: dict[int, str] = {}

    async def receive(self, reference: str, delivery: Delivery) -> Received:
        while True:
            hook, repeat_key = await self._verified(reference, delivery)
            if len(delivery.body) <= _QUICK_TO_PARSE:
                document = _event_document(delivery)
            else:
                document = await self._slow_work.call(hook.schedule_id, _event_document, delivery)
            delivery_id = None if repeat_key is None else digest([hook.schedule_id, repeat_key], size=16)
            self._under_way[id(delivery)] = delivery_id or ""
            try:
                work = partial(self._accept, reference, hook, delivery_id, document)
                if received := await self._storage.write(work, ONBEAT):
                    return received
            finally:
                del self._under_way[id(delivery)]
            self._hooks.pop(reference, None)

    async def _verified(self, reference: str, delivery: Delivery) -> tuple[_Hook, str | None]:
        if hook := self._hooks.get(reference):
            with suppress(BadSignature):  # its secret may have changed
                return hook, verify(hook.sender, hook.key, delivery, self._clock.now())
        schedule, hook = await self._storage.read(partial(_look_up, reference))
        try:
            if hook is None:
                raise BadSignature
            repeat_key = verify(hook.sender, hook.key, delivery, self._clock.now())
        except BadSignature:
            if schedule:
                self._bad_signatures[schedule.id] += 1
            raise
        if len(self._hooks) >= _MOST_REMEMBERED:
            self._hooks.clear()
        self._hooks[reference] = hook
        return hook, repeat_key

    def _accept(self, reference: str, hook: _Hook, delivery_id: str | None, document: str, tx: Tx) -> Received | None:
        """None if the schedule or its secret is no longer what the signature was checked against."""
        schedule = Schedules.of(tx).recall(hook.schedule_id)
        if schedule is None or reference not in (schedule.id, schedule.name) or _hook_of(tx, schedule) != hook:
            return None
        if delivery_id and (tick_at := self._earlier_tick(tx, delivery_id)):
            return Received(schedule.id, tick_at)
        if room_for_events(tx, schedule) <= 0:
            raise TooManyHeld(f"{MOST_EVENTS:,} ticks of this schedule are held; send it again later")
        accept(tx, [(schedule, Event(schedule.id, "webhook", tx.now, document))])
        tick = TickLog.of(tx).latest
        if delivery_id:
            tx.local(_Deliveries).add(delivery_id, tick)
        Runs.of(tx).settle()
        run = Runs.of(tx).store.get(tick.run_id) if tick.run_id else None
        return Received(schedule.id, tick.scheduled_at, tick, shown_status(run.status) if run else None)

    def _earlier_tick(self, tx: Tx, delivery_id: str) -> int | None:
        known = tx.local(_Deliveries).ticks
        if delivery_id not in known:
            ids = [each for each in list(self._under_way.values()) if each not in known]
            known |= dict.fromkeys([delivery_id, *ids]) | dict(tx.rows(_EARLIER, ids=[delivery_id, *ids]))
        return known[delivery_id]


class _Deliveries:
    def __init__(self, tx: Tx) -> None:
        self.ticks: dict[str, int | None] = {}  # of those that this transaction has looked for
        self._added = Changes[tuple[str, str, int]]()
        tx.track([deliveries], [self._added], lambda: tx.write_many(_INSERT, list(self._added.take())))

    def add(self, delivery_id: str, tick: Tick) -> None:
        self.ticks[delivery_id] = tick.scheduled_at
        self._added.add((delivery_id, tick.schedule_id, tick.scheduled_at))


def key_of(tx: Tx, triggers: Triggers) -> bytes:
    """Raises an error that says why no delivery could be accepted."""
    assert triggers.webhook
    if (secret := vault_of(tx).values.get(name := triggers.secret or "")) is None:
        cause = vault_of(tx).problem or f"there is no secret {name!r}; store it with `onbeat secret set {name}`"
        raise NotFound(cause, field="webhookSecret")
    with about("webhookSecret"):
        return signing_key(triggers.webhook, secret)


def webhook_fields(tx: Tx, schedule: Schedule, triggers: Triggers) -> dict[str, Any]:
    """For its record."""
    fields = {
        "webhookUrl": (get_setting(tx, CONSOLE_URL) or "") + PATH + quote(schedule.label, safe=""),
        "badSignatures": tx.service(BadSignatures)[schedule.id],
    }
    try:
        key_of(tx, triggers)
    except OnbeatError as error:
        fields["failing"] = f"every delivery is refused: {error.message}"
    return fields


async def prune_deliveries(database: Database, cutoff: int) -> None:
    def prune(tx: Tx) -> int:
        is_old = deliveries.c.tick_at < min(cutoff, tx.now - _REPEATS_KNOWN_MS)
        old = [tuple(row) for row in tx.rows(select(deliveries.c.id).where(is_old).limit(BATCH))]
        tx.write_many(_DELETE, old)
        return len(old)

    while await database.write(prune) == BATCH:
        pass


def _look_up(reference: str, tx: Tx) -> tuple[Schedule | None, _Hook | None]:
    """By its whole id or name only: a prefix could come to mean another schedule."""
    schedules = Schedules.of(tx)
    schedule = schedules.by_id(schedules.named(reference) or reference) if reference.isprintable() else None
    if schedule and (triggers := schedule.settings.triggers) and triggers.webhook:
        return schedule, _hook_of(tx, schedule)
    return None, None


def _hook_of(tx: Tx, schedule: Schedule) -> _Hook | None:
    if (triggers := schedule.settings.triggers) and triggers.webhook:
        return _usable_hook(tx, schedule.id, triggers)
    return None


@cached
def _usable_hook(tx: Tx, schedule_id: str, triggers: Triggers) -> _Hook | None:
    assert triggers.webhook
    with suppress(NotFound, Invalid):
        return _Hook(schedule_id, triggers.webhook, key_of(tx, triggers))
    return None


def _event_document(delivery: Delivery) -> str:
    check_allowance(8 * len(delivery.body))
    token = delivery.query.get("token")
    # A proxy may repeat the URL, and so its token, in a header of its own.
    headers = {
        name: value
        for name, value in delivery.headers.items()
        if not _CREDENTIAL_HEADER.search(name) and not (token and "token=" in value)
    }
    query = {name: value for name, value in delivery.query.items() if not _CREDENTIAL_PARAMETER.fullmatch(name)}
    return to_json({"body": _parsed_body(delivery), "headers": headers, "query": query})


def _parsed_body(delivery: Delivery) -> Any:
    media_type, *parameters = (part.strip() for part in delivery.headers.get("content-type", "").lower().split(";"))
    charset = next((each.partition("=")[2].strip('"') for each in parameters if each.startswith("charset=")), "utf-8")
    try:
        text = delivery.body.decode(charset, "replace").removeprefix("\ufeff")
        text.encode()
    except (LookupError, ValueError):
        text = delivery.body.decode(errors="replace")
    is_form = media_type == "application/x-www-form-urlencoded"
    # `curl -d` calls whatever it sends a form.
    if media_type.endswith(("/json", "+json")) or ((is_form or not media_type) and text.lstrip()[:1] in ("{", "[")):
        with suppress(msgspec.DecodeError, ValueError, RecursionError, Invalid):
            value = from_json(text)
            if text.count("{") + text.count("[") >= MAX_NESTING:
                checked_json(value, "the body")
            return value
    elif is_form:
        with suppress(ValueError):
            fields = parse_qs(text, keep_blank_values=True, max_num_fields=_MOST_FORM_FIELDS)
            return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}
    return text
