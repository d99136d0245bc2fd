"""Tells from a file's name which log it is part of, and which site the operator gave that log."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from tailsift.settings.logs import LogSettings

_COMPRESSION = re.compile(r"\.(gz|zst|bz2|xz)$")
_ROTATION = re.compile(r"(\.\d+|[._-](old|bak)|[._-]?(\d{4}-\d\d-\d\d|\d{6})[\dTZ_.:+-]*?)(?=(\.[a-z]+)?$)")


def log_name(file: str) -> str:
    """The name that a log's rotations share: access.log for access.log.2.gz or access-2024-03-01.log."""
    path = Path(file)
    return str(path.parent / _ROTATION.sub("", _COMPRESSION.sub("", path.name), count=1))


def site_of(file: str, settings: LogSettings) -> str:
    """The site of the first entry that matches the end of the path of the file, its log or a folder above."""
    path = Path(os.path.abspath(file))  # noqa: PTH100 (resolving would follow links)
    for site, _, files in (entry.partition("=") for entry in settings.sites):
        pattern = os.path.normpath(Path(files.strip() or "*").expanduser())
        pattern = os.path.abspath(pattern) if pattern.startswith("..") else pattern  # noqa: PTH100
        for name in map(str, (path, log_name(str(path)), *path.parents)):
            if fnmatchcase(name, pattern) or fnmatchcase(name, f"*/{pattern}"):
                return site.strip().lower()
    return ""
