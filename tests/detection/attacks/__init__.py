"""Attacks, each with a floor that the log's earlier lines make possible. Importing a module enters them."""

from tests.detection.attacks import crawls, forms, logs, scanners, scrapers
from tests.detection.attacks.scrapers import (
    facet_swarm,
    link_walk,
    loads_one_asset,
    one_ja4_with_all_assets,
    one_stale_browser,
    password_guessing,
)
from tests.detection.registry import ATTACKS

__all__ = [
    "ATTACKS",
    "crawls",
    "facet_swarm",
    "forms",
    "link_walk",
    "loads_one_asset",
    "logs",
    "one_ja4_with_all_assets",
    "one_stale_browser",
    "password_guessing",
    "scanners",
    "scrapers",
]
