"""Output files hold only whole lines, and follow their names."""

import resource

import pytest

from tailsift.formats.output_files import open_outputs
from tests.formats.samples import DEFAULTS

RECORD = b'{"id":"0123456789"}\n'


def appending(file):
    return open_outputs({"verdicts": str(file)}, (), DEFAULTS, append=True)


def test_a_write_that_does_not_fit_leaves_whole_lines_and_names_the_file(tmp_path):
    file, limits = tmp_path / "verdicts", resource.getrlimit(resource.RLIMIT_FSIZE)
    with appending(file) as outputs:
        outputs.write(verdicts=RECORD)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 * len(RECORD) + 5, limits[1]))  # as a full disk would
        try:
            with pytest.raises(OSError, match="verdicts"):
                outputs.write(verdicts=5 * RECORD)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert file.read_bytes() == 3 * RECORD


@pytest.mark.parametrize(
    ("end", "kept"),
    [(b"", b""), (RECORD[:9], b""), (b'{"a":"\xc3', b""), (RECORD[:-1], RECORD), (b"a note", b"a note\n")],
)
def test_half_a_record_from_a_killed_run_is_removed_and_nothing_else(tmp_path, end, kept):
    (file := tmp_path / "verdicts").write_bytes(RECORD + end)
    with appending(file) as outputs:
        outputs.write(verdicts=RECORD)
    assert file.read_bytes() == RECORD + kept + RECORD


@pytest.mark.parametrize("way", ["rename", "create", "delete", "truncate"])
def test_a_rotated_output_is_opened_again(tmp_path, way):
    file, old = tmp_path / "verdicts", tmp_path / "verdicts.1"
    with appending(file) as outputs:
        outputs.write(verdicts=RECORD)
        if way == "truncate":
            old.write_bytes(file.read_bytes())
        else:
            file.rename(old)
        if way in ("create", "truncate"):
            file.write_bytes(b"")
        if way == "delete":
            old.unlink()
        outputs.write(verdicts=2 * RECORD)
    assert file.read_bytes() == 2 * RECORD
    assert way == "delete" or old.read_bytes() == RECORD
