"""The engine: a batch of requests in as columns, verdicts and incidents out, state to and from bytes."""

from tailsift.engine.engine import Engine, Outcome
from tailsift.engine.sites import shard_of

__all__ = ["Engine", "Outcome", "shard_of"]
