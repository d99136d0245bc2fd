"""What every worker does to follow the ledger: it has its lanes make their cuts, and enters them."""

import itertools

from tailsift.bus.context import Context
from tailsift.bus.merge.ledger import Entry
from tailsift.bus.scoring import Scorer
from tailsift.bus.topics import find_topic
from tailsift.errors import TailsiftError
from tailsift.service import log

_LOOKS_PER_DESCRIPTION = 10


class Watch:
    def __init__(self, context: Context, scorer: Scorer) -> None:
        self._context, self._scorer = context, scorer
        self._topic = context.topics[context.settings.kafka.requests_topic]
        self._looks = itertools.count(1)
        self._all_have_cut = False

    def partitions_to_merge(self) -> int:
        """0 unless this worker should now be the merger."""
        return self._topic.partitions if self._all_have_cut and self._scorer.leads else 0

    async def look(self) -> None:
        context, scorer = self._context, self._scorer
        if next(self._looks) % _LOOKS_PER_DESCRIPTION == 0:
            await self._describe()
        lanes = scorer.lanes  # taken first, so that all that is read below is newer than their owners' past
        entries = await context.ledger.read()
        uncut = [lane for lane in lanes if lane.position.cut is None and lane.cut_by is None]
        if uncut and (entries or self._topic.partitions > context.lanes):
            bounds = await context.admin.bounds(self._topic.name, context.lanes)
            async with scorer.exclusively():
                for lane in uncut:
                    lane.cut_by = (
                        entries[lane.number].cut if lane.number in entries else bounds[lane.number].stop
                    )
                    lane.cut_if_due()
        cuts = {lane.number: lane.position.cut for lane in lanes if lane.number not in entries}
        if new := {number: Entry(cut, cut) for number, cut in cuts.items() if cut is not None}:
            if not entries:
                log.info(
                    "%s does not keep each site in the partition where it is scored, so from now on it goes"
                    " through %s",
                    self._topic.name,
                    context.settings.kafka.merged,
                )
            await context.ledger.write(new)
        scorer.merged_to = {number: entry.offset for number, entry in entries.items()}
        self._all_have_cut = (entries | new).keys() >= set(range(context.lanes))

    async def _describe(self) -> None:
        name = self._topic.name
        topic = await self._context.admin.ask(lambda client: find_topic(client, name))
        if topic and topic.identity != self._topic.identity:
            raise TailsiftError(
                f"{name} was deleted and made again. A restarted worker will read the new one"
            )
        self._topic = topic or self._topic  # a broker that has just started may not know it yet
