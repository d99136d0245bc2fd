"""Keeps samples of page views, from which the review learns what people and campaigns look like.

Each is a ring buffer. It takes every view while they are few, and an even share of them when they would
otherwise push out the span of time that it is meant to cover. The texts of their terms go in another
ring buffer, so that a hash can be turned back into text.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.judge.decisions import take_short_keys
from tailsift.engine.judge.traits import trait_key
from tailsift.engine.judge.visits import FEW_PAGES
from tailsift.engine.layout import HORIZONS, HOURS, SAMPLE_SIZE, Records, Sample, Scratch, State, Table
from tailsift.engine.terms.slots import JUDGED_SLOTS, Client, Slot
from tailsift.engine.windows.table import find_short, short_key
from tailsift.kernels.compiler import short_kernel, signed, step
from tailsift.kernels.hashing import combine
from tailsift.kernels.intrinsics import copy_bytes, copy_record
from tailsift.kernels.text import Bytes, Record

# Half of the time that each sample is meant to cover, in seconds.
_SHORT = (Sample.RECENT, Sample.RECENT_OTHERS, Sample.CHALLENGED)
_SPANS = np.array([40.0 if sample in _SHORT else HORIZONS[HOURS] for sample in Sample])
_FIRST_PURPOSE = 5  # of the samples' draws, which must not change when a sample is added
_CLIENT_KIND = Slot.CLIENT.kind
_SAMPLED_VIEWS = 30  # of a person's visit
_SAMPLED_CALLS = 3  # of a page's first loads, for each of a person's first pages
LONGEST_TEXT = 511  # a longer one is kept as its prefix
_MARGIN = LONGEST_TEXT + 2


@step
def sample_view(scratch: Scratch, site: Record, samples: Records, is_explained: bool) -> bool:
    """Offer the view to the samples it belongs in. True if the recent one, or that of people, took it."""
    client, view, at = scratch.client[0], scratch.page[0], scratch.context[0]
    view.time, view.visit, view.followed, view.past_place = site.clock, client.visit, at.is_trusted, 0
    view.went_on = False
    if at.is_trusted and not view.campaign_serial:
        is_wanted = (
            view.client == Client.BROWSING and client.views < _SAMPLED_VIEWS and client.harms < _SAMPLED_CALLS
        )
        if is_wanted and (client.is_example or client.views == 0):
            # It stands for a visitor whose cache held every asset, and who would never be known as one.
            unproven = (
                Client.MANY_PAGES_NO_ASSETS.value
                if view.rank > FEW_PAGES
                else Client.FEW_PAGES_NO_ASSETS.value
            )
            view.keys[Slot.CLIENT.value] = short_key(trait_key(site, _CLIENT_KIND, unproven))
            return offer(site, samples, Sample.BROWSING.value, view) > 0
        if client.harms < _SAMPLED_CALLS:
            return False
    if at.is_browser and not is_explained:
        view.past_place = offer(site, samples, Sample.PAST.value, view)
    distance = site.sampled[Sample.RECENT.value + (not at.is_browser)] + 1 - client.last_view
    view.previous = distance if client.last_view and distance < SAMPLE_SIZE else 0
    client.last_view = offer(site, samples, Sample.RECENT.value + (not at.is_browser), view)
    if client.views == 0:
        client.first_view = client.last_view
    return bool(client.last_view > 0)


@step
def note_load(scratch: Scratch, site: Record, samples: Records) -> bool:
    """Add the load to the cost of its visit's last sampled view. True if it was sampled itself."""
    client, view, at = scratch.client[0], scratch.page[0], scratch.context[0]
    sample = Sample.RECENT.value + (not at.is_browser)
    held = index_in_sample(site, sample, client.last_view)
    if held >= 0:
        page = samples[sample, held]
        page.requests = min(page.requests + 1, 2**16 - 1)
        page.bytes, page.duration_ms = page.bytes + view.bytes, page.duration_ms + view.duration_ms
    # A rule at the edge would meet people's beacons and API calls too, so a few of those are sampled.
    is_early = client.views <= _SAMPLED_CALLS and client.loads - client.assets < _SAMPLED_CALLS
    if at.is_asset or not (client.is_example and is_early):
        return False
    take_short_keys(scratch)
    view.time, view.visit, view.followed, view.weight = site.clock, client.visit, True, 1
    return offer(site, samples, Sample.BROWSING.value, view) > 0


