"""The loop over requests. Each is scored from copies of its rows (a read) and then counted (a write).

The loop stops wherever the review is needed. Those points depend only on the sequence of requests, so
the output does not depend on where batches are cut.
"""

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.judge.counting import count
from tailsift.engine.judge.decisions import explain, judge
from tailsift.engine.judge.passes import note_pass
from tailsift.engine.judge.samples import keep_texts, thinning_of
from tailsift.engine.judge.traits import add_traits
from tailsift.engine.judge.visits import classify, remember
from tailsift.engine.layout import Action, Output, Pause, Sample, Scratch, State
from tailsift.engine.scratch import AHEAD, fetch_ahead, fetch_spans, load_client, load_terms, store, take_keys
from tailsift.engine.sites import HALVING, find_site, halve_sizes, known_site
from tailsift.engine.terms.slots import Client, Terms
from tailsift.engine.windows.clock import count_seconds, tick
from tailsift.engine.windows.counts import mark_of, open_window
from tailsift.engine.windows.scores import score_request
from tailsift.kernels.compiler import fixed_kernel
from tailsift.kernels.text import Record

_STALE = 900  # seconds without a line, after which a site's state is no ground to stop a request


@fixed_kernel
def scan(
    state: State, limits: Record, terms: Terms, rows: NDArray[np.int64], scratch: Scratch, out: Output
) -> None:
    """Go on through `rows` of the batch, from `out.progress`, until they end or a review is needed."""
    shard, progress = state.shard[0], out.progress[0]
    progress.pause, counts = Pause.NONE.value, not progress.only_reads
    while progress.row < len(rows) and progress.pause == Pause.NONE:
        row = rows[progress.row]
        facts, verdict = terms.facts[row], out.verdicts[row]
        index = (
            find_site(state.sites, state.contenders, facts.site)
            if counts
            else known_site(state.sites, facts.site)
        )
        if not counts and (
            index < 0 or facts.time + state.sites[index].shift > state.sites[index].clock + _STALE
        ):
            progress.row += 1
            continue
        progress.site = index
        if index < 0:
            progress.site, progress.pause = -index, Pause.NEW_SITE.value
            return
        site = state.sites[index]
        if counts:
            tick(site, facts.time)
            open_window(site, limits)
            if site.clock >= site.second + 1 or site.requests == 0:
                count_seconds(
                    site,
                    (thinning_of(site, Sample.RECENT.value), thinning_of(site, Sample.RECENT_OTHERS.value)),
                )
        time = facts.time + site.shift

        # Score.
        listed = take_keys(terms.keys[row], site, scratch)
        load_terms(state.terms, scratch, site, limits, scratch.slots[:listed])
        load_client(state.clients, scratch, site, facts)
        if progress.row + AHEAD < len(rows):
            fetch_ahead(state, terms, rows, progress.row, site.salt)
        classify(scratch, site, facts)
        if scratch.page[0].client != Client.LOADING_A_PAGE:
            fetch_spans(terms, row)
        slots = scratch.slots[: listed + add_traits(scratch, site, facts, listed)]
        load_terms(state.terms, scratch, site, limits, slots[listed:])
        score_request(scratch, slots, site, limits, verdict)
        if not facts.is_own:
            judge(state, index, scratch, limits, facts, verdict, not counts)
        if verdict.action or len(out.readings):
            explain(scratch, site, state.models[index], limits, row, out)
        if not counts or (facts.is_own and not facts.is_pass):
            progress.row += 1
            continue

        # Count.
        if facts.is_pass:
            note_pass(scratch, site, state.samples[index])
            slots = slots[:0]
        else:
            if count(state, index, scratch, limits, facts, verdict, progress):
                keep_texts(scratch, terms.spans[row], terms.text, shard, state.texts)
            remember(scratch, site, facts)
        store(state, scratch, slots, site, mark_of(site, time, verdict.action == Action.ALLOW, limits))
        site.size += 1
        shard.requests += 1
        if shard.requests % HALVING == 0:
            halve_sizes(state.sites, state.contenders)
        if progress.pause == Pause.NONE and site.clock >= site.due_at:
            progress.pause = Pause.DUE.value
        progress.row += 1
