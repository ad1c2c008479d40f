"""Tests that every schedule store must pass. Subclass `StoreContract` under pytest, with a `store` fixture."""

import asyncio
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, TypeVar

import pytest
from msgspec.structs import replace

from onbeat.core.clock import SystemClock
from onbeat.schedules.model import Schedule
from onbeat.schedules.store import Filter, ScheduleStore, StaleSchedule
from onbeat.storage.database import Database
from onbeat.storage.tables import ticks
from onbeat.storage.transaction import Tx

T = TypeVar("T")

PAST, FUTURE = 1_700_000_000_000, 4_100_000_000_000


def sample(number: int, **fields: Any) -> Schedule:
    """A store does not look into `settings_json`, so any text will do."""
    plain = Schedule(
        id=f"sch-{number:016d}", serial=number, name=None, kind="node", target="shell", tags="\n", search="",
        settings_json="{}", source=None, source_key=None, created_at=PAST, created_by="contract", updated_at=PAST,
        revision=0, enabled=True, paused_reason=None, deadline=PAST, due_at=PAST, decided_through=0, planned_at=PAST,
    )  # fmt: skip
    return replace(plain, **fields)


class Crash(Exception):
    pass


class Bench:
    """A store, and the database whose transactions it is used in."""

    def __init__(self, store: ScheduleStore, database: Database, runner: asyncio.Runner) -> None:
        self.store = store
        self.database = database
        self._runner = runner

    def write(self, call: Callable[..., T], *arguments: Any) -> T:
        return self.database.transact(lambda tx: call(tx, *arguments))

    def read(self, call: Callable[..., T], *arguments: Any) -> T:
        return self._runner.run(self.database.read(lambda tx: call(tx, *arguments)))

    def crash_before_commit(self, call: Callable[..., Any], *arguments: Any) -> None:
        def work(tx: Tx) -> None:
            call(tx, *arguments)
            raise Crash

        with pytest.raises(Crash):
            self.write(work)

    def crash_after_commit(self, call: Callable[..., Any], *arguments: Any) -> None:
        def work(tx: Tx) -> None:
            call(tx, *arguments)
            tx.after_commit.clear()

        self.write(work)

    def decide(self, tx: Tx, schedule: Schedule) -> Schedule:
        """Record the due tick and advance, as the ticker does. Returns what is stored then."""
        tick = {"scheduled_at": schedule.deadline, "decided_at": tx.now, "outcome": "triggered", "count": 1}
        tx.put(ticks, schedule_id=schedule.id, **tick)
        advanced = replace(schedule, deadline=FUTURE, due_at=FUTURE, decided_through=PAST, planned_at=PAST + 1)
        self.store.claim_due(tx, [advanced])
        return replace(advanced, revision=schedule.revision + 1)

    def decide_and_pause(self, tx: Tx, schedule: Schedule) -> Schedule:
        paused = replace(self.decide(tx, schedule), enabled=False, due_at=None, paused_reason="it has ended")
        self.store.update(tx, [paused])
        return replace(paused, revision=paused.revision + 1)


def same(found: object, expected: object) -> None:
    # pytest explains a failed assert only in the files that it collects.
    assert found == expected, f"the store gave {found!r}, not {expected!r}"


