"""Every format gives back the requests that were written in it, whatever their senders put in them."""

import random
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from tailsift.errors import TailsiftError
from tailsift.formats import read_logs, request_lines
from tailsift.settings.logs import FORMATS
from tests.formats.samples import cause_of, column, event, parse, read, request_of, settings_with
from tests.formats.writers import ALWAYS, ENVELOPES, WRITERS, enveloped

ODD = [*"\"\\'{}[]|,;:#%&$<>é🦊", '" "', '] "', "\\n", "\\x22", '","ip":"6.6.6.6', "%2F", "#22", " 200 1 "]


def made_up(rng, odd=ODD):
    def text(*, spaces):
        pieces = rng.choices([*odd, *"abc/. "], k=rng.randrange(8))
        return "".join(pieces).replace(" ", " " if spaces else "") + "x"

    return {
        "time": datetime(2024, 3, 1, tzinfo=UTC) + timedelta(seconds=rng.randrange(10**7)),
        "ip": rng.choice([f"203.0.113.{rng.randrange(256)}", f"2001:db8::{rng.randrange(1, 2**16):x}"]),
        "site": rng.choice(["shop.example", "b.example"]),
        "method": rng.choice(["GET", "POST", "PROPFIND"]),
        "url": f"/{text(spaces=False)}" + rng.choice(["", f"?q={text(spaces=False)}"]),
        "protocol": rng.choice(["HTTP/1.1", "HTTP/2.0"]),
        "status": rng.choice([200, 404]),
        "bytes": rng.randrange(10**6),
        "referer": rng.choice([None, f"https://a.example/{text(spaces=False)}"]),
        "user_agent": rng.choice([None, f"Fox/1.0 {text(spaces=True)}"]),
        "duration_ms": float(rng.randrange(2000)),
    }


def requests_for(name, count=300):
    # Envoy does not escape a sender's quotes. Another test covers what happens then.
    unescaped = {"envoy text": '"', "istio": '"', "bunny": "|"}.get(name, "\0")
    odd = [each for each in ODD if unescaped not in each]
    rng = random.Random(name)
    return [made_up(rng, odd) | ({"method": "GET"} if name == "bunny" else {}) for _ in range(count)]


def assert_holds(found, requests, writer):
    kept = [*ALWAYS, *writer.keeps.split()]
    assert found.select(kept).to_dicts() == [{name: each[name] for name in kept} for each in requests]
    assert b"hidden" not in request_lines(found)


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_needs_no_flag(name, tmp_path):
    writer, requests = WRITERS[name], requests_for(name)
    path = tmp_path / "log"
    path.write_text("\r\n".join([writer.header, *map(writer.write, requests)]), encoding="utf-8-sig")
    batches = list(read_logs([path], settings_with(writer.flags)))
    assert [each for batch in batches for each in batch.rejects] == []
    assert {each for batch in batches for each in batch.formats} == {writer.name}
    assert_holds(pl.concat(batch.requests for batch in batches), requests, writer)


def test_a_topic_may_mix_formats_and_envelopes():
    rng, mixed = random.Random(1), []
    for name, writer in WRITERS.items():
        if not writer.flags and name != "csv":
            for envelope, request in zip([None, *ENVELOPES], requests_for(name), strict=False):
                mixed.append((enveloped(envelope, writer) if envelope else writer, request))
    rng.shuffle(mixed)
    parsed = parse([writer.write(request).encode() for writer, request in mixed])
    assert parsed.rejects == []
    for row, (writer, request) in enumerate(mixed):
        assert_holds(parsed.requests[row], [request], writer)


@pytest.mark.parametrize("name", [name for name, writer in WRITERS.items() if writer.flags])
def test_a_custom_format_is_read_in_envelopes_and_beside_shipped_events(name):
    writer, requests = WRITERS[name], requests_for(name, len(ENVELOPES))
    settings = settings_with(writer.flags)
    records = [
        enveloped(each, writer).write(request).encode()
        for each, request in zip(ENVELOPES, requests, strict=True)
    ]
    found = parse(records, settings).requests
    assert_holds(found, requests, writer)
    assert parse(request_lines(found).splitlines(), settings).requests.equals(found)


@pytest.mark.parametrize("name", [name for name in WRITERS if name.split()[0] in FORMATS and name != "csv"])
def test_a_chosen_format_is_the_only_one_read(name):
    (request,) = requests_for(name, 1)
    other = WRITERS["caddy" if name == "alb" else "alb"]
    parsed = parse(
        [each.write(request).encode() for each in (WRITERS[name], other)],
        settings_with({"logs.format": name.split()[0]}),
    )
    assert (parsed.requests["ip"].to_list(), [reject.index for reject in parsed.rejects]) == (
        [request["ip"]],
        [1],
    )


