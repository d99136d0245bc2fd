"""The arrays that hold a shard's state, and the records in them.

All of it starts as zeros. Times are seconds on the site's clock, which never runs backwards. Fields are
saved under their names, so renaming one loses its saved values. A "short key" is the upper half of a
term's 64-bit hash.
"""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.judge.behaviours import COUNTERS
from tailsift.engine.terms.slots import GROUPS, JUDGED_SLOTS, SLOTS, Slot
from tailsift.kernels.text import Bytes

Records = NDArray[np.void]

MODELS = 8  # a site's campaigns that can have weights at once
CAMPAIGNS = 128  # in all, with those that have closed and may resume
CEILING, ROBOT_POLICY, FIRST_CAMPAIGN = range(3)  # the first two gather what the operator's settings stop
SAMPLE_SIZE = 2048
SKETCH_SIZE = 256
REASONS = 3
DAY = 86_400
PEOPLE, USUAL = 0, 1  # what a campaign is weighed against

# A tally fades at each of these horizons, in seconds: a burst, a window, the past windows, the past days.
HORIZONS = np.array([20, 300, 7200, 14 * DAY])
BURST, WINDOW, HOURS, DAYS = range(len(HORIZONS))
_MARKS = "u2" if COUNTERS <= 16 else "u4"  # a bit for each
BLANK, DISCARDED = SLOTS, SLOTS + 1  # scratch rows: one stays zero, and one is never read


class Action(IntEnum):
    ALLOW = 0
    CHALLENGE = auto()
    BLOCK = auto()


class Sample(IntEnum):
    """A site's samples of page views. Browsers and other senders are judged apart."""

    RECENT = 0
    RECENT_OTHERS = auto()
    PAST = auto()  # of browsers that are not known to be people, without the attacks
    ARRIVALS = auto()  # of people, before they had shown it
    BROWSING = auto()  # of people, afterwards
    CHALLENGED = auto()  # that the server refused, with what their clients did next
    PASSED = auto()  # one for each client that has passed a challenge, and another if it is then blocked


class Pause(IntEnum):
    """Why the scan hands over to the review."""

    NONE = 0
    NEW_SITE = auto()
    ALARM = auto()  # a segment that people share is under attack
    DUE = auto()


def _record(**fields: object) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


TERM = _record(
    window="i8",  # the window, and the day, that the row was last brought up to
    windows="u8",  # bit i: the term occurred i windows before that
    tf="u4",
    allowed="u4",  # of `tf`
    day="i4",
    days="u4",
    day_tf="u4",
    baseline="f4",  # allowed requests in past windows, fading
    people="f4",  # views by people, fading slowly
    own="f4",  # for a referer's host: the evidence that it is this site
    text_at="i8",
    weights=("i1", (MODELS, 2)),  # in decibans; 0 is no weight
    is_document="?",  # for a template or a section: browsers display its pages
    is_loaded="?",  # of a template or a section: pages pull it in
    app_use="u1",  # of a section: above 0 if apps under a browser's name use it
    is_served="?",  # of a path: a request for it has succeeded
    is_form="?",  # of a path: it has been read and then posted
    split_visits="u1",  # of a wide network: its clients that loaded assets for another address's page
)

TALLY = _record(
    counts=("f4", (len(HORIZONS), COUNTERS)),
    second="i8",  # that the counts are faded to
    unsettled="f4",  # views whose assets may still come
    untested="f4",  # views since the last test
    unalarmed="f4",  # and since the last alarm
    campaign_serial="u4",
    until="f8",  # when its conviction lapses
    marks=_MARKS,  # bit i: counter i was evidence for the conviction
    campaign="u1",
    horizon="u1",  # at which it was convicted
    evidence="f4",  # the sum of the tail scores
    stopped="f4",  # requests since then
    scores=("u1", COUNTERS),  # each behaviour's tail score, in decibans
)

