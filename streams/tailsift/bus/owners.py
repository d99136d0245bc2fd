"""Says on each record of the rules topic who wrote it, so that a paused worker's last word does not count.

A worker confirms that a partition is its own before it sends. It may still pause in between, and wake after
its successor has written. Only a transaction could make Kafka refuse that record, so readers pass it over.
"""

from typing import Any, NamedTuple

TASK_HEADER, OWNER_HEADER = "tailsift-task", "tailsift-owner"


class Owner(NamedTuple):
    task: str  # GROUP/PARTITION
    generation: int = 0  # of the group, when the worker was given the partition
    since_ms: int = 0

    @classmethod
    def of(cls, record: Any) -> "Owner | None":
        """None for a record that no worker wrote, or one of release 0.1.0."""
        headers = dict(record.headers)
        if not (task := headers.get(TASK_HEADER)):
            return None
        numbers = (headers.get(OWNER_HEADER) or b"").split(b"/")
        is_valid = len(numbers) == 2 and all(each.isdigit() and len(each) < 20 for each in numbers)
        return cls(task.decode(errors="replace"), *map(int, numbers if is_valid else ()))

    @property
    def group(self) -> str:
        return self.task.rpartition("/")[0]

    @property
    def partition(self) -> int | None:
        number = self.task.rpartition("/")[2]
        return int(number) if number.isdecimal() and len(number) < 20 else None

    def headers(self) -> list[tuple[str, bytes]]:
        return [(TASK_HEADER, self.task.encode()), (OWNER_HEADER, b"%d/%d" % self[1:])]

    def came_before(self, other: "Owner | None") -> bool:
        """Both numbers must say so, because a group that expires counts from 1 again, and clocks differ."""
        return (
            other is not None
            and other.task == self.task
            and 0 < self.generation < other.generation
            and self.since_ms < other.since_ms
        )
