"""The text of the files that setup has nginx include."""

from tailsift.edge.exports.snippets import snippets_of
from tailsift.nginx.includes import BLOCKS_ONLY, CHALLENGE_PAGE, EXPORT, HTTP, LOG, NO_CHECK, SERVER
from tailsift.nginx.layout import Layout, folder_of, plain
from tailsift.nginx.probing import reachable
from tailsift.nginx.program import Nginx
from tailsift.nginx.scopes import CHALLENGE_LOCATION, Scope
from tailsift.settings import Settings
from tailsift.settings.worker import Address

EXPORT_TEST = "test-export.nginx"  # a whole configuration, which no `include *.conf` must find
HEADING = "# Written by tailsift setup, which will replace any edits.\n"
_LOGGED = {
    "time": "msec",
    **{
        name: name for name in ("host", "remote_addr", "request", "status", "body_bytes_sent", "request_time")
    },
    "tailsift": "tailsift_result",
    "tailsift_rules": "tailsift_rules",
    "tailsift_export": "tailsift_export",
}
_VARIABLES = ("action", "rules", "export", "result", "location_conf")


def own_files(
    nginx: Nginx, http: Scope, layout: Layout, settings: Settings, check: Address
) -> dict[str, str]:
    folder = plain(folder_of(nginx))
    snippets = snippets_of("nginx", (reachable(check[0]), check[1]))
    shipped_http = snippets.pop("nginx-http.conf")
    return snippets | {
        HTTP: _http(nginx, http, settings, shipped_http),
        SERVER: f"include {folder}/nginx-server.conf;\nset $tailsift_check /auth-request;\n",
        BLOCKS_ONLY: "if ($tailsift_action = block) {\n    return 403;\n}\n",
        LOG: f"access_log {plain(layout.log)} tailsift;\n",
        NO_CHECK: "auth_request off;\n",
        CHALLENGE_PAGE: f"error_page 401 = {CHALLENGE_LOCATION};\n",
        EXPORT: (
            "# This comes last, because nginx refuses map_hash_bucket_size after any map.\n"
            "# It is a pattern, so that nginx still loads when the file is missing.\n"
            f"include {plain(layout.export.with_suffix(''))}*.conf;\n"
        ),
        EXPORT_TEST: _export_test(nginx, layout),
    }


def _variable(header: str) -> str:
    return "http_" + header.replace("-", "_")


def _http(nginx: Nginx, http: Scope, settings: Settings, shipped: str) -> str:
    headers = map(_variable, settings.proxies.headers.values())
    fields = [f'"{key}":"${name}"' for key, name in (_LOGGED | {name: name for name in headers}).items()]
    lines = [
        "# These are empty until another file sets them, so that any other include may be removed.",
        *(f'geo $tailsift_{name} {{ default ""; }}' for name in _VARIABLES),
        # If the block has an auth_request of its own, no site is challenged.
        *[shipped] * (not http.own("auth_request")),
        "log_format tailsift escape=json '{" + ",'\n    '".join(fields) + "}';",
    ]
    if not http.own("access_log"):
        lines += ["# nginx writes this log only while the configuration names no other."]
        lines += [f"access_log {plain(nginx.default_log)} combined;"]
    return "\n".join(lines) + "\n"


def _export_test(nginx: Nginx, layout: Layout) -> str:
    """Without paths of its own, a test would take over the running nginx's temporary folders."""
    state, kinds = plain(layout.state), ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    built = [kind for kind in kinds if f"--without-http_{kind}_module" not in nginx.build]
    return (
        "# The service tests each export with this, because it may not read the sites' keys.\n"
        f"pid {state}/nginx-test.pid;\nerror_log stderr;\nevents {{}}\nhttp {{\n    access_log off;\n"
        + "".join(f"    {kind}_temp_path {state}/nginx-test;\n" for kind in built)
        + f"    include {plain(layout.export)};\n}}\n"
    )
