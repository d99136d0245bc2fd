"""Writes a request as each server would log it. The tests read these back, and the benchmark times them."""

import csv
import functools
import io
import json
import re
from collections.abc import Callable
from typing import NamedTuple

NGINX_FORMAT = """log_format timed '$time_iso8601|$host|$remote_addr:$remote_port|$remote_user|"$request" '
    '$status $body_bytes_sent up=$upstream_response_time rt=$request_time '
    '"$http_user_agent" "$http_referer"';"""
APACHE_FORMAT = (
    r'LogFormat "%{%Y-%m-%d %H:%M:%S}t.%{msec_frac}t %{%z}t %v:%p %a %u %D \"%m %U%q %H\" %>s %B '
    r'\"%{Referer}i\" \"%{User-Agent}i\"" timed'
)
IIS_HEADER = (
    "#Software: Microsoft Internet Information Services 10.0\n#Version: 1.0\n"
    "#Fields: date time s-ip cs-method cs-uri-stem cs-uri-query s-port cs-username c-ip cs(User-Agent) "
    "cs(Referer) sc-status sc-substatus sc-win32-status time-taken"
)
ALWAYS = ("time", "ip", "method", "url", "status")


class Writer(NamedTuple):
    write: Callable[[dict], str]
    name: str  # the format's name in a replay's summary
    keeps: str  # the fields that the format holds besides ALWAYS, separated by spaces
    header: str = ""
    flags: tuple[tuple[str, str], ...] = ()


def escaped(text, odd=r'["\\]|[^ -~]', spell=lambda byte: f"\\x{byte:02X}"):
    return re.sub(odd, lambda found: "".join(map(spell, found[0].encode())), text or "") or "-"


def apache_escaped(text):
    return escaped(text, spell=lambda byte: f"\\{chr(byte)}" if byte in b'"\\' else f"\\x{byte:02x}")


def compact(record):
    return json.dumps(record, separators=(",", ":"), ensure_ascii=False)


def stamp(r, digits=3):
    return f"{r['time']:%Y-%m-%dT%H:%M:%S.%f}000"[: 20 + digits] + "Z"


def request_line(r):
    return f"{r['method']} {r['url']} {r['protocol']}"


def with_port(r):
    return f"[{r['ip']}]:50211" if ":" in r["ip"] else f"{r['ip']}:50211"


def common(r, escape=escaped):
    time = f"{r['time']:%d/%b/%Y:%H:%M:%S %z}"
    return f'{r["ip"]} - - [{time}] "{escape(request_line(r))}" {r["status"]} {r["bytes"]}'


def combined(r, escape=escaped):
    return f'{common(r, escape)} "{escape(r["referer"])}" "{escape(r["user_agent"])}"'


def ingress(r):
    seconds = f"{r['duration_ms'] / 1000:.3f}"
    return f"{combined(r)} 412 {seconds} [shop-web-80] [] 10.1.2.3:80 {r['bytes']} {seconds} 200 {'5f' * 16}"


def nginx_own(r):
    sent, referer, agent = map(escaped, (request_line(r), r["referer"], r["user_agent"]))
    return (  # The sender chooses the user's name too, so it gets hostile text.
        f'{r["time"].isoformat(timespec="seconds")}|{r["site"]}|{r["ip"]}:50211|{referer}|"{sent}" '
        f'{r["status"]} {r["bytes"]} up=0.001, 0.002 rt={r["duration_ms"] / 1000:.3f} "{agent}" "{referer}"'
    )


def apache_own(r):
    sent, referer, agent = map(apache_escaped, (request_line(r), r["referer"], r["user_agent"]))
    return (
        f'{stamp(r)[:-1].replace("T", " ")} +0000 {r["site"]}:443 {r["ip"]} "" {r["duration_ms"] * 1000:.0f} '
        f'"{sent}" {r["status"]} {r["bytes"]} "{referer}" "{agent}"'
    )


def haproxy(r):
    def encoded(text):
        return escaped(text, r'["#{|}]|[^ -~]', lambda byte: f"#{byte:02X}") if text else ""

    time = f"{r['time']:%d/%b/%Y:%H:%M:%S.%f}"[:-3]
    return (
        f"{r['time']:%b %e %H:%M:%S} lb1 haproxy[811]: {r['ip']}:50211 [{time}] www~ shop/web1 "
        f"0/0/1/0/{r['duration_ms']:.0f} {r['status']} {r['bytes']} - - ---- 4/4/0/0/0 0/0 "
        f'{{{r["site"]}|{encoded(r["referer"])}|{encoded(r["user_agent"])}}} "{encoded(request_line(r))}"'
    )


