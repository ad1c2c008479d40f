"""A Celery worker, on threads of an onbeat worker's process."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec
from celery import bootsteps
from celery.worker import state as celery_state
from celery.worker.consumer import Consumer as CeleryConsumer

from onbeat.engine.execution.celery.broker import TASK, Broker
from onbeat.engine.execution.celery.offers import Offer, Offers
from onbeat.engine.execution.worker import Worker

log = logging.getLogger("onbeat")
state: Any = celery_state  # its type stubs allow only None for `should_stop`

_TASKS_STEP = "celery.worker.consumer.tasks:Tasks"
_NOT_IMPLEMENTED = 540  # AMQP's reply code
_NUDGE_SECONDS = 0.05
_GOODBYE_SECONDS = 5


class Consumer:
    def __init__(self, broker: Broker, lanes: Sequence[str], worker: Worker, offers: Offers) -> None:
        self._broker = broker
        self._queues = list(map(broker.queue, lanes))
        self._worker = worker
        self._offers = offers
        self._connected = self._is_consuming = False
        self._failure: str | None = None  # the one last logged, until consuming works again
        state.should_stop = None

        @broker.app.task(name=TASK, shared=False)
        def step(*named: Any) -> None:
            offer = msgspec.convert(named, Offer)
            if (offer.run_id + offer.step).isprintable():
                offers.see_through(offer)

        class Link(bootsteps.StartStopStep):
            requires = (_TASKS_STEP,)
            start = staticmethod(self._on_connect)
            stop = staticmethod(self._on_disconnect)

        on_error = self._on_error

        class Reconnecting(CeleryConsumer):
            def on_connection_error_before_connected(self, exc: Exception) -> None:
                on_error(self, exc)

            def on_connection_error_after_connected(self, exc: Exception) -> None:
                on_error(self, exc)
                super().on_connection_error_after_connected(exc)

        self._consumer_class = Reconnecting
        broker.app.steps["consumer"].add(Link)
        broker.app.set_default()  # where the threads of the pool look for the task
        self._thread = threading.Thread(target=self._run, name="onbeat-celery", daemon=True)
        self._thread.start()

    def add_lanes(self, lanes: Sequence[str]) -> None:
        self._queues = list(dict.fromkeys([*self._queues, *map(self._broker.queue, lanes)]))

    async def close(self) -> None:
        state.should_stop = True
        self._offers.close()
        await asyncio.to_thread(self._thread.join, _GOODBYE_SECONDS)

    def _run(self) -> None:
        # The controller alone, unlike `celery worker`, leaves signals and logging to onbeat.
        while self._worker.accepting and not state.should_stop:
            self._broker.app.WorkController(
                queues=self._queues,
                consumer_cls=self._consumer_class,
                pool_cls="threads",
                concurrency=self._worker.slots,
                without_mingle=True,
                without_gossip=True,
                without_heartbeat=True,
            ).start()
            if self._worker.accepting and not state.should_stop:
                time.sleep(1)

    def _on_connect(self, parent: Any) -> None:
        self._connected = True
        self._joined: list[str] = []
        self._ack_failed = False
        channel = parent.task_consumer.channel
        channel.basic_ack = partial(self._acknowledge, channel.basic_ack)
        # Celery's loop acknowledges what a thread has finished only when something else wakes it.
        self._nudges = parent.timer.call_repeatedly(_NUDGE_SECONDS, self._nudge, (parent,))

    def _on_disconnect(self, parent: Any) -> None:
        if self._connected:
            self._connected = self._is_consuming = False
            self._nudges.cancel()

    def _on_error(self, parent: Any, error: Exception) -> None:
        if getattr(error, "reply_code", None) == _NOT_IMPLEMENTED and parent.qos_global:
            # Quorum queues refuse a prefetch limit that queues share. Celery knows of them only if it asked for them,
            # and not if they are the vhost's default.
            parent.blueprint.steps[_TASKS_STEP.replace(":", ".")].qos_global = lambda _consumer: False
            return
        cause = self._broker.address.cause_of(error)
        if cause != self._failure and not state.should_stop:
            self._failure = cause
            what = "lost the broker" if self._is_consuming else "cannot take steps from the broker"
            log.error("%s %s: %s; waiting, and trying again", what, self._broker.address, cause)

    def _acknowledge(self, basic_ack: Callable[..., None], *arguments: Any, **options: Any) -> None:
        try:
            basic_ack(*arguments, **options)
        except Exception:
            self._ack_failed = True

    def _nudge(self, parent: Any) -> None:
        if not self._is_consuming:
            self._is_consuming, self._failure = True, None
            log.info("taking steps from %s, on %s", self._broker.address, ", ".join(self._queues))
        if self._joined is not (queues := self._queues):
            for queue in queues:
                parent.add_task_queue(queue)  # it passes over those that it has
            self._joined = queues
        if not self._worker.accepting:
            state.should_stop = True
        elif self._ack_failed:
            # On Redis, Celery would count that offer against the slots until it next reconnects.
            raise parent.connection_errors[0]("an acknowledgement failed")
