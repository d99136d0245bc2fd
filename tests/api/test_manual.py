"""The examples of docs/python.md, run in order as a reader would run them."""

import re

import pytest

from tailsift import Rules
from tailsift.edge.rulebook import decode_rule
from tests.conftest import ROOT
from tests.edge.live import combined
from tests.edge.samples import written
from tests.engine.driving import attacked


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "access.log").write_text(combined(attacked()))
    (tmp_path / "rules.jsonl").write_text(written(("path", "prefix", ["/"])))
    exec("\n".join(examples("python.md", "python")), names := {"__name__": "example"})
    assert 0 < len(names["stopped"]) < len(names["verdicts"]) == len(attacked())
    assert names["rules"].in_force()
    followed = names["asgi_app"].build_middleware_stack().app._source._rules
    assert followed.action(names["request"]) == "block"
    followed.close()


def test_the_example_of_a_rule_does_what_the_page_says():
    rule = decode_rule(examples("rules.md", "json")[0].encode())
    request = {"ip": "203.0.113.9", "method": "GET", "url": "/", "user_agent": "curl/8.5.0"}
    rules = Rules([rule], at=rule.since)
    assert [rules.action(request), rules.action(request | {"method": "POST"})] == ["challenge", "allow"]
