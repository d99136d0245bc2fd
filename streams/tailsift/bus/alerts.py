"""Follows the incidents topic, and notifies a receiver when an attack opens or resumes, and when it ends.

The offsets of a group, `GROUP.RECEIVER`, record what has been sent. A worker that takes over reads the topic
up to them without notifying, to learn which attacks are open and which records are duplicates.
"""

import time

from aiokafka import TopicPartition

from tailsift.bus.admin import Commit, GroupOffsets
from tailsift.bus.consumers import open_poller
from tailsift.bus.context import Context
from tailsift.bus.open_incidents import incident_in
from tailsift.service.alerts import Attacks, Receiver

_RECENT_SECONDS = 600  # A new receiver hears of attacks that ended within this time, and of all open ones.


async def notify(context: Context, receiver: Receiver) -> None:
    """Runs until it is cancelled."""
    kafka, admin, attacks = context.kafka, context.admin, Attacks()
    topic = context.topics[kafka.incidents_topic]
    group = GroupOffsets(admin, f"{kafka.group}.{receiver.name}", topic)
    positions = {number: each.start for number, each in enumerate(await admin.offset_ranges(topic))}
    is_new = not (commits := await group.read())
    recent = await admin.offset_ranges(topic, time.time() - _RECENT_SECONDS)
    notify_from = [commits.get(number, Commit(each.start)).offset for number, each in enumerate(recent)]
    async with open_poller(kafka, topic.name, positions, wait_ms=250, is_eager=True) as poller:
        while True:
            replaying = {number: at for number, at in positions.items() if at < notify_from[number]}
            if is_new and not replaying:
                for attack in attacks.firing.values():
                    await receiver.announce(attack)
                is_new = False
            starts = {TopicPartition(topic.name, n): at for n, at in (replaying or positions).items()}
            for fetch in await poller.poll(starts, 1):
                await context.check_source(topic.name)
                number = fetch.partition
                positions[number] = min(fetch.end, notify_from[number]) if replaying else fetch.end
                for record in fetch.records():
                    if record.offset >= positions[number] or not (incident := incident_in(record.value)):
                        continue
                    if not attacks.note(incident) or replaying:
                        continue
                    # The commit is read each time, in case another worker has taken over meanwhile.
                    if record.offset >= (await group.read()).get(number, Commit(0)).offset:
                        await receiver.announce(incident)
                        await group.write({number: Commit(record.offset + 1)})
            has_no_lag = len(poller.lags) == len(positions) and not any(poller.lags.values())
            if has_no_lag and not replaying and await receiver.remind(attacks.firing.values()):
                await group.write({number: Commit(offset) for number, offset in positions.items()})