CLIENT = _record(
    seen_at="f8",
    viewed_at="f8",
    path="u8",  # of the last view
    url="u4",  # these three are short keys, of the last view
    template="u4",
    section="u4",
    read_path="u4",  # the same, of the last view that was a read
    last_path="u4",  # and these two of the last request
    referer="u4",
    fetched=("u8", 2),  # a Bloom filter of paths
    first_view="i8",  # places in the recent sample, from 1
    last_view="i8",
    challenge="i8",  # its places among the challenged and the passed, likewise
    passer="i8",
    passed_at="f8",
    blocked_until="f8",  # for what it took after passing
    taken_at="f8",
    taken="f4",  # its views since it passed, beyond a person's pace
    visit="u4",
    views="u4",
    campaign_serial="u4",
    score="f4",
    trust="f4",  # the careless views that it may make before it is judged again
    marks=_MARKS,  # of the last view
    loads="u1",  # since the last view
    assets="u1",  # of those
    harms="u1",  # its recent harmful views
    harmless="u1",  # and the others, with its polls
    breadth="u1",  # its rare pages, less twice the others
    failed_calls="u1",  # likewise
    app_calls="u1",  # bits: it has asked for a fixed URL that many do, and for a record
    refusals="u1",  # of its views, in this visit and since it passed
    action="u1",  # of the last view
    campaign="u1",
    has_code="?",  # the last view's assets include a style sheet or a script
    was_read="?",  # these four of the last view
    was_redirected="?",
    got_a_page="?",
    is_on_a_usual_page="?",
    is_person="?",
    is_example="?",  # it was taken into the sample of people
    is_held="?",  # its campaign loads assets, so loading them does not clear it
    has_loaded="?",  # it has loaded an asset in this visit
    has_shown_life="?",  # it has loaded assets or followed a link in this visit
)

VIEW = _record(
    time="f8",
    past_place="i8",  # of its copy in the past sample
    keys=("u4", JUDGED_SLOTS),  # short keys
    weight="f4",  # the number of views that this one stands for
    vote="f4",  # what it added to its segments' tallies
    membership="f4",  # the belief that it is part of `campaign_serial`
    campaign_serial="u4",
    visit="u4",
    rank="u4",  # the views before it in its visit
    bytes="f4",  # these three include what was loaded with it
    duration_ms="f4",
    requests="u2",
    previous="u2",  # how many places earlier its client's last view is; 0 if there is none
    status="u2",
    marks=_MARKS,  # bit i: it counts towards counter i
    risks=_MARKS,  # the same, for the harms that it could do, before its response is known
    sender="u1",
    client="u1",
    arrival="u1",
    agent="u1",
    path="u1",
    query="u1",
    page="u1",
    action="u1",
    is_read="?",
    from_proxy="?",
    followed="?",  # its client went on to act like a person
    went_on="?",  # or at least went on to another page
    is_counted="?",  # in its campaign's size
    is_pardoned="?",  # it is a member of a campaign that was pardoned at the time
    passed="?",  # its client passed a challenge; `marks` and `requests` are then of the views after that
    taken="f4",  # the most that its client's has been
    convicted="i1",  # the segment that it was stopped for, or -1
)

