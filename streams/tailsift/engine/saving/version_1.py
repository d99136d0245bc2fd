"""Opens state of format version 1.

Its windows, samples and campaigns carry over by name. It had no tallies, so those are counted afresh
from its samples, and each campaign of one address becomes a conviction of that address.
"""

import math
from typing import Any

import msgspec
import numpy as np

from tailsift.engine.judge.behaviours import PROVED, VIEWS, floods, knocks, rare_pages
from tailsift.engine.judge.convictions import MANY_HARMS
from tailsift.engine.judge.traits import trait_key
from tailsift.engine.judge.visits import FULL_TRUST, PROXY_VISITS
from tailsift.engine.layout import (
    CAMPAIGNS,
    DAYS,
    HORIZONS,
    HOURS,
    MODELS,
    SAMPLE_SIZE,
    Records,
    Sample,
    State,
)
from tailsift.engine.review.context import PATIENCE
from tailsift.engine.review.incidents import Campaign, SiteCampaigns, moment
from tailsift.engine.review.sampled_views import column
from tailsift.engine.saving.schema import Array, Arrays, Layout
from tailsift.engine.terms.slots import Rarity, Sender, Slot
from tailsift.engine.windows.table import places_of
from tailsift.engine.windows.tallies import (
    ADDRESS,
    WHOLE_SITE,
    add,
    address_key,
    keep,
    open_tally,
    set_segment_keys,
)
from tailsift.kernels.compiler import kernel
from tailsift.kernels.text import Record
from tailsift.settings import Settings

_FIELDS = {
    "shard": "requests:i8 text_end:i8 retired_sites:i8",
    "sites": """key:u8 salt:u8 size:f8 clock:f8 shift:f8 agreeing:i8 agreed_time:f8 lines_on_clock:i8 born:f8
        window:i8 first_window:i8 first_day:i8 requests:i8 in_window:i8 allowed:i8 baseline:f8 visits:f8
        people:f8 own:f8 asset_share:f8 loaded_at:f8 load_gap:f8 verified:i8 sampled:i8:6 sample_load:f8:6
        sampled_at:f8:6 fatigue:f8:2:2 alarmed_at:f8:2:2 views:i8 due_views:i8 due_at:f8 models:i8""",
    "contenders": "key:u8 size:f8",
    "campaigns": """serial:u4 incident:u8 of_others:b1 is_surge:b1 is_crowd:b1 is_weak:b1 loads_assets:b1
        rotates:b1 only_writes:b1 defaults:i1:10:2 challenge_weight:f4 block_weight:f4 challenge_odds:f4
        block_odds:f4 rates:f8:2 members:f8 due_members:f8 cleared:f8 due_cleared:f8 load:f8 due_load:f8
        memory:f8 seen_at:f8 counted_at:f8 requests:i8:3 bytes:f8 duration_ms:f8 sketches:u1:2:256""",
    "samples": """time:f8 keys:u4:27 weight:f4 membership:f4 campaign_serial:u4 visit:u4 past_place:i8 rank:u4
        loads:u1 pages:u1 status:u2 sender:u1 client:u1 arrival:u1 agent:u1 path:u1 query:u1 action:u1
        is_read:b1 from_proxy:b1 in_app:b1 is_public:b1 followed:b1""",
    "terms": """window:i8 windows:u8 tf:u4 allowed:u4 day:i4 days:u4 day_tf:u4 baseline:f4 people:f4 own:f4
        viewed_at:f8 usual:f4 cusum:f4 surge_seconds:f4 surge_views:f4 alarmed_views:f4 lone_campaign:u1
        is_app:b1 is_public:b1 is_proxy:b1 text_at:i8 weights:i1:12:2""",
    "clients": """seen_at:f8 url:u8 path:u8 referer:u8 fetched:u8:2 first_view:i8 last_view:i8 visit:u4
        views:u4
        loads:u2 calls:u1 burst:u1 has_loaded:b1 has_left_apps:b1 is_person:b1 is_suspect:b1 is_doubted:b1
        action:u1 campaign:u1 campaign_serial:u4 score:f4""",
}
_AXES = {
    "slots": """IP NETWORK WIDE_NETWORK ASN COUNTRY USER_AGENT VERSION AGENT_RARITY JA4 HEADERS PATH TEMPLATE
        SECTION PATH_RARITY URL QUERY_KEY QUERY_RARITY REFERER REFERER_HOST ARRIVAL CLIENT METHOD PROTOCOL
        ARRIVAL_AND_PAGE ARRIVAL_AND_AGENT ENTRANCE BROWSER""",
    "groups": "network provider browser fingerprint path query referer client method protocol",
    "samples": "RECENT RECENT_OTHERS PAST PAST_OTHERS ARRIVALS BROWSING",
}
# Twelve campaigns with weights came first, then the two for the operator's settings, then single addresses.
_WEIGHED, _FIRST_ADDRESS = 12, 14
_PLACES = np.array([*range(2, _FIRST_ADDRESS), 0, 1, *range(_FIRST_ADDRESS, CAMPAIGNS)])
_HARMS = 1 << floods | 1 << rare_pages
_PAGE_KIND = Slot.PAGE_RARITY.kind


