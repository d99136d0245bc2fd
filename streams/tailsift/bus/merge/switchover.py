"""How the workers agree to switch to the merged topic, through the offsets of the group `GROUP.merger`.

1. A task that meets a misplaced request switches there, and commits that offset to the merger's group.
2. Every other task sees the commit, and switches once it has read what its partition held at that moment. A
   switch offset is therefore past every request ever scored directly, and a restart cannot change a verdict.
3. When every task has committed, the mergers start from those offsets. Their own commits keep each switch
   offset as their metadata.
"""

from tailsift.bus.admin import Commit
from tailsift.bus.context import Context
from tailsift.bus.merge.merger import Share
from tailsift.bus.scoring import Scorer
from tailsift.bus.tasks import switch_offset_in
from tailsift.service import log


class Switchover:
    def __init__(self, context: Context, scorer: Scorer) -> None:
        self._context, self._scorer = context, scorer
        self.topic = context.topics[context.kafka.requests_topic]
        self._all_have_switched = False

    def share(self) -> Share | None:
        """What this worker should now merge. A partition that was added later goes with one of the first."""
        assigned, total = self._scorer.partitions, self._context.partitions
        own = [number for number in range(self.topic.partitions) if number % total in assigned]
        return Share(self.topic, own) if self._all_have_switched and own else None

    async def poll(self) -> None:
        context, scorer = self._context, self._scorer
        # The tasks are listed first, so that the offsets read below include all that earlier owners did.
        tasks = scorer.tasks
        commits = await context.merger_group.read()
        direct = [task for task in tasks if task.position.switch_offset is None and task.switch_by is None]
        if direct and (commits or self.topic.partitions > context.partitions):
            ranges = await context.admin.offset_ranges(self.topic)
            async with scorer.exclusively():
                for task in direct:
                    commit = commits.get(task.partition)
                    task.switch_by = switch_offset_in(commit) if commit else ranges[task.partition].stop
                    task.switch_if_due()
        offsets = {task.partition: task.position.switch_offset for task in tasks}
        new = {n: Commit(at, str(at)) for n, at in offsets.items() if at is not None and n not in commits}
        if new:
            if not commits:
                message = "%s is not partitioned by site, so from now on its requests go through %s"
                log.info(message, self.topic.name, context.kafka.merged)
            await context.merger_group.write(new)
        scorer.merger_commits = commits
        self._all_have_switched = (commits | new).keys() >= set(range(context.partitions))

    async def refresh_topic(self) -> None:
        self.topic = await self._context.describe(self.topic.name) or self.topic
