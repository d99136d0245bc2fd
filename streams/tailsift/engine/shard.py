"""One shard: some sites, a fixed budget of memory, and the loop that alternates scan and review."""

import hashlib
import math
import mmap
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tailsift.engine import layout
from tailsift.engine.layout import ROBOT_POLICY, Action, Output, Pause, Scratch, State, Table
from tailsift.engine.request_loop import scan
from tailsift.engine.review.challenges import count_challenges
from tailsift.engine.review.context import Review
from tailsift.engine.review.dismissals import screen, set_dismissals
from tailsift.engine.review.incidents import Campaign, SiteCampaigns
from tailsift.engine.review.lifecycle import on_due
from tailsift.engine.review.refused_robots import RefusalCounter, adopt_policy, look_if_outdated
from tailsift.engine.review.surges import on_alarm
from tailsift.engine.sites import OVERFLOW, OVERFLOW_NAME
from tailsift.engine.terms.slots import LABELS, SLOTS, Terms
from tailsift.engine.windows.counts import fading_over
from tailsift.engine.windows.tallies import WHOLE_SITE
from tailsift.kernels.text import Record
from tailsift.records import Correction, Incident, Rule
from tailsift.settings import Settings

_CONTENDERS = 1024
_TEXT_BYTES_PER_TERM = 16
_TERMS_PER_TALLY, _LEAST_TALLIES = 10, 1024
_LINE_BYTES = 64


class Shard:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.state = _blank_state(settings)
        self.campaigns_by_site: dict[int, SiteCampaigns] = {}
        self._admit(OVERFLOW, OVERFLOW_NAME, 0)
        self._limits = _limits(settings)
        self._refusals: RefusalCounter | None = None
        self._scratch = Scratch(
            keys=np.zeros(SLOTS + 1, np.uint64),
            slots=np.zeros(SLOTS + 1, np.uint8),
            places=np.zeros(SLOTS + 1, np.int64),
            traits=np.full(SLOTS, -1),
            bounds=np.zeros(SLOTS),
            weights=np.zeros(SLOTS),
            rows=np.zeros(layout.DISCARDED + 1, layout.TERM),
            client=np.zeros(2, layout.CLIENT),
            page=np.zeros(1, layout.VIEW),
            context=np.zeros(1, layout.CONTEXT),
            segments=np.zeros(WHOLE_SITE + 1, np.uint64),
            tally_places=np.zeros(WHOLE_SITE + 1, np.int64),
            findings=np.zeros(3, layout.FINDING),
        )

    def process(
        self, terms: Terms, rows: NDArray[np.int64], sites: pl.Series, out: Output
    ) -> list[tuple[int, Incident | Rule]]:
        """Score and count some rows of a batch. Returns what is published, with the row that led to each."""
        refusals = self._adopt_robot_policy()
        progress, published = out.progress[0], list[tuple[int, Incident | Rule]]()
        progress["row"] = settled = 0
        while True:
            first = int(progress["row"])
            scan(self.state, self._limits, terms, rows, self._scratch, out)
            refusals.count(self.state, self.campaigns_by_site, terms, out, rows[first : progress["row"]])
            index, pause = int(progress["site"]), int(progress["pause"])
            # The request that led to a review waits for it, since that may dismiss the request's campaign.
            end = int(progress["row"]) - (pause not in (Pause.NONE, Pause.NEW_SITE))
            self._allow_dismissed(rows[settled:end], out)
            if pause == Pause.NONE:
                return published
            row, settled = int(rows[end]), end
            if pause == Pause.NEW_SITE:
                self.state.shard["retired_sites"] += index in self.campaigns_by_site
                found = self.close_site(index, withdraw=True)
                self._admit(index, sites[row], int(terms.facts["site"][row]))
            else:
                found = self._review(index, pause)
            published += [(row, record) for record in found]

    def close_site(self, index: int, withdraw: bool) -> list[Incident | Rule]:
        if index not in self.campaigns_by_site:
            return []
        review = Review(self.state, index, self.campaigns_by_site[index], self._settings)
        count_challenges(review)
        for campaign in review.open_campaigns():
            review.close(campaign, withdraw)
        return _finish(review)

    def dismiss(self, dismissals: Sequence[Correction]) -> list[Incident]:
        """Take these for all the dismissals in force. Returns the incidents that this closes or opens."""
        return [
            incident
            for index, known in sorted(self.campaigns_by_site.items())
            for incident in set_dismissals(Review(self.state, index, known, self._settings), dismissals)
        ]

    def reconfigure(self, settings: Settings) -> None:
        self._settings, self._limits = settings, _limits(settings)
        for index, known in self.campaigns_by_site.items():
            review = Review(self.state, index, known, settings)
            if (campaign := known.campaigns.get(ROBOT_POLICY)) and review.record(campaign)["is_open"]:
                adopt_policy(review, campaign)
                review.schedule(campaign, must_report=False)

    def current_campaigns(self) -> Iterator[tuple[int, SiteCampaigns, Campaign, Record]]:
        """Those that are not dismissed and still have their place, each after its site's index."""
        for index, known in self.campaigns_by_site.items():
            for place, campaign in known.campaigns.items():
                record = self.state.campaigns[index, place]
                if not campaign.dismissal and record["serial"] == campaign.serial:
                    yield index, known, campaign, record

    def time_at(self, index: int) -> float:
        """A site's present time, by its log."""
        return float(self.state.sites["clock"][index] - self.state.sites["shift"][index])

    def _allow_dismissed(self, rows: NDArray[np.int64], out: Output) -> None:
        for known in self.campaigns_by_site.values():
            if known.dismissals:
                ids = [int(each.id, 16) for each in known.campaigns.values() if each.dismissal]
                is_dismissed = np.isin(out.verdicts["incident"][rows], np.array(ids, np.uint64))
                out.verdicts["action"][rows[is_dismissed]] = Action.ALLOW.value

    def _review(self, index: int, pause: int) -> list[Incident | Rule]:
        review = Review(self.state, index, self.campaigns_by_site[index], self._settings)
        if pause == Pause.ALARM:
            on_alarm(review, self._scratch)
        on_due(review)
        return _finish(review)

    def _adopt_robot_policy(self) -> RefusalCounter:
        """Restored state, or new settings, may leave rules in force that the policy no longer gives."""
        if self._refusals is None or self._refusals.settings is not self._settings:
            self._refusals = RefusalCounter(self._settings)
            for index, known in self.campaigns_by_site.items():
                look_if_outdated(Review(self.state, index, known, self._settings))
        return self._refusals

    def _admit(self, index: int, name: str, key: int) -> None:
        sites = self.state.sites
        size, sites[index] = sites["size"][index], np.zeros((), layout.SITE)
        # A new salt keeps a site that returns from meeting the rows of its earlier stay.
        salt = hashlib.sha256(f"{key} {self.state.shard['retired_sites'][0]}".encode()).digest()
        site = sites[index]
        site["key"], site["salt"], site["size"] = key, int.from_bytes(salt[:8]) & ~1, size
        site["due_at"], self.state.campaigns[index] = math.inf, np.zeros((), layout.CAMPAIGN)
        self.campaigns_by_site[index] = SiteCampaigns(name)


