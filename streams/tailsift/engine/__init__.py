"""The engine: a batch of requests in as columns, verdicts and incidents out, state to and from bytes.

terms/     a request's terms; no state
windows/   event time, and the TF, DF and streak tables
judge/     what is done for every request, compiled
review/    what is done when the scan pauses, in NumPy
scan       the loop that joins them
checking   the same loop without the counting, for the inline check
verdicts   its output, as JSON lines and as a frame
"""

from tailsift.engine.engine import Engine, Outcome
from tailsift.engine.sharding import shard_of

__all__ = ["Engine", "Outcome", "shard_of"]