@pytest.mark.parametrize("name", WRITERS)
def test_no_overlong_or_odd_header_escapes_scoring(name, tmp_path):
    writer, (request,) = WRITERS[name], requests_for(name, 1)
    agents = [
        '"',
        '" "',
        "\\",
        '\\"',
        "a" * 300_000,
        '" "' * 30_000,
        "[" * 9999,
        "-",
        "\x1b[2J\x7f",
        '] "GET / HTTP/1.1" 1 ',
    ]
    lines = [
        writer.write(request | {"user_agent": agent, "url": f"/?{agent.replace(' ', '')}"})
        for agent in agents
    ]
    (path := tmp_path / "log").write_text("\n".join([writer.header, *lines, ""]), encoding="utf-8")
    found, rejects = read(path, settings=settings_with(writer.flags))
    assert rejects == []
    assert found.select("time", "status").unique().rows() == [(request["time"], request["status"])]
    assert set(found["ip"]) == {request["ip"]} | ({""} if name == "envoy text" else set())


def test_envoy_believes_no_address_that_a_senders_quotes_could_have_forged():
    (request,) = requests_for("envoy text", 1)
    forged = request | {"ip": f'6.6.6.6" "Fox" "id" "a.example" "b" , {request["ip"]}'}
    assert column("ip", [WRITERS["envoy text"].write(forged).encode()]) == [""]
    assert "no access line" in cause_of(
        b'[2024-03-01T12:00:00.000Z] "- - -" 0 - 1 2 3 - "-" "-" "-" "-" "10.1.2.3:5432"'
    )


@pytest.mark.parametrize("name", ["combined", "haproxy", "nginx-json", "log_format", "envoy text"])
def test_a_line_that_syslog_cut_is_still_scored(name):
    writer, (request,) = WRITERS[name], requests_for(name, 1)
    long = {"url": "/" + "a" * 2000} if name == "haproxy" else {"user_agent": "a" * 2000}
    record = enveloped("syslog", writer).write(request | long).encode()[:1024]
    found = request_of(record, settings_with(writer.flags))
    assert (found["ip"], found["time"], found["url"][:9]) == (
        request["ip"],
        request["time"],
        (request | long)["url"][:9],
    )


def test_haproxys_captures_are_recognised_where_they_are_not_named():
    (request,) = requests_for("haproxy", 1)
    line = WRITERS["haproxy"].write(
        request
        | {
            "site": "Basic aGlkZGVu/42=|id=a/1.2",
            "referer": "https://a.example/",
            "user_agent": "Fox/1.0 (a|b)",
        }
    )
    found = request_of(line.encode())
    assert (found["site"], found["referer"], found["user_agent"]) == (
        "",
        "https://a.example/",
        "Fox/1.0 (a|b)",
    )


def test_iis_and_cloudfront_user_agents_are_decoded():
    agent = "Mozilla/5.0 (compatible; Bot/2.1; +https://a.example/) (+http://b.example/)"
    request = requests_for("iis", 1)[0] | {"user_agent": agent}
    lines = [WRITERS[name].write(request).encode() for name in ("iis", "cloudfront")]
    assert column("user_agent", [*lines, lines[1].replace(b"%20", b"%2520")]) == [agent] * 3


def test_country_network_and_fingerprint_come_from_the_log():
    (request,) = requests_for("cloudflare", 1)
    line = WRITERS["cloudflare"].write(request)[:-1] + ',"ClientCountry":"fr","ClientASN":64500,"JA4":"t13d"}'
    assert [request_of(line.encode())[name] for name in ("country", "asn", "ja4")] == ["FR", 64500, "t13d"]


def test_nginx_json_may_be_unescaped_and_have_bare_values():
    line = rb'{"msec":1709294400.250,"remote_addr":"::1","upstream_time":%b,"uri":"/\x22","status":000}'
    assert column("url", [line % each for each in (b"", b"-", b"0.1, 0.2 : 0.3")]) == ['/"'] * 3


def test_envelopes_have_a_limit():
    record = event().decode()
    for _ in range(5):
        assert request_of(record.encode())["url"] == "/a"
        record = f"web | {record}"
    assert "more than 4 envelopes" in cause_of(record.encode())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"logs.format": "ngnix"}, "must be one of auto, combined"),
        ({"logs.fields": "address=a"}, "FIELD=KEY.*the fields are"),
        ({"logs.log_format": ' - [] ""'}, "single quotes"),
        ({"logs.log_format": '$remote_addr "$request"'}, "has no time"),
        ({"logs.log_format": '%h %{%d.%m.%y}t "%r"'}, "has no time"),
        (
            {"logs.log_format": "$msec $remote_addr $http_referer$request"},
            "nothing between http_referer and request",
        ),
    ],
)
def test_a_format_that_cannot_work_is_refused(flags, message):
    with pytest.raises(TailsiftError, match=message):
        read_logs(["-"], settings_with(flags))


