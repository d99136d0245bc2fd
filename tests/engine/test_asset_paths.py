"""The engine and the rules that it exports must agree on which paths are assets."""

import re
from random import Random

import pytest

from tailsift.engine.terms.extract import extract_terms
from tailsift.engine.terms.slots import PathKind
from tailsift.engine.terms.urls import ASSET_EXTENSIONS, ASSET_PATTERN
from tailsift.kernels.hashing import seed_of
from tests.engine.driving import frame, request, settings

WORDS = ("/", "/", "/", "page", "login", "robots", "ajax", ".well-known", ".", "-", "_", "2", "3", "b", "é")
CUTS = ("#", ";", "%23", "%3b", "%3B", "?", "?v=")
ESCAPES = ("%20", "%2F", "%2e", "%3a", "%25", "%C3%A9")
BROKEN_ESCAPES = ("%", "%2", "%3", "%%")
NEAR_MISSES = ("", "html", "php", "json", "j", "jsx", "woff22", "xcss", "js/", "js.", "png%20", "jsé")


def by_the_engine(urls):
    seed = seed_of(settings().state.hash_key)
    kinds = extract_terms(frame([request(url=url) for url in urls]), seed).facts["path_kind"].tolist()
    return {url: kind in (PathKind.MEDIA, PathKind.CODE) for url, kind in zip(urls, kinds, strict=True)}


def by_the_rules(urls):
    return {url: bool(re.search(ASSET_PATTERN, url.partition("?")[0])) for url in urls}


def random_urls(seed, pieces):
    chance = Random(seed)

    def some(most):
        return "".join(chance.choices(pieces, k=chance.randint(0, most)))

    def url():
        ending = chance.choice(chance.choice((ASSET_EXTENSIONS, ASSET_EXTENSIONS, NEAR_MISSES)))
        ending = chance.choice((str.lower, str.upper, str.title))(ending)
        return f"/{some(5)}.{ending}{chance.choice(('', '', '', some(2), '?' + some(3)))}"

    return [url() for _ in range(5000)]


@pytest.mark.parametrize("judge", [by_the_engine, by_the_rules])
def test_a_page_in_disguise_is_no_asset(judge):
    assets = ["/a.js", "/A.PNG", "/a%20b.woff2", "/a.css?v=1;2#3", "/login/logo.svg", "/50%25.gif"]
    pages = ["/a#.js", "/a;.js", "/a%23.js", "/a%3b.js", "/a%3B.js", "/a?.js", "/a;b/c.js", "/a.js/", "/js"]
    pages += ["/a%.js", "/a%2.js", "/a%%20.js"]
    assert judge(assets + pages) == dict.fromkeys(assets, True) | dict.fromkeys(pages, False)


@pytest.mark.parametrize("escapes", [ESCAPES, ESCAPES + BROKEN_ESCAPES], ids=["whole", "broken"])
@pytest.mark.parametrize("seed", range(2))
def test_the_engine_and_the_rules_agree_on_random_urls(seed, escapes):
    urls = random_urls(seed, WORDS + CUTS + escapes)
    found, expected = by_the_engine(urls), by_the_rules(urls)
    assert 0.1 < sum(expected.values()) / len(expected) < 0.9
    assert sorted((url for url in found if found[url] != expected[url]), key=len) == []
