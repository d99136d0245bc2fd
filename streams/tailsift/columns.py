"""The columns in which requests travel from the parsers to the engine."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

# Never null: id, time, site, ip, method, url and from_proxy; unknown text is "" in them.
# The rest is null where unknown.
REQUEST_COLUMNS = pl.Schema(
    {
        "id": pl.String(),
        "time": pl.Datetime("ms", "UTC"),
        "site": pl.String(),
        "ip": pl.String(),
        "method": pl.String(),
        "url": pl.String(),
        "protocol": pl.String(),
        "status": pl.Int32(),
        "bytes": pl.Int64(),
        "referer": pl.String(),
        "user_agent": pl.String(),
        "duration_ms": pl.Float64(),
        "country": pl.String(),
        "asn": pl.Int64(),
        "ja4": pl.String(),
        "headers": pl.String(),  # lower-case names in order, joined by commas
        # Whether `ip` is a proxy's, a CDN's or private, so that banning it would shut out everyone behind it.
        "from_proxy": pl.Boolean(),
    }
)

# The columns that a JSON event holds. The others are derived when it is parsed.
EVENT_COLUMNS = tuple(name for name in REQUEST_COLUMNS if name != "from_proxy")

# Requests that were read from a file have these too, and their verdicts repeat them.
ORIGIN_COLUMNS = pl.Schema({"file": pl.String(), "line": pl.Int64()})

TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.3fZ"


def times_of(requests: pl.DataFrame) -> NDArray[np.int64]:
    """The requests' times, in milliseconds since 1970."""
    return requests.get_column("time").to_numpy().view(np.int64)