def layout_of(settings: Settings) -> Layout:
    def records(name: str, *shape: int) -> Array:
        fields = (field.split(":") for field in _FIELDS[name].split())
        return Array(shape, [(field, f"<{kind}", tuple(map(int, sizes))) for field, kind, *sizes in fields])

    sites, terms = 1 + settings.state.sites_per_shard, settings.state.terms_per_shard
    arrays = {
        "shard": records("shard", 1),
        "sites": records("sites", sites),
        "contenders": records("contenders", 1024),
        "campaigns": records("campaigns", sites, 128),
        "samples": records("samples", sites, 6, 2048),
    }
    for name, size in (("terms", terms), ("clients", settings.state.clients_per_shard)):
        arrays[f"{name}.keys"], arrays[f"{name}.worth"] = (
            Array((size,), [("", kind, ())]) for kind in ("<u8", "<f8")
        )
        arrays[f"{name}.rows"] = records(name, size)
    arrays["texts"] = Array((max(16 * terms, 2**16),), [("", "u1", ())])
    return Layout(arrays, {name: names.split() for name, names in _AXES.items()})


def migrate(old: Arrays, books: bytes, state: State) -> dict[int, SiteCampaigns]:
    """Fill in what copying by name has left out."""
    _terms_and_clients(old, state)
    state.campaigns[:, _PLACES] = state.campaigns.copy()
    state.terms.rows["weights"] = 0
    found = {}
    for index, book in msgspec.msgpack.decode(books, type=dict[int, dict[str, Any]]).items():
        site = state.sites[index]
        site["opened"], site["models"], site["due_at"] = book["opened"], 0, 0
        _samples(old["samples"][index], state, index)
        campaigns = [_campaign(each, old, state, index) for each in book["campaigns"]]
        found[index] = SiteCampaigns(book["name"], {campaign.place: campaign for campaign in campaigns})
    return found


def _terms_and_clients(old: Arrays, state: State) -> None:
    was, terms = old["terms.rows"], state.terms.rows
    terms["is_served"], terms["app_use"] = was["people"] > 0, 100 * was["is_app"]
    terms["split_visits"] = PROXY_VISITS * was["is_proxy"]
    was, clients = old["clients.rows"], state.clients.rows
    for field in ("url", "referer"):
        clients[field] = was[field] >> np.uint64(32)
    clients["viewed_at"], clients["was_read"] = was["seen_at"], was["views"] > 0
    clients["trust"], clients["has_shown_life"] = FULL_TRUST * was["is_person"], was["is_person"]
    clients["is_held"], clients["harms"] = was["is_doubted"], MANY_HARMS * (was["action"] > 0)
    clients["campaign"] = _PLACES[was["campaign"]] * (was["campaign_serial"] > 0)


def _samples(was: Records, state: State, index: int) -> None:
    site = state.sites[index]
    for sample in Sample:
        views = state.samples[index, sample, : site["sampled"][sample]]
        views["page"] = np.where(views["query"] < Rarity.NONE.value, views["query"], views["path"])
        views["convicted"], views["requests"] = -1, 1
        views["is_counted"] = (views["membership"] > 0.5) | (views["action"] > 0)
        views["risks"] = np.where(views["is_read"], _HARMS, 1 << knocks)
        views["marks"] = views["risks"] * views["is_counted"]
    people = state.samples[index, Sample.ARRIVALS, : site["sampled"][Sample.ARRIVALS]]
    for slot in (Slot.TEMPLATE, Slot.SECTION):
        rows = places_of(state.terms.keys, column(people, slot))
        state.terms.rows["is_document"][rows[rows >= 0]] = True

    # The tallies can only go back as far as the sample of usual traffic does.
    past, clock = state.samples[index, Sample.PAST, : site["sampled"][Sample.PAST]], float(site["clock"])
    seconds = clock - (float(past["time"].min()) if len(past) == SAMPLE_SIZE else float(site["born"]))
    site["second"], site["gap"] = math.floor(clock), (clock - site["born"]) / max(site["requests"], 1) + 1
    site["seconds"] = HORIZONS * -np.expm1(-seconds / HORIZONS)
    visits = people[(people["rank"] == 0) & (people["time"] >= clock - seconds)]
    site["arrivals"] = visits["weight"] @ np.exp((visits["time"][:, None] - clock) / HORIZONS)
    site["has_user_agents"] = was["keys"][..., _AXES["slots"].split().index("BROWSER")].any()
    _count_samples(state, index, np.zeros(WHOLE_SITE + 1, np.uint64))