def envoy(r, details="", addresses=""):
    return (
        f'[{stamp(r)}] "{request_line(r)}" {r["status"]} - {details}0 {r["bytes"]} {r["duration_ms"]:.0f} 1 '
        f'"{r["ip"]}" "{r["user_agent"] or "-"}" "6b1e0c52-3d8a-4f7e-9a41-0c2d5e7f8a9b" "{r["site"]}" '
        f'"10.1.2.3:80"{addresses}'
    )


def istio(r):
    addresses = f" outbound|80||web.shop 10.1.0.4:41022 10.1.0.4:8443 {with_port(r)} {r['site']} default"
    return envoy(r, 'via_upstream - "-" ', addresses)


def iis(r):
    path, _, query = r["url"].partition("?")
    return (
        f"{r['time']:%Y-%m-%d %H:%M:%S} 10.1.2.3 {r['method']} {path} {query or '-'} 443 - {r['ip']} "
        f"{(r['user_agent'] or '-').replace(' ', '+')} {r['referer'] or '-'} "
        f"{r['status']} 0 0 {r['duration_ms']:.0f}"
    )


def cloudfront(r):
    def encoded(text, odd="%"):
        return escaped(text, odd, lambda byte: f"%{byte:02X}")

    path, _, query = r["url"].partition("?")
    cells = [
        *(
            f"{r['time']:%Y-%m-%d}",
            f"{r['time']:%H:%M:%S}",
            "CDG50-P1",
            r["bytes"],
            r["ip"],
            r["method"],
            "d1.cloudfront.net",
        ),
        *(encoded(path, PERCENT_ESCAPE), r["status"], encoded(r["referer"], PERCENT_ESCAPE)),
        *(encoded(r["user_agent"], r'[ "%\\]|[^ -~]'), encoded(query, PERCENT_ESCAPE), "id=hidden", "Miss"),
        *("Zm9v" * 14, r["site"], "https", 90, f"{r['duration_ms'] / 1000:.3f}", "-", "TLSv1.3"),
        *(
            "TLS_AES_128_GCM_SHA256",
            "Miss",
            r["protocol"],
            "-",
            "-",
            50211,
            "0.001",
            "Miss",
            "text/html",
            9,
            "-",
            "-",
        ),
    ]
    return "\t".join(map(str, cells))


def alb(r):
    sent = escaped(f"{r['method']} https://{r['site']}:443{r['url']} {r['protocol']}")
    arn = "arn:aws:elasticloadbalancing:eu-west-3:111122223333:targetgroup/web/0123456789abcdef"
    return (
        f"h2 2030-01-01T00:00:00.000001Z app/shop/0123456789abcdef {r['ip']}:50211 10.1.2.3:80 0.000 "
        f'{r["duration_ms"] / 1000:.3f} 0.000 {r["status"]} 200 90 {r["bytes"]} "{sent}" '
        f'"{escaped(r["user_agent"])}" '
        f'TLS_AES_128_GCM_SHA256 TLSv1.3 {arn} "Root=1-65e1c340-0123456789abcdef01234567" "{r["site"]}" '
        f'"session-reused" 0 {stamp(r, 6)} "forward" "-" "-" "10.1.2.3:80" "200" "-" "-" TID_0123456789abcdef'
    )


def nginx_json(r):
    path, _, query = r["url"].partition("?")
    record = {"msec": f"{r['time'].timestamp():.3f}", "remote_addr": r["ip"], "host": r["site"]}
    record |= {"request_method": r["method"], "uri": path, "args": query, "server_protocol": r["protocol"]}
    record |= {"status": str(r["status"]), "body_bytes_sent": r["bytes"], "http_cookie": "id=hidden"}
    record |= {"http_referer": r["referer"] or "", "http_user_agent": r["user_agent"] or ""}
    return compact(record | {"request_time": r["duration_ms"] / 1000})


