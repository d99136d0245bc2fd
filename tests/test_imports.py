"""The architecture, as rules on who may import what. Imports inside functions count too."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

from tests.conftest import ROOT

PACKAGE = ROOT / "streams" / "tailsift"
# A room may import from the rows above its own.
LAYERS = [
    {"errors"},
    {"allocators", "columns", "crawler_lists", "files", "overlap", "records", "wording"},
    {"kernels", "settings"},
    {"path_spellings"},
    {"clauses", "corrections", "stats"},
    {"engine"},
    {"formats", "demo"},
    {"edge", "usage"},
    {"search"},
    {"web"},
    {"service"},
    {"bus", "nginx"},
    {"api"},
    {"__init__", "cli"},
    {"__main__"},
]
LAYER_OF = {room: depth for depth, rooms in enumerate(LAYERS) for room in rooms}
KAFKA_LIBRARIES = {"aiokafka", "confluent_kafka", "faust", "kafka", "mode"}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    """(file, its room, the parts of a name that it imports)"""
    return [
        (str(file), file.parts[0].removesuffix(".py"), name.split("."))
        for file in sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
        for name in imported_names(PACKAGE / file)
    ]


def test_imports_run_one_way(imports):
    assert {room for _, room, _ in imports} <= set(LAYER_OF), "give the new room a layer"
    between_rooms = [
        (file, room, name[1]) for file, room, name in imports if name[0] == "tailsift" and name[1:2] != [room]
    ]
    assert between_rooms
    assert [(file, other) for file, room, other in between_rooms if LAYER_OF[other] >= LAYER_OF[room]] == []


def test_only_the_bus_imports_faust_and_the_kafka_clients(imports):
    assert {room for _, room, name in imports if name[0] in KAFKA_LIBRARIES} == {"bus"}


def test_every_imported_library_is_a_declared_dependency(imports):
    """The tests' own dependencies would otherwise hide one that an installed copy lacks."""
    libraries = {name[0] for _, _, name in imports} - sys.stdlib_module_names - {"tailsift"}
    declared = distributions(project()["dependencies"])
    providers = packages_distributions()
    assert [name for name in libraries if not distributions(providers.get(name, [])) & declared] == []


def test_every_dependency_is_pinned():
    wanted = project()["dependencies"] + project()["optional-dependencies"]["dev"]
    pins = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert distributions(wanted) <= distributions(pins), "run ./dev pin"
    assert [pin for pin in pins if not re.fullmatch(r"[\w-]+==[\w.]+( ; .*)?", pin)] == []


def project():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def distributions(requirements):
    return {re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-") for requirement in requirements}
