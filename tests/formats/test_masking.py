import json
import random
import re
from urllib.parse import quote, quote_plus

import pytest

from tailsift.formats import request_lines
from tailsift.formats.values import LIMITS
from tailsift.settings import load_settings
from tests.formats.samples import DEFAULTS, column, event, line, parse, request_of


def settings_with(**flags):
    return load_settings(
        flags={key.replace("__", "."): value for key, value in flags.items()}, environment={}
    )


def masked(url, settings=DEFAULTS):
    return request_of(event(url=url), settings)["url"]


def shape(url):
    return re.sub("masked-[0-9a-f]{8}", "@", url)


NAMES = """password Passwd pwd pass1 user[password] user%5Bpass%5D newPassword password_confirmation otp token
    access_token accessToken csrfmiddlewaretoken api_key X-Api-Key apikey client_secret PHPSESSID session_id
    auth X-Amz-Signature X-Amz-Credential sig jwt newpass userpass psw oldpw passwordconfirm by_pass"""


@pytest.mark.parametrize("name", NAMES.split())
def test_secrets_are_masked_in_the_url_and_the_referer(name):
    request = request_of(
        line(f"GET /p?a=1&{name}=hunter&b=2 HTTP/1.1", referer=f"https://a.example/?{name}=x")
    )
    assert shape(request["url"]) == f"/p?a=1&{name}=@&b=2"
    assert shape(request["referer"]) == f"https://a.example/?{name}=@"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("/cb?code=4f0AfJohXn&state=a", "/cb?code=@&state=a"),
        ("/reset?key=qPzYwKnbVcXsLmRtUiOe", "/reset?key=@"),
        ("/a?subscription-key=0123456789abcdef", "/a?subscription-key=@"),
        ("/a?t=eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl", "/a?t=@"),
        ("/a;jsessionid=A1B2?q=1", "/a;jsessionid=@?q=1"),
        ("/a#access_token=b/c", "/a#access_token=@"),
        ("/a?q=1;token=b", "/a?q=1;token=@"),
        ("/a?password=b?c;d=e#f g", "/a?password=@"),
        (
            "/in?next=%2Fr%3Ftoken%3Dabc%26page%3D2%26pw%3dx&y=1",
            "/in?next=%2Fr%3Ftoken%3D@%26page%3D2%26pw%3d@&y=1",
        ),
    ],
)
def test_secrets_in_other_places(url, expected):
    assert shape(masked(url)) == expected


@pytest.mark.parametrize(
    "url",
    [
        "/s?q=password&author=12&keyword=token&reauth=1&passengers=2&design=3&shipping=x&tokenizer=bpe&compass=n",
        "/s?code=US&key=color&session=morning&sort_key=created_at_descending&postalCode=9410500&token=",
        "/s?utm_source=a&gclid=Cj0KCQiA5rGuBhCnARIsAN11vgQ&id=0123456789abcdef0123456789abcdef",
        "/filter/pass=1/colour=red",
        "/wiki/Token:Foo?q=key:value,auth:x&bypass=1&cacheBypass=2&t=12:30",
        "/s?u=https://a.example:8443/@jo&v=https%3A%2F%2Fa.example%26mail%3Djo%40b.example&w=//a.example&x=a@b",
        '/s?q={"name":"password","code":"US","page":2}',
    ],
)
def test_ordinary_parameters_are_left_alone(url):
    assert masked(url) == url


def test_a_referer_loses_its_user_and_password():
    assert request_of(event(referer="https://jo:p@ss@a.example/x@y"))["referer"] == "https://a.example/x@y"


def test_under_the_operators_key_different_secrets_stay_different():
    ours = settings_with(state__hash_key="ours")
    urls = column("url", [event(url=f"/?token={number % 500}") for number in range(1000)], ours)
    assert len(set(urls)) == 500
    assert urls[:500] == urls[500:]
    assert masked("/?token=0", settings_with(state__hash_key="theirs")) != urls[0]


@pytest.mark.parametrize("name", ["password", "code", "token", "email"])
def test_under_the_public_key_nothing_written_can_confirm_a_guess(name):
    settings = settings_with(logs__secret_parameters="email")
    first, second = (
        request_of(
            line(f"GET /?{name}={code} HTTP/1.1", referer=f"https://a.example/?{name}={code}"), settings
        )
        for code in (123456, 654321)
    )
    assert first == second