def caddy(r):
    headers = {"Accept": ["*/*"], "Cookie": ["id=hidden"], "User-Agent": [r["user_agent"], "second"]}
    headers = {name: values for name, values in (headers | {"Referer": [r["referer"]]}).items() if values[0]}
    request = {"remote_ip": "10.1.2.3", "remote_port": "50211", "client_ip": r["ip"], "proto": r["protocol"]}
    request |= {
        "method": r["method"],
        "host": r["site"].upper() + ".:443",
        "uri": r["url"],
        "headers": headers,
    }
    record = {"level": "info", "ts": r["time"].timestamp() + 0.0002, "logger": "http.log.access"}
    record |= {"msg": "handled request", "request": request, "bytes_read": 0, "user_id": ""}
    record |= {"duration": r["duration_ms"] / 1000, "size": r["bytes"], "status": r["status"]}
    return compact(record | {"resp_headers": {"Server": ["Caddy"], "Set-Cookie": ["id=hidden"]}})


def caddy_console(r):
    record = json.loads(caddy(r)) | {"duration": f"{r['duration_ms']:.0f}ms"}
    kept = {key: value for key, value in record.items() if key not in ("level", "ts", "logger", "msg")}
    time = f"{r['time']:%Y/%m/%d %H:%M:%S.%f}"[:-3]
    return f"{time}\tINFO\thttp.log.access.log0\thandled request\t{json.dumps(kept)}"


def proxy_manager(r, upstream="", sent_to=""):
    url, referer, agent = map(escaped, (r["url"], r["referer"], r["user_agent"]))
    return (
        f"[{r['time']:%d/%b/%Y:%H:%M:%S %z}] {upstream}{r['status']} - {r['method']} https {r['site']} "
        f'"{url}" [Client {r["ip"]}] [Length {r["bytes"]}] [Gzip 2.10] {sent_to}"{agent}" "{referer}"'
    )


def s3(r):
    return (
        f"{'79a5' * 16} {r['site']} [{r['time']:%d/%b/%Y:%H:%M:%S %z}] {r['ip']} - 3E57427F3EXAMPLE "
        f'REST.GET.OBJECT a/b "{request_line(r)}" {r["status"]} - {r["bytes"]} 999 {r["duration_ms"]:.0f} 1 '
        f'"{r["referer"] or "-"}" "{r["user_agent"] or "-"}" - c2FtcGxl= SigV4 - - a.example TLSv1.3 - -'
    )


def bunny(r):
    cells = ["HIT", r["status"], round(r["time"].timestamp() * 1000), r["bytes"], 1001, r["ip"], r["referer"]]
    cells += [f"https://{r['site']}{r['url']}", "NY", r["user_agent"], "5f" * 16, "US"]
    return "|".join("-" if cell is None else str(cell) for cell in cells)


def azure(r, version=2):
    found = {"clientIP": r["ip"], "httpMethod": r["method"], "httpStatus": r["status"], "host": "backend"}
    found |= {"httpVersion": r["protocol"], "sentBytes": r["bytes"], "originalHost": r["site"]}
    if version == 2:
        found |= {"originalRequestUriWithArgs": r["url"], "requestUri": "/rewritten"}
        found |= {"userAgent": r["user_agent"], "timeTaken": r["duration_ms"] / 1000}
    else:
        path, _, query = r["url"].partition("?")
        query += "&" * bool(query) + "X-AzureApplicationGateway-CACHE-HIT=0&SERVER-ROUTED=10.4.0.4"
        found |= {"requestUri": path, "requestQuery": query, "timeTaken": r["duration_ms"]}
        found |= {"userAgent": (r["user_agent"] or "-").replace(" ", "+")}
    return compact({"timeStamp": stamp(r), "operationName": "ApplicationGatewayAccess", "properties": found})


def traefik(r):
    record = {"ClientAddr": with_port(r), "ClientHost": r["ip"], "DownstreamContentSize": r["bytes"]}
    record |= {"DownstreamStatus": r["status"], "Duration": int(r["duration_ms"] * 10**6), "OriginStatus": 0}
    record |= {"RequestHost": r["site"], "RequestMethod": r["method"], "RequestPath": r["url"]}
    record |= {"RequestProtocol": r["protocol"], "RouterName": "web@docker", "StartUTC": stamp(r, 9)}
    record |= {"request_Referer": r["referer"], "request_User-Agent": r["user_agent"]}
    return compact(record | {"level": "info", "msg": "", "time": "2030-01-01T00:00:00Z"})


