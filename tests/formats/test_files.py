import bz2
import gzip
import json
import lzma
import random
import tracemalloc
from collections import Counter
from datetime import UTC, datetime

import polars as pl
import pyarrow as pa
import pytest

from tailsift.columns import ORIGIN_COLUMNS, REQUEST_COLUMNS
from tailsift.errors import TailsiftError
from tailsift.formats import read_logs
from tailsift.formats.files import reading
from tailsift.formats.files.lines import BLOCK_BYTES, LONGEST_LINE, read_lines
from tests.formats.samples import DEFAULTS, event, line, read, settings_with

LINES = [line(f"GET /{number} HTTP/1.1") for number in range(3)] + [event(), line(), line()]
CLEAN = b"\n".join(LINES) + b"\n"
BOM = "\ufeff".encode()


def zstd(text):
    return pa.compress(text, "zstd", asbytes=True)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="access.log"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


def test_requests_say_where_they_came_from(saved):
    path = saved(b"# a comment\n\n" + line() + b"\nnonsense\n" + event() + b"\n")
    requests, (reject,) = read(path)
    assert dict(requests.schema) == {**REQUEST_COLUMNS, **ORIGIN_COLUMNS}
    assert requests.select("file", "line").rows() == [(str(path), 3), (str(path), 5)]
    assert (reject.file, reject.line, reject.excerpt) == (str(path), 4, "nonsense")


UNTIDY = {
    "crlf": CLEAN.replace(b"\n", b"\r\n"),
    "byte-order marks": BOM + CLEAN.replace(b"\n", b"\n" + BOM, 1),
    "no last newline": CLEAN.rstrip(),
    "blank lines and comments": b"#Fields\n" + CLEAN.replace(b"\n", b" \n\t\n  # note\n "),
    "truncated by rotation": b"\0" * (3 * LONGEST_LINE) + CLEAN,
    "gzip": gzip.compress(CLEAN),
    "several gzip members": gzip.compress(CLEAN[:100]) + gzip.compress(CLEAN[100:]),
    "bzip2": bz2.compress(CLEAN[:100]) + bz2.compress(CLEAN[100:]),
    "xz": lzma.compress(CLEAN),
    "zstd": zstd(CLEAN[:100]) + zstd(CLEAN[100:]),
}


@pytest.mark.parametrize("name", UNTIDY)
def test_an_untidy_file_gives_the_same_requests_and_ids(saved, name):
    requests, rejects = read(saved(UNTIDY[name], "other name"))
    assert rejects == []
    assert requests.drop(ORIGIN_COLUMNS).equals(read(saved(CLEAN))[0].drop(ORIGIN_COLUMNS))
    assert requests["id"].n_unique() == len(LINES)


def test_lines_do_not_depend_on_where_blocks_are_cut():
    rng = random.Random(8)
    for _ in range(100):
        data = bytes(rng.choices(b"ab #\r\n\n", k=rng.randrange(200)))
        cuts = sorted(rng.choices(range(len(data) + 1), k=6))
        blocks = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        found = [
            (number, lines.spans.data[start:end].tobytes())
            for lines in read_lines(blocks)
            for number, start, end in zip(lines.numbers, lines.spans.starts, lines.spans.ends, strict=True)
        ]
        stripped = enumerate((each.strip() for each in data.split(b"\n")), 1)
        assert found == [(number, text) for number, text in stripped if text and not text.startswith(b"#")]


@pytest.mark.parametrize("last", [line()[:-3], line()[:20], line()[:55], event()[:-3]])
def test_a_last_line_cut_short_is_a_reject(saved, last):
    requests, rejects = read(saved(CLEAN + last))
    assert (len(requests), [reject.line for reject in rejects]) == (len(LINES), [len(LINES) + 1])


def test_a_huge_line_is_rejected_in_bounded_memory(saved):
    read(saved(CLEAN))  # so that compiling is not measured
    path = saved(gzip.compress(CLEAN + line(agent="a" * 150 * 2**20) + b"\n" + CLEAN, compresslevel=1))
    tracemalloc.start()
    requests, (reject,) = read(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (reject.line, reject.cause) == (len(LINES) + 1, "it is longer than 8 MiB")
    assert requests["line"][-1] == 2 * len(LINES) + 1 == len(requests) + 1
    assert peak < 6 * LONGEST_LINE


def test_a_long_file_comes_in_batches_with_progress(saved):
    copies = 3 * BLOCK_BYTES // len(CLEAN)
    for content in (CLEAN * copies, gzip.compress(CLEAN * copies)):
        steps = []
        batches = list(read_logs([saved(content)], DEFAULTS, steps.append))
        assert len(batches) >= 3
        assert (
            batches[-1].requests["line"][-1]
            == sum(len(each.requests) for each in batches)
            == copies * len(LINES)
        )
        assert sum(steps) == len(content)


def test_rotated_files_are_read_oldest_first(saved):
    new, old = saved(line(time="02/Mar/2024:00:00:00 +0000")), saved(gzip.compress(CLEAN), "access.log.1.gz")
    assert read(new, saved(b"", "empty.log"), old)[0]["file"].to_list() == [str(old)] * len(LINES) + [
        str(new)
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\ndate,client\n" * 5000, "no format that tailsift reads.*--log-format.*Line 2: .*date,client"),
        (b'{"ts": 1709294400, "who": "::1"}', "--field.*Line 1: its JSON has no client's address"),
        (b"#Fields: time c-ip cs-uri-stem\n12:00:00 ::1 /", "Line 2: #Fields lacks a date"),
        (b"[\n" + event() + b"\n]", "one JSON list.*jq"),
        (CLEAN.decode().encode("utf-16"), "UTF-16"),
        (CLEAN.replace(b"\n", b"\r"), "carriage return"),
    ],
    ids=["csv", "other json", "w3c", "json list", "utf-16", "cr"],
)
def test_an_unknown_format_is_refused_before_any_file_is_read(saved, content, message):
    with pytest.raises(TailsiftError, match=f"odd.*{message}"):
        read_logs([saved(CLEAN), saved(content, "odd")], DEFAULTS)


