"""Ready steps wait in queues: one for each job and rank, oldest run first. A queue's name sorts by its rank."""

from functools import lru_cache

from onbeat.core.digests import digest
from onbeat.engine.runs.signals import known_signals
from onbeat.engine.runs.state import Run
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Step
from onbeat.workflows.kinds.registry import kind_of

NEEDS_NO_SLOT, HANDLER = "0", "1"
_RANKS = {"high": "2", "normal": "3", "low": "4"}
_CLEAN_UP, _OTHER, _NO_PROCESS = "+", "-", "."


def queue_of(tx: Tx, run: Run, step: Step) -> str:
    """A job is a workflow, an inline body, or the file of a signal."""
    signal = known_signals(tx).get(step.kind) if step.requires else None
    context, job = run.context, signal.source if signal else run.workflow or run.graph_id
    rank = HANDLER if context.quiet else _RANKS[run.priority or "normal"]
    return _queue(job, rank, step.kind, step.cleanup, signal is not None)


@lru_cache(maxsize=4096)
def _queue(job: str, rank: str, kind: str, is_clean_up: bool, is_signal: bool) -> str:
    rank = NEEDS_NO_SLOT if kind_of(kind).only_asks_engine else rank
    mark = _CLEAN_UP if is_clean_up else _OTHER
    return f"{rank}{mark if is_signal or kind_of(kind).starts_process else _NO_PROCESS}{digest(job, size=8)}"


def rank_of(queue: str) -> str:
    return queue[0]


def is_clean_up(queue: str) -> bool:
    return queue[1] == _CLEAN_UP


def starts_process(queue: str) -> bool:
    return queue[1] != _NO_PROCESS


def job_of(queue: str) -> str:
    return queue[2:]
