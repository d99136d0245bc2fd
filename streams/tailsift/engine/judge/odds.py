"""Weighs a page view against each campaign that has weights.

A weight is 10 log10 of a term's share in the campaign over its share among people, so the weights add
up, with the ratio of the two rates, to the odds that the view is the campaign's and not a person's.
"""

import math

from tailsift.engine.judge.behaviours import LONG_VISIT
from tailsift.engine.judge.campaigns import load_of
from tailsift.engine.layout import MODELS, PEOPLE, USUAL, Action, Records, Scratch
from tailsift.engine.terms.slots import GROUP_STARTS, GROUPS, Arrival, Client
from tailsift.kernels.compiler import step
from tailsift.kernels.text import Record

_NATS = math.log(10) / 10  # in a deciban
_LEAST_LOAD = 0.2  # so that a campaign which has paused is still known when it resumes
_UNUSUAL, _MOST_UNUSUAL = 1.0, 300.0  # the odds against usual traffic for a challenge and a block


@step
def weigh_view(scratch: Scratch, site: Record, campaigns: Records, models: Records, verdict: Record) -> None:
    """Fill in the verdict, the view's membership, and the campaign that fits it best."""
    view, at, best_rank = scratch.page[0], scratch.context[0], 0.0
    is_long = view.client == Client.MANY_PAGES_NO_ASSETS
    # A visitor with a warm cache loads no assets, and so is missing from the sample of people.
    may_be_cached = view.arrival == Arrival.FETCHED and view.rank < LONG_VISIT
    # So is a tab that was left open, whose page was fetched in an earlier visit. It asks for usual URLs.
    may_be_cached |= view.arrival == Arrival.NEVER_FETCHED and view.is_read and not at.is_fresh
    # In a log without assets, so is someone who reads one page. Such readers are in the usual traffic.
    may_be_a_reader = not at.has_assets and view.is_read and not is_long
    for number in range(MODELS):
        if not site.models >> number & 1:
            continue
        model = models[number]
        campaign = campaigns[model.campaign]
        rate = max(load_of(campaign, site.clock), _LEAST_LOAD) / campaign.memory
        weight = _weight(scratch, model, number, PEOPLE)
        odds = weight + math.log(rate / model.rates[PEOPLE]) / _NATS
        if odds < -20:
            continue
        likeness = rate / model.rates[USUAL] * math.exp(_weight(scratch, model, number, USUAL) * _NATS)
        membership, action = likeness / (1 + likeness), Action.ALLOW.value
        fits = weight >= model.challenge_weight and odds >= model.challenge_odds
        if fits and likeness >= may_be_a_reader * _UNUSUAL:
            certain = weight >= model.block_weight and odds >= model.block_odds and not may_be_cached
            certain &= likeness >= may_be_a_reader * _MOST_UNUSUAL
            action = Action.BLOCK.value if certain else Action.CHALLENGE.value
        if campaign.is_pardoned:
            action = Action.ALLOW.value
        elif campaign.is_screened and view.is_read and not (action or may_be_cached or at.is_call):
            action = Action.CHALLENGE.value
        if not campaign.is_crowd:
            verdict.score = max(verdict.score, belief(odds))
        rank = 4.0 * (action > 0) + membership
        verdict.action = max(verdict.action, action)
        if rank > best_rank:
            best_rank, view.membership, at.model, at.campaign = rank, membership, number, model.campaign


@step
def belief(odds: float) -> float:
    return 1 / (1 + math.exp(-odds * _NATS))


@step
def deciding_slot(scratch: Scratch, number: int, against: int, group: int) -> int:
    for slot in range(GROUP_STARTS[group], GROUP_STARTS[group + 1]):
        if scratch.keys[slot] and scratch.rows[slot].weights[number, against]:
            return slot
    return -1


@step
def _weight(scratch: Scratch, model: Record, number: int, against: int) -> int:
    total = 0
    for group in range(GROUPS):
        slot = deciding_slot(scratch, number, against, group)
        total += model.defaults[group, against] if slot < 0 else scratch.rows[slot].weights[number, against]
    return total