@kernel
def _count_samples(state: State, index: int, segments: np.ndarray) -> None:
    site = state.sites[index]
    for sample in range(state.samples.shape[1]):
        for place in range(min(site.sampled[sample], SAMPLE_SIZE)):
            view = state.samples[index, sample, place]
            view.keys[Slot.PAGE_RARITY.value] = trait_key(site, _PAGE_KIND, view.page) >> np.uint64(32)
            if sample != Sample.PAST and (sample != Sample.RECENT_OTHERS or view.is_counted):
                continue
            set_segment_keys(view, view.sender != Sender.BROWSER, site.salt, segments)
            for key in segments:
                if key:
                    held = open_tally(state.tallies, key, site.second)
                    marks, age = 1 << VIEWS | view.followed << PROVED, int(site.clock - view.time)
                    add(state.tallies.rows[held], marks, view.weight / (1 + view.rank), age)
                    state.shard[0].tallied += 1
                    keep(state.tallies, held, state.shard[0].tallied, 0.0)


def _campaign(saved: dict[str, Any], old: Arrays, state: State, index: int) -> Campaign:
    site = state.sites[index]
    was = old["campaigns"][index, saved["place"]]
    place = int(_PLACES[saved["place"]])
    target = saved["target"].replace("pages under", " under", 1)
    kept = ("id", "serial", "onset", "shift", "reported", "terms", "samples", "rules", "no_rule", "peak_rate")
    fields = {name: saved[name] for name in kept} | {"place": place, "is_attack": not was["is_crowd"]}
    fields |= {
        "start": moment(saved["onset"] - saved["shift"]),
        "target": f" at {target}" if target[:1] == "/" else target,
    }
    campaign = msgspec.convert(fields, Campaign)
    campaign.patience = max(PATIENCE, 2 * (saved["due_at"] - saved["checked_at"]))

    record, ring = state.campaigns[index, place], state.samples[index, Sample.RECENT + bool(was["of_others"])]
    members = ring[(ring["campaign_serial"] == campaign.serial) & ring["is_counted"]]
    record["marks"] = 1 << knocks if 2 * members["is_read"].sum() < len(members) else _HARMS
    record["is_open"], record["due_at"], record["slots"] = campaign.reported > 0, saved["due_at"], -1
    record["running_at"] = max(was["counted_at"], saved["opened"])
    if saved["place"] >= _FIRST_ADDRESS:
        ((_, (half,)),) = saved["segment"]
        _convict(state, index, place, half, np.zeros(1, state.samples.dtype)[0])
    elif saved["place"] < _WEIGHED and not (was["is_weak"] or was["of_others"]):
        # The others go on without weights, as such campaigns now do, and keep their rules until they end.
        free = [number for number in range(MODELS) if not site["models"] >> number & 1]
        if free:
            _weights(campaign, free[0], saved, old, state, index)
    return campaign


def _weights(
    campaign: Campaign, number: int, saved: dict[str, Any], old: Arrays, state: State, index: int
) -> None:
    site = state.sites[index]
    record = state.campaigns[index, campaign.place]
    model = state.models[index, number]
    was = old["campaigns"][index, saved["place"]]
    for field in set(model.dtype.names) & set(was.dtype.names):
        model[field] = was[field]
    model["campaign"] = campaign.place
    model["due_cleared"] = was["due_cleared"] or math.inf
    record["has_model"] = True
    site["models"], site["has_crowd"] = site["models"] | 1 << number, site["has_crowd"] or was["is_crowd"]
    rows = places_of(state.terms.keys, np.frombuffer(saved["weighted"], np.uint32))
    state.terms.rows["weights"][rows[rows >= 0], number] = old["terms.rows"]["weights"][
        rows[rows >= 0], saved["place"]
    ]
    campaign.model, campaign.weighted, campaign.harm = number, saved["weighted"], saved["harm"]
    campaign.visit_rate, campaign.is_standing = float(was["rates"][0]), not was["is_surge"]


@kernel
def _convict(state: State, index: int, place: int, half: int, view: Record) -> None:
    site, campaign = state.sites[index], state.campaigns[index, place]
    view.keys[Slot.IP.value] = campaign.halves[0] = half
    campaign.segment, campaign.slots[0], campaign.key = ADDRESS, Slot.IP.value, address_key(view, site.salt)
    held = open_tally(state.tallies, campaign.key, site.second)
    keep(state.tallies, held, state.shard[0].tallied, math.inf)
    tally = state.tallies.rows[held]
    tally.campaign, tally.campaign_serial, tally.marks = place, campaign.serial, campaign.marks
    tally.until, tally.stopped, tally.counts[DAYS, PROVED] = site.clock + HORIZONS[HOURS], campaign.members, 0
