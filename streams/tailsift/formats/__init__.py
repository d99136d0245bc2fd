"""Bytes to request columns, for files and for Kafka alike.

files/       opens, cuts into lines, merges by time and follows
known/       declares the formats, and reads the operator's own
splitters/   find the fields in lines, as those declarations direct
values/      fields become columns: joined, unescaped, cut, masked, and given a client and an id
parsing      joins those steps; whatever is not a request becomes a reject
unserved     the same values for requests that a server asks about, and has yet to log
"""

from tailsift.formats.files.reading import files_in, is_log, read_logs
from tailsift.formats.files.tailing import follow_logs
from tailsift.formats.outputs import request_lines
from tailsift.formats.parsing import Parsed, parse_records
from tailsift.formats.rejects import Reject, reject_lines
from tailsift.formats.values.client_ip import count_owners

__all__ = [
    "Parsed",
    "Reject",
    "count_owners",
    "files_in",
    "follow_logs",
    "is_log",
    "parse_records",
    "read_logs",
    "reject_lines",
    "request_lines",
]
