"""The manual's tables, against the code."""

import json
import re

import msgspec

from tailsift.engine.terms.known_robots import known_robots
from tailsift.settings import Settings, load_settings
from tests.conftest import ROOT

SECTIONS = "windows", "state", "judge", "verdicts", "ceilings", "robots", "allow"


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def test_every_setting_is_listed_with_its_default():
    tables = json.loads(msgspec.json.encode(Settings()))
    defaults = {f"{section}.{key}": value for section in SECTIONS for key, value in tables[section].items()}
    rows = [row.split(" | ") for row in page("settings").splitlines() if row.startswith("| `")]
    cells = {key: row[1] for row in rows for key in re.findall(r"`(\w+\.\w+)`", row[0])}
    listed = {key: cell for key, cell in cells.items() if key.startswith(SECTIONS)}
    assert listed.keys() == defaults.keys()
    stated = {key: json.loads(cell.strip("`")) for key, cell in listed.items() if cell.startswith("`")}
    assert stated == {key: defaults[key] for key in stated} != {}


def test_the_examples_of_settings_load(tmp_path):
    examples = re.findall(r"```toml\n(.*?)```", page("settings") + page("robots"), re.S)
    assert examples
    for example in examples:
        (tmp_path / "example.toml").write_text(example)
        assert load_settings(tmp_path / "example.toml", environment={}, read_ranges=False) != Settings()


def test_the_kinds_of_robot_are_listed():
    listed = re.findall(r"`(.*?)`", re.search(r"The kinds are (.*?)\n\n", page("robots"), re.S)[1])
    assert set(listed) == {kind for robot in known_robots() for kind in robot.kinds}
