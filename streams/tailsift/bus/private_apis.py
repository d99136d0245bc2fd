"""Every use of Faust's and aiokafka's private names, which is why both libraries are pinned.

Both take a turn of the interpreter for each record, and neither has a hook for working in whole batches.
In this file, every attribute that starts with an underscore is theirs. tests/bus/test_private_apis.py checks
that each still exists.

Faust still manages the group, rebalances and the table's recovery, but not the source topics' offsets. Before
each poll, the consumer seeks to the offsets that its `FetchHandler` wants. A fetch that Faust drops, as it
does around a rebalance, is therefore fetched again.
"""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Collection, Coroutine, Iterable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, cast

import faust
from aiokafka import AIOKafkaConsumer, TopicPartition, conn
from aiokafka.consumer import fetcher
from aiokafka.errors import CommitFailedError, IllegalStateError, KafkaError
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from faust.assignor import PartitionAssignor
from faust.transport.drivers import aiokafka as stock
from faust.types import TP, ConsumerMessage
from mode import Service
from mode.threads import WorkerThread

from tailsift.bus.admin import Result
from tailsift.bus.compression import Piece, unpack
from tailsift.bus.connections import raise_unless_retriable
from tailsift.bus.fetches import Fetch
from tailsift.bus.record_batches import LENGTH_END, NewBatch, is_intact
from tailsift.bus.topics import TopicReplacedError
from tailsift.errors import TailsiftError

Offsets = Mapping[TopicPartition, int]
_LEAVE_SECONDS = 2

conn.READER_LIMIT = 16 << 20  # At its usual 64 KiB, reading a fetch stops and starts many times.


class WrittenBatch(BatchBuilder):  # type: ignore[misc]
    """Gives aiokafka's producer a batch whose records are written already."""

    def __init__(self, batch: NewBatch) -> None:
        self.batch, self.sealed = batch, bytearray()
        self._relative_offset, self._closed = batch.records, True

    def _set_producer_state(self, producer_id: int, producer_epoch: int, base_sequence: int) -> None:
        self.sealed = self.batch.sealed(producer_id, producer_epoch, base_sequence)

    def _build(self) -> bytearray:
        return self.sealed


class Poller:
    """Reads whole fetches of `topics` through a started consumer. Call it only in that consumer's thread.

    The consumer asks the broker for more once the last fetch is taken, or after `prefetch_seconds`.
    """

    def __init__(self, consumer: AIOKafkaConsumer, topics: Collection[str], prefetch_seconds: float) -> None:
        self.consumer = consumer
        self.positions: dict[TopicPartition, tuple[Any, int]] = {}  # where the last poll left each partition
        self.lags: dict[TopicPartition, int] = {}  # of the last poll's partitions, where known
        self.is_connected = False  # A broker has answered for one of them in the last five seconds.
        consumer._fetcher._records = _FetchBuffer(topics)
        consumer._fetcher._prefetch_backoff = prefetch_seconds

    async def poll(self, starts: Offsets, timeout: float) -> list[Fetch]:
        """Raises `IllegalStateError` if a rebalance takes a partition away."""
        consumer = self.consumer
        assignment = consumer._subscription.subscription.assignment
        if assignment is None or not assignment.active or not assignment.tps.issuperset(starts):
            raise IllegalStateError
        states = {tp: assignment.state_value(tp) for tp in starts}
        for tp, start in starts.items():
            # If aiokafka has reset the position itself, it is left there, so that deleted records are seen.
            if self.positions.get(tp) != (states[tp], start):
                consumer.seek(tp, start)
                self.positions[tp] = states[tp], start
        with consumer._subscription.fetch_context():
            polled = await consumer._fetcher.fetched_records(set(starts), timeout) if starts else {}
        if not assignment.active:
            raise IllegalStateError
        ends = {tp: state.position for tp, state in states.items() if state.has_valid_position}
        self.lags = {tp: max(states[tp].lso - ends[tp], 0) for tp in ends if states[tp].lso is not None}
        self.is_connected = any((each.timestamp or 0) > 1000 * (time.time() - 5) for each in states.values())
        fetches = [
            await self.make_fetch(tp, starts[tp], end, polled.get(tp, []))
            for tp, end in ends.items()
            if end != starts[tp] or tp in polled
        ]
        self.positions.update((tp, (states[tp], end)) for tp, end in ends.items())
        return fetches

    async def pause_all_but(self, wanted: Collection[TopicPartition]) -> None:
        """What has been fetched of the other partitions is dropped."""
        assignment = self.consumer._subscription.subscription.assignment
        for tp in assignment.tps if assignment else ():
            state = assignment.state_value(tp)
            state.resume() if tp in wanted else state.pause()
            if tp not in wanted and tp in self.consumer._fetcher._records and state.has_valid_position:
                self.consumer.seek(tp, state.position)

    async def make_fetch(self, tp: TopicPartition, start: int, end: int, found: list["_Batch"]) -> Fetch:
        if (found[0].next_offset if found else end) <= start:
            raise TopicReplacedError(
                f"partition {tp.partition} of {tp.topic} no longer reaches offset {start}, up to which it was"
                " read: the topic was truncated or made again"
            )
        lost, first = 0, found[0].base_offset if found else end
        if first > start + 1:  # Either records were deleted, or a transaction was aborted.
            lost = max(min(first, (await self.consumer.beginning_offsets([tp]))[tp]) - start, 0)
        batches = deque[Iterable[Piece]](unpack(each.raw) for each in found)
        return Fetch(tp.topic, tp.partition, start, end, lost, not self.lags.get(tp), batches)


