"""Turns bytes into request columns, for files and for Kafka alike.

A line goes through three folders: `definitions` says which formats to try, `splitters` find its fields, and
`values` decodes them into columns. `parsing` runs those steps, and `files` feeds it from disk.
"""

from tailsift.formats.files.reading import read_logs
from tailsift.formats.files.tailing import follow_logs
from tailsift.formats.output_files import request_lines
from tailsift.formats.parsing import Parsed, parse_records
from tailsift.formats.rejects import Reject, reject_lines

__all__ = ["Parsed", "Reject", "follow_logs", "parse_records", "read_logs", "reject_lines", "request_lines"]
