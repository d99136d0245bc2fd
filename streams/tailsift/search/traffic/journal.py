"""The incidents, rules and rejects that go with the requests of an index."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from tailsift.formats import Reject
from tailsift.records import Incident, Rule

_CAUSES, _EXAMPLES = 100, 20


class Journal:
    def __init__(self, most_incidents: int | None = None) -> None:
        self._most_incidents = most_incidents
        self.incidents: dict[str, Incident] = {}  # the latest record of each, the least recent first
        self.rejected = 0
        self.causes: Counter[str] = Counter()
        self.rejects: deque[Reject] = deque(maxlen=_EXAMPLES)

    @property
    def rules(self) -> dict[str, Rule]:
        return {rule.id: rule for incident in list(self.incidents.values()) for rule in incident.rules}

    def add_incidents(self, incidents: Iterable[Incident]) -> None:
        for incident in incidents:
            earlier = self.incidents.pop(incident.id, None)
            # A rule that has been withdrawn still says what stopped the attack.
            if earlier and earlier.rules and not incident.rules and incident.state == "close":
                incident = replace(incident, rules=earlier.rules, no_rule=None)
            self.incidents[incident.id] = incident
            if self._most_incidents and len(self.incidents) > self._most_incidents:
                # Scans come all day, and must not push an attack out.
                scans = (each.id for each in self.incidents.values() if each.kind == "scan")
                oldest = next(scans, incident.id)
                del self.incidents[next(iter(self.incidents)) if oldest == incident.id else oldest]

    def add_rejects(self, rejects: Sequence[Reject]) -> None:
        self.rejected += len(rejects)
        self.rejects.extend(rejects[-_EXAMPLES:])
        for reject in rejects:
            if reject.cause in self.causes or len(self.causes) < _CAUSES:
                self.causes[reject.cause] += 1