@step
def index_in_sample(site: Record, sample: int, place: int) -> int:
    """The index of the view with this serial number, or -1 if it has been overwritten."""
    return (place - 1) % SAMPLE_SIZE if place > max(0, site.sampled[sample] - SAMPLE_SIZE) else -1


@step
def thinning_of(site: Record, sample: int) -> float:
    """The sample takes one view in so many."""
    if site.sample_load[sample] <= SAMPLE_SIZE / 2:
        return 1.0
    load = site.sample_load[sample] * math.exp((site.sampled_at[sample] - site.clock) / _SPANS[sample])
    return max(1.0, load / (SAMPLE_SIZE / 2))


@step
def is_drawn(site: Record, purpose: int, chance: float) -> bool:
    """A pseudo-random draw that gives the same result in every run."""
    return bool(combine(site.salt + np.uint64(purpose), np.uint64(site.requests)) < chance * 2.0**64)


@step
def offer(site: Record, samples: Records, sample: int, view: Record) -> int:
    """Offer a view to a sample. Return its serial number there, from 1, or 0 if it was passed over."""
    if site.sampled_at[sample] != site.clock:
        site.sample_load[sample] *= math.exp((site.sampled_at[sample] - site.clock) / _SPANS[sample])
        site.sampled_at[sample] = site.clock
    site.sample_load[sample] += 1
    thinning = max(1.0, site.sample_load[sample] / (SAMPLE_SIZE / 2))
    if not is_drawn(site, _FIRST_PURPOSE + sample, 1 / thinning):
        return 0
    place = site.sampled[sample] % SAMPLE_SIZE
    copy_record(samples[sample, place], view)
    samples[sample, place].weight *= thinning
    site.sampled[sample] += 1
    return signed(site.sampled[sample])


@step
def keep_texts(scratch: Scratch, spans: NDArray[np.int32], text: Bytes, shard: Record, ring: Bytes) -> None:
    size = len(ring) - _MARGIN
    for slot in range(JUDGED_SLOTS):
        row, start = scratch.rows[slot], spans[slot, 0]
        length = min(spans[slot, 1] - start, LONGEST_TEXT)
        if length and (row.text_at == 0 or shard.text_end - row.text_at > size // 2):
            at = shard.text_end % size
            ring[at], ring[at + 1] = length >> 8, length & 255
            copy_bytes(ring, at + 2, text, start, length)
            row.text_at = shard.text_end + 1
            shard.text_end += length + 2


def texts_of(state: State, short_keys: NDArray[np.uint32]) -> list[str | None]:
    """None where the text is no longer known."""
    spans, ring = np.empty((len(short_keys), 2), np.int64), state.texts.data
    _find_texts(state.terms, state.shard, state.texts, np.array(short_keys), spans)
    return [str(ring[start:end], "utf-8", "ignore") if end else None for start, end in spans.tolist()]


@short_kernel
def _find_texts(
    terms: Table, shard: Records, ring: Bytes, short_keys: NDArray[np.uint32], spans: NDArray[np.int64]
) -> None:
    size = len(ring) - _MARGIN
    for number in range(len(short_keys)):
        place, spans[number, 0], spans[number, 1] = find_short(terms.keys, short_keys[number]), 0, 0
        position = terms.rows[place].text_at if place >= 0 else 0
        if position and shard[0].text_end - position < size - _MARGIN:
            spans[number, 0] = at = (position - 1) % size + 2
            spans[number, 1] = at + (signed(ring[at - 2]) << 8 | ring[at - 1])