def _finish(review: Review) -> list[Incident | Rule]:
    return screen(review, review.finish()) if review.known.dismissals else review.finish()


def _blank_state(settings: Settings) -> State:
    sizes, sites = settings.state, 1 + settings.state.sites_per_shard

    def table(size: int, row: np.dtype[np.void]) -> Table:
        # In one block, so that NumPy asks for huge pages, and with each bucket on one line of the cache.
        block = np.zeros(_LINE_BYTES + size * (16 + row.itemsize), np.uint8)
        keys, worth, rows = np.split(block[-block.ctypes.data % _LINE_BYTES :], [8 * size, 16 * size])
        return Table(keys.view(np.uint64), worth.view(np.float64), rows[: size * row.itemsize].view(row))

    return State(
        shard=np.zeros(1, layout.SHARD),
        sites=np.zeros(sites, layout.SITE),
        contenders=np.zeros(_CONTENDERS, layout.CONTENDER),
        campaigns=np.zeros((sites, layout.CAMPAIGNS), layout.CAMPAIGN),
        models=np.zeros((sites, layout.MODELS), layout.MODEL),
        samples=_sparse_zeros((sites, len(layout.Sample), layout.SAMPLE_SIZE), layout.VIEW),
        terms=table(sizes.terms_per_shard, layout.TERM),
        tallies=table(max(sizes.terms_per_shard // _TERMS_PER_TALLY // 8 * 8, _LEAST_TALLIES), layout.TALLY),
        clients=table(sizes.clients_per_shard, layout.CLIENT),
        texts=np.zeros(max(_TEXT_BYTES_PER_TERM * sizes.terms_per_shard, 2**16), np.uint8),
    )


def _sparse_zeros(shape: tuple[int, ...], row: np.dtype[np.void]) -> NDArray[np.void]:
    """NumPy asks for huge pages, so a small site's few samples would take the memory of a large site's."""
    pages = mmap.mmap(-1, math.prod(shape) * row.itemsize, access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, row).reshape(shape)


def _limits(settings: Settings) -> np.void:
    windows = settings.windows
    ceilings = [getattr(settings.ceilings, label, 0) for label in LABELS]
    values = (
        windows.seconds,
        windows.requests,
        windows.past,
        windows.past_days,
        settings.judge.harm > 0,
        any(ceilings),
        ceilings,
        [fading_over(passed, windows.past) for passed in range(layout.LIMITS["fadings"].shape[0])],
    )
    return np.array([values], layout.LIMITS)[0]  # type: ignore[no-any-return]
