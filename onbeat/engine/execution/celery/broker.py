"""The Celery app, and its queues."""

import hashlib
import logging
import ssl
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from celery import Celery

from onbeat.core.errors import Invalid
from onbeat.engine.execution.celery.offers import Offer
from onbeat.storage.address import Address

TASK = "onbeat.step"
_TIMEOUT_SECONDS = 5
_LONGEST_QUEUE_NAME = 200  # AMQP allows 255 bytes
_REDIS = {"socket_timeout": _TIMEOUT_SECONDS, "socket_connect_timeout": _TIMEOUT_SECONDS, "socket_keepalive": True}
_AMQP = {"read_timeout": _TIMEOUT_SECONDS, "write_timeout": _TIMEOUT_SECONDS}
_TRANSPORT_OPTIONS: dict[str, dict[str, Any]] = {"redis": _REDIS, "rediss": _REDIS, "amqp": _AMQP, "amqps": _AMQP}


class Broker:
    """Apart from `app`, it is used by one thread at a time."""

    def __init__(self, address: Address) -> None:
        if address.scheme not in _TRANSPORT_OPTIONS:
            raise Invalid("ONBEAT_BROKER must be a URL that starts with redis://, rediss://, amqp:// or amqps://")
        self.address = address
        self._prefix = address.options.pop("prefix", "onbeat")
        self._connection: Any = None
        tls = _verified_tls(address)
        self.app = Celery("onbeat", backend="disabled", set_as_current=False, fixups=[])
        self.app.conf.update(
            # These two outrank CELERY_BROKER_URL, which the user's own steps may need.
            broker_read_url=address.for_driver(),
            broker_write_url=address.for_driver(),
            broker_transport_options=_TRANSPORT_OPTIONS[address.scheme],
            broker_use_ssl=tls,
            broker_connection_timeout=_TIMEOUT_SECONDS,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,  # RabbitMQ closes the channel of a step that outlasts consumer_timeout
            accept_content=["json"],
            task_serializer="json",
            task_ignore_result=True,
            task_publish_retry=False,
            # Together, these give a worker no more offers than it has free slots.
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            worker_cancel_long_running_tasks_on_connection_loss=False,
            worker_enable_remote_control=False,
        )
        for library in ("celery", "kombu", "amqp"):  # an outage is logged once, by onbeat
            logging.getLogger(library).setLevel(logging.CRITICAL)
        logging.getLogger("celery.app.trace").setLevel(logging.ERROR)  # a task that raises is a fault
        with self._connected():
            self.disconnect()

    def queue(self, lane: str) -> str:
        name = f"{self._prefix}.{lane.replace(' ', '+')}"
        if len(encoded := name.encode()) <= _LONGEST_QUEUE_NAME:
            return name
        return f"{name[:40]}.{hashlib.sha256(encoded).hexdigest()}"

    def depth(self, lane: str) -> int:
        """The messages that no worker has taken yet. Also makes the queue again, if the broker has lost it."""
        with self._connected() as connection:
            queue: Any = self.app.amqp.queues[self.queue(lane)]
            bound = queue(connection.default_channel)
            bound.declare()
            return int(bound.queue_declare().message_count)

    def send(self, lane: str, offers: Iterable[Offer]) -> None:
        with self._connected() as connection:
            producer = connection.Producer()
            for offer in offers:
                self.app.send_task(TASK, tuple(offer), queue=self.queue(lane), producer=producer, ignore_result=True)

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.collect(socket_timeout=1)

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        try:
            if self._connection is None:
                self._connection = self.app.connection_for_write(heartbeat=0)
                self._connection.ensure_connection(max_retries=0)
            yield self._connection
        except Exception as error:  # each transport has errors of its own
            self.disconnect()
            raise self.address.unavailable("the broker", error) from None


def _verified_tls(address: Address) -> Any:
    """Left alone, Celery encrypts the connection but trusts any certificate. Redis takes this from its URL."""
    if address.scheme == "rediss":
        address.options.setdefault("ssl_cert_reqs", "required")
    if address.scheme == "amqps":
        return {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": None}  # None stands for the URL's host
    return False