SITE = _record(
    key="u8",
    salt="u8",
    size="f8",  # recent requests, by the shard's count
    clock="f8",
    shift="f8",  # the clock less real time
    agreeing="i8",  # lines in a row far ahead of the clock, or (negative) far behind it
    agreed_time="f8",
    lines_on_clock="i8",
    left_at="f8",  # the clock before its last leap, while that may yet prove wrong
    left_behind="i8",  # lines since then that carry on from there
    false_leaps="i8",
    born="f8",
    second="i8",  # of the clock
    gap="f8",  # the usual one between seconds that have a line
    seconds=("f8", (3, len(HORIZONS))),  # watched, as each recent sample saw them and in full; fading
    window="i8",
    first_window="i8",
    first_day="i8",
    requests="i8",
    in_window="i8",
    views_in_window="i8",
    allowed="i8",
    baseline="f8",
    visits="f8",  # of the examples of people, fading slowly
    people="f8",
    own="f8",
    arrivals=("f8", len(HORIZONS)),  # of people, fading
    mid_visits="f8",  # visits that began before the log did; this fades as a window does
    habits=("f4", (2, COUNTERS)),  # the counters of people's first views, and of their later ones
    asset_share="f8",  # of the visits that acted like people, the share that did so by loading assets
    loaded_at="f8",  # when one last did, and the usual time between them
    load_gap="f8",
    first_loads=("f8", 3),  # visits whose first view had assets; those assets; and those visits with code
    has_user_agents="?",
    sampled=("i8", len(Sample)),
    sample_load=("f8", len(Sample)),
    sampled_at=("f8", len(Sample)),
    opened="i8",  # campaigns, in all
    reviewed="f8",  # the site's requests that have been spent on reviews
    due_at="f8",
    has_crowd="?",
    passed_at="f8",  # when a client last passed a challenge; 0 if none ever has
    look_at="f8",  # when the review must look at the passes; 0 if it need not
    has_fleet="?",  # a campaign is escalated
    solvers="u1",  # the place of the campaign that is `of_solvers`
    models="i8",  # bit i: model i is in use
)

CAMPAIGN = _record(
    serial="u4",  # 0 where the place is free
    incident="u8",
    is_open="?",  # as last published
    is_due="?",  # the review must look at it
    has_news="?",  # another of its addresses has been convicted; the review hears of it from `news_at`
    news_at="f8",
    due_at="f8",
    has_model="?",
    is_crowd="?",
    of_others="?",
    of_solvers="?",  # it gathers the clients that are blocked for what they took after passing
    is_pardoned="?",  # people pass its challenges, so it is followed and not stopped
    is_escalated="?",  # it solves challenges and goes on taking, so it is blocked
    is_screened="?",  # every new visit is challenged, since nothing else tells it from people
    segment="u1",  # by which it was found, its tally's key, and its terms' slots and short keys
    key="u8",
    slots=("i1", 3),
    halves=("u4", 3),
    marks=_MARKS,  # these three as in that segment's tally
    horizon="u1",
    scores=("u1", COUNTERS),
    members="f8",  # views, in all
    recent="f8",  # in the last hours
    due_members="f8",
    load="f8",  # members, fading over `memory` seconds
    least_load="f8",  # below which it is not running
    due_load="f8",
    memory="f8",
    seen_at="f8",
    running_at="f8",
    requests=("i8", len(Action)),
    bytes="f8",
    duration_ms="f8",
    sketches=("u1", (2, SKETCH_SIZE)),  # HyperLogLog registers of addresses and user agents
)

MODEL = _record(
    campaign="u1",
    loads_assets="?",
    defaults=("i1", (GROUPS, 2)),
    challenge_weight="f4",  # the least weight of evidence against being a person
    block_weight="f4",
    challenge_odds="f4",  # the least odds, in decibans
    block_odds="f4",
    rates=("f8", 2),  # of people's visits and of usual views, a second
    cleared="f8",  # flagged clients that then acted like people
    due_cleared="f8",
)

CONTENDER = _record(key="u8", size="f8")  # a site that is waiting for a place of its own

SHARD = _record(requests="i8", text_end="i8", retired_sites="i8", tallied="i8")

# Where the scan is to start, and what it tells its caller when it stops.
PROGRESS = _record(only_reads="?", row="i8", reasons="i8", readings="i8", pause="i8", site="i8")

LIMITS = _record(
    window_seconds="i8",
    window_requests="i8",
    past="i8",
    past_days="i8",
    may_stop="?",
    has_ceilings="?",
    ceilings=("i8", len(Slot)),
    fadings=("f8", (256, 2)),  # by the windows that have passed, so that few need working out
)

