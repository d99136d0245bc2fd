"""Saved state opens whole: version 1 by its migration, and any other layout by name."""

import json

import msgspec
import numpy as np
import pytest

from tailsift.engine import Engine, layout, saving
from tailsift.engine.saving import schema
from tailsift.errors import TailsiftError
from tailsift.formats.files.cursors import digest
from tailsift.service.watch.watcher import Watcher
from tests.engine import version_1
from tests.engine.driving import attacked, frame, records, run, settings, share_stopped

SETTINGS = settings(state=version_1.STATE)


def migrated():
    engine = Engine(SETTINGS)
    engine.shards.update(saving.unpack(packed, SETTINGS) for packed in version_1.saved()["shards"])
    return engine


def test_watch_goes_on_from_version_1_with_its_place_incidents_and_rules(tmp_path):
    log, folder, saved = tmp_path / "access.log", tmp_path / "state", version_1.saved()
    log.write_text("".join(version_1.lines()))
    (cursor,) = saved["cursors"].values()  # it is filed under the log's path, which was another
    folder.mkdir()
    moved = saved | {"cursors": {f"{digest(b'watch' + bytes(log))}.json": cursor}}
    (folder / "watch-state").write_bytes(msgspec.msgpack.encode(moved))

    watcher = Watcher(SETTINGS, folder, save_seconds=3600)
    with watcher.restored():
        assert [rule.id for rule in watcher.book.rules] == [rule["id"] for rule in saved["rules"]] != []
        assert watcher.open_incidents.keys() == saved["incidents"].keys()
        outcomes = [outcome for _, outcome in watcher.follow([str(log)], lambda _: True) if outcome]
    verdicts = [json.loads(line) for outcome in outcomes for line in outcome.lines.splitlines()]
    assert [each["line"] for each in verdicts] == list(range(version_1.CUT + 1, len(version_1.lines()) + 1))
    with Watcher(SETTINGS, folder, save_seconds=3600).restored():
        assert (folder / "watch-state").read_bytes() != version_1.FILE.read_bytes()


def test_the_attacks_of_version_1_go_on_being_stopped_under_their_own_incidents():
    engine, rest, was_open = migrated(), version_1.requests()[version_1.CUT :], version_1.saved()["incidents"]
    outcome = engine.process(frame(rest))
    verdicts = [json.loads(line) for line in outcome.lines.splitlines()]
    actions = [verdict["action"] for verdict in verdicts]
    for label in ("scraper", "lone scraper"):
        assert share_stopped(rest[:100], actions[:100], label) > 0.95, "with nothing to learn again"
        assert share_stopped(rest, actions, label) > 0.97
    assert share_stopped(rest, actions, "person") < 0.005
    assert {verdict.get("incident") for verdict in verdicts} == {None, *was_open}
    assert len(was_open) == 2
    incidents = records(outcome.incidents + engine.finish())
    assert "open" not in {each["state"] for each in incidents}
    for incident in {each["id"]: each for each in incidents}.values():
        assert incident["state"] == "close"
        assert incident["requests"] > was_open[incident["id"]]["requests"]
        assert incident["start"] == records(was_open[incident["id"]]["start"])
    assert {rule["id"] for rule in version_1.saved()["rules"]} <= {rule.id for rule in outcome.rules}


def test_the_windows_and_the_people_of_version_1_carry_over():
    requests, engine = version_1.requests(), migrated()
    rest = requests[version_1.CUT : version_1.CUT + 200]
    found = engine.process(frame(rest), terms=True).lines.splitlines()
    wanted = run(requests[: version_1.CUT + 200], terms=True, state=version_1.STATE).lines[version_1.CUT :]

    def counts(line):
        terms = (
            each for each in json.loads(line)["terms"] if each["term"].startswith(("section:", "method:"))
        )
        return [[each[key] for key in ("term", "tf", "df", "streak", "day_tf")] for each in terms]

    assert list(map(counts, found)) == list(map(counts, wanted))
    people = {each["ip"] for each in requests[: version_1.CUT] if each["label"] == "person"}
    (shard,) = migrated().shards.values()
    assert shard.state.sites["sampled"][1, layout.Sample.ARRIVALS] > 0.6 * len(people)
    assert b"agent:common" in b"".join(found[:100])


def test_a_saved_layout_with_other_fields_and_terms_opens(monkeypatch):
    """It lacks a field and a term of today's, has a field of its own, and has its terms in another order."""
    requests, engine = attacked(), Engine(SETTINGS)
    engine.process(frame(requests[: version_1.CUT]))
    ((number, shard),) = engine.shards.items()
    today, state = schema.layout_of(shard.state), shard.state

    names = today.axes["slots"][: state.samples["keys"].shape[-1]]
    order = [place for place, name in reversed(list(enumerate(names))) if name != "JA4"]
    fields = [field for field in today.arrays["samples"].fields if field[0] not in ("keys", "duration_ms")]
    samples = np.zeros(
        state.samples.shape, np.dtype([("retired", "f8"), ("keys", "u4", len(order)), *fields], align=True)
    )
    for name, *_ in fields:
        samples[name] = state.samples[name]
    samples["keys"] = state.samples["keys"][..., order]
    wanted = engine.to_bytes()
    renumbered = {old: new for new, old in enumerate(order)}
    saving.packing._renumber_slots(shard, renumbered)
    shard.state = state._replace(samples=samples)
    other = schema.layout_of(shard.state)
    other.axes["slots"] = [names[place] for place in order]
    with monkeypatch.context() as patch:
        patch.setattr(saving.packing, "layout_of", lambda _: other)
        packed = saving.snapshot(number, shard, SETTINGS).pack()

    opened = Engine(SETTINGS)
    opened.shards.update([saving.unpack(packed, SETTINGS)])
    rest = frame(requests[version_1.CUT :])
    found, expected = opened.process(rest), Engine.from_bytes(SETTINGS, wanted).process(rest)
    assert (found.lines, found.incidents, found.rules) == (expected.lines, expected.incidents, expected.rules)


def test_a_later_format_is_refused_by_name():
    with pytest.raises(TailsiftError, match="format 3, and this version of tailsift reads up to 2"):
        saving.unpack(msgspec.msgpack.encode({"version": 3}), SETTINGS)
