"""The manual's links."""

import re

from tests.conftest import ROOT

DOCS = sorted((ROOT / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def links(page):
    """Each link within the repository, as a path and an anchor."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page():
    assert set(DOCS) - {path for path, _ in links(ROOT / "README.md")} == set()


def test_every_link_leads_somewhere():
    found = [(page.name, *link) for page in [*ROOT.glob("*.md"), *DOCS] for link in links(page)]
    assert found
    assert [
        (source, path.name, anchor)
        for source, path, anchor in found
        if not path.exists() or (anchor and anchor not in anchors(path))
    ] == []
