"""Reads a site's samples of page views."""

from bisect import bisect_left
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.judge.evidence import visit_rate
from tailsift.engine.judge.visits import has_assets
from tailsift.engine.layout import DAYS, SAMPLE_SIZE, VIEW, Records, Sample, State
from tailsift.engine.terms.slots import Rarity, Slot
from tailsift.engine.windows.clock import IN_FULL
from tailsift.kernels.text import Record

Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]
Keys = NDArray[np.uint32]
Segment = list[tuple[int, int]]  # slots, and the short keys of the terms in them

COLD = -1  # in a segment: any value of a trait that no person has
_PLACES = (
    np.arange(2 * SAMPLE_SIZE) % SAMPLE_SIZE
)  # two turns of a ring buffer, so that any run of it is a slice
_OPAQUE_VIEW = np.dtype((np.void, VIEW.itemsize))


def pick(views: Records, which: Mask | NDArray[np.intp]) -> Records:
    """`views[which]`, which NumPy would copy field by field."""
    return views.take(which.nonzero()[0] if which.dtype == np.bool_ else which)


def join(*parts: Records) -> Records:
    return np.concatenate([part.view(_OPAQUE_VIEW) for part in parts]).view(VIEW)


def column(views: Records, slot: int) -> Keys:
    return views["keys"][:, int(slot)]  # NumPy is slow to take an enum for a number


def pages(views: Records) -> Keys:
    """A page is a URL without its tracking parameters."""
    return np.where(views["query"] < Rarity.NONE.value, column(views, Slot.URL), column(views, Slot.PATH))


def segment_of(record: Record) -> Segment:
    """The segment of a campaign or of a finding."""
    return [
        pair for pair in zip(record["slots"].tolist(), record["halves"].tolist(), strict=True) if pair[0] >= 0
    ]


def widened(segment: Segment, view: Records) -> Segment:
    """Widen a segment's rarity traits to `COLD`, because a value that is unseen today is cold tomorrow."""
    traits = (Slot.AGENT_RARITY, Slot.PAGE_RARITY)
    return [
        (slot, COLD if slot in traits and in_segment(view, [(slot, COLD)]).all() else short)
        for slot, short in segment
    ]


def in_segment(views: Records, segment: Segment) -> Mask:
    inside = np.ones(len(views), np.bool_)
    for slot, short in segment:
        if short != COLD:
            inside &= column(views, slot) == short
        else:
            values = views["agent" if slot == Slot.AGENT_RARITY else "page"]
            inside &= (values >= Rarity.COLD.value) & (values <= Rarity.UNSEEN_VERSION.value)
    return inside


def share(mask: Mask) -> float:
    return int(np.count_nonzero(mask)) / max(len(mask), 1)


def distinct(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The values in order, and how often each occurs. On samples this small, `np.unique` is slower."""
    ordered, is_edge = np.sort(values), np.ones(len(values) + 1, np.bool_)
    np.not_equal(ordered[1:], ordered[:-1], out=is_edge[1:-1])
    edges = is_edge.nonzero()[0]
    return ordered[edges[:-1]], edges[1:] - edges[:-1]


def repeats(values: Keys) -> NDArray[np.intp]:
    """For each value, how often it occurs."""
    keys, counts = distinct(values)
    return counts[keys.searchsorted(values)]


def among(values: Keys, ordered: Keys) -> Mask:
    if len(ordered) == 0:
        return np.zeros(len(values), np.bool_)
    return ordered.take(ordered.searchsorted(values), mode="clip") == values  # type: ignore[no-any-return]


class SiteViews:
    """One site at one moment. Every sample is oldest first."""

    def __init__(self, state: State, index: int) -> None:
        self.state, self.index, self.record = state, index, state.sites[index]
        self.clock, self.shift = float(self.record["clock"]), float(self.record["shift"])
        self.rings = state.samples[index]
        self._unrolled: dict[int, Records] = {}

    @cached_property
    def has_assets(self) -> bool:
        return has_assets(self._as_in_a_kernel)

    @cached_property
    def visit_rate(self) -> float:
        return float(visit_rate(self._as_in_a_kernel))

    @property
    def _as_in_a_kernel(self) -> Record:
        return self.record.view((np.record, self.record.dtype))

    def sample(self, sample: int) -> Records:
        if sample not in self._unrolled:
            self._unrolled[sample] = pick(self.rings[sample], self.places(sample))
        return self._unrolled[sample]

    def unordered(self, sample: int) -> Records:
        """A sample in its stored order, without copying it."""
        return self.rings[int(sample), : int(self.record["sampled"][int(sample)])]  # type: ignore[no-any-return]

    def recent(self, campaign: Record) -> tuple[Records, int]:
        """The ring that has a campaign's views, and the number of views that it has ever taken."""
        sample = Sample.RECENT.value + bool(campaign["of_others"])
        return self.rings[sample], int(self.record["sampled"][sample])

    def before(self, sample: int, time: float) -> Records:
        views = self.sample(sample)
        return views if time >= self.clock else pick(views, views["time"] < time)

    def places(self, sample: int, since: float = -np.inf) -> NDArray[np.intp]:
        """The indexes of a sample's views, oldest first. `since` does not work on the unordered arrivals."""
        taken = int(self.record["sampled"][int(sample)])
        places = _PLACES[taken % SAMPLE_SIZE : taken % SAMPLE_SIZE + SAMPLE_SIZE][
            max(SAMPLE_SIZE - taken, 0) :
        ]
        if since == -np.inf:
            return places
        return places[bisect_left(places, since, key=self.rings[int(sample)]["time"].item) :]

    def start_of(self, sample: int) -> float:
        """The time since when a sample is complete."""
        taken = int(self.record["sampled"][sample])
        return float(
            self.rings[sample, taken % SAMPLE_SIZE]["time"] if taken > SAMPLE_SIZE else self.record["born"]
        )

    def seconds_since(self, sample: int, time: float) -> float:
        """The seconds since `time` that a sample covers. Gaps in the log do not count."""
        watched = float(self.record["seconds"][IN_FULL, DAYS])
        return min(self.clock - max(time, self.start_of(sample)), watched) + 1


def visit_starts(views: Records) -> NDArray[np.intp]:
    """Where each visit begins, among views that are in order of visit."""
    return np.diff(views["visit"], prepend=np.uint32(0)).nonzero()[0]
