"""What a replay would cost if a library read its times, its CSV or its GeoIP files.

    python bench/libraries.py LOG

LOG's requests are written again in several formats, and replayed in this process. At each call of one of our
steps, the library does the same work on the same batch, and both are timed in CPU time. The library has an
easy case: four layouts of time at most, and well-formed CSV. The GeoIP records are like GeoLite2 Country's.
"""

import argparse
import functools
import io
import ipaddress
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

os.environ.setdefault("POLARS_MAX_THREADS", "1")  # as the commands do
sys.path.append(str(Path(__file__).parent.parent))

import maxminddb
import numpy as np
import polars as pl
import pyarrow.compute as pc
from formats import logs, replay, requests_of, seconds
from pyarrow import csv

from tailsift.formats import values
from tailsift.formats.splitters.delimited import DelimitedSplitter
from tailsift.formats.values import geoip
from tailsift.formats.values.decoding import clean_text
from tailsift.kernels.text import Text
from tailsift.settings import load_settings
from tests.formats.test_geoip import write_database

COMMON_LAYOUTS = ("%d/%b/%Y:%H:%M:%S %z", "%d/%b/%Y:%H:%M:%S%.f")
ISO_LAYOUTS = ("%+", "%Y-%m-%d %H:%M:%S%.f")


def polars_times(spans, _zone):
    """A line's format is not known, so layouts that start as its time does are tried, the commonest first."""
    texts, times = clean_text(spans, 64).series(), np.full(len(spans.starts), -1)
    is_common = spans.byte(2) == ord("/")
    for fits, layouts in ((is_common, COMMON_LAYOUTS), (~is_common, ISO_LAYOUTS)):
        for layout in layouts:
            if len(rows := (fits & (times < 0)).nonzero()[0]):
                found = texts[rows].str.to_datetime(layout, time_unit="ms", strict=False)
                times[rows] = found.to_physical().fill_null(-1).to_numpy()
    return times


def arrow_times(spans, _zone):
    return pc.strptime(clean_text(spans, 64).series().to_arrow(), COMMON_LAYOUTS[0], "ms").to_numpy()


def polars_csv(_splitter, lines):
    text = lines.data[lines.starts[0] : lines.ends[-1]].tobytes()
    return [Text.of(cells) for cells in pl.read_csv(text, has_header=False, infer_schema=False)]


def arrow_csv(_splitter, lines):
    text = io.BytesIO(lines.data[lines.starts[0] : lines.ends[-1]].tobytes() + b"\n")
    names = list("abcdefghi")
    as_bytes = csv.ConvertOptions(column_types=dict.fromkeys(names, "large_binary"))
    options = csv.ReadOptions(column_names=names, use_threads=False, block_size=2**23)
    return csv.read_csv(text, options, convert_options=as_bytes)


def library_geoip(database):
    """Each address is looked up once in the whole replay."""
    reader = maxminddb.open_database(database)

    @functools.cache
    def look_up(address):
        try:
            record = reader.get(address)
        except ValueError:
            record = None
        return record and record["country"]["iso_code"]

    def with_geoip(requests, _addresses, _files):
        ips = requests["ip"].unique()
        found = pl.DataFrame({"ip": ips, "country": pl.Series(map(look_up, ips), dtype=pl.String)})
        return requests.select("ip").join(found, "ip", "left", maintain_order="left")

    return with_geoip


def database_for(requests, path):
    """A record for each /16 of IPv4 in the log."""
    starts = requests["ip"].str.extract(r"^(\d+\.\d+)\.\d+\.\d+$").drop_nulls().unique().sort()
    networks = (ipaddress.ip_network(f"{start}.0.0/16") for start in starts)
    names = dict.fromkeys(("de", "en", "es", "fr", "ja", "pt-BR", "ru", "zh-CN"), "France")
    place = {"geoname_id": 3017382, "iso_code": "FR", "names": names}
    record = dict.fromkeys(("continent", "country", "registered_country"), place)
    return write_database(path, dict.fromkeys(networks, record))


def added_percent(owner, step, library, path, settings):
    ours, spent = getattr(owner, step), Counter()

    def both(*arguments):
        started = time.process_time()
        result = ours(*arguments)
        between = time.process_time()
        library(*arguments)
        spent.update(ours=between - started, library=time.process_time() - between)
        return result

    seconds(replay, path, settings)  # compiles, and fills our cache of GeoIP records as a long log would
    with mock.patch.object(owner, step, both):
        whole = seconds(replay, path, settings) - spent["library"]
    return 100 * (spent["library"] - spent["ours"]) / whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="run just the cases with this in their name"
    )
    arguments = parser.parse_args()
    requests = requests_of(arguments.log, 200_000)
    # Formats that log milliseconds seldom repeat a time.
    requests = requests.with_columns(pl.col("time") + pl.duration(milliseconds=pl.int_range(pl.len()) % 997))
    with tempfile.TemporaryDirectory() as folder:
        files = {
            name: path for name, path, *_ in logs(requests, Path(folder), ["events", "haproxy", "iis", "csv"])
        }
        database = database_for(requests, Path(folder, "geo.mmdb"))
        for name, owner, step, library, file in (
            ("Polars: combined format's times", values, "read_times", polars_times, "combined"),
            ("Polars: HAProxy's times", values, "read_times", polars_times, "haproxy"),
            ("Polars: IIS's times", values, "read_times", polars_times, "iis"),
            ("Polars: RFC 3339 times", values, "read_times", polars_times, "events"),
            ("Arrow: combined format's times", values, "read_times", arrow_times, "combined"),
            ("Polars: CSV", DelimitedSplitter, "__call__", polars_csv, "csv"),
            ("Arrow: CSV", DelimitedSplitter, "__call__", arrow_csv, "csv"),
            ("maxminddb: GeoIP", geoip, "with_geoip", library_geoip(database), "combined"),
        ):
            if arguments.only not in name:
                continue
            flags = {"logs.geo_files": database} if owner is geoip else {}
            added = added_percent(owner, step, library, files[file], load_settings(None, flags, {}))
            print(f"{name:<36}{added:>+6.1f}%", flush=True)


if __name__ == "__main__":
    main()