class _Batch:
    """Makes a batch look like one record to aiokafka, which still checks its CRC and drops it if aborted."""

    is_control_batch = False

    def __init__(self, batch: Any, raw: memoryview) -> None:
        is_old = not hasattr(batch, "base_offset")  # It is in a format from before Kafka 0.11.
        self.raw, self.validate_crc = raw, batch.validate_crc if is_old else partial(is_intact, raw)
        self.producer_id, self.is_transactional = batch.producer_id, batch.is_transactional
        self.next_offset, self.offset = batch.next_offset, batch.next_offset - 1
        self.base_offset = self.offset if is_old else batch.base_offset

    def __iter__(self) -> Iterator["_Batch"]:
        return iter((self,))


class _Fetched:
    """Replaces aiokafka's `MemoryRecords`, which does not give out the bytes of its batches."""

    def __init__(self, data: bytes) -> None:
        records, self.unread = MemoryRecords(data), memoryview(data)
        self.has_next, self.size_in_bytes = records.has_next, records.size_in_bytes
        self.next_batch: Any = records.next_batch


class _Batches:
    def __init__(self, fetched: _Fetched) -> None:
        self.fetched, self.has_next, self.unread = fetched, fetched.has_next, fetched.unread

    def next_batch(self) -> Any:
        size = LENGTH_END + int.from_bytes(
            self.unread[8:LENGTH_END]
        )  # A batch starts with its offset and its length.
        batch, raw, self.unread = self.fetched.next_batch(), self.unread[:size], self.unread[size:]
        return batch if batch.is_control_batch else _Batch(batch, raw)


fetcher.MemoryRecords = _Fetched


class _FetchBuffer(OrderedDict[Any, Any]):
    """Replaces the dictionary where aiokafka keeps what it has fetched, to stop it unpacking the batches."""

    def __init__(self, topics: Collection[str]) -> None:
        super().__init__()
        self.topics = topics

    def __setitem__(self, tp: TopicPartition, result: Any) -> None:
        if tp.topic in self.topics and isinstance(result, fetcher.FetchResult):
            fetched = result._partition_records
            fetched._records = _Batches(fetched._records)
            fetched._consumer_record = lambda _, batch: batch
        super().__setitem__(tp, result)


class FetchHandler(Protocol):
    """Holds the state that the source topics' records go into."""

    @property
    def is_busy(self) -> bool: ...

    def assign(self, table: MutableMapping[bytes, bytes], partitions: set[int], generation: int) -> None:
        """Called once the table is recovered for these partitions."""

    async def suspend(self) -> None:
        """Called before a rebalance. `next_offsets` must then be empty until the next `assign`."""

    async def salvage(self) -> None:
        """Called before the app crashes because a source topic has been replaced."""

    def next_offsets(self) -> Offsets: ...

    def on_poll(self, lags: Offsets, is_connected: bool) -> None: ...

    async def handle(self, fetch: Fetch) -> None:
        """Ignore a fetch that does not start at one of `next_offsets`: it is from before a rebalance."""


class FetchApp(faust.App):
    """A Faust app whose `sources` deliver each fetch as one event. The changelog is read as usual."""

    sources: list[str]
    consumer_options: dict[str, Any]
    handler: FetchHandler
    table: Any

    async def commit_sources(self, offsets: Mapping[TopicPartition, tuple[int, str]]) -> bool:
        """Returns False if the group has rebalanced, so that the partitions may be another worker's."""
        thread = cast(_Consumer, self.consumer)._thread
        try:
            await thread.run(thread._ensure_consumer().commit(dict(offsets)))
        except (CommitFailedError, IllegalStateError):
            return False
        except KafkaError as error:
            raise TailsiftError(f"Kafka refused the worker's offsets: {error}") from None
        return True

    async def on_recovered(self, *_: Any, **__: Any) -> None:
        recovery = cast(Any, self.tables).recovery
        is_current = recovery._generation_id == self.consumer_generation_id
        if is_current and not recovery.signal_recovery_start.is_set():
            partitions = {tp.partition for tp in recovery.active_tps}
            self.handler.assign(self.table.data.data, partitions, self.consumer_generation_id)

    def _new_transport(self) -> Any:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """A worker needs no disk."""


