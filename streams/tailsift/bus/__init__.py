"""Kafka in and out: the only package that imports Faust and the Kafka clients.

The commands run `worker`, `shipping`, `history` and `warming`. Other programs use `agents` and `rules`.
Nothing is imported here, because Faust is slow to load and `rules` does not need it.
"""
