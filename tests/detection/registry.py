"""Decorators that enter a scenario among the attacks or the innocent events."""

ATTACKS = {}  # each with its floor: the share of its requests, assets apart, that must be stopped
INNOCENTS = []


def stopped(floor):
    def register(scenario):
        ATTACKS[scenario] = floor
        return scenario

    return register


def spared(scenario):
    INNOCENTS.append(scenario)
    return scenario
