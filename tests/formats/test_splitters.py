"""Each splitter against the standard library's way of doing the same."""

import csv
import io
import json
import random
import re

from tailsift.formats.log_fields import Style
from tailsift.formats.spans import Spans
from tailsift.formats.splitters.templates import KINDS, Template, Token
from tests.formats.samples import EVENT, event, parse, read, settings_with
from tests.formats.writers import NGINX_FORMAT


def test_a_template_matches_as_a_lazy_regular_expression_does():
    rng, matches = random.Random(4), 0
    for _ in range(300):
        kinds = rng.choices(["number", "word", "text", "any", "host"], k=rng.randrange(1, 5))
        tokens = [Token("", "nothing", rng.choice(["", "a"]))] + [
            Token(
                f"f{at}",
                kind,
                "".join(rng.choices('a1 "/', k=rng.randrange(1, 3))),
                rng.randrange(2),
                rng.choice([2, 99]),
            )
            for at, kind in enumerate(kinds)
        ]
        pattern = re.escape(tokens[0].then)
        for token in tokens[1:]:
            allowed = re.escape("".join(each for each in 'a1 "/' if KINDS[token.kind][ord(each)]))
            pattern += f"([{allowed}]{{{token.least},{token.most}}}?){re.escape(token.then)}"
        lines = [
            "".join(
                "".join(rng.choices('a11 "/', k=rng.randrange(3))) * bool(token.field) + token.then
                for token in tokens
            )
            for _ in range(40)
        ]
        found = Template(Style("", escaped=False), tokens).match(Spans.of([each.encode() for each in lines]))
        expected = {
            row: match.groups() for row, each in enumerate(lines) if (match := re.fullmatch(pattern, each))
        }
        assert expected == {
            row: tuple(found.fields[token.field].text(at).decode() for token in tokens[1:])
            for at, row in enumerate(found.rows)
        }
        matches += len(expected)
    assert 3000 < matches < 11_000


def test_json_is_walked_as_the_json_module_walks_it():
    rng = random.Random(5)

    def value(depth):
        if depth and rng.random() < 0.6:
            items = [value(depth - 1) for _ in range(rng.randrange(3))]
            return rng.choice(
                [items, dict(zip(rng.sample(["url", "ip", '"', "a.b", "\\"], 2), items, strict=False))]
            )
        return rng.choice([None, True, -1.5e-9, "".join(rng.choices('"\\{}[],: é', k=rng.randrange(5)))])

    records, urls = [], []
    for _ in range(3000):
        urls.append("/" + "".join(rng.choices('"\\{}[],: é', k=rng.randrange(5))))
        pairs = [
            *(EVENT | {"url": urls[-1]}).items(),
            *((key, value(4)) for key in ("ur", "urls", 'url"', "")),
        ]
        rng.shuffle(pairs)
        records.append(
            json.dumps(dict(pairs), indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5).encode()
        )
    assert parse(records).requests.select("ip", "url").rows() == [(EVENT["ip"], url) for url in urls]
    assert parse([record[: rng.randrange(1, len(record))] for record in records]).requests.is_empty()


def test_cells_are_those_that_the_csv_module_wrote(tmp_path):
    rng = random.Random(6)
    for separator in ",;\t|":
        text = io.StringIO()
        rows = [
            [
                "2024-03-01 12:00:00",
                *(f"x{''.join(rng.choices(',;| a' + chr(34) + chr(92), k=5))}x" for _ in range(3)),
                "::1",
            ]
            for _ in range(200)
        ]
        writer = csv.writer(text, delimiter=separator, quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]))
        writer.writerows(
            [
                ["Last week's visits"],
                [],
                ["Time", "URL", "Note", "User agent", "IP", ""],
                *(row + [""] * 2 for row in rows),
            ]
        )
        (tmp_path / "log.csv").write_text(text.getvalue())
        requests, rejects = read(tmp_path / "log.csv")
        assert [reject.line for reject in rejects] == [1]
        assert requests.select("url", "user_agent", "ip").rows() == [(row[1], row[3], row[4]) for row in rows]


def test_no_line_makes_a_search_slow():
    """Anything worse than linear would take hours over these."""
    starts = [
        b"",
        b"{",
        b'{"a":"',
        b"2024-03-01T12:00:00+00:00|a|::1:1|",
        b"::1:1 [01/Mar/2024:12:00:00.000] a b 0/0/0/0/0 1 1 ",
    ]
    starts += [
        b'[2024-03-01T12:00:00Z] "GET / HTTP/2" 1 - 1 1 1 1 "',
        b'h2 2024-03-01T12:00:00Z app/a ::1:1 - 1 1 1 1 1 1 1 "',
    ]
    fillers = [b'" "', b"\\", b'\\"', b"1/1 ", b"|", b'] "', b"1,", b'" a b c "']
    records = [start + filler * (2**19 // len(filler)) for start in starts for filler in fillers]
    for settings in (
        settings_with({"proxies.trusted": "private"}),
        settings_with({"logs.log_format": NGINX_FORMAT}),
    ):
        parsed = parse([*records, event()], settings)
        assert len(parsed.requests) + len(parsed.rejects) == len(records) + 1
