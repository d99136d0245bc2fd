"""A prefix's other spellings, against a plain resolver."""

import re
from random import Random

from tailsift.path_spellings import respelling_patterns, respelling_test
from tests.edge.samples import resolved

PIECES = ["/", "/", "/a", "/b", "/%61", "/é", "/%c3%A9", "%2f", "/.", "/..", "/%2E%2e", "b", "/ab"]


def test_both_forms_find_every_spelling_and_without_dots_no_other():
    chance, matched = Random(0), 0
    for prefix in ("/a", "/a/", "/a/b", "/b/a/b/", "/%C3%A9/b", "/"):
        test, patterns = respelling_test([prefix]), respelling_patterns([prefix])
        for _ in range(3000):
            path = "/" + "".join(chance.choices(PIECES, k=chance.randint(0, 6)))
            wanted, found = resolved(path).startswith(resolved(prefix)), test(path)
            assert found == any(re.search(each, path) for each in patterns), (prefix, path)
            assert found == wanted or (found and re.search(r"\.\.|%2E", path)), (prefix, path)
            matched += wanted and not path.startswith(prefix)
    assert matched > 500
