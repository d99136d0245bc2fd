"""Ends the incidents of a site whose log has gone silent.

The engine has no clock, so it closes an incident only when later lines show that its time has passed. Here
the time of day stands in for those lines. Nothing here changes the engine, which closes the incident again
when a line does come.
"""

from collections.abc import Iterator
from typing import NamedTuple

from tailsift.engine import Engine
from tailsift.engine.review.incidents import Campaign, SiteCampaigns, moment, report
from tailsift.kernels.text import Record
from tailsift.records import Incident

_SHORTEST_SILENCE = 300  # seconds, so that a shipper's restart ends nothing


class _Open(NamedTuple):
    known: SiteCampaigns
    campaign: Campaign
    record: Record
    site: Record

    @property
    def requests(self) -> int:
        return int(self.record["requests"].sum())

    @property
    def ends_at(self) -> float:
        """On the site's clock."""
        return max(float(self.record["running_at"]) + self.campaign.patience, float(self.site["clock"]))

    def close(self) -> Incident:
        return report(
            self.known, self.campaign, self.record, moment(self.ends_at - self.site["shift"]), "close"
        )

    def reopen(self) -> Incident:
        now = moment(float(self.site["clock"] - self.site["shift"]))
        return report(self.known, self.campaign, self.record, now, "open")


class Silences:
    def __init__(self, engine: Engine, ended: dict[str, int]) -> None:
        """`ended` has the requests of each incident that has been ended here. It is kept current."""
        self._engine, self.ended = engine, ended
        self._heard: dict[str, tuple[int, float]] = {}  # by incident: its site's requests, and since when

    def has_ended(self, campaign: Campaign, record: Record) -> bool:
        return self.ended.get(campaign.id) == int(record["requests"].sum())

    def closed(self) -> list[Incident]:
        """The closing records of those that are still open in the engine."""
        return [each.close() for each in self._open() if self.has_ended(each.campaign, each.record)]

    def read(self, now: float) -> list[Incident]:
        """Call it when all input so far has been scored. Returns the incidents that end, or resume."""
        still_open, records, heard = {each.campaign.id: each for each in self._open()}, [], {}
        for name in self.ended.keys() - still_open.keys():
            del self.ended[name]
        for name, each in still_open.items():
            lines, since = self._heard.get(name, (-1, now))
            heard[name] = (
                (lines, since) if lines == each.site["requests"] else (int(each.site["requests"]), now)
            )
            if name in self.ended:
                if self.ended[name] != each.requests:
                    del self.ended[name]
                    records.append(each.reopen())
            elif now - heard[name][1] >= max(each.ends_at - each.site["clock"], _SHORTEST_SILENCE):
                self.ended[name] = each.requests
                records.append(each.close())
        self._heard = heard
        return records

    def _open(self) -> Iterator[_Open]:
        for shard in self._engine.shards.values():
            for index, known, campaign, record in shard.current_campaigns():
                if record["is_open"]:
                    yield _Open(known, campaign, record, shard.state.sites[index])