# `signs` has the behaviours' tail scores, for a request that is stopped for its segment's conviction.
VERDICT = _record(
    action="u1", is_load="?", signs=("u1", COUNTERS), incident="u8", score="f8", tail="f8", tfidf="f8"
)

# What the behaviours are read from, beside the view and the client. It is not saved.
CONTEXT = _record(
    is_browser="?",  # the user agent is a browser's
    is_doubtful="?",  # it claims to be a browser, and has not yet acted like one
    is_trusted="?",  # it has acted like one
    is_asset="?",
    is_document="?",
    is_rare="?",  # few people read the page
    is_fresh="?",  # hardly anyone has asked for the page lately
    is_hot="?",  # it has a good share of the window's views
    is_served="?",
    is_form="?",
    is_known_form="?",  # by its use, and not just by its path
    is_call="?",  # of an app, or of a page that this client never fetched
    is_app="?",
    is_sent_back="?",  # to the page from which it has just posted
    has_knocked="?",  # at its last view
    is_in_mid_visit="?",
    is_wandering="?",  # its client has gone through many rare pages
    is_probe="?",  # no link led to it, and it is a private or account path that has never been served
    names_itself="?",  # its referer is its own URL
    is_linked="?",  # from a page that the client fetched, at a person's pace
    is_hurried="?",
    is_same_path="?",  # as at its client's last view
    is_new_address="?",  # in this window
    is_new_network="?",  # in the past days
    has_referers="?",  # these three are about the site's log
    has_assets="?",
    has_people="?",
    is_strange="?",  # hardly any person has had its browser's version
    path_kind="u1",
    trust="f4",
    convicted="i4",  # the segment that it was stopped for, or -1
    model="i4",  # that it belongs to, or -1
    campaign="i4",  # or -1
)

# What a test found in a segment's tally.
FINDING = _record(
    segment="i8",
    horizon="i8",
    marks=_MARKS,
    scores=("u1", COUNTERS),
    evidence="f8",
    is_guilty="?",
    key="u8",  # these three as in a campaign
    slots=("i1", 3),
    halves=("u4", 3),
    surge="f8",  # the tail score of its views against its own past
    rank="f8",  # among those that would raise an alarm
)
CURRENT, BEST, ALARM = range(3)  # the scratch findings

# One term as a request found it. `trait` numbers the text of a term that the judge made.
READING = _record(
    row="i8", slot="i4", trait="i4", tf="i8", df="i8", streak="i8", day_tf="i8", day_df="i8", day_streak="i8",
    tfidf="f8", prior="f8", trials="f8", weight="f8",
)  # fmt: skip


class Table(NamedTuple):
    """Rows found by key, in buckets of eight."""

    keys: NDArray[np.uint64]
    worth: NDArray[np.float64]
    rows: Records


class State(NamedTuple):
    shard: Records  # just one
    sites: Records  # the first is the overflow site
    contenders: Records
    campaigns: Records  # [site, place]
    models: Records  # [site, model]
    samples: Records  # [site, sample, place]
    terms: Table
    tallies: Table
    clients: Table
    texts: Bytes


class Scratch(NamedTuple):
    """One request's copy of the rows that it touches. Scoring reads these, and counting writes them back."""

    keys: NDArray[np.uint64]  # by slot, and then the client's
    slots: NDArray[np.uint8]  # those that hold a term
    places: NDArray[np.int64]
    traits: NDArray[np.int64]
    bounds: NDArray[np.float64]  # on the tail scores
    weights: NDArray[np.float64]  # of the reasons for a verdict
    rows: Records
    client: Records  # and a blank one
    page: Records  # just one view
    context: Records  # just one
    segments: NDArray[np.uint64]  # the keys of the view's tallies; 0 where it has no such segment
    tally_places: NDArray[np.int64]
    findings: Records  # the current one, a segment's best, and the one that raised an alarm


class Output(NamedTuple):
    progress: Records  # just one
    verdicts: Records
    reasons: Records
    readings: Records  # of every term; empty unless they are wanted
