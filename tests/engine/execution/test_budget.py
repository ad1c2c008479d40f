"""How many processes a worker may start, as a function of what was measured."""

import pytest

from onbeat.engine.execution.budget import Budget, Load
from onbeat.nodes.resources import Spare

MB = 1 << 20
ROOMY = Spare(cores=4, total_memory=64_000 * MB, memory=60_000 * MB, descriptors=8_000)
A, B, HANDLER_OF_A, CLEAN_UP_OF_A, HTTP_OF_A = "3-a", "3-b", "1-a", "3+a", "3.a"
FULL = {"a": Load(executing=8, busy=8)}


@pytest.mark.parametrize(
    ("loads", "queue", "granted"),
    [
        ({}, A, 8),
        ({"a": Load(executing=5, busy=5)}, A, 3),
        ({"a": Load(executing=150, busy=0)}, A, 8),
        ({"a": Load(executing=8, busy=8, allowance=40)}, A, 32),
        (FULL, A, 0),
        (FULL, B, 4),
        ({f"job{number}": Load(executing=1, busy=1) for number in range(50)}, B, 1),
        (FULL, HANDLER_OF_A, 100),
        (FULL, CLEAN_UP_OF_A, 100),
        (FULL, HTTP_OF_A, 100),
    ],
)
def test_cpu(loads, queue, granted):
    budget = Budget(ROOMY, loads)
    assert budget.grant(queue, 100) == granted
    assert budget.limited == ({queue: (granted, "cpu")} if granted < 100 else {})


def test_memory_is_counted_before_it_is_taken_and_some_is_left_for_a_handler():
    spare = ROOMY._replace(total_memory=1_600 * MB, memory=900 * MB)
    budget = Budget(spare, {"a": Load(executing=2, allowance=200, size=100 * MB, promised=150 * MB)})
    assert budget.grant(A, 200) == 5
    assert budget.grant(A, 200) == 0
    assert budget.grant("1-alert", 200) == 1
    assert budget.grant(B, 1) == 0
    assert {why for _, why in budget.limited.values()} == {"memory"}


def test_descriptors_are_counted_before_they_are_opened():
    budget = Budget(ROOMY._replace(descriptors=100), {"a": Load(executing=3, busy=3, unmeasured=3, allowance=99)})
    assert budget.grant(A, 50) == 8
    assert budget.limited == {A: (8, "descriptors")}


def test_an_idle_worker_starts_one_whatever_is_left():
    budget = Budget(Spare(cores=0.1, total_memory=100 * MB, memory=0, descriptors=0), {})
    assert [budget.grant(queue, 9) for queue in (A, B, A)] == [1, 0, 0]
