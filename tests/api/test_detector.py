"""`Detector`, `read_logs` and `parse_requests`, against the commands."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import msgspec
import polars as pl
import pytest

import tailsift
from tailsift.records import Verdict
from tests.conftest import ROOT
from tests.edge.live import NOW, combined
from tests.engine.driving import attacked, frame, request
from tests.invoking import invoke


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("api") / "access.log"
    path.write_text(combined(each for each in attacked() if each["time"] < NOW) + "no request\n")
    return path


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


@pytest.mark.parametrize(
    ("flags", "terms"), [({}, False), ({"verdicts.include_request": True, "judge.count_only": True}, True)]
)
def test_the_frame_and_the_record_hold_all_that_a_replay_writes(log, flags, terms):
    options = [f"--set={key}={value}" for key, value in flags.items()] + ["--terms"] * terms
    lines = invoke("replay", log, "--verdicts", "-", *options).stdout.splitlines()
    detector = tailsift.Detector(tailsift.load_settings(flags=flags))
    verdicts = pl.concat(detector.process(each, terms).verdicts for each in tailsift.read_logs(log))
    assert len(verdicts) == len(lines)
    assert verdicts["reasons"].count() > 100
    for row, line in zip(verdicts[::7].iter_rows(named=True), lines[::7], strict=True):
        wanted = json.loads(line)
        wanted["time"] = datetime.fromisoformat(wanted["time"])
        assert without_nulls(row) == wanted
        assert (
            msgspec.to_builtins(msgspec.json.decode(line, type=Verdict), builtin_types=[datetime]) == wanted
        )


def test_the_frame_and_the_record_have_the_schemas_fields_even_with_no_requests():
    fields = list(json.loads((ROOT / "schemas/verdict.schema.json").read_text())["properties"])
    assert (
        tailsift.Detector().process(frame([])).verdicts.columns == fields == list(Verdict.__struct_fields__)
    )


def test_a_verdict_can_include_its_request_whatever_that_holds():
    events = [request(url='/"\\é?a=1', user_agent='\x01"}' * 100), request(method="POST", user_agent=None)]
    requests = tailsift.parse_requests(events)
    detector = tailsift.Detector(tailsift.Settings(verdicts={"include_request": True}))
    fields = ["method", "url", "user_agent"]
    assert detector.process(requests).verdicts[fields].equals(requests[fields])
    assert tailsift.Detector().process(requests).verdicts["url"].count() == 0


def test_a_line_that_cannot_be_read_is_reported(log, caplog):
    rejects = []
    list(tailsift.read_logs([log], on_reject=rejects.append))
    assert [each.excerpt for each in rejects] == ["no request"]
    assert "could not be read" not in caplog.text
    list(tailsift.read_logs(str(log)))
    assert "1 line could not be read" in caplog.text


def test_events_and_lines_are_parsed_alike():
    event = request() | {"time": datetime(2025, 11, 4, 9, tzinfo=UTC)}
    line = combined([request(protocol="HTTP/1.1", status=200, bytes=1, referer=None)])
    requests = tailsift.parse_requests([event, json.dumps(request()).encode(), line])
    assert len(requests["time", "ip", "url", "user_agent"].unique()) == 1
    assert tailsift.parse_requests([line], first=2)["id"][0] == requests["id"][2]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: tailsift.parse_requests([request(), {"ip": "192.0.2.1"}]), "record 1 is no request"),
        (lambda: tailsift.Detector().process(frame([request()]).drop("url")), "column 'url'"),
        (lambda: tailsift.Detector().check([request()]), "parse_requests"),
        (lambda: tailsift.Detector().process(frame([request()]).cast({"time": pl.Datetime("us")})), "'time'"),
        (lambda: tailsift.Detector(tailsift.Settings(judge={"harm": 2})), "judge.harm"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, cause):
    with pytest.raises(tailsift.TailsiftError, match=cause):
        call()


def test_importing_is_light_and_every_name_is_there():
    script = """
import sys, tailsift
assert "msgspec" not in sys.modules
tailsift.Rules, tailsift.ASGIMiddleware, tailsift.Settings
assert not {"numba", "numpy", "polars", "kafka", "aiohttp"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert [getattr(tailsift, name).__name__ for name in tailsift.__all__] == tailsift.__all__
    assert not hasattr(tailsift, "Detecter")
