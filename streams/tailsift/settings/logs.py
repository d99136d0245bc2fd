"""Settings of how logs and events are read."""

import re
import zoneinfo

from tailsift.settings.section import Section

FORMATS = (
    *("auto", "combined", "common", "vhost", "ingress-nginx", "nginx-json", "caddy", "traefik", "haproxy"),
    *("envoy", "iis", "w3c", "alb", "cloudfront", "cloudflare", "gcp", "ecs", "events", "csv", "parquet"),
    *("nginx-proxy-manager", "s3", "bunny", "azure"),
)
# The fields that a log line can hold. docs/formats.md says how they become a request.
FIELDS = (
    *("id", "time", "date", "site", "host", "ip", "forwarded_for", "client_header"),
    *("request", "method", "url", "path", "query", "protocol", "status", "bytes", "referer", "user_agent"),
    *("duration_s", "duration_ms", "duration_us", "duration_ns", "country", "asn", "ja4", "headers", "line"),
)


class LogSettings(Section, frozen=True):
    format: str = "auto"
    log_format: str = ""  # nginx's log_format, Apache's LogFormat, a #Fields line or a CSV header
    fields: tuple[str, ...] = ()  # each FIELD=KEY
    sites: tuple[str, ...] = ()  # each HOST=FILES, or HOST for every file; for lines that name no site
    haproxy_captures: tuple[str, ...] = ()  # the names of the captured request headers, in order
    timezone: str = "UTC"  # for times that have no zone
    secret_parameters: tuple[str, ...] = ()  # masked as well as the built-in names
    geo_files: tuple[str, ...] = ()  # in MaxMind's format

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise ValueError(f"logs.format must be one of {', '.join(FORMATS)}, not {self.format!r}")
        if self.log_format and self.format != "auto":
            raise ValueError("give either logs.format or logs.log_format, not both")
        for field, key in self.mapping:
            if field not in FIELDS or not key:
                given, known = f"{field}={key}", ", ".join(FIELDS)
                raise ValueError(f"logs.fields takes FIELD=KEY, not {given!r}; the fields are {known}")
        for entry in self.sites:
            if not re.fullmatch(r"[\w-]+(\.[\w-]+)* *(=.+)?", entry, re.ASCII):
                raise ValueError(f"logs.sites takes HOST=FILES, as in shop.example=shop.log, not {entry!r}")
        if self.timezone != "UTC" and self.timezone not in zoneinfo.available_timezones():
            raise ValueError(f"logs.timezone must be a name such as Europe/Paris, not {self.timezone!r}")
        for name in self.secret_parameters:
            if not any(letter.isascii() and letter.isalpha() for letter in name):
                raise ValueError(
                    f"logs.secret_parameters are matched by their letters, and {name!r} has none"
                )

    @property
    def mapping(self) -> list[tuple[str, str]]:
        pairs = (entry.partition("=") for entry in self.fields)
        return [(field.strip(), key.strip()) for field, _, key in pairs]