@pytest.mark.parametrize(
    ("sent", "url"),
    [
        ("Authorization: Basic aHVudGVy", "Authorization: @"),
        ("Authorization: Bearer hunter HTTP/1.1", "Authorization: @"),
        ("X-API-KEY:hunter", "X-API-KEY:@"),
        (r"a\r\nCookie: a=hunter; b=2", r"a\x0d\x0aCookie: @"),
        ("AUTH hunter", "AUTH @"),
        ("user=jo&password=hunterGET / HTTP/1.1", "user=jo&password=@"),
        (r"{\x22pass\x22:\x22hunter\x22}GET / HTTP/1.1", '{"pass":"@"}GET / HTTP/1.1'),
        ("GET /?a={pin:1234,b:2} HTTP/1.1", "/?a={pin:@,b:2}"),
        ("GET /?a={'pw': 'x'} HTTP/1.1", "/?a={'pw': '@'}"),
        ("GET /?next=https://jo:p%2Fs@s@a.example/x@y HTTP/1.1", "/?next=https://@@a.example/x@y"),
        ("GET /?next=//jo:pw@a.example HTTP/1.1", "/?next=//@@a.example"),
    ],
)
def test_secrets_that_are_no_parameter(sent, url):
    request = request_of(line(sent))
    assert (request["method"] in ("", "GET"), shape(request["url"])) == (True, url)


def test_secrets_are_masked_however_they_are_nested_and_encoded():
    rng, urls = random.Random(8), []
    for _ in range(3000):
        secret = "hun" + "".join(rng.choices("\"\\&=,:{}/ @%'é", k=rng.randrange(4))) + "ter"
        name, plain = rng.choice(["password", "newpass", "api_key", "user.pin"]), quote(secret, safe="")
        record = {"a": "kept", "b": {name: rng.choice([secret, [secret]])}, "c": "also"}
        as_json = json.dumps(record, separators=rng.choice([(",", ":"), (", ", ": ")]))
        inner = rng.choice(
            [
                as_json,
                json.dumps({"body": as_json}),
                f"https://jo:{plain}@kept.example/also",
                f"/kept?{name}={plain}&also=1",
            ]
        )
        for _ in range(rng.randrange(3 - ("%" in inner))):
            inner = rng.choice([quote, quote_plus])(inner, safe="")
        urls.append(f"/a?q={inner}")
    for url, found in zip(urls, column("url", [event(url=url) for url in urls]), strict=True):
        assert re.findall("hun|ter|kept|also", found) == ["kept", "also"], url


def test_the_operator_can_name_more_secrets():
    settings = settings_with(logs__secret_parameters="email,invite_id")
    assert shape(masked("/?email=a&inviteId=b&id=c", settings)) == "/?email=@&inviteId=@&id=c"


def test_masking_and_cutting_again_changes_nothing():
    rng = random.Random(5)
    pieces = """= = & & ? ; / # % %3D %3d %26 %3F %5B token pw key code x 1234567 é € eyJ masked- http:// @ -
        abcdefghijklmno \\ \x01 : : %3A " " ": %22 { } [ , // %2F %40 %253D %2526 +"""
    pieces = [*pieces.split(), " "]

    def url():
        padding = "x" * rng.choice([0, LIMITS["url"] - rng.randrange(70)])
        return "".join([*rng.choices(pieces, k=rng.randrange(5)), padding, *rng.choices(pieces, k=20)])

    once = parse([event(url=url(), referer=url()) for _ in range(20_000)]).requests
    assert once["url"].str.len_bytes().max() == LIMITS["url"]
    assert parse(request_lines(once).splitlines()).requests.equals(once)


@pytest.mark.parametrize(
    "text",
    [
        b"GET /login?user=a&password=hunter2 200",
        b'1.2.3.4 "lang=en; unheard_of=hunter2"',
        b'{"headers": {"Cookie": "hunter2"}}',
        b'{"Authorization":["Negotiate hunter2"]}',
        b'{"api_key": "hunter2"}',
        b"1.2.3.4 Bearer hunter2",
        b'1.2.3.4 /?a={"newpass":"hunter2"}',
        b"1.2.3.4 %7B%22psw%22%3A%22hunter2",
        b"1.2.3.4 " + b"x" * 170 + b" https://jo:hunter2abcdef@a.example/",
        b"proxy https://jo:hunter2@a.example/",
        rb'{"u": "/?a\u003dhunter2"}',
    ],
)
def test_the_excerpt_of_a_reject_hides_whatever_may_be_secret(text):
    (reject,) = parse([text]).rejects
    assert "hunter2" not in reject.excerpt
    assert reject.excerpt.startswith(text[:7].decode())
