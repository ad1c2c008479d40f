"""The schedules that one transaction reads and changes. The store is written once, before the commit."""

from collections.abc import Collection, Iterable, Iterator

from onbeat.core.errors import Conflict, Invalid, NotFound
from onbeat.core.names import did_you_mean
from onbeat.schedules.model import Schedule
from onbeat.schedules.state import next_due_at
from onbeat.schedules.store import Filter, ScheduleStore
from onbeat.storage.transaction import Tx

_PAGE = 5_000
_SHORTEST_BARE_PREFIX = 4


class Roster:
    def __init__(self, tx: Tx, store: ScheduleStore) -> None:
        self._tx = tx
        self._store = store
        self._known: dict[str, Schedule] = {}
        self._names: dict[str, str | None] = {}
        self._added: dict[str, Schedule] = {}
        self._changed: dict[str, Schedule] = {}
        self._advanced: dict[str, Schedule] = {}
        self._deleted: set[str] = set()
        self._will_flush = False

    def get(self, ids: Iterable[str]) -> dict[str, Schedule]:
        """Those that exist, in the order of `ids`."""
        wanted = dict.fromkeys(schedule_id for schedule_id in ids if schedule_id not in self._deleted)
        if missing := [schedule_id for schedule_id in wanted if schedule_id not in self._known]:
            self._adopt(self._store.get(self._tx, missing))
        return {schedule_id: self._known[schedule_id] for schedule_id in wanted if schedule_id in self._known}

    def by_id(self, schedule_id: str) -> Schedule | None:
        return self.get([schedule_id]).get(schedule_id)

    def find(self, reference: str) -> Schedule:
        """By id, by name, or by a unique prefix of the id."""
        ids: list[str] = []
        if reference.isprintable() and len(reference) < 300:
            if named := self.named(reference):
                ids = [named]
            elif reference.startswith("sch-") or len(reference) >= _SHORTEST_BARE_PREFIX:
                ids = self._store.ids_by_prefix(self._tx, "sch-" + reference.removeprefix("sch-"), 2)
        found = list(self.get(ids).values())
        if len(found) > 1:
            raise Invalid(f"{reference!r} matches several schedules ({ids[0]}, {ids[1]}, …); type more of the id")
        if not found:
            names = (schedule.name for schedule in self.page(Filter(), None, 1000) if schedule.name)
            hint = did_you_mean(reference[:200], names) or " See `onbeat schedule list`."
            raise NotFound(f"there is no schedule {reference[:200]!r}.{hint}")
        return found[0]

    def look_up_names(self, names: Collection[str]) -> None:
        if missing := [name for name in names if name not in self._names and name.isprintable()]:
            self._names |= dict.fromkeys(missing) | self._store.ids_by_name(self._tx, missing)

    def named(self, name: str) -> str | None:
        self.look_up_names([name])
        return self._names.get(name)

    def take_name(self, schedule: Schedule, name: str | None) -> None:
        if name is not None and (owner := self.named(name)) not in (None, schedule.id):
            raise Conflict(
                f"the name {name!r} is taken by {owner}; choose another, or update that schedule", field="name"
            )
        if schedule.name is not None:
            self._names[schedule.name] = None
        if name is not None:
            self._names[name] = schedule.id

    def page(self, wanted: Filter, before: int | None, limit: int) -> list[Schedule]:
        return self._store.select(self._tx, wanted, before, limit)

    def scan(self, wanted: Filter) -> Iterator[Schedule]:
        before = None
        while page := self.page(wanted, before, _PAGE):
            yield from self._adopt(page)
            if len(page) < _PAGE:
                return
            before = page[-1].serial

    def due(self, limit: int) -> list[Schedule]:
        return self._adopt(self._store.due(self._tx, limit))

    def add(self, schedule: Schedule) -> None:
        self._known[schedule.id] = self._added[schedule.id] = schedule
        self._flush_later()

    def change(self, schedule: Schedule) -> None:
        schedule.updated_at = self._tx.now
        self._changed[schedule.id] = schedule
        self._flush_later()

    def advance(self, schedule: Schedule) -> None:
        """Its due deadlines have been decided."""
        self._advanced[schedule.id] = schedule
        self._flush_later()

    def delete(self, schedule: Schedule) -> None:
        self.take_name(schedule, None)
        self._deleted.add(schedule.id)
        self._flush_later()

    def _adopt(self, schedules: list[Schedule]) -> list[Schedule]:
        known, deleted = self._known, self._deleted
        return [known.setdefault(schedule.id, schedule) for schedule in schedules if schedule.id not in deleted]

    def _flush_later(self) -> None:
        if not self._will_flush:
            self._will_flush = True
            self._tx.before_commit.append(self._flush)

    def _flush(self) -> None:
        tx, store = self._tx, self._store
        store.delete(tx, self._deleted)
        settled = self._deleted | self._added.keys()
        for write, pending in ((store.claim_due, self._advanced), (store.update, self._changed)):
            if schedules := [schedule for schedule in pending.values() if schedule.id not in settled]:
                write(tx, schedules)
                for schedule in schedules:
                    schedule.revision += 1
        store.add(tx, [schedule for schedule in self._added.values() if schedule.id not in self._deleted])
        self._added, self._changed, self._advanced, self._will_flush = {}, {}, {}, False
        tx.wrote = True  # wherever the store is, other processes must hear of it
        tx.forget(next_due_at)
