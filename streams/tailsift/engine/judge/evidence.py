"""tf-idf proposes a segment, and the binomial tail tests whether people could have made it.

Each behaviour's score is the tail of its count among the segment's views, at its rate among people. The
scores add up. A segment is guilty when they show both automation and harm, and are high enough in all.
"""

import math

from tailsift.engine.judge.behaviours import (
    AUTOMATION,
    CLEARED_BY_ASSETS,
    COUNTERS,
    FIRST_BEHAVIOUR,
    HARMS,
    IMPLIED,
    LEAST_RATES,
    PRIORS,
    PROVED,
    SLOW,
    VIEWS,
    floods,
    no_assets,
    rare_pages,
)
from tailsift.engine.layout import BURST, DAYS, HORIZONS, HOURS
from tailsift.engine.windows.clock import IN_FULL
from tailsift.engine.windows.scores import PRIOR_MULTIPLE, tail_of, tfidf_of
from tailsift.engine.windows.tallies import ADDRESS
from tailsift.kernels.compiler import step
from tailsift.kernels.text import Record

LEAST_TFIDF = 0.5
LEAST_SIDE, LEAST_EVIDENCE = 1.5, 6.0  # the least for automation and for harm each, and the least total
LEAST_SURGE, ALARM_EVIDENCE = 3.0, 8.0  # the least for a rise in views, and the total with it
SWARM = 3  # times the rate of people's visits
ONE_SOURCE = PROVED  # this sign is not a behaviour, so its score borrows an unused counter
_MOST_TRIALS = 100  # people's rates are rough, so a small excess must not become certain by sheer numbers
_PRIOR_VIEWS = 10
_RATE_MULTIPLE = 1.5  # of the odds that people show a behaviour
_CHANCE_SCORE = 0.5  # what a behaviour may score by chance, and does not count
_RARE_IN_A_SURGE = 0.3
_QUIETEST = 1 / 300  # visits a second that any site is credited with
_SEEN_SHARE = 0.35  # of people's visits, those that follow a link where there are no assets to show them


@step
def proposal(tally: Record, whole: Record, window_tfidf: float) -> float:
    """The tf-idf of the segment's terms in the windows, or that with people's visits for documents.

    The first finds what is new. The second finds what was there before the first line.
    """
    idf = math.log10((whole.counts[DAYS, PROVED] + _PRIOR_VIEWS) / (tally.counts[DAYS, PROVED] + 1))
    return max(window_tfidf, tfidf_of(math.log10(max(tally.counts[DAYS, VIEWS], 1)), idf))


@step
def visit_rate(site: Record) -> float:
    """People's visits per second."""
    seen = max(site.asset_share, _SEEN_SHARE)
    return max((site.arrivals[HOURS] + 0.3) / (site.seconds[IN_FULL, HOURS] + 1) / seen, _QUIETEST)


@step
def peoples_rate(site: Record, counter: int, of_later_views: bool) -> float:
    if counter == no_assets:  # the fewer of a site's visits load any, the less it means
        return 1 - (1 - PRIORS[counter]) * site.asset_share  # type: ignore[no-any-return]
    if PRIORS[counter] == LEAST_RATES[counter]:
        return PRIORS[counter]  # type: ignore[no-any-return]
    habits = site.habits[int(of_later_views)]
    rate = (habits[counter] + _PRIOR_VIEWS * PRIORS[counter]) / (habits[VIEWS] + _PRIOR_VIEWS)
    return max(_at_odds(rate, _RATE_MULTIPLE), LEAST_RATES[counter])


@step
def surge(tally: Record, site: Record, of_others: bool, horizon: int) -> float:
    """The tail score of the views within this horizon, out of those within a longer one."""
    score, seconds = 0.0, site.seconds[int(of_others)]
    for longer in range(horizon + 1, DAYS + 1):
        p = _at_odds(min((seconds[horizon] + 1) / (seconds[longer] + 1), 1.0), PRIOR_MULTIPLE)
        score = max(score, tail_of(p, tally.counts[longer, VIEWS] + 0.5, tally.counts[horizon, VIEWS]))
    return score


