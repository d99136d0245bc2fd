"""Prints the answers of the investigate commands as text for a terminal."""

import textwrap
from collections.abc import Iterator, Sequence

from tailsift.search.query import quoted
from tailsift.search.traffic import questions
from tailsift.search.traffic.questions import Answer, Cluster, Request, Summary, TermCounts, Timeline
from tailsift.wording import counted, duration, printable, share

_BARS = " ▁▂▃▄▅▆▇█"
_MOST_BARS = 60
_WIDTH = 110


def notes_on(answer: Answer) -> Iterator[str]:
    for each in answer.corrections if isinstance(answer, questions.QueryAnswer) else ():
        yield printable(f'No request has "{each.typed}"; searched for "{each.corrected}" instead.')
    if isinstance(answer, questions.SearchAnswer | questions.ClustersAnswer | questions.PhrasesAnswer):
        for unmatched in answer.unmatched:
            yield printable(f"No request matches {unmatched.part}. {unmatched.hint}".rstrip())
    if answer.coverage.shortfall:
        yield printable(answer.coverage.shortfall)


def text_of(answer: Answer) -> Iterator[str]:
    return map(printable, _lines(answer))


def _lines(answer: Answer) -> Iterator[str]:
    match answer:
        case questions.SearchAnswer():
            yield f"{answer.matches.total:,} of {counted(answer.coverage.requests, 'request')} match."
            yield from _summary(answer.matches, answer.requests)
            if answer.grouping and answer.grouping.groups:
                yield from _groups(answer.grouping, answer.matches.total)
        case questions.SimilarAnswer():
            yield from _request(answer.request)
            yield from ("", *textwrap.wrap(answer.in_words, _WIDTH))
            threshold = f"a {answer.measure} score of {answer.least:g} or more"
            yield f"Before and after it, {answer.matches.total:,} have {threshold}."
            yield from _summary(answer.matches, answer.requests)
        case questions.ExplainAnswer():
            yield from _explanation(answer)
        case questions.ClustersAnswer():
            yield f"{counted(answer.total, 'request')}, clustered by similarity"
            yield from _clusters(answer.of_requests)
            yield from ("", "Their clients, by community score")
            yield from _clusters(answer.of_clients)
            if answer.sampled_requests and answer.sampled_requests < answer.total:
                sample = (
                    f"{answer.sampled_requests:,} requests and {counted(answer.sampled_clients, 'client')}"
                )
                yield from ("", f"The clusters and their scores come from a sample of {sample}.")
                yield "The counts and shares are of all requests."
        case questions.PhrasesAnswer():
            yield f"{'score':>10}{'count':>12}{'expected':>12}  phrase" if answer.phrases else "No phrases."
            for each in answer.phrases:
                figures = f"{each.score:>10,.1f}{each.count:>12,}{each.expected:>12,.1f}"
                yield f"{figures}  {answer.field}:{quoted(each.text)}"


def _explanation(answer: questions.ExplainAnswer) -> Iterator[str]:
    why = [textwrap.wrap(printable(each), _WIDTH, subsequent_indent="  ") for each in answer.why]
    if answer.term:
        yield from why.pop(0)
        yield from ("", *_term_table([answer.term]))
    if answer.holders:
        yield from ("", f"In all it is in {counted(answer.holders.total, 'request')}.")
        yield from _summary(answer.holders)
    if answer.term or answer.holders:
        yield from ("", "Those are its counts at this request:")
    yield from _request(answer.request)
    yield from ("", *(line for lines in why for line in lines))
    if answer.reasons and answer.counted == "now":
        yield from ("", "Its reasons, as they stood then", *_term_table(answer.reasons))
    if answer.terms:
        when = "stood then" if answer.counted == "then" else "would be if it were sent now"
        yield from ("", f"Its terms, as they {when}", *_term_table(answer.terms))


def _term_table(terms: list[TermCounts]) -> Iterator[str]:
    yield "      TF  DF  streak  tf-idf   expected     tail  intensity  place   term"
    for each in terms:
        yield (
            f"{each.tf:>8,}{each.df:>4}{each.streak:>8}{each.tfidf:>8.2f}{each.expected:>11,.2f}{each.tail:>9,.1f}"
            f"{each.intensity:>z11.1f}  {each.place:<8}{_cut(each.term, 70)}"
        )


def _summary(summary: Summary, requests: Sequence[Request] = ()) -> Iterator[str]:
    if not summary.total:
        return
    yield from ("", *_timeline(summary.timeline))
    for each in summary.commonest:
        yield from ("", f"{each.field}: {counted(each.distinct, 'value')}")
        for value, count in each.values:
            yield f"{count:>10,}{share(count, summary.total):>8}  {_cut(value, _WIDTH) or '(none)'}"
    for request in requests:
        yield from ("", *_request(request))


def _groups(grouping: questions.Grouping, total: int) -> Iterator[str]:
    heading = f"{grouping.field}: {counted(grouping.distinct, 'value')}"
    yield from ("", f"{'requests':>10}{'share':>8}{'bytes':>18}{'server time':>14}  {heading}")
    for each in grouping.groups:
        size = f"{each.bytes:,}" if each.bytes else "-"
        time = f"{each.duration_ms / 1000:,.3f} s" if each.duration_ms else "-"
        figures = f"{each.requests:>10,}{share(each.requests, total):>8}{size:>18}{time:>14}"
        yield f"{figures}  {_cut(each.value, _WIDTH) or '(none)'}"


def _timeline(timeline: Timeline) -> Iterator[str]:
    series = {"allowed": timeline.allow, "challenged": timeline.challenge, "blocked": timeline.block}
    joined = -(-len(timeline.allow) // _MOST_BARS)
    bars = {
        name: [sum(counts[at : at + joined]) for at in range(0, len(counts), joined)]
        for name, counts in series.items()
    }
    highest = max(map(max, bars.values()))
    lasts = duration(joined * timeline.step_seconds)
    yield f"From {timeline.start:%Y-%m-%d %H:%M:%S} UTC; a bar is {lasts}, and the highest is {highest:,}"
    for name, counts in bars.items():
        if total := sum(counts):
            yield f"{total:>10,} {name:<11}|{''.join(_BARS[-(-8 * count // highest)] for count in counts)}|"


def _request(request: Request) -> Iterator[str]:
    name = f"id {request.id}" if request.action else "pasted"
    place = f"{request.file}:{request.line}" if request.file else name
    score = "" if request.relevance is None else f"  score {request.relevance:g}"
    yield f"{request.time:%Y-%m-%d %H:%M:%S}  {request.ip}  {request.action or 'not served'}  {place}{score}"
    yield f"  {request.method} {request.site}{_cut(request.url, 300)} {request.status or ''}".rstrip()
    for header in filter(None, (request.referer and f"from {request.referer}", request.user_agent)):
        yield f"  {_cut(header, 300)}"


def _clusters(clusters: list[Cluster]) -> Iterator[str]:
    if not clusters:
        yield "  None are alike."
    for cluster in clusters:
        size = f"{counted(cluster.requests, 'request')} from {counted(cluster.clients, 'client')}"
        stopped, example = share(cluster.stopped, cluster.requests), cluster.example
        yield from ("", f"  {size}, {stopped} stopped; community score {cluster.community:,.0f}")
        for mark in cluster.marks:
            yield f"  {share(mark.share):>8} against {share(mark.share_elsewhere):>6}  {_cut(mark.term, 85)}"
        yield f"    such as {example.method} {_cut(example.url, 70)} (id {example.id})"


def _cut(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 3] + "..."