INPUTS = {
    "host-before-referer.log": ("", {}),
    "openlitespeed.log": ("", {}),
    "forwarded-first.log": ("", {"proxies.trusted": "private"}),
    "google-balancer.log": ("", {"proxies.trusted": "google"}),
    "nginx-proxy-manager.log": ("www.example.com", {}),
    "s3.log": ("www.example.com", {}),
    "bunny.log": ("www.example.com", {}),
    "azure-gateway.jsonl": ("www.example.com", {}),
}


@pytest.mark.parametrize("name", INPUTS)
def test_layouts_from_operators_reports(shared, name):
    site, flags = INPUTS[name]
    requests, rejects = read(shared / "inputs" / name, settings=settings_with(flags))
    assert (rejects, requests["ip"].to_list()) == ([], ["203.0.113.7", "2001:db8::7"])
    assert set(requests.select("time", "site", "url", "status", "bytes", "referer", "user_agent").rows()) == {
        (
            *(datetime(2025, 11, 4, 10, tzinfo=UTC), site, "/shop/item?id=4", 200, 512),
            None if "azure" in name else "https://www.example.com/",
            "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
        )
    }


def test_a_sender_cannot_forge_a_combined_line_inside_bunnys():
    (request,) = requests_for("bunny", 1)
    forged = 'x - - [01/Mar/2024:12:00:00 +0000] "GET /forged HTTP/1.1" 200 1'
    found = request_of(WRITERS["bunny"].write(request | {"ip": "203.0.113.7", "referer": forged}).encode())
    assert (found["ip"], found["url"], found["country"]) == ("203.0.113.7", request["url"], "US")


@pytest.mark.parametrize("time", ["1709294400", "1709294400.000", "1709294400000"])
def test_msec_may_be_in_any_unit(time):
    settings = settings_with({"logs.log_format": "$msec|$remote_addr|$request_uri|$status"})
    assert request_of(f"{time}|::1|/a|n/a".encode(), settings)["time"] == datetime(2024, 3, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(("start", "separator"), [("#Fields: ", " "), ("", " "), ("", ","), ("", "\t")])
def test_cloudfronts_real_time_logs_are_read_from_their_fields(start, separator):
    cells = {"timestamp": "1709294400.250", "c-ip": "203.0.113.7", "sc-status": "200", "cs-host": "a.example"}
    cells |= {"cs-uri-stem": "/a?b=1", "x-host-header": "d1.cloudfront.net", "time-taken": "0.002"}
    cells |= {
        "cs-user-agent": "Fox/1.0%20(a,%20b)",
        "cs-referer": "https://b.example/",
        "cs-uri-query": "b=1",
    }
    settings = settings_with({"logs.log_format": start + separator.join(cells)})
    found = request_of("\t".join(cells.values()).encode(), settings)
    assert [found[name] for name in ("site", "url", "user_agent", "referer", "duration_ms")] == (
        ["a.example", "/a?b=1", "Fox/1.0 (a, b)", "https://b.example/", 2]
    )


def test_haproxys_site_is_the_captured_host_or_else_that_of_an_absolute_url():
    (request,) = requests_for("haproxy", 1)
    urls = ["https://B.example:8443/a", "/a", "/x://c.example/", "*"]
    lines = [WRITERS["haproxy"].write(request | {"site": "a.example", "url": url}).encode() for url in urls]
    assert column("site", lines) == ["b.example", "", "", ""]
    assert column("site", lines, settings_with({"logs.haproxy_captures": "Host"})) == ["a.example"] * 4


@pytest.mark.parametrize(("names", "hour"), [("date time", 13), ("date-local time-local", 12)])
def test_iis_advanced_logging(tmp_path, names, hour):
    agent = "Mozilla/5.0 (compatible; Bot/2.1; +https://a.example/)"
    (path := tmp_path / "log").write_text(
        f"#Fields:  {names} c-ip cs-uri-stem cs(User-Agent) Host sc-status TimeTakenMS\n"
        f'2024-03-01 13:00:00.000 203.0.113.7 /a "{agent}" "a.example" 200 15\n'
    )
    requests, _ = read(path, settings=settings_with({"logs.timezone": "Europe/Paris"}))
    assert requests.select("time", "site", "user_agent", "duration_ms").rows() == [
        (datetime(2024, 3, 1, hour, tzinfo=UTC), "a.example", agent, 15)
    ]