def envoy_json(r):
    record = {":authority": r["site"], "bytes_sent": r["bytes"], "downstream_remote_address": with_port(r)}
    record |= {"duration": r["duration_ms"], "method": r["method"], "protocol": r["protocol"]}
    record |= {
        "response_code": r["status"],
        "response_flags": "-",
        "start_time": stamp(r),
        "upstream_host": None,
    }
    return compact(
        record
        | {"user-agent": r["user_agent"], "x-envoy-origin-path": r["url"], "x-forwarded-for": "6.6.6.6"}
    )


def cloudflare(r):
    names = {"Host": "site", "Method": "method", "URI": "url", "Protocol": "protocol", "Referer": "referer"}
    record = {
        f"ClientRequest{key}": r[name] or "" for key, name in (names | {"UserAgent": "user_agent"}).items()
    }
    record |= {"ClientIP": r["ip"], "EdgeResponseBytes": r["bytes"], "EdgeResponseStatus": r["status"]}
    record |= {"EdgeStartTimestamp": round(r["time"].timestamp() * 1000) * 10**6, "RayID": "85d9a1b2c3d4e5f6"}
    return compact(record | {"EdgeTimeToFirstByteMs": r["duration_ms"], "SecurityActions": []})


def gcp(r):
    request = {
        "latency": f"{r['duration_ms'] / 1000:.6f}s",
        "remoteIp": r["ip"],
        "requestMethod": r["method"],
    }
    request |= {"requestUrl": f"https://{r['site']}{r['url']}", "responseSize": str(r["bytes"])}
    request |= {"status": r["status"], "referer": r["referer"], "userAgent": r["user_agent"]}
    record = {"httpRequest": request, "jsonPayload": {"statusDetails": "response_sent_by_backend"}}
    return compact(record | {"resource": {"type": "http_load_balancer"}, "timestamp": stamp(r, 6)})


def ecs(r):
    http = {"request": {"method": r["method"], "referrer": r["referer"]}, "version": r["protocol"][5:]}
    http |= {"response": {"status_code": r["status"], "body": {"bytes": r["bytes"]}}}
    record = {"@timestamp": stamp(r), "message": "seen", "source": {"ip": r["ip"]}, "http": http}
    record |= {"url.original": r["url"], "url.domain": r["site"], "user_agent": {"original": r["user_agent"]}}
    return compact(record | {"event": {"duration": int(r["duration_ms"] * 10**6)}, "host": {"name": "web1"}})


def events(r):
    return compact({name: value for name, value in (r | {"time": stamp(r)}).items() if value is not None})


def mapped(r):
    record = {"when": stamp(r), "peer": {"addr": with_port(r)}, "line": request_line(r), "url": "/other"}
    return compact(record | {"status": r["status"], "sent": {"browser": r["user_agent"]}})


def spreadsheet(r):
    row = [
        stamp(r),
        *(r[name] for name in ("ip", "site", "method", "url", "status", "bytes", "referer", "user_agent")),
    ]
    csv.writer(text := io.StringIO(), lineterminator="").writerow(row)
    return text.getvalue()


def docker(text, r):
    return compact({"log": text + "\n", "stream": "stdout", "time": stamp(r, 9)})


def filebeat(text, r):
    record = {
        "@timestamp": "2030-01-01T00:00:00Z",
        "log": {"offset": 0, "file": {"path": "/var/log/access.log"}},
    }
    return compact(record | {"message": text, "host": {"name": "web1"}, "agent": {"type": "filebeat"}})


ENVELOPES = {
    "syslog": lambda text, r: f"<190>{r['time']:%b %e %H:%M:%S} web1 nginx: {text}",
    "rsyslog": lambda text, r: f"{r['time'].isoformat()} 10.1.2.3 nginx[7]: {text}",
    "rfc 5424": lambda text, r: f"<190>1 {stamp(r)} web1 nginx 7 - - \ufeff{text}",
    "rfc 5424 with data": lambda text, r: f'<190>1 {stamp(r)} web1 nginx - - [a b="c"][d] {text}',
    "cri": lambda text, r: f"{stamp(r, 9)} stdout F {text}",
    "compose": lambda text, r: f"web-1  | {text}",
    "kubectl": lambda text, r: f"[pod/web-0/nginx] {stamp(r, 9)} {text}",
    "docker": docker,
    "filebeat": filebeat,
    "vector": lambda text, r: compact({"host": "web1", "message": text, "timestamp": stamp(r, 9)}),
    "fluent bit": lambda text, r: compact({"date": r["time"].timestamp(), "log": text}),
    "filebeat of docker": lambda text, r: filebeat(docker(text, r), r),
}