@step
def swarms(tally: Record, site: Record, of_others: bool, horizon: int) -> bool:
    """Whether the segment's views far outnumber people's visits. Each address counts little over once."""
    expected = SWARM * visit_rate(site) * site.seconds[int(of_others), horizon] + site.mid_visits
    is_known = (
        site.seconds[IN_FULL, DAYS] >= 3 * HORIZONS[BURST]
    )  # long enough to estimate the rate of visits
    return bool(
        is_known and tally.counts[horizon, VIEWS] >= expected + 3 * math.sqrt(expected) + _PRIOR_VIEWS / 2
    )


@step
def weigh(
    tally: Record, site: Record, segment: int, horizon: int, flood: float, has_risen: bool, finding: Record
) -> None:
    """Score every behaviour of the segment's views at one horizon.

    Whether views that lead nowhere are a flood depends on their volume, so the caller gives that score.
    """
    finding.segment, finding.horizon, finding.marks, finding.evidence = segment, horizon, 0, 0.0
    for counter in range(COUNTERS):
        finding.scores[counter] = 0
    add_score(finding, floods, flood)
    for wanted in (HARMS, AUTOMATION & ~HARMS):
        for counter in range(FIRST_BEHAVIOUR, COUNTERS):
            if (wanted & ~IMPLIED[segment]) >> counter & 1 and counter != floods:
                rate = peoples_rate(site, counter, segment == ADDRESS)
                if has_risen and counter == rare_pages:  # in a surge they are a burden, whatever people read
                    rate = min(rate, _RARE_IN_A_SURGE)
                add_score(finding, counter, score_of(tally, horizon, counter, rate))
        if _side(finding, HARMS) < LEAST_SIDE:
            break
    decide(finding)


@step
def one_source(tally: Record, whole: Record, horizon: int, counter: int) -> float:
    """The tail score of the segment's share of a behaviour, given its share of people's earlier visits."""
    longer = tally.counts[DAYS, PROVED] - tally.counts[horizon, PROVED]
    visits = whole.counts[DAYS, PROVED] - whole.counts[horizon, PROVED]
    p = _at_odds(min((max(longer, 0) + 1) / (max(visits, 0) + 1), 1.0), 2 * PRIOR_MULTIPLE)
    return tail_of(p, whole.counts[horizon, counter] + 0.5, tally.counts[horizon, counter])


@step
def one_user_agent(tally: Record, page: Record, horizon: int, is_known: bool) -> float:
    """The tail score of one user agent's share of a flood at one page. A real crowd has many."""
    pending, rate = (tally.unsettled, 0.15) if is_known else (tally.counts[BURST, VIEWS], 0.5)
    return tail_of(rate, page.counts[horizon, VIEWS] - pending + 0.5, tally.counts[horizon, floods] - pending)


@step
def add_score(finding: Record, counter: int, score: float) -> None:
    if score > _CHANCE_SCORE:
        finding.scores[counter] = min(10 * score, 255)
        finding.evidence += score - _CHANCE_SCORE
        finding.marks |= (score >= LEAST_SIDE) << counter


@step
def decide(finding: Record) -> None:
    # The lesser harms of a segment are often just what the site's other traffic does.
    gravest = 0
    for counter in range(COUNTERS):
        gravest = max(gravest, (HARMS >> counter & 1) * finding.scores[counter])
    for counter in range(COUNTERS):
        if HARMS >> counter & 1 and 3 * finding.scores[counter] < gravest:
            finding.marks &= ~(1 << counter)
    finding.is_guilty = (
        finding.marks & HARMS != 0 and _side(finding, AUTOMATION | 1 << ONE_SOURCE) >= LEAST_SIDE
    )


@step
def score_of(tally: Record, horizon: int, counter: int, rate: float) -> float:
    pending = tally.unsettled if CLEARED_BY_ASSETS >> counter & 1 else 0.0
    pending = tally.counts[BURST, VIEWS] if SLOW >> counter & 1 else pending
    count, views = tally.counts[horizon, counter] - pending, tally.counts[horizon, VIEWS] - pending
    if count < 1:
        return 0.0
    scale = min(_MOST_TRIALS / max(views, 1), 1.0)
    return tail_of(rate, max(views, count) * scale, count * scale)


@step
def _side(finding: Record, counters: int) -> float:
    total = 0.0
    for counter in range(COUNTERS):
        total += (counters >> counter & 1) * max(finding.scores[counter] / 10 - _CHANCE_SCORE, 0.0)
    return total + _CHANCE_SCORE


@step
def _at_odds(rate: float, multiple: float) -> float:
    return multiple * rate / (1 + (multiple - 1) * rate)
