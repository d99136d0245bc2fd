"""Repartitions a requests topic that is not keyed by site. `switchover` says when, and `merger` does it."""
