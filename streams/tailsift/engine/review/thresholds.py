"""Fits a campaign's weights and thresholds to the samples, and installs them for the scan."""

import math
from typing import NamedTuple

import numpy as np

from tailsift.engine.layout import PEOPLE, USUAL, Records, Table
from tailsift.engine.review.incidents import Campaign
from tailsift.engine.review.populations import Population, is_overhit, is_underestimated, strata
from tailsift.engine.review.sampled_views import Floats, Mask, pick, repeats, visit_starts
from tailsift.engine.review.weights import Members, Vocabulary, Weights, learn
from tailsift.engine.windows.table import places_of
from tailsift.kernels.text import Record

# The least odds that a request is not a person's, in decibans, from a campaign of no strength to a full one.
_CHALLENGE_ODDS = (27, 7)
_BLOCK_ODDS = (45, 25)
_MARGIN = 3  # in decibans, above every person in the sample
_LEAST_MEMBER_ODDS = 0.5
_SLACK = 6
_LEAST_HARM_COST = 1.5  # in coverage, for each share of the visits
_LEAST_TO_BLOCK, _LEAST_APART = (
    50,
    0.35,
)  # the members needed, and the share of them heavier than every person
_LEAST_BLOCK_WEIGHT = 30  # at most one visit in a thousand weighs so much, whatever gaps the sample has


class HarmBudget(NamedTuple):
    allowance: float  # the share of people's visits that a campaign may have challenged
    limit: float  # and that all campaigns together may
    strength: float  # from 0 to 1: how much of the site's traffic is at stake


class Model(NamedTuple):
    vocabulary: Vocabulary
    weights: tuple[Weights, Weights]  # against people, and against the usual traffic
    membership: Floats
    rate: float
    people: Population
    usual: Population


def fit(
    views: Records,
    seconds: float,
    membership: Floats,
    can_belong: Mask,
    people: Population,
    usual: Population,
    rounds: int,
) -> Model:
    """Each round takes the views that look more like the members than like usual traffic as members."""
    vocabulary = Vocabulary(views, people.views, usual.views)
    (codes, _), peoples, reference = vocabulary.samples
    visit_views = repeats(views["visit"])
    members = Members.of(vocabulary, codes, membership, visit_views)
    against_usual = learn(vocabulary, members, reference)
    for _ in range(rounds):
        odds = (
            float(membership @ views["weight"]) / seconds / usual.rate * 10 ** (against_usual.of_members / 10)
        )
        # Doubtful members are left out: taken in part, they would blur it into the usual traffic.
        membership = (can_belong & (odds > _LEAST_MEMBER_ODDS)) * odds / (1 + odds)
        members = Members.of(vocabulary, codes, membership, visit_views)
        against_usual = learn(vocabulary, members, reference)
    weights = (learn(vocabulary, members, peoples), against_usual)
    rate = (float(membership @ views["weight"]) + 0.1) / seconds
    return Model(vocabulary, weights, membership, rate, people, usual)


def install(
    model: Model,
    campaign: Campaign,
    record: Record,
    terms: Table,
    budget: HarmBudget | None,
    is_escalated: bool,
) -> None:
    """With no budget, the campaign is followed but not acted on."""
    uninstall(campaign, terms)
    weighted = np.flatnonzero(model.weights[PEOPLE].by_code | model.weights[USUAL].by_code)
    by_code = np.stack([weights.by_code[weighted] for weights in model.weights], axis=1)
    campaign.weighted = model.vocabulary.keys[weighted].tobytes()
    places = places_of(terms.keys, model.vocabulary.keys[weighted])
    terms.rows["weights"][places[places >= 0], campaign.model] = by_code[places >= 0]
    record["defaults"] = np.stack([weights.defaults for weights in model.weights], axis=1)
    record["rates"][PEOPLE], record["rates"][USUAL] = model.people.rate, model.usual.rate

    starts = visit_starts(model.people.views)
    in_order = np.maximum.reduceat(model.weights[PEOPLE].of_reference, starts)  # each visit's heaviest view
    visits = -np.sort(-in_order)
    record["challenge_weight"] = record["block_weight"] = math.inf
    if budget is None or len(visits) == 0:
        return
    record["challenge_odds"] = np.interp(budget.strength**0.5, (0, 1), _CHALLENGE_ODDS)
    record["block_odds"] = np.interp(budget.strength**0.5, (0, 1), _BLOCK_ODDS)
    # A new visit outweighs the k-th heaviest of n with chance k / (n + 1).
    rank = (math.ceil if budget.strength == 1 else math.floor)(budget.allowance * (len(visits) + 1))
    lowest = visits[rank - 1] + 1 if rank else visits[0] + _MARGIN
    worthwhile = max(lowest, _worthwhile(model, visits, 10 ** (record["challenge_odds"] / 10)))
    firsts = pick(model.people.views, starts)
    hit, parts = in_order >= worthwhile, strata(firsts)
    # The clients of a fleet that loads assets pass for people who were stopped.
    is_misled = not record["loads_assets"] and is_underestimated(firsts, hit, campaign.onset, budget.limit)
    for part in parts if is_misled or is_overhit(hit, parts, budget.limit) else ():
        if is_misled or is_overhit(in_order >= worthwhile, part, budget.limit):  # the rest may be fakes
            heaviest, allowed = -np.sort(-in_order[part]), budget.limit / (4 if is_misled else 2)
            worthwhile = max(worthwhile, heaviest[int(allowed * len(heaviest))] + 1)
    # The members may be only its most obvious part, so anything far from every person is challenged too.
    beyond_people = max(visits[0] + 2 * _MARGIN, _LEAST_BLOCK_WEIGHT)
    record["challenge_weight"] = min(worthwhile, beyond_people)
    # Where nearly all of it lies among the people, the few members beyond them may well be people too.
    apart = float(model.membership @ (model.weights[PEOPLE].of_members > visits[0]))
    if model.membership.sum() >= _LEAST_TO_BLOCK and apart >= _LEAST_APART * model.membership.sum():
        record["block_weight"] = max(worthwhile, beyond_people)
    if is_escalated:  # A challenge has proved too little, so it is enough to outweigh every person.
        record["block_weight"] = min(record["block_weight"], max(worthwhile, visits[0] + _MARGIN))
    least = max(
        record["challenge_weight"], record["challenge_odds"] - 10 * math.log10(model.rate / model.people.rate)
    )
    campaign.harm = int((visits >= least).sum()) / (len(visits) + 1)


def _worthwhile(model: Model, visits: Floats, cost: float) -> float:
    """The threshold that stops the most members, less `cost` for each visit that it hits.

    The weights treat their groups as independent, which overstates the odds; this relies on the samples.
    """
    order = np.argsort(-model.weights[PEOPLE].of_members, kind="stable")
    # Members still to come will reach a little lower than those seen so far.
    thresholds = model.weights[PEOPLE].of_members[order] - _SLACK
    coverage = np.cumsum(model.membership[order]) / model.membership.sum()
    harm = np.searchsorted(-visits, -thresholds - _SLACK / 2, "right") / len(visits)
    return float(
        thresholds[(coverage - max(cost * model.people.rate / model.rate, _LEAST_HARM_COST) * harm).argmax()]
    )


def uninstall(campaign: Campaign, terms: Table) -> None:
    places = places_of(terms.keys, np.frombuffer(campaign.weighted, np.uint32))
    terms.rows["weights"][places[places >= 0], campaign.model] = 0
    campaign.weighted = b""
