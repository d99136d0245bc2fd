"""Files can name the site of lines that name none."""

import pytest

from tailsift.errors import TailsiftError
from tailsift.formats import read_logs
from tailsift.formats.diagnostics import LogDiagnostics
from tailsift.formats.files.sites import log_name
from tests.formats.samples import line, read, settings_with

ROTATIONS = "a.log a.log.1 a.log.2.gz a.log-20240301.zst a.1.log a-2024-03-01T12-00-00.000.log.gz a.log.old"


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "blog").mkdir()
    for name in ("shop.log", "shop.log.1", "wiki.log", "blog/access.log"):
        (tmp_path / name).write_bytes(line() + b"\n")
    (tmp_path / "named.log").write_bytes(line(head="own.example 203.0.113.7 - -") + b"\n")
    return tmp_path


def diagnostics_of(paths, sites=()):
    settings = settings_with({"logs.sites": sites})
    diagnostics = LogDiagnostics(settings)
    for parsed in read_logs(paths, settings):
        diagnostics.add(parsed)
    return diagnostics.sites(), " ".join(diagnostics.caveats())


def test_rotations_share_a_name():
    assert set(map(log_name, ROTATIONS.split())) == {"a.log"}
    assert log_name("site-1.log") != log_name("site-2.log")


def test_each_file_names_its_site(logs):
    sites = [f"Shop.example={logs}/shop.log", "wiki.example=wik*", "blog.example=blog/", "rest.example"]
    requests, _ = read(logs, settings=settings_with({"logs.sites": sites}))
    assert requests.sort("file")["site"].to_list() == [
        f"{name}.example" for name in ("blog", "own", "shop", "shop", "wiki")
    ]
    assert requests["id"].n_unique() == 4


def test_the_summary_says_when_logs_were_pooled(logs):
    sites, caveats = diagnostics_of([logs / "shop.log", logs / "shop.log.1", logs / "wiki.log"])
    assert sites == "one, pooled from 2 logs that name none"
    assert all(word in caveats for word in ("shop.log", "wiki.log", "--site"))
    assert diagnostics_of([logs / "shop.log", logs / "shop.log.1"]) == ("one (the log names none)", "")
    assert diagnostics_of([logs], ["a.example=shop.log", "b.example=blog"])[1] == ""


def test_a_site_must_be_a_host():
    with pytest.raises(TailsiftError, match="HOST=FILES"):
        settings_with({"logs.sites": "/var/log/shop.log=shop.example"})
