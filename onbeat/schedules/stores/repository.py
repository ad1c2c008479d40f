"""The schedules that one transaction reads and changes, whichever store keeps them."""

import weakref
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain

from msgspec.structs import force_setattr, replace

from onbeat.core.batches import batches
from onbeat.core.errors import Conflict, Invalid, NotFound
from onbeat.core.names import did_you_mean
from onbeat.schedules.model import Schedule
from onbeat.schedules.state import NextDue, earlier
from onbeat.schedules.store import Filter, ScheduleStore
from onbeat.schedules.stores.auditing import ScheduleAudit
from onbeat.secrets.vault import vault_of
from onbeat.storage.changes import Changes
from onbeat.storage.tables import schedules
from onbeat.storage.transaction import Part, Tx

_PAGE = 2_000  # readers run on the event loop, which turns to other work between pages
_SHORTEST_BARE_PREFIX = 4


_MOVED_BY_TICKS = frozenset({"deadline", "due_at", "decided_through", "planned_at"})


def _recalled(_tx: Tx) -> dict[str, Schedule]:
    return {}


def named_by_narrow_key(name: str) -> Conflict:
    return Conflict(f"a narrow key made the schedule {name!r} and chose its name; if you mean that one, give its id")


class Schedules(Part):
    def __init__(self, tx: Tx) -> None:
        super().__init__(tx)
        self._store = tx.service(ScheduleStore)  # type: ignore[type-abstract]
        self._known: dict[str, Schedule] = {}
        self._names: dict[str, str | None] = {}
        self._deleted: set[str] = set()
        self._adding, self._editing, self._advancing, self._deleting = changes = [Changes[str]() for _ in range(4)]
        # Weak, because the collector does not look inside a `Schedule`, and would never free a cycle through one.
        self._note = partial(Schedules._note_change, weakref.proxy(self))
        tx.track([schedules], changes, self._flush)

    def get(self, ids: Iterable[str]) -> dict[str, Schedule]:
        """Those that exist, in the order of `ids`."""
        wanted = dict.fromkeys(schedule_id for schedule_id in ids if schedule_id not in self._deleted)
        if missing := [schedule_id for schedule_id in wanted if schedule_id not in self._known]:
            self._adopt(self._store.get(self.tx, missing))
        return {schedule_id: self._known[schedule_id] for schedule_id in wanted if schedule_id in self._known}

    def by_id(self, schedule_id: str) -> Schedule | None:
        return self.get([schedule_id]).get(schedule_id)

    def recall(self, schedule_id: str) -> Schedule | None:
        """`by_id`, for one that many turns in a row read and do not change."""
        if schedule_id not in self._known and schedule_id not in self._deleted:
            recalled = self.tx.kept(_recalled)
            if schedule_id not in recalled:
                recalled.update((found.id, found) for found in self._store.get(self.tx, [schedule_id]))
            self._adopt([replace(recalled[schedule_id])] if schedule_id in recalled else [])
        return self.by_id(schedule_id)

    def find(self, reference: str) -> Schedule:
        """By id, by name, or by a unique prefix of the id. A narrow key must give the whole id."""
        ids: list[str] = []
        key = self.tx.narrow_key
        if reference.isprintable() and len(reference) < 300:
            if named := self.named(reference):
                ids = [named]
            elif key:
                ids = [reference]
            elif reference.startswith("sch-") or len(reference) >= _SHORTEST_BARE_PREFIX:
                ids = self._current().ids_by_prefix(self.tx, "sch-" + reference.removeprefix("sch-"), 2)
        found = [schedule for schedule in self.get(ids).values() if key in (None, schedule.narrow_key)]
        if len(found) > 1:
            raise Invalid(f"{reference!r} matches several schedules ({ids[0]}, {ids[1]}, …); type more of the id")
        if not found:
            names = (schedule.name for schedule in self.page(Filter(), None, 1000) if schedule.name)
            hint = did_you_mean(reference, names) or " See `onbeat schedule list`."
            raise NotFound(f"there is no schedule {reference[:200]!r}.{hint}")
        return found[0]

    def find_for_handler(self, reference: str) -> Schedule:
        found = self.find(reference)
        if reference == found.name != found.followed_name:
            raise named_by_narrow_key(reference)
        return found

    def look_up_names(self, names: Collection[str]) -> None:
        if missing := [name for name in names if name not in self._names and name.isprintable()]:
            self._names |= dict.fromkeys(missing) | self._store.ids_by_name(self.tx, missing)

    def taken(self, names: Collection[str]) -> set[str]:
        return {name for page in batches(list(names), _PAGE) for name in self._current().ids_by_name(self.tx, page)}

    def named(self, name: str) -> str | None:
        self.look_up_names([name])
        return self._names.get(name)

    def take_name(self, schedule: Schedule, name: str | None) -> None:
        if name is not None and (owner := self.named(name)) not in (None, schedule.id):
            by = "" if self.tx.narrow_key else f" by {owner}"
            raise Conflict(f"the name {name!r} is taken{by}; choose another, or update that schedule", field="name")
        if schedule.name is not None:
            self._names[schedule.name] = None
        if name is not None:
            self._names[name] = schedule.id

    def page(self, wanted: Filter, before: int | None, limit: int) -> list[Schedule]:
        if self.tx.narrow_key:
            wanted = replace(wanted, narrow_key=self.tx.narrow_key)
        return self._current().select(self.tx, wanted, before, limit)

    def scan(self, wanted: Filter) -> Iterator[Schedule]:
        before = None
        while page := self.page(wanted, before, _PAGE):
            yield from self._adopt(page)
            if len(page) < _PAGE:
                return
            before = page[-1].serial

    def due(self, limit: int) -> list[Schedule]:
        return self._adopt(self._current().due(self.tx, limit))

    def next_due_at(self) -> int | None:
        return self._current().next_due_at(self.tx)

    def add(self, schedule: Schedule) -> None:
        schedule.narrow_key = schedule.narrow_key or self.tx.narrow_key
        ScheduleAudit.of(self.tx).note(schedule, is_new=True)
        self._adopt([schedule])
        self._adding.add(schedule.id)

    def delete(self, schedule: Schedule) -> None:
        ScheduleAudit.of(self.tx).note(schedule, is_deleted=True)
        self.take_name(schedule, None)
        self._deleted.add(schedule.id)
        self._deleting.add(schedule.id)

    def _current(self) -> ScheduleStore:
        """The store, with this transaction's changes in it."""
        self.tx.flush([schedules])
        return self._store

    def _adopt(self, found: list[Schedule]) -> list[Schedule]:
        known, deleted, note = self._known, self._deleted, self._note
        for schedule in found if self.tx.writable else ():
            schedule.watch(note)
        return [known.setdefault(schedule.id, schedule) for schedule in found if schedule.id not in deleted]

    def _note_change(self, schedule: Schedule, field: str) -> None:
        if field in _MOVED_BY_TICKS:
            self._advancing.add(schedule.id)
            if not schedule.enabled:  # the end of its pause may move
                ScheduleAudit.of(self.tx).note(schedule)
        else:
            ScheduleAudit.of(self.tx).note(schedule)
            self._editing.add(schedule.id)
            force_setattr(schedule, "updated_at", self.tx.now)

    def _flush(self) -> None:
        tx, store = self.tx, self._store
        store.delete(tx, self._deleting.take())
        due, settled = tx.kept(NextDue), set(self._deleted)
        writes = []
        for changes in (self._adding, self._editing, self._advancing):
            ids = changes.take()
            writes.append([self._known[schedule_id] for schedule_id in ids if schedule_id not in settled])
            settled.update(ids)
        for schedule_id in settled if (recalled := tx.kept(_recalled)) else ():
            recalled.pop(schedule_id, None)
        added, edited, advanced = writes
        if (added or edited) and vault_of(tx).masks_anything:  # or else a search would spell a secret out
            for schedule in chain(added, edited):
                force_setattr(schedule, "search", schedule.words_shown(schedule.settings.masked(tx)))
        # Deletes and edits come first, because they free names.
        for write, changed in ((store.claim_due, advanced), (store.update, edited)):
            if changed:
                write(tx, changed)
            for schedule in changed:
                force_setattr(schedule, "revision", schedule.next_revision)
        store.add(tx, added)
        due.deadline = earlier(due.deadline, (schedule.due_at for schedule in chain(*writes)))
