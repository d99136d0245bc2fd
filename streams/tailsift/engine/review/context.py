"""The context of one review of one site: its samples and campaigns, and the records to publish."""

import math
from datetime import datetime
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import NDArray

from tailsift.engine.judge.campaigns import count_views
from tailsift.engine.judge.segment_tests import GRANT
from tailsift.engine.layout import DAY, VIEW, Records, State
from tailsift.engine.review.incidents import Campaign, SiteCampaigns, Stage, moment, report
from tailsift.engine.review.sampled_views import Mask, SiteViews
from tailsift.engine.review.searches import find_members, is_watched, next_due
from tailsift.engine.review.thresholds import uninstall
from tailsift.kernels.text import Record
from tailsift.records import Incident, Rule
from tailsift.settings import Settings

PATIENCE, LONGEST_PATIENCE = 600, 7 * DAY  # seconds of silence that close an incident
_FIRST_PATIENCE = 3600  # for a campaign without weights, whose rules touch nobody else
_BUSY_CHECK = 120  # seconds between checks that a campaign with weights still runs, unless it is slower
_REPORT_GROWTH = 1.5


class Review:
    def __init__(self, state: State, index: int, known: SiteCampaigns, settings: Settings) -> None:
        self.state, self.index, self.known, self.settings = state, index, known, settings
        self.site, self.records = SiteViews(state, index), state.campaigns[index]
        self.published: list[Incident | Rule] = []

    def record(self, campaign: Campaign) -> Record:
        return self.records[campaign.place]

    def model(self, campaign: Campaign) -> Record:
        return self.state.models[self.index, campaign.model]

    def real_time(self, clock: float) -> datetime:
        return moment(clock - self.site.shift)

    @cached_property
    def now(self) -> datetime:
        return self.real_time(self.site.clock)

    def open_campaigns(self) -> list[Campaign]:
        return [self.known.campaigns[place] for place in self.are_watched.nonzero()[0].tolist()]

    @property
    def are_watched(self) -> Mask:
        return np.asarray(is_watched(self.records))

    def spend(self, requests: float) -> None:
        """Charge work to the site's budget for reviews, which is measured in requests."""
        site = self.site.record
        site["reviewed"] = max(site["reviewed"], site["requests"]) + requests

    @property
    def is_over_budget(self) -> bool:
        return bool(self.site.record["reviewed"] > self.site.record["requests"] + GRANT)

    def begin(self, place: int, onset: float) -> Campaign:
        """Start a run of the campaign at a place: its first, or one after it has closed."""
        record, campaign = self.records[place], self.known.campaigns.get(place)
        if onset == self.site.record["left_at"]:  # the first lines after a long gap get the time before it
            onset = min(float(self.site.record["agreed_time"]), self.site.clock)
        if campaign is None or campaign.serial != record["serial"]:
            campaign = self.known.campaigns[place] = Campaign(
                id=f"{record['incident']:016x}",
                place=place,
                serial=int(record["serial"]),
                start=self.real_time(onset),
                onset=onset,
                shift=0,
                patience=_FIRST_PATIENCE,
            )
        elif not record["is_open"]:
            # One that comes and goes is waited for longer, so that it is not announced at every return.
            pause = onset - campaign.closed_at + campaign.patience
            campaign.patience = min(max(4 * pause, _FIRST_PATIENCE), LONGEST_PATIENCE)
            campaign.onset, campaign.earlier = onset, campaign.reported
            campaign.rules, campaign.drafts, campaign.strict = [], None, []
        return campaign

    def enlist(self, campaign: Campaign, places: NDArray[np.intp]) -> None:
        """Add to a campaign the recent views at these indexes, which came before it was recognised."""
        ring, _ = self.site.recent(self.record(campaign))
        count_views(self.records, campaign.place, ring, np.ascontiguousarray(places))

    def members(self, campaign: Campaign, most: int) -> Records:
        """The campaign's latest sampled views, oldest first."""
        ring, taken = self.site.recent(self.record(campaign))
        views = np.empty(most, VIEW)
        return views[find_members(ring, taken, self.site.clock - DAY, campaign.serial, views) :]

    def schedule(self, campaign: Campaign, must_report: bool) -> None:
        """Note that a campaign runs, and when to look again. Its rules last until after that."""
        clock, record = self.site.clock, self.record(campaign)
        campaign.shift = self.site.shift
        if campaign.model >= 0:
            wait = max(min(_BUSY_CHECK, 60 + clock - campaign.onset), min(float(record["memory"]), DAY / 2))
        else:
            wait = campaign.patience = min(
                max(campaign.patience, (clock - campaign.onset) / 4), LONGEST_PATIENCE
            )
        record["is_due"], record["due_at"] = False, clock + wait
        if campaign.rules:
            self._renew_rules(campaign, clock + wait, clock + 2 * wait)
        counts = record["requests"].tolist()
        has_grown = sum(counts) > _REPORT_GROWTH * campaign.reported
        if (has_grown or must_report or not record["is_open"]) and (record["is_crowd"] or any(counts[1:])):
            self.report(campaign)

    def set_rules(self, campaign: Campaign, rules: list[Rule]) -> None:
        """Withdraw those that are not replaced. The next `schedule` publishes the new ones."""
        earlier, now = {rule.id: rule for rule in campaign.rules}, self.now
        campaign.rules = []
        for rule in rules:
            old = earlier.pop(rule.id, rule)
            campaign.rules.append(old if (old.match, old.action) == (rule.match, rule.action) else rule)
        for old in earlier.values():
            self._publish(campaign, msgspec.structs.replace(old, since=now, until=now))

    def publish_changes(self, campaign: Campaign, has_changed: bool) -> None:
        """Between two looks, publish new rules, and the counts of passes once they have grown."""
        clock, challenges = self.site.clock, campaign.passes.get("", (0, 0))[0]
        has_grown = challenges > _REPORT_GROWTH * campaign.reported_challenges
        if has_grown:
            campaign.reported_challenges, now = challenges, self.real_time(clock)
            for rule in campaign.rules:
                if rule.until > now and rule.id in campaign.passes:
                    self._publish(campaign, msgspec.structs.replace(rule, since=now))
        if has_changed:
            due_at = max(float(self.record(campaign)["due_at"]), clock)
            self._renew_rules(campaign, clock, due_at + _BUSY_CHECK)
        if has_grown or has_changed:
            self.report(campaign)

    def withdraw_rules(self, campaign: Campaign) -> None:
        """End the campaign's rules now. Its incident still lists them."""
        now = self.now
        for number, rule in enumerate(campaign.rules):
            if rule.until > now:
                campaign.rules[number] = msgspec.structs.replace(rule, until=now)
                self._publish(campaign, msgspec.structs.replace(rule, since=now, until=now))

    def close(self, campaign: Campaign, withdraw: bool = True) -> None:
        record = self.record(campaign)
        if withdraw:
            self.withdraw_rules(campaign)
        if record["is_open"]:
            self.report(campaign, closing=True)
        if campaign.model >= 0:
            uninstall(campaign, self.state.terms)
            self.site.record["models"] &= ~(1 << campaign.model)
            self.site.record["has_crowd"] &= ~record["is_crowd"]
        campaign.model, campaign.harm, campaign.peak_rate, campaign.closed_at = -1, 0, 0, self.site.clock
        record["has_model"] = record["is_due"] = record["is_escalated"] = record["is_screened"] = False
        record["least_load"], record["due_load"] = 0, math.inf

    def report(self, campaign: Campaign, closing: bool = False) -> None:
        record, now = self.record(campaign), self.now
        state: Stage = "close" if closing else "update" if record["is_open"] else "open"
        incident = report(self.known, campaign, record, now, state)
        self.published.append(incident)
        campaign.reported, record["is_open"] = incident.requests, not closing

    def finish(self) -> list[Incident | Rule]:
        look_at = self.site.record["look_at"] or math.inf
        self.site.record["due_at"] = next_due(self.records, float(look_at))
        return self.published

    def _renew_rules(self, campaign: Campaign, due_at: float, until: float) -> None:
        too_soon = self.real_time(due_at + 30)
        for number, rule in enumerate(campaign.rules):
            if rule.until <= too_soon:
                since, end = self.now, self.real_time(math.ceil(until))
                campaign.rules[number] = msgspec.structs.replace(rule, since=since, until=end)
                self._publish(campaign, campaign.rules[number])

    def _publish(self, campaign: Campaign, rule: Rule) -> None:
        if not self.settings.judge.count_only:
            self.published.append(campaign.measured(rule))