class StoreContract:
    @pytest.fixture
    def database_address(self) -> str:
        return "memory://"

    @pytest.fixture
    def bench(self, store: ScheduleStore, database_address: str) -> Iterator[Bench]:
        database = Database(database_address, SystemClock())
        with asyncio.Runner() as runner:
            yield Bench(store, database, runner)
            runner.run(database.close())
        store.close()

    def test_an_empty_store_answers(self, store: ScheduleStore, bench: Bench) -> None:
        bench.read(store.ping)
        for change in (store.add, store.update, store.claim_due, store.delete):
            bench.write(change, [])
        for call in (bench.read, bench.write):
            same(call(store.get, []) + call(store.get, ["sch-none"]) + call(store.due, 5), [])
            same(call(store.ids_by_name, []) | call(store.ids_by_name, ["none"]), {})
            same(call(store.select, Filter(), None, 5), [])
            same(call(store.next_due_at), None)

    def test_every_field_comes_back_as_it_was(self, store: ScheduleStore, bench: Bench) -> None:
        text = 'Zoë 🕰 "quoted" \\ %s \'\t'
        odd = sample(2**52 + 1, name=text, target=text, source="/" + text, source_key=text, settings_json=text * 20_000)
        bare = sample(1, target=None, enabled=False, deadline=None, due_at=None, paused_reason=text, narrow_key="shop")
        bench.write(store.add, [odd, bare])
        same(bench.read(store.get, [odd.id, "sch-none"]), [odd])
        same(bench.write(store.select, Filter(), None, 5), [odd, bare])
        same(bench.read(store.select, Filter(target=text, source="/Zoë 🕰"), odd.serial + 1, 5), [odd])

    def test_names_are_exact_and_follow_renames(self, store: ScheduleStore, bench: Bench) -> None:
        lower, upper = sample(1, name="nightly"), sample(2, name="Nightly")
        bench.write(store.add, [lower, upper])
        same(bench.read(store.ids_by_name, ["nightly", "night"]), {"nightly": lower.id})
        bench.write(store.update, [replace(lower, name="daily"), replace(upper, name=None)])
        same(bench.read(store.ids_by_name, ["nightly", "Nightly", "daily"]), {"daily": lower.id})

    def test_a_prefix_is_plain_text(self, store: ScheduleStore, bench: Bench) -> None:
        bench.write(store.add, [sample(n, id=f"sch-{text}") for n, text in enumerate(["abc", "abd", "abe", "b"])])
        same(sorted(bench.read(store.ids_by_prefix, "sch-ab", 9)), ["sch-abc", "sch-abd", "sch-abe"])
        same(len(bench.read(store.ids_by_prefix, "sch-ab", 2)), 2)
        same(bench.read(store.ids_by_prefix, "sch-abd", 2), ["sch-abd"])
        for pattern in ("sch-%", "sch-*", "sch-a_", "sch-AB"):
            same(bench.read(store.ids_by_prefix, pattern, 2), [])

    def test_lists_agree_with_the_filter_page_by_page(self, store: ScheduleStore, bench: Bench) -> None:
        shapes = product(
            ["node", "graph"], ["etl", "etl2", "ETL"], [None, "/a/x", "/b", "crontab:"], [PAST, FUTURE, None]
        )
        stored = [
            sample(
                number, kind=kind, target=target, source=source, due_at=due_at, enabled=due_at is not None,
                tags=f"\n{target}\nall\n", search=f"job_{number}%", planned_at=PAST + number % 3,
                name=f"job-{number}" if number % 5 else None, narrow_key=None if number % 7 else "shop",
            )
            for number, (kind, target, source, due_at) in enumerate(list(shapes) * 4, 1)
        ]  # fmt: skip
        bench.write(store.add, stored)
        for wanted in (
            Filter(), Filter(kind="graph"), Filter(enabled=False), Filter(due=True), Filter(due=False),
            Filter(tag="etl"), Filter(target="etl"), Filter(text="JOB_1%"), Filter(source="/"), Filter(source="/a"),
            Filter(planned_after=PAST + 1), Filter(target="ETL", source="crontab:", kind="node", due=True),
            Filter(named=True), Filter(named=False), Filter(text="SCH-000000000000001"),
            Filter(narrow_key="shop"), Filter(kinds=("graph", "signal")),
        ):  # fmt: skip
            found: list[Schedule] = []
            while page := bench.read(store.select, wanted, found[-1].serial if found else None, 50):
                assert len(page) <= 50
                found += page
            same(found, [schedule for schedule in reversed(stored) if wanted.matches(schedule, PAST)])

    def test_due_gives_the_earliest_first(self, store: ScheduleStore, bench: Bench) -> None:
        stored = [sample(n, due_at=at) for n, at in enumerate([PAST + 2, FUTURE, PAST, None, PAST + 1])]
        bench.write(store.add, stored)
        same(bench.write(store.due, 9), [stored[2], stored[4], stored[0]])
        same(bench.write(store.due, 1), [stored[2]])
        same(bench.write(store.next_due_at), PAST)

    def test_an_update_moves_a_schedule_in_every_list(self, store: ScheduleStore, bench: Bench) -> None:
        bench.write(store.add, [sample(1, source="/old")])
        bench.write(store.update, [changed := sample(1, target="http", source="/new", due_at=None)])
        same(bench.read(store.select, Filter(target="http"), None, 5), [replace(changed, revision=1)])
        same(bench.read(store.select, Filter(source="/"), None, 5), [replace(changed, revision=1)])
        same(bench.read(store.select, Filter(target="shell"), None, 5), [])
        same(bench.write(store.next_due_at), None)

    def test_a_stale_revision_changes_nothing(self, store: ScheduleStore, bench: Bench) -> None:
        bench.write(store.add, stored := [sample(2), sample(1, revision=3)])
        for change, stale in product((store.update, store.claim_due), (sample(1, revision=2), sample(9))):
            with pytest.raises(StaleSchedule):
                bench.write(change, [sample(2, due_at=FUTURE), stale])
        same(bench.write(store.select, Filter(), None, 5), stored)

    def test_a_deleted_schedule_leaves_no_trace(self, store: ScheduleStore, bench: Bench) -> None:
        bench.write(store.add, [gone := sample(1, name="gone", source="/file")])
        bench.write(store.delete, [gone.id, "sch-none"])
        same(bench.read(store.get, [gone.id]) + bench.read(store.select, Filter(), None, 5), [])
        same(bench.read(store.ids_by_prefix, "sch-", 5), [])
        same(bench.read(store.ids_by_name, ["gone"]), {})
        same(bench.write(store.next_due_at), None)

    @pytest.mark.parametrize("change", [Bench.decide, Bench.decide_and_pause])
    def test_a_tick_that_did_not_commit_is_due_again(self, store: ScheduleStore, bench: Bench, change: Any) -> None:
        bench.write(store.add, [schedule := sample(1)])
        bench.crash_before_commit(lambda tx: change(bench, tx, schedule))
        same(bench.read(store.next_due_at), PAST)
        same(bench.write(store.due, 5), [schedule])
        decided = bench.write(bench.decide, schedule)
        same(bench.read(store.get, [schedule.id]), [decided])

    @pytest.mark.parametrize("change", [Bench.decide, Bench.decide_and_pause])
    def test_a_tick_that_committed_stays_decided(self, store: ScheduleStore, bench: Bench, change: Any) -> None:
        bench.write(store.add, [schedule := sample(1)])
        decided: list[Schedule] = []
        bench.crash_after_commit(lambda tx: decided.append(change(bench, tx, schedule)))
        same(bench.read(store.get, [schedule.id]), decided)
        same(bench.write(store.due, 5), [])
        same(bench.write(store.get, [schedule.id]), decided)
        same(bench.write(store.next_due_at), decided[0].due_at)
