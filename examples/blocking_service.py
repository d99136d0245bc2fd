"""A blocking service of your own, downstream of tailsift.

    python blocking_service.py localhost:9092 8000
    curl -i 'localhost:8000/?ip=192.0.2.1&path=/search&user_agent=curl/8'

The answer is 204 to serve the request, 429 to challenge it and 403 to block it.
"""

import argparse
import json
import threading
import time
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from kafka import KafkaConsumer

import tailsift

SUSPECT_SECONDS = 600
STATUSES = {"allow": 204, "challenge": 429, "block": 403}

suspects = {}  # by site and address: until when to challenge it, the soonest first


def follow_verdicts(broker, topic):
    """A verdict is about a request that has been served, so it can only stop an address that comes again.

    People may share that address, so even a block earns it no more than a challenge.
    """
    for record in KafkaConsumer(topic, bootstrap_servers=broker):
        verdict = json.loads(record.value)
        if verdict["action"] == "block":
            suspects.pop(key := (verdict["site"], verdict["ip"]), None)
            suspects[key] = datetime.fromisoformat(verdict["time"]).timestamp() + SUSPECT_SECONDS
        while suspects and suspects[oldest := next(iter(suspects))] < time.time():
            del suspects[oldest]


def decide(request):
    action = rules.action({"url": f"{request.get('path', '')}?{request.get('query', '')}"} | request)
    sites = ("", request.get("site", ""))  # a log that names no site stands for all
    is_suspect = any(suspects.get((site, request["ip"]), 0) > time.time() for site in sites)
    return "challenge" if action == "allow" and is_suspect else action


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        try:
            status = STATUSES[decide(dict(parse_qsl(urlsplit(self.path).query)))]
        except tailsift.TailsiftError:  # no ip
            status = 400
        self.send_response(status)
        self.end_headers()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("broker")
    parser.add_argument("port", type=int)
    parser.add_argument("--prefix", default="tailsift", help="of the topics' names")
    given = parser.parse_args()
    flags = {"kafka.broker": given.broker, "kafka.rules_topic": f"{given.prefix}.rules"}
    rules = tailsift.Rules.follow_topic(tailsift.load_settings(flags=flags))
    threading.Thread(
        target=follow_verdicts, args=(given.broker, f"{given.prefix}.verdicts"), daemon=True
    ).start()
    ThreadingHTTPServer(("127.0.0.1", given.port), Handler).serve_forever()
