// The overview: what was found, traffic over time, the incidents, and what was rejected.

const CARDS_SHOWN = 3;

function overviewView(overview) {
  const { coverage, timeline, incidents, cases, attacks, scans } = overview;
  const enforcing = enforcingView(overview);
  const rows = new Map(incidents.map((row) => [row.id, row]));
  const cards = new Map(cases.map((each, at) => [each.incident.id, incidentView(each, rows.get(each.incident.id), at === 0)]));
  [...cards.values()].slice(CARDS_SHOWN).forEach((each) => (each.hidden = !choices.has(each.id)));
  const opener = (details) => () => {
    Object.assign(details, { hidden: false, open: true });
    details.scrollIntoView();
    details.firstChild.focus({ preventScroll: true });
  };
  const [list, openPeriod] = incidents.length ? incidentTable(incidents, new Map([...cards].map(([id, each]) => [id, opener(each)]))) : [];
  const keys = scans ? { ...ACTIONS, scan: "A scan began" } : ACTIONS;
  return [
    findingView(overview),
    tilesView(overview),
    coverage.requests > 0 && chartCard("Traffic", keys, timelineChart(timeline, { incidents, openPeriod, opens: "incidents" })),
    list,
    [...cards.values()].slice(0, attacks),
    usageView(overview.usage),
    [...cards.values()].slice(attacks),
    enforcing,
    overview.plot && h("section.card", plotView(overview.plot, "the busiest recent window")),
    rejectedView(overview.rejected),
  ];
}

function findingView({ subject, coverage, timeline, incidents, attacks, scans, rejected, people, notes }) {
  const flagged = sum(timeline.challenge) + sum(timeline.block);
  const found = [attacks && counted(attacks, "attack"), scans && counted(scans, "routine scan")].filter(Boolean).join(" and ");
  const open = incidents.filter((row) => row.kind === "attack" && row.is_open);
  const isUnread = rejected.total > coverage.requests;

  let heading = coverage.requests ? "No attack was found" : "No requests";
  if (isUnread) heading = "Most of the log could not be read";
  if (found || flagged) heading = [found && `${found}, `, count(flagged, "NOT action:allow", counted(flagged, "request")), " flagged"];
  const unread = `${percent(rejected.total, rejected.total + coverage.requests)} of the lines could not be read, so this page may miss an attack. The causes are under “Rejected”.`;
  const lastSeen = () => stamp(Math.max(...open.map((row) => Date.parse(row.last_seen))));
  return [
    h("h1", heading),
    h("p.muted", [subject, coverage.start && period(coverage.start, coverage.end)].filter(Boolean).join(" · ")),
    embedded && flagged > 0 && h("p", "This is a replay of the log, so nothing was stopped. It shows what tailsift would have done."),
    people && h("p", peopleInWords(people), people.among < coverage.requests && ` That is among the last ${counted(people.among, "request")}.`),
    embedded && open.length > 0 && h("p.note.fault", `${counted(open.length, "attack")} had not ended when the log did, and may be going on. The latest of their requests was at ${lastSeen()} UTC.`),
    isUnread && h("p.note.fault", unread),
    note(coverage.shortfall),
    notes.map(note),
  ];
}

function peopleInWords({ addresses, browsing, flagged, has_assets }) {
  const [all, sign] = [counted(addresses, "flagged address", "flagged addresses"), "loaded a page's styles or scripts, as a browser does"];
  if (!has_assets) return "The log has no styles or scripts in it, so it cannot show whether people were among the flagged.";
  if (!browsing) return `People are unlikely to be among the flagged: of ${all}, none ${sign}.`;
  const theirs = count(flagged.requests, flagged.query, counted(flagged.requests, "flagged request"));
  return [`People may be among the flagged: of ${all}, ${number(browsing)} also ${sign}, with `, theirs, "."];
}

function tilesView({ coverage, timeline, attacks, scans, crowds, rejected }) {
  const tile = (label, value, detail) => h("div.tile", h("span.small.muted", label), h("b", value), h("span.small.muted", detail));
  return h(
    "div.tiles",
    tile("Requests", count(coverage.requests, "*"), `${number(rejected.total)} more could not be read`),
    Object.entries(ACTIONS).map(([action, done]) =>
      tile(h(`span.key.${action}`, done), count(sum(timeline[action]), `action:${action}`), percent(sum(timeline[action]), coverage.requests)),
    ),
    tile("Incidents", number(attacks + scans + crowds), `${counted(attacks, "attack")}, ${counted(scans, "scan")}, ${counted(crowds, "crowd")}`),
  );
}

function rejectedView({ total, causes, examples, latest }) {
  if (!total) return card("Rejected", h("p.muted", "Every line was read."));
  const place = (each) => (each.file ? `${each.file}, line ${each.line}` : `partition ${each.partition}, offset ${each.offset}`);
  const example = (each) => h("div.request", h("div.small.muted", `${place(each)}: ${each.cause}`), h("code", each.excerpt));
  const rows = causes.map(([cause, lines], at) => [[cause, aside(`${place(examples[at])}: `, h("code", examples[at].excerpt))], number(lines)]);
  return card(
    "Rejected",
    table([`${counted(total, "line")} could not be read`, "#Lines"], rows),
    foldable("details.above", "rejected", h("summary.small", "The latest"), () => latest.map(example)),
  );
}

if (embedded) fill(document.querySelector("main"), [], overviewView(embedded));