def test_a_folder_gives_its_logs_once_and_names_its_other_files(saved, tmp_path):
    (tmp_path / "older").mkdir()
    saved(b"2024/03/01 12:00:00 [error] 7#7: open() failed\n", "error.log")
    with pytest.raises(TailsiftError, match=r"has no access log: .*error\.log is in no format"):
        read_logs([tmp_path], DEFAULTS)
    saved(CLEAN, ".access.log.swp")
    logs = [saved(CLEAN), saved(gzip.compress(CLEAN), "older/access.log.1.gz")]
    batches = list(read_logs([tmp_path, logs[0]], DEFAULTS))
    assert [name for each in batches for name in each.skipped_files] == [str(tmp_path / "error.log")]
    assert [name for each in batches for name in each.requests["file"]] == [
        str(log) for log in logs for _ in LINES
    ]


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress, zstd, lambda text: bz2.compress(text, 1)])
def test_a_damaged_file_gives_what_it_can_and_then_an_error(saved, compress):
    rng = random.Random(2)
    whole = compress(b"".join(line(f"GET /{rng.random()}") + b"\n" for _ in range(20_000)))
    paths = [saved(whole[: len(whole) // 2], "cut"), saved(CLEAN)]
    batches = []
    with pytest.raises(TailsiftError, match="cut is damaged"):
        batches.extend(read_logs(paths, DEFAULTS))
    files = Counter(name for each in batches for name in each.requests["file"])
    assert 7000 < files[str(paths[0])] < 11_000
    assert files[str(paths[1])] == len(LINES)


@pytest.mark.parametrize("runtime", ["cri", "docker"])
def test_a_line_that_a_container_runtime_split_is_joined(saved, runtime, monkeypatch):
    def pieces(text):
        parts = [text[start : start + 2**14].decode() for start in range(0, len(text), 2**14)]
        for part, is_last in zip(parts, [False] * (len(parts) - 1) + [True], strict=True):
            record = {"log": part + "\n" * is_last, "stream": "stdout", "time": "2024-03-01T12:00:00Z"}
            cri = f"2024-03-01T12:00:00.1Z stdout {'F' if is_last else 'P'} {part}"
            yield cri if runtime == "cri" else json.dumps(record, separators=(",", ":"))

    texts = [
        event(),
        b'{"pad": "%b", %b' % (b"a" * 600_000, event(url="/b")[1:]),
        line(agent="a" * 5000),
        event(),
    ]
    monkeypatch.setattr(reading, "BLOCK_BYTES", 1)
    requests, rejects = read(saved("\n".join(piece for text in texts for piece in pieces(text)).encode()))
    assert (requests["url"].to_list(), rejects) == (["/a", "/b", "/a", "/a"], [])


def test_whole_lines_that_only_look_like_parts_stay_apart(saved):
    """Fluent Bit writes Docker's fields again, without the newline that ends a line."""
    records = [{"log": line(agent="a" * 20_000).decode(), "stream": "stdout", "time": each} for each in "123"]
    requests, rejects = read(
        saved("\n".join(json.dumps(each, separators=(",", ":")) for each in records).encode())
    )
    assert (requests["line"].to_list(), rejects) == ([1, 2, 3], [])


def test_a_spreadsheets_thousands_are_not_taken_for_a_fraction(saved):
    requests, rejects = read(saved(b"time;ip;url;bytes\n1709294400;::1;/;512.0\n1709294400;::1;/;1.234\n"))
    assert (requests["bytes"].to_list(), rejects) == ([512, None], [])


def test_a_sender_cannot_write_a_header(saved):
    requests, rejects = read(saved(line(agent=",time,ip,url,") + b"\nerror,time,ip,url\n" + CLEAN))
    assert (len(requests), len(rejects)) == (len(LINES) + 1, 1)


def test_parquet_columns_may_be_typed_nested_and_mapped(tmp_path):
    time = datetime(2024, 3, 1, 12, tzinfo=UTC)
    columns = {"At": [time, None, time], "peer": [{"addr": "::1"}] * 3, "url": [b"/a", b"/b", b"/\xff"]}
    pl.DataFrame(columns | {"status": [200, 200, None], "cookie": ["hidden"] * 3}).write_parquet(
        tmp_path / "log"
    )
    requests, (reject,) = read(
        tmp_path / "log", settings=settings_with({"logs.fields": "time=At,ip=peer.addr"})
    )
    assert requests.select("time", "ip", "status", "line").rows() == [
        (time, "::1", 200, 1),
        (time, "::1", None, 3),
    ]
    assert (requests["url"].to_list(), reject.line) == (["/a", r"/\xff"], 2)
    with pytest.raises(TailsiftError, match=r"--field.*has no time"):
        read(tmp_path / "log")
