"""The numbers that the judge and the review name, against the manual."""

import ast
import importlib
import re
from enum import Enum
from numbers import Real

import pytest

from tailsift.engine.judge.behaviours import BEHAVIOURS
from tests.conftest import ROOT

ENGINE = ROOT / "streams" / "tailsift" / "engine"
MODULES = [
    f"{folder}/{path.stem}" for folder in ("judge", "review") for path in (ENGINE / folder).glob("*.py")
]


def is_numeric(value):
    if isinstance(value, tuple):
        return all(map(is_numeric, value))
    return isinstance(value, Real) and not isinstance(value, Enum)


def is_written_out(expression):
    """In numbers alone, or as so many days. Any other constant is derived, and needs no value on the page."""
    return all(node.id == "DAY" for node in ast.walk(expression) if isinstance(node, ast.Name))


def assignments(module):
    for node in ast.parse((ENGINE / f"{module}.py").read_bytes()).body:
        for target in [node.target] if isinstance(node, ast.AnnAssign) else getattr(node, "targets", []):
            names = getattr(target, "elts", [target])
            are_paired = isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple)
            expressions = node.value.elts if are_paired else [node.value] * len(names)
            yield from zip((name.id for name in names), expressions, strict=True)


def in_the_code(module):
    values = vars(importlib.import_module(f"tailsift.engine.{module.replace('/', '.')}"))
    return {
        name: values[name] if is_written_out(expression) else None
        for name, expression in assignments(module)
        if is_numeric(values[name])
    }


def rows():
    return re.findall(r"^\| `(\w+/\w+)` \| (.+?) \| .+ \|$", (ROOT / "docs/constants.md").read_text(), re.M)


def on_the_page(module):
    cells = " ".join(cell for file, cell in rows() if file == module)
    return {
        name: eval(value, {}) if value else None
        for name, value in re.findall(r"`(\w+)(?: = ([-\d_.e*/(), ]+))?`", cells)
    }


@pytest.mark.parametrize("module", sorted(MODULES))
def test_every_constant_is_listed_with_its_value(module):
    assert on_the_page(module) == in_the_code(module)


def test_the_page_names_no_other_file():
    assert set() < {file for file, _ in rows()} <= set(MODULES)


def test_every_behaviour_is_listed_with_its_rates():
    page = (ROOT / "docs/detection.md").read_text()
    assert re.findall(r"^\| `([a-z-]+)` \| (\w+) \| ([\d., ]+) \|", page, re.M) == [
        (
            each.name,
            (each.shows.name or "neither").capitalize(),
            ", ".join(map(str, dict.fromkeys((each.prior, each.least)))),
        )
        for each in BEHAVIOURS
    ]
