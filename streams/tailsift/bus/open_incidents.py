"""Finds the incidents that a group has left open. Once its state is deleted, no engine will close them."""

from collections import defaultdict

import msgspec
import polars as pl
from aiokafka import TopicPartition

from tailsift.bus.consumers import open_poller
from tailsift.bus.context import Context
from tailsift.bus.owners import Owner
from tailsift.bus.partitioning import partitions_of
from tailsift.records import Incident
from tailsift.service import log


async def open_incidents(context: Context) -> dict[int, list[Incident]]:
    """The last record of each, by task. Other groups may write to the same topic."""
    topic, latest = context.topics[context.kafka.incidents_topic], dict[str, tuple[Incident, int | None]]()
    ranges = await context.admin.offset_ranges(topic)
    unread = {TopicPartition(topic.name, number): each.start for number, each in enumerate(ranges) if each}
    async with open_poller(context.kafka, topic.name, range(topic.partitions), wait_ms=0) as poller:
        while unread:
            for fetch in await poller.poll(unread, 1):
                context.health.beat("consumer")
                for record in fetch.records():
                    owner = Owner.of(record) or Owner("")  # Release 0.1.0 wrote no header.
                    if owner.group in ("", context.kafka.group) and (incident := incident_in(record.value)):
                        latest[incident.id] = incident, owner.partition
                        if incident.state == "close":
                            del latest[incident.id]
                unread[TopicPartition(topic.name, fetch.partition)] = fetch.end
            unread = {tp: at for tp, at in unread.items() if at < ranges[tp.partition].stop}
    found = defaultdict[int, list[Incident]](list)
    for incident, task in latest.values():
        (by_site,) = partitions_of(pl.Series([incident.site]), context.settings, context.partitions)
        found[int(by_site if task is None else task) % context.partitions].append(incident)
    return found


def incident_in(value: bytes | None) -> Incident | None:
    try:
        return msgspec.json.decode(value or b"", type=Incident)
    except msgspec.DecodeError as error:
        log.warning("a record of the incidents topic is not an incident: %s", error)
        return None
