"""Logs that nginx 1.22, Apache 2.4, HAProxy 2.6 and Caddy 2.6 wrote, in India's zone, of the same requests.

The second request also had the user name `x [y] "z|`, and a fourth was the start of a TLS handshake.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tailsift.formats import request_lines
from tests.formats.samples import event, read, request_of, settings_with
from tests.formats.writers import APACHE_FORMAT, NGINX_FORMAT

NGINX_MAIN = """log_format  main  '$remote_addr - $remote_user [$time_local] "$request" '  # as nginx ships it
                  '$status $body_bytes_sent "$http_referer" '
                  '"$http_user_agent" "$http_x_forwarded_for"';"""
NGINX_JSON = (
    'log_format j escape=json \'{"time_iso8601":"$time_iso8601","remote_addr":"$remote_addr","host":"$host",'
    '"request":"$request","status":$status,"body_bytes_sent":$body_bytes_sent,"http_referer":"$http_referer",'
    '"http_user_agent":"$http_user_agent","http_x_forwarded_for":"$http_x_forwarded_for",'
    '"request_time":$request_time}\';'
)
APACHE_VHOST = r"%v:%p %h %l %u %t \"%r\" %>s %O \"%{Referer}i\" \"%{User-Agent}i\""
MASKED = request_of(event(url="/a?n=1&token=hidden"))["url"]
CAPTURES = "Host, Referer, User-Agent, X-Forwarded-For"


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("nginx-main", {}),
        ("nginx-main", {"logs.log_format": NGINX_MAIN}),
        ("nginx-json", {}),
        ("nginx-json", {"logs.log_format": NGINX_JSON}),
        ("nginx-json-unescaped", {}),
        ("nginx-own", {"logs.log_format": NGINX_FORMAT}),
        ("apache-vhost", {}),
        ("apache-vhost", {"logs.log_format": APACHE_VHOST}),
        ("apache-own", {"logs.log_format": APACHE_FORMAT}),
        ("haproxy", {"logs.haproxy_captures": CAPTURES, "logs.timezone": "Asia/Kolkata"}),
        ("caddy", {}),
    ],
)
def test_what_a_real_server_wrote(name, flags):
    path = Path(__file__).parent / "servers" / f"{name}.log"
    requests, rejects = read(path, settings=settings_with(flags))
    assert (len(requests), rejects) == (len(path.read_bytes().splitlines()), [])
    assert (requests["time"] - datetime(2027, 1, 1, 9, 48, 45, tzinfo=UTC)).abs().max() <= timedelta(
        seconds=1
    )
    assert set(requests["ip"]) == {"127.0.0.1"}
    assert set(requests["site"][:3]) == {"" if name == "nginx-main" else "shop.example"}
    assert requests[:3].select("method", "url", "protocol", "referer", "user_agent").rows() == [
        ("GET", MASKED, "HTTP/1.1", "https://a.example/", "Fox/1.0 (X11)"),
        ("POST", '/b?q="\\', "HTTP/1.1", None, 'Fox/1.0 " "é|{#22} \\'),
        ("GET", "/c", "HTTP/1.0", None, None),
    ]
    assert b"hidden" not in request_lines(requests)
    if b"203.0.113.7" in path.read_bytes():
        behind, _ = read(path, settings=settings_with(flags | {"proxies.trusted": "127.0.0.1"}))
        assert behind[:3].select("ip", "from_proxy").rows() == [
            ("203.0.113.7", False),
            ("2001:db8::1", False),
            ("127.0.0.1", True),
        ]


@pytest.mark.parametrize(
    ("name", "duration_ms"),
    [("caddy-console", 0.03228), ("caddy-string-durations", 0.01605), ("caddy-console-iso8601", 0.008977)],
)
def test_caddys_other_encodings(name, duration_ms):
    path = Path(__file__).parent / "servers" / f"{name}.log"
    requests, _ = read(path, settings=settings_with({"logs.timezone": "Asia/Kolkata"}))
    assert requests.select("site", "ip", "url", "user_agent", "duration_ms").rows() == [
        ("shop.example", "127.0.0.1", MASKED, "Fox/1.0 (X11)", duration_ms)
    ]
    assert requests["time"][0].replace(microsecond=0) == datetime(2027, 1, 2, 14, 18, 14, tzinfo=UTC)
