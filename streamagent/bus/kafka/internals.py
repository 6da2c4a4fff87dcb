"""All that reaches into kafka-python's internals, to mend what its public calls get wrong.

tests/bus/test_internals.py shows each fault in the plain library. When one of those tests fails,
the library has been mended, and the matching part here can go.
"""

import random
import time
from contextlib import suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaProducer, errors
from kafka.consumer.fetcher import Fetcher
from kafka.future import Future
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector

OVERDUE_SECONDS = 1  # a broker holds an empty fetch for half of this
LIBRARY_IS_ABORT_MARKER = Fetcher.PartitionRecords._contains_abort_marker


def _is_abort_marker(_: object, batch: Any) -> bool:
    """Compaction empties old transaction markers, and the library fails on those."""
    record = next(batch, None) if batch.is_control_batch else None
    return record is not None and bool(record.abort)


Fetcher.PartitionRecords._contains_abort_marker = _is_abort_marker


class Network:
    """One client's connections. Give it to the client as `kafka_client`."""

    def __init__(self, **overrides: Any) -> None:
        self.overrides = overrides
        self.failures: list[Exception] = []  # the library reports them all as a timeout
        self.client: Any = None

    def __call__(self, **given: Any) -> Any:
        selector = _Selector(**given)
        connections = _Connections(selector, self.failures, **given | self.overrides)
        self.client = _Client(selector, connections)
        return self.client

    def close(self) -> None:
        """A client that fails to connect leaves its thread and sockets behind."""
        if self.client:
            self.client.close()


class _Selector(NetworkSelector):  # type: ignore[misc]
    def run(self, *arguments: Any) -> Any:
        """Each empty poll is a timeout, which the library leaves in a cycle with its traceback.
        Until a collection, that would hold all that the callers held, such as a replaced model."""
        try:
            return super().run(*arguments)
        except errors.KafkaTimeoutError as error:
            raise type(error)(*error.args) from error.with_traceback(None)


class _Client(KafkaNetClient):  # type: ignore[misc]
    def await_ready(self, *arguments: Any, **options: Any) -> bool:
        """If this raises for a lost coordinator, the producer forgets the request that it was
        about to send. On False it finds the new coordinator, and sends it there."""
        try:
            return bool(super().await_ready(*arguments, **options))
        except errors.KafkaConnectionError:
            return False


class _Connections(KafkaConnectionManager):  # type: ignore[misc]
    def __init__(self, selector: Any, failures: list[Exception], /, **settings: Any) -> None:
        self.failures = failures
        super().__init__(selector, **settings)
        selector.call_later(OVERDUE_SECONDS, self._watch)

    def get_connection(self, *arguments: Any, **options: Any) -> Any:
        try:
            connection = super().get_connection(*arguments, **options)
        except errors.UnknownBrokerIdError:
            self.cluster.request_update()  # the admin client would not hear that a broker is back
            raise
        if not self.bootstrapped:
            connection.init_future.add_errback(self.failures.append)
        return connection

    def _watch(self) -> None:
        """The library waits on a frozen broker until the request times out, which for joining a
        group is 5 minutes. So when one is slow, this asks another whether Kafka has dropped it."""
        if self.closed:
            return
        self._net.call_later(OVERDUE_SECONDS, self._watch)
        if self.bootstrapped and (slow := self._overdue()):
            others = [b.node_id for b in self.cluster.brokers() if b.node_id not in slow]
            if others:
                asked = self.send(self.cluster.metadata_request(), random.choice(others))
                asked.add_callback(self._leave_dropped_brokers)

    def _overdue(self) -> dict[Any, Any]:
        long_ago = time.monotonic() - OVERDUE_SECONDS
        return {
            node_id: connection
            for node_id, connection in self._conns.items()
            if connection.initializing
            or any(sent < long_ago for _, _, sent, *_ in connection.in_flight_requests)
        }

    def _leave_dropped_brokers(self, metadata: Any) -> None:
        self.cluster.update_metadata(metadata)
        alive = {(broker.host, broker.port) for broker in self.cluster.brokers()}
        for node_id, connection in self._overdue().items():
            node = self.cluster.broker_metadata(node_id)
            if node is None or (node.host, node.port) not in alive:
                connection.close(errors.KafkaConnectionError(f"broker {node_id} has been dropped"))

    async def _build_transport(self, node: Any, timeout_at: float | None = None) -> Any:
        """The library's TLS handshake would wait for ever on a broker that has frozen."""
        building = self.call_soon(super()._build_transport, node, timeout_at)
        return await self.wait_for(building, _milliseconds_until(timeout_at))

    async def _do_bootstrap(self, deadline: float | None) -> Any:
        """The library picks a server at random, and spends all its time on it if it is silent."""
        if len(servers := self.cluster.bootstrap_brokers()) == 1:
            return await super()._do_bootstrap(deadline)
        quickest = await self._first_to_answer(servers, deadline)
        self.cluster.bootstrap_brokers = lambda: [quickest]
        try:
            return await super()._do_bootstrap(deadline)
        finally:
            del self.cluster.bootstrap_brokers

    async def _first_to_answer(self, servers: list[Any], deadline: float | None) -> Any:
        first = Future()

        def answered(server: Any, _: object) -> None:
            if not first.is_done:
                first.success(server)

        for server in servers:
            connection = self.get_connection(server.node_id, refresh_metadata_on_err=False)
            connection.init_future.add_callback(answered, server)
        quickest = await self.wait_for(first, _milliseconds_until(deadline))
        for server in servers:
            if server is not quickest:
                self.close(server.node_id)
        return quickest


def _milliseconds_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(0, deadline - time.monotonic()) * 1000


class Admin(KafkaAdminClient):  # type: ignore[misc]
    def known_brokers(self) -> int:
        """As last heard, which unlike the library's calls needs no broker to answer."""
        return len(self._manager.cluster.brokers())


class Producer(KafkaProducer):  # type: ignore[misc]
    """The library's calls for transactions can block for ever, and its `close` can leave the
    thread running. These do the same work within a deadline, in milliseconds."""

    def send_offsets_within(self, limit: int, offsets: Any, member: Any) -> None:
        self._confirm(self._transaction_manager.send_offsets_to_transaction(offsets, member), limit)

    def commit_within(self, limit: int) -> None:
        self._confirm(self._transaction_manager.begin_commit(), limit)

    def abort_within(self, limit: int) -> None:
        self._confirm(self._transaction_manager.begin_abort(), limit)

    def close_within(self, limit: int) -> None:
        self._sender.force_close()
        self._sender.join(limit / 1000)
        with suppress(errors.KafkaError):
            self.close(timeout=0)

    def _confirm(self, request: Any, limit: int) -> None:
        self._sender.wakeup()
        if not request.wait(limit):
            raise errors.KafkaTimeoutError("a transaction was not confirmed in time")