class CopartitionAssignor(PartitionAssignor):
    """Gives a worker the same partitions of every topic. Only the merger reads partitions added later."""

    @classmethod
    def _get_copartitioned_groups(cls, topics: set[str], cluster: Any, subscriptions: Any) -> Any:
        fewest = min(len(cluster.partitions_for_topic(topic) or ()) for topic in topics)
        return {fewest: [topics]} if fewest else {}


class _Consumer(stock.Consumer):
    app: FetchApp
    _thread: "_ConsumerThread"
    last_fetch: Fetch | None = None

    def _new_consumer_thread(self) -> Any:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        await self.app.handler.suspend()
        await super().on_partitions_revoked(revoked)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        await self.app.handler.suspend()  # A recovery may have ended since the revocation.
        await super().on_partitions_assigned(assigned, generation_id)

    async def seek_to_committed(self) -> dict[TP, int]:
        """The handler's state decides where reading resumes."""
        return {}

    async def _getmany(self, active_partitions: Any, timeout: float) -> Any:
        try:
            if changelogs := {tp for tp in active_partitions if tp.topic not in self.app.sources}:
                await self._thread.run(self._thread.poller.pause_all_but(changelogs))
                return await super()._getmany(changelogs, 0.1)
            return await self.next_fetches(active_partitions)
        except IllegalStateError:
            pass  # A rebalance took a partition away during the call.
        except TopicReplacedError:
            await self.app.handler.salvage()
            raise
        except KafkaError as error:
            raise_unless_retriable(error)
        self._thread.poller.positions.clear()  # The failed poll may have moved any of them.
        await asyncio.sleep(0.05)
        return {}

    async def next_fetches(self, active: set[TP]) -> dict[TP, list[Fetch]]:
        handler, poller = self.app.handler, self._thread.poller
        # Polling waits for the last fetch to be handled, so that a slow agent or broker cannot fill memory.
        if self.last_fetch:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.last_fetch.done.wait(), 0.5)
            if not self.last_fetch.done.is_set() and handler.is_busy:
                return {}
            self.last_fetch = None
        starts = {tp: offset for tp, offset in handler.next_offsets().items() if tp in active}
        fetches = await self._thread.run(self._thread.poll(starts))
        handler.on_poll(poller.lags, poller.is_connected)
        if not starts:
            await asyncio.sleep(0.02)  # Such a poll does not wait.
        return {TP(fetch.topic, fetch.partition): [fetch] for fetch in fetches}

    def _to_message(self, tp: TP, record: Any) -> Any:
        if not isinstance(record, Fetch):
            return super()._to_message(tp, record)
        # Faust drops a message whose offset it has seen, but a fetch may have to come twice.
        self._read_offset.pop(tp, None)
        self.last_fetch = record
        unused = dict.fromkeys(["timestamp", "timestamp_type", "headers", "key", "checksum"])
        fields: dict[str, Any] = unused | {"value": record, "generation_id": self.app.consumer_generation_id}
        return ConsumerMessage(tp.topic, tp.partition, record.start, tp=tp, **fields)

    def highwater(self, tp: TP) -> int:
        """Only Faust's monitor calls this, and aiokafka would raise for a partition just revoked."""
        return 0

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust would report each paused partition as stuck."""

    @Service.task
    async def watch_coordinator(self) -> None:
        """aiokafka stops coordinating until its error is collected, and Faust never collects it."""
        while not self.should_stop:
            await self.sleep(1)
            try:
                await self._thread.run(self._thread.check_errors())
            except KafkaError as error:
                raise_unless_retriable(error)


class _DaemonThread(WorkerThread):
    """Faust's own thread would keep the process alive for as long as a broker does not answer."""

    def start(self) -> None:
        self.daemon = True
        super().start()

    def stop(self) -> None:
        self.join(_LEAVE_SECONDS)


class _ConsumerThread(stock.AIOKafkaConsumerThread):
    app: FetchApp
    poller: Poller
    Worker = _DaemonThread

    def _create_worker_consumer(self, transport: Any) -> Any:
        assignors = [self.app.assignor]
        return AIOKafkaConsumer(**self.app.consumer_options, partition_assignment_strategy=assignors)

    async def on_start(self) -> None:
        await super().on_start()
        # The long delay in effect turns prefetching off, which bounds memory.
        self.poller = Poller(self._ensure_consumer(), self.app.sources, prefetch_seconds=60)

    async def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Run `work` in this thread. Faust's `call_thread` would queue a commit behind a poll."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.thread_loop))

    async def poll(self, starts: Offsets) -> list[Fetch]:
        await self.poller.pause_all_but(starts)
        return await self.poller.poll(starts, 0.2)

    async def check_errors(self) -> None:
        consumer = self._ensure_consumer()
        consumer._coordinator.check_errors()
        if consumer._fetcher.error_future.done() and not consumer._fetcher._closed:
            consumer._fetcher.error_future.result()


class _Transport(stock.Transport):
    Consumer = _Consumer
