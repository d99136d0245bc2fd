"""Counts what was read from logs, in bounded memory, and warns of input that weakens the verdicts."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tailsift.columns import times_of
from tailsift.formats import Parsed, Reject
from tailsift.formats.files.sites import log_name
from tailsift.formats.values.client_ip import count_owners
from tailsift.settings import Settings
from tailsift.settings.proxies import PROXY_NETWORKS
from tailsift.wording import counted, printable, share

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_REJECTS_SHOWN = 5
_SITES_COUNTED = 1000  # A sender can invent any number of Host headers.
_SITES_SHOWN = 5
_PROXY_SHARE = 0.1  # A smaller share is usually the server's own health checks and jobs.
_PROXY_SAMPLING = 16
_FILES_SHOWN = 3
_STEPS_BACK = 100  # A log needs this many steps back in time to count as reversed.


class LogDiagnostics:
    def __init__(self, settings: Settings) -> None:
        self.requests = 0
        self.rejects = 0
        self.span: tuple[datetime, datetime] | None = None
        self._timezone = settings.logs.timezone
        self._trusted = settings.proxies.trusted
        self._first_rejects: list[Reject] = []
        self._sites: Counter[str] = Counter()
        self._more_sites = False
        self._unnamed_logs: set[str] = set()  # those with lines that name no site
        self._without_zone = 0
        self._without_agent = 0
        self._from_proxies = 0
        self._proxy_owners: Counter[str] = Counter()  # counted in a sample
        self._without_address = 0
        self._formats: Counter[str] = Counter()
        self._skipped_files: list[str] = []
        self._steps_forward = self._steps_back = 0

    def add(self, parsed: Parsed) -> None:
        self.rejects += len(parsed.rejects)
        self._first_rejects += parsed.rejects[: _REJECTS_SHOWN - len(self._first_rejects)]
        self._without_zone += parsed.times_without_zone
        self._formats += parsed.formats
        if len(self._unnamed_logs) < _SITES_COUNTED:
            self._unnamed_logs.update(map(log_name, parsed.files_without_site))
        self._skipped_files += parsed.skipped_files
        if len(requests := parsed.requests):
            self.requests += len(requests)
            self._without_agent += requests["user_agent"].null_count()
            self._without_address += int((requests["ip"] == "").sum())
            self._add_times(times_of(requests))
            self._add_sites(requests["site"])
            self._add_proxies(requests)

    def tallied(self, batches: Iterable[Parsed]) -> Iterator[Parsed]:
        """Yield the batches. Each is added once it has been dealt with, when the next is asked for."""
        for parsed in batches:
            yield parsed
            self.add(parsed)

    def _add_times(self, times: NDArray[np.int64]) -> None:
        first, last = (_EPOCH + timedelta(milliseconds=int(each)) for each in (times.min(), times.max()))
        self.span = (min(first, self.span[0]), max(last, self.span[1])) if self.span else (first, last)
        steps = np.diff(times)
        self._steps_forward += int((steps > 0).sum())
        self._steps_back += int((steps < 0).sum())

    def _add_sites(self, sites: pl.Series) -> None:
        if (sites == sites[0]).all():
            self._sites[sites[0]] += len(sites)
        else:
            counts = sites.value_counts().sort("count", "site", descending=[True, False])
            self._sites.update(dict(counts.head(_SITES_COUNTED + 1).iter_rows()))
        if len(self._sites) > _SITES_COUNTED:
            self._sites, self._more_sites = Counter(dict(self._sites.most_common(_SITES_COUNTED))), True

    def _add_proxies(self, requests: pl.DataFrame) -> None:
        if count := int(requests["from_proxy"].sum()):
            self._from_proxies += count
            sample = requests["ip"].filter(requests["from_proxy"]).gather_every(_PROXY_SAMPLING)
            self._proxy_owners.update(count_owners(sample))

    def formats(self) -> str:
        counts = self._formats.most_common()
        return (
            counts[0][0] if len(counts) == 1 else ", ".join(f"{name} ({count:,})" for name, count in counts)
        )

    def sites(self) -> str:
        if not any(self._sites):
            pooled = len(self._unnamed_logs)
            return (
                f"one, pooled from {pooled:,} logs that name none"
                if pooled > 1
                else "one (the log names none)"
            )
        largest = self._sites.most_common(_SITES_SHOWN)
        text = ", ".join(f"{printable(site) or 'unnamed'} ({count:,})" for site, count in largest)
        if rest := len(self._sites) - len(largest):
            text += f" and {'over ' if self._more_sites else ''}{rest:,} more"
        return text

    def unreadable(self, written_to: str | None) -> Iterator[str]:
        if not self.rejects:
            return
        yield f"{counted(self.rejects, 'line')} could not be read:"
        for reject in self._first_rejects:
            yield printable(f"  {reject.file}, line {reject.line}: {reject.cause}")
            yield printable(f"    {reject.excerpt}")
        if rest := self.rejects - len(self._first_rejects):
            where = f"all are in {written_to}" if written_to else "--rejects FILE writes them all"
            yield printable(f"  and {rest:,} more; {where}")

    def assumptions(self) -> Iterator[str]:
        if skipped := self._skipped_files:
            names = _first_few(skipped)
            yield printable(
                f"Skipped {counted(len(skipped), 'file')} with no access line of a known format: {names}"
            )
        if self._without_zone:
            yield (
                f"{counted(self._without_zone, 'time')} named no zone; {self._timezone} was assumed. "
                "The setting logs.timezone changes that."
            )

    def caveats(self) -> Iterator[str]:
        """Warnings about whatever in the input makes the verdicts less reliable."""
        yield from self.assumptions()
        if self.requests and self._without_agent == self.requests:
            yield (
                "The log has no user agents, so scrapers can be told from people only by their addresses "
                "and what they fetch, and search engines and monitors are not recognised. Log User-Agent."
            )
        if len(self._unnamed_logs) > 1:
            yield printable(
                f"These logs name no site, so they were pooled as one, and its rules apply to every site: "
                f"{_first_few(sorted(self._unnamed_logs))}. If they are of different sites, name each with "
                "--site HOST=FILE."
            )
        yield from self._proxies()
        if self._without_address > _PROXY_SHARE * self.requests:
            yield (
                f"{share(self._without_address, self.requests)} of the requests have no client's address, so "
                "they count as one client. `tailsift parse` shows how they were read."
            )
        if self._steps_back > _STEPS_BACK + 3 * self._steps_forward:
            yield "The log runs backwards in time, so these verdicts mean little. Reverse it, as tac does."

    def _proxies(self) -> Iterator[str]:
        if self._from_proxies < max(1, _PROXY_SHARE * self.requests):
            return
        owner = self._proxy_owners.most_common(1)[0][0]
        if owner in PROXY_NETWORKS and owner not in self._trusted:
            advice = f"To judge the clients, log the X-Forwarded-For header and add --trust {owner}."
        else:
            advice = "They are trusted, but these lines name no client behind them; log X-Forwarded-For."
        whose = {"private": "private addresses", "": "your proxies"}.get(owner, f"{owner}'s addresses")
        yield (
            f"{share(self._from_proxies, self.requests)} of the requests come from a proxy or CDN rather "
            f"than a client, mostly from {whose}. No rule bans those addresses. {advice}"
        )


def _first_few(names: list[str]) -> str:
    return ", ".join(names[:_FILES_SHOWN]) + (", ..." if names[_FILES_SHOWN:] else "")
