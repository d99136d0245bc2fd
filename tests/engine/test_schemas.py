"""Real output of every kind, against schemas/."""

import json
from datetime import datetime

import pytest
from jsonschema import Draft202012Validator, FormatChecker

from tailsift.demo import Simulation
from tailsift.demo.scenarios import flash_crowd
from tests.conftest import ROOT
from tests.detection.closed_loop import Server
from tests.detection.solvers import TURN, swarm
from tests.engine.driving import MINUTE, attacked, calm, merged, request, requests_of, run
from tests.invoking import invoke

FORMATS = FormatChecker([])
FORMATS.checks("date-time", ValueError)(lambda text: "T" in text and datetime.fromisoformat(text).tzinfo)


def validator(name):
    """Stricter than the published schema, which leaves room to grow: every field must be described."""

    def close(node):
        return node | {"additionalProperties": False} if {"type", "properties"} <= node.keys() else node

    text = (ROOT / "schemas" / f"{name}.schema.json").read_text()
    Draft202012Validator.check_schema(json.loads(text))
    return Draft202012Validator(json.loads(text, object_hook=close), format_checker=FORMATS)


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    crowd = requests_of(flash_crowd(Simulation(scale=0.4), start=15 * MINUTE), "b.example")
    timed = [each | {"duration_ms": 12.5} for each in attacked()]
    robots = [request(second, user_agent="GPTBot/1.2", ip="2001:db8::1") for second in range(9)]
    policy = {"robots": {"block": ["GPTBot"]}, "ceilings": {"path": 5}}
    runs = [
        run(merged(timed, calm(1, "b.example"), crowd)),
        run(merged(robots, calm()[:300]), terms=True, verdicts={"include_request": True}, **policy),
        run(robots + calm()[:300], judge={"count_only": True}, **policy),
        run(Server("rules", swarm(solving=1, end=TURN)).run_until(TURN).log),
    ]
    log = tmp_path_factory.mktemp("schemas") / "log"
    log.write_text(json.dumps(request()) + "\n")
    replayed = json.loads(invoke("replay", log, "--verdicts", "-").stdout)
    verdicts = [replayed, *(verdict for each in runs for verdict in each.verdicts)]
    by_shape = {(*verdict, verdict["action"], verdict.get("intended")): verdict for verdict in verdicts}
    incidents = [incident for each in runs for incident in each.incidents]
    return {
        "verdict": [*by_shape.values(), *verdicts[::100]],
        "incident": incidents,
        "rule": runs[0].rules
        + runs[-1].rules
        + [rule for incident in incidents for rule in incident["rules"]],
    }


@pytest.mark.parametrize("name", ["verdict", "incident", "rule"])
def test_real_output_is_valid_and_has_every_field_and_value(output, name):
    check = validator(name)
    for record in output[name]:
        check.validate(record)
    for field, schema in check.schema["properties"].items():
        values = [record[field] for record in output[name] if field in record]
        assert values, field
        assert all(value in values for value in schema.get("enum", ())), field


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("verdict", {"action": "block"}),
        ("verdict", {"score": 1.5}),
        ("verdict", {"time": "2025-11-04T09:00:00"}),
        ("incident", {"state": "closed"}),
        ("incident", {"terms": [{"term": "ip:192.0.2.1"}]}),
        ("rule", {"match": []}),
        ("rule", {"match": [{"field": "status", "op": "in", "values": ["404"], "not": False}]}),
    ],
)
def test_a_wrong_record_is_invalid(output, name, change):
    assert not validator(name).is_valid(output[name][0] | change)


def test_the_records_agree_with_each_other(output):
    states = {}
    for incident in output["incident"]:
        states.setdefault(incident["id"], []).append(incident["state"])
        assert incident["challenged"] + incident["blocked"] <= incident["requests"]
        assert bool(incident["rules"]) != bool(incident["no_rule"])
    assert {(each[0], each[-1]) for each in states.values()} == {("open", "close")}
    named = {record.get("incident") for record in output["verdict"] + output["rule"]}
    assert named - {None} <= states.keys()
    for rule in output["rule"]:
        assert datetime.fromisoformat(rule["from"]) <= datetime.fromisoformat(rule["until"])
