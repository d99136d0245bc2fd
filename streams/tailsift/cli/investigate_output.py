"""Answers as text for a terminal."""

import textwrap
from collections.abc import Iterator

from tailsift.search.query import quoted
from tailsift.search.traffic import questions
from tailsift.search.traffic.questions import Answer, Group, Profile, Reading, Request, Timeline
from tailsift.search.traffic.sentences import duration
from tailsift.wording import counted, printable, share

_BARS = " ▁▂▃▄▅▆▇█"
_MOST_BARS = 60
_WIDTH = 110


def notes_on(answer: Answer) -> Iterator[str]:
    for correction in getattr(answer, "corrections", ()):
        yield printable(
            f'No request has "{correction.typed}"; searched for "{correction.corrected}" instead.'
        )
    if answer.coverage.shortfall:
        yield printable(answer.coverage.shortfall)


def text_of(answer: Answer) -> Iterator[str]:
    return map(printable, _lines(answer))


def _lines(answer: Answer) -> Iterator[str]:
    match answer:
        case questions.Found():
            yield f"{answer.matches.total:,} of {counted(answer.coverage.requests, 'request')} match."
            yield from _profile(answer.matches)
            yield from _requests(answer.requests)
        case questions.Relatives():
            yield from _request(answer.request)
            yield from ("", *textwrap.wrap(answer.in_words, _WIDTH))
            likeness = f"a {answer.measure} of {answer.least:g} or more"
            yield f"Before and after it, {answer.matches.total:,} have {likeness}."
            yield from _profile(answer.matches)
            yield from _requests(answer.requests)
        case questions.Explanation():
            yield from _explanation(answer)
        case questions.Grouped():
            yield f"{counted(answer.total, 'request')}, grouped by likeness"
            yield from _groups(answer.of_requests)
            yield from ("", "Their clients, by community score")
            yield from _groups(answer.of_clients)
        case questions.Phrased():
            yield f"{'score':>10}{'count':>12}{'expected':>12}  phrase" if answer.phrases else "No phrases."
            for each in answer.phrases:
                figures = f"{each.score:>10,.1f}{each.count:>12,}{each.expected:>12,.1f}"
                yield f"{figures}  {answer.field}:{quoted(each.text)}"


def _explanation(answer: questions.Explanation) -> Iterator[str]:
    why = [textwrap.wrap(printable(each), _WIDTH, subsequent_indent="  ") for each in answer.why]
    if answer.term:
        yield from why.pop(0)
        yield from ("", *_readings([answer.term]))
    if answer.holders:
        yield from (
            "",
            f"In all it is in {counted(answer.holders.total, 'request')}.",
            *_profile(answer.holders),
        )
    if answer.term or answer.holders:
        yield from ("", "It was read at this request:")
    yield from _request(answer.request)
    yield from ("", *(line for lines in why for line in lines))
    if answer.reasons and answer.counted == "now":
        yield from ("", "Its reasons, as they stood then", *_readings(answer.reasons))
    if answer.terms:
        when = "stood then" if answer.counted == "then" else "stand now, were it sent again"
        yield from (
            "",
            f"Its terms, as they {when}",
            *_readings(answer.terms),
        )


def _readings(readings: list[Reading]) -> Iterator[str]:
    yield "      TF  DF  streak  tf-idf   expected     tail  intensity  place   term"
    for each in readings:
        yield (
            f"{each.tf:>8,}{each.df:>4}{each.streak:>8}{each.tfidf:>8.2f}{each.expected:>11,.2f}{each.tail:>9,.1f}"
            f"{each.intensity:>z11.1f}  {each.place:<8}{_cut(each.term, 70)}"
        )


def _profile(profile: Profile) -> Iterator[str]:
    if not profile.total:
        return
    yield from ("", *_timeline(profile.timeline))
    for each in profile.commonest:
        yield from ("", f"{each.field}: {counted(each.distinct, 'value')}")
        for value, count in each.values:
            yield f"{count:>10,}{share(count, profile.total):>8}  {_cut(value, _WIDTH) or '(none)'}"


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


def _requests(requests: list[Request]) -> Iterator[str]:
    for request in requests:
        yield from ("", *_request(request))


def _request(request: Request) -> Iterator[str]:
    place = (
        f"{request.file}:{request.line}"
        if request.file
        else f"id {request.id}"
        if request.action
        else "pasted"
    )
    score = "" if request.relevance is None else f"  score {request.relevance:g}"
    yield f"{request.time:%Y-%m-%d %H:%M:%S}  {request.ip}  {request.action or 'not served'}  {place}{score}"
    yield f"  {request.method} {request.site}{_cut(request.url, 300)} {request.status or ''}".rstrip()
    yield from (
        f"  {_cut(each, 300)}"
        for each in (request.referer and f"from {request.referer}", request.user_agent)
        if each
    )


def _groups(groups: list[Group]) -> Iterator[str]:
    if not groups:
        yield "  None are alike."
    for group in groups:
        yield ""
        yield (
            f"  {counted(group.requests, 'request')} from {counted(group.clients, 'address', 'addresses')}, "
            f"{share(group.stopped, group.requests)} stopped; community score {group.community:,.0f}"
        )
        for mark in group.marks:
            yield f"  {share(mark.share):>8} against {share(mark.share_elsewhere):>6}  {_cut(mark.term, 85)}"
        yield f"    such as {group.example.method} {_cut(group.example.url, 70)} (id {group.example.id})"


def _cut(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 3] + "..."
