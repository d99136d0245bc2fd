"""Follows the incidents topic, and tells a receiver when an attack opens or resumes, and when it ends.

What has been told is kept as the offsets of a group, `GROUP.RECEIVER`. A worker that takes the job over
reads the topic up to them in silence, and so knows which attacks are open and which records are repeats.
"""

import time

import msgspec
from aiokafka import TopicPartition

from tailsift.bus.context import Context
from tailsift.bus.polling import open_poller
from tailsift.records import Incident
from tailsift.service import log
from tailsift.service.alerts import Attacks, Receiver

_RECENT_SECONDS = 600  # a new receiver is told of attacks that ended within this, and of all that are open


async def notify(context: Context, receiver: Receiver) -> None:
    """Runs until it is cancelled."""
    kafka, admin, attacks = context.settings.kafka, context.admin, Attacks()
    topic, group = context.topics[kafka.incidents_topic], f"{kafka.group}.{receiver.name}"

    async def told() -> dict[int, int]:
        return {number: offset for number, (offset, _) in (await admin.committed(group, topic.name)).items()}

    async def note_told(offsets: dict[int, int]) -> None:
        await admin.commit(group, topic.name, {number: (offset, "") for number, offset in offsets.items()})

    bounds = await admin.bounds(topic.name, topic.partitions)
    read = {number: held.start for number, held in enumerate(bounds)}
    is_new = not (news_from := await told())
    recent = await admin.since(topic.name, topic.partitions, time.time() - _RECENT_SECONDS)
    news_from = {number: news_from.get(number, held.start) for number, held in enumerate(recent)}
    async with open_poller(kafka, topic.name, read, wait_ms=250) as poller:
        while True:
            past = {number: at for number, at in read.items() if at < news_from[number]}
            if is_new and not past:
                for attack in attacks.firing.values():
                    await receiver.announce(attack)
                is_new = False
            starts = {TopicPartition(topic.name, number): at for number, at in (past or read).items()}
            for fetch in await poller.poll(starts, 1):
                number = fetch.partition
                read[number] = min(fetch.end, news_from[number]) if past else fetch.end
                for record in fetch.records():
                    if record.offset >= read[number] or not (incident := _decoded(record.value)):
                        continue
                    # It asks again each time, in case another worker has taken over meanwhile.
                    if attacks.note(incident) and not past and record.offset >= (await told()).get(number, 0):
                        await receiver.announce(incident)
                        await note_told({number: record.offset + 1})
            is_current = not past and len(poller.lags) == len(read) and not any(poller.lags.values())
            if is_current and await receiver.remind(attacks.firing.values()):
                await note_told(read)


def _decoded(value: bytes | None) -> Incident | None:
    try:
        return msgspec.json.decode(value or b"", type=Incident)
    except msgspec.DecodeError as error:
        log.warning("a record of the incidents topic is no incident: %s", error)
        return None
