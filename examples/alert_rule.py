"""Alert rules of your own, as Faust agents on tailsift's output. docs/faust.md explains them.

    TAILSIFT_KAFKA_BROKER=localhost:9092 python alert_rule.py worker

Each alert is a warning in the log. Replace `alert` with a call to your pager or chat.
"""

import logging
from collections import Counter
from datetime import datetime

from faust import StreamT

from tailsift import faust_app
from tailsift.records import Incident, Rule, Verdict

STOPPED_PER_MINUTE = 100
MAX_COLLATERAL = 0.01

app = faust_app("scraper-alerts")
alert = logging.getLogger("alert").warning


@app.agent(app.verdicts)
async def many_stopped(verdicts: StreamT[Verdict]) -> None:
    """Alert once for each minute in which many of a site's requests are challenged or blocked."""
    minutes: dict[str, datetime] = {}
    stopped = Counter[str]()
    async for verdict in verdicts:
        if verdict.action == "allow":
            continue
        site, minute = verdict.site, verdict.time.replace(second=0, microsecond=0)
        if site not in minutes or minute > minutes[site]:
            minutes[site], stopped[site] = minute, 0
        stopped[site] += 1
        if stopped[site] == STOPPED_PER_MINUTE:
            # Attackers can choose a site's name, so %r keeps it on one line.
            alert("ALERT %d requests to %r were stopped in a minute, at %s", stopped[site], site, minute)


@app.agent(app.incidents)
async def attack_ended(incidents: StreamT[Incident]) -> None:
    async for incident in incidents:
        if incident.kind == "attack" and incident.state == "close":
            alert("ALERT attack %s ended after %d requests", incident.id, incident.requests)


@app.agent(app.rules)
async def risky_rule(rules: StreamT[Rule]) -> None:
    async for rule in rules:
        if rule.collateral > MAX_COLLATERAL and rule.until > rule.since:
            alert("ALERT rule %s may hit %.1f%% of people's visits", rule.id, 100 * rule.collateral)


if __name__ == "__main__":
    app.main()
