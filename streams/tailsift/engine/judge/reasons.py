"""Picks the terms that weighed most against a request, and reads their counts for the verdict."""

from tailsift.engine.judge.behaviours import COUNTERS
from tailsift.engine.judge.decisions import over_ceiling
from tailsift.engine.judge.odds import deciding_slot
from tailsift.engine.layout import CEILING, PEOPLE, REASONS, ROBOT_POLICY, Output, Records, Scratch
from tailsift.engine.terms.slots import GROUP_STARTS, GROUPS, SLOTS, Slot
from tailsift.engine.windows.scores import read_term
from tailsift.engine.windows.tallies import ADDRESS, PARTS
from tailsift.kernels.compiler import step
from tailsift.kernels.text import Record

_MENTION = 1e-9  # the weight of a term that is shown for context


@step
def explain(scratch: Scratch, site: Record, models: Records, limits: Record, row: int, out: Output) -> None:
    progress = out.progress[0]
    for slot in range(SLOTS):
        scratch.weights[slot] = 0
    if out.verdicts[row].action:
        _note_reasons(scratch, models, limits, out.verdicts[row])
    for slot in range(SLOTS if len(out.readings) else 0):
        if scratch.keys[slot]:
            _read(scratch, site, limits, row, slot, out.readings[progress.readings])
            progress.readings += 1
    for rank in range(REASONS if out.verdicts[row].action else 0):
        heaviest = Slot.CLIENT.value
        for slot in range(SLOTS):
            if scratch.weights[slot] > scratch.weights[heaviest]:
                heaviest = slot
        if rank == 0 or scratch.weights[heaviest] > 0:
            _read(scratch, site, limits, row, heaviest, out.reasons[progress.reasons])
            progress.reasons += 1
            scratch.weights[heaviest] = 0


@step
def _read(scratch: Scratch, site: Record, limits: Record, row: int, slot: int, reading: Record) -> None:
    read_term(scratch.rows[slot], site, limits, reading)
    reading.row = row
    reading.slot = slot
    reading.trait = scratch.traits[slot]
    reading.weight = scratch.weights[slot]


@step
def _note_reasons(scratch: Scratch, models: Records, limits: Record, verdict: Record) -> None:
    """Give each term that counted its weight."""
    at = scratch.context[0]
    if at.campaign == CEILING or at.campaign == ROBOT_POLICY:
        scratch.weights[
            over_ceiling(scratch, limits) if at.campaign == CEILING else Slot.USER_AGENT.value
        ] = _MENTION
    elif at.convicted >= 0:
        evidence = 0.0
        for counter in range(COUNTERS):
            evidence += verdict.signs[counter]
        scratch.weights[Slot.CLIENT.value] = _MENTION
        for slot in PARTS[at.convicted]:
            if slot >= 0:
                is_hidden = at.convicted == ADDRESS and scratch.page[0].from_proxy
                scratch.weights[Slot.USER_AGENT.value if is_hidden else slot] = evidence
    elif at.model < 0:  # it shares its client's last verdict
        scratch.weights[Slot.CLIENT.value] = _MENTION
    for group in range(GROUPS if at.model >= 0 else 0):
        slot = deciding_slot(scratch, at.model, PEOPLE, group)
        if slot >= 0:
            scratch.weights[slot] = scratch.rows[slot].weights[at.model, PEOPLE]
            continue
        for slot in range(GROUP_STARTS[group], GROUP_STARTS[group + 1]):
            if scratch.keys[slot]:
                scratch.weights[slot] = models[at.model].defaults[group, PEOPLE]  # as for any unlisted value
                break