PERCENT_ESCAPE = "%(?=[0-9A-Fa-f]{2})"
_COMBINED = "protocol bytes referer user_agent"
_ALL = f"{_COMBINED} site duration_ms"
_NO_REFERER = _ALL.replace("referer", "")
_MAPPING = "time=when, ip=peer.addr, request=line, user_agent=sent.browser"
WRITERS = {
    "combined": Writer(combined, "combined", _COMBINED),
    "common": Writer(common, "combined", "protocol bytes"),
    "vhost": Writer(
        lambda r: f"{r['site']}:443 {combined(r, apache_escaped)}", "combined", f"{_COMBINED} site"
    ),
    "ingress-nginx": Writer(ingress, "combined", f"{_COMBINED} duration_ms"),
    "traefik text": Writer(
        lambda r: f'{combined(r)} 17 "web@docker" "http://10.1.2.3:80" {r["duration_ms"]:.0f}ms',
        "combined",
        f"{_COMBINED} duration_ms",
    ),
    "log_format": Writer(nginx_own, "log_format", _ALL, flags=(("logs.log_format", NGINX_FORMAT),)),
    "LogFormat": Writer(apache_own, "log_format", _ALL, flags=(("logs.log_format", APACHE_FORMAT),)),
    "haproxy": Writer(
        haproxy, "haproxy", _ALL, flags=(("logs.haproxy_captures", "Host,Referer,User-Agent"),)
    ),
    "envoy text": Writer(envoy, "envoy", _NO_REFERER),
    "istio": Writer(istio, "envoy", _NO_REFERER),
    "iis": Writer(iis, "iis", "referer user_agent duration_ms", IIS_HEADER),
    "cloudfront": Writer(cloudfront, "cloudfront", _ALL),
    "alb": Writer(alb, "alb", _NO_REFERER),
    "nginx-json": Writer(nginx_json, "nginx-json", _ALL),
    "caddy": Writer(caddy, "caddy", _ALL),
    "caddy console": Writer(caddy_console, "caddy", _ALL),
    "combined in quotes": Writer(lambda r: f'"{combined(r)}"', "combined", _COMBINED),
    "nginx-proxy-manager": Writer(
        lambda r: proxy_manager(r, "- 502, 504 : 200 ", "[Sent-to 10.1.2.3] "),
        "nginx-proxy-manager",
        "site bytes referer user_agent",
    ),
    "nginx-proxy-manager redirect": Writer(
        proxy_manager, "nginx-proxy-manager", "site bytes referer user_agent"
    ),
    "s3": Writer(s3, "s3", _ALL),
    "bunny": Writer(bunny, "bunny", "site bytes referer user_agent"),
    "azure": Writer(azure, "azure", _NO_REFERER),
    "azure v1": Writer(lambda r: azure(r, 1), "azure", _NO_REFERER),
    "traefik": Writer(traefik, "traefik", _ALL),
    "envoy": Writer(envoy_json, "envoy", _NO_REFERER),
    "cloudflare": Writer(cloudflare, "cloudflare", _ALL),
    "gcp": Writer(gcp, "gcp", _ALL.replace("protocol", "")),
    "ecs": Writer(ecs, "ecs", _ALL),
    "events": Writer(events, "events", _ALL),
    "mapped json": Writer(mapped, "nginx-json", "protocol user_agent", flags=(("logs.fields", _MAPPING),)),
    "csv": Writer(
        spreadsheet,
        "nginx-json",
        "site bytes referer user_agent",
        "Timestamp,Client IP,Host,Method,URL,Status,Bytes,Referer,User Agent",
    ),
}


def enveloped(envelope, writer=WRITERS["combined"]):
    return writer._replace(write=functools.partial(_wrap, ENVELOPES[envelope], writer.write))


def _wrap(envelope, write, r):
    return envelope(write(r), r)
