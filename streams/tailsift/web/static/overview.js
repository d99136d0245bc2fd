// The overview: traffic over time, each incident, and what was rejected.

const OPERATORS = {
  in: ["is", "is not"],
  prefix: ["starts with", "does not start with"],
  contains: ["contains", "does not contain"],
  regex: ["matches", "does not match"],
  cidr: ["is in", "is not in"],
};
const VALUES_SHOWN = 4;

const legend = (keys) => h("div.row.small.muted", Object.entries(keys).map(([kind, text]) => h(`span.key.${kind}`, text)));
const note = (text) => text && h("p.note", text);
const card = (title, ...children) => h("section.card", h("h2", title), children);
const chartCard = (title, keys, ...children) => h("section.card", h("div.row.apart", h("h2", title), legend(keys)), children);

function overviewView(overview) {
  const { coverage, timeline, cases, attacks, scans, crowds, rejected } = overview;
  const tile = (label, value, detail) => h("div.tile", h("span.small.muted", label), h("b", number(value)), h("span.small.muted", detail));
  const stopped = sum(timeline.challenge) + sum(timeline.block);
  const found = [attacks && counted(attacks, "attack"), scans && counted(scans, "routine scan")].filter(Boolean);
  const finding = found.length ? `${found.join(" and ")}, ${counted(stopped, "request")} flagged` : "No attack was found";
  const keys = cases.some((each) => each.incident.kind === "scan") ? { ...ACTIONS, scan: "A scan began" } : ACTIONS;
  const unshown = attacks + scans + crowds - cases.length;
  const cards = cases.map((each, at) => incidentView(each, at === 0)); // Attacks come first.
  return [
    h("h1", coverage.requests ? finding : "No requests"),
    h("p.muted", [overview.subject, coverage.start && period(coverage.start, coverage.end)].filter(Boolean).join(" · ")),
    note(coverage.shortfall),
    overview.notes.map(note),
    h(
      "div.tiles",
      tile("Requests", coverage.requests, `${number(rejected.total)} more could not be read`),
      Object.entries(ACTIONS).map(([action, done]) =>
        tile(h(`span.key.${action}`, done), sum(timeline[action]), percent(sum(timeline[action]), coverage.requests)),
      ),
      tile("Incidents", attacks + scans + crowds, `${counted(attacks, "attack")}, ${counted(scans, "scan")}, ${counted(crowds, "crowd")}`),
    ),
    coverage.requests > 0 && chartCard("Traffic", keys, timelineChart(timeline, cases.map((each) => each.incident))),
    cards.slice(0, attacks),
    usageView(overview.usage),
    cards.slice(attacks),
    unshown > 0 && note(`Not shown: ${counted(unshown, "smaller incident")}. ${links.to ? "The incidents topic has" : "--incidents FILE writes"} them all.`),
    overview.plot && h("section.card", plotView(overview.plot, "the busiest recent window")),
    rejectedView(rejected),
  ];
}

function incidentView(view, isOpen) {
  const { incident } = view;
  const details = h(
    "details.card.case",
    { id: `incident-${incident.id}` },
    h(
      "summary",
      h(
        "div.row.small.muted",
        h(`span.badge.${incident.kind}`, KINDS[incident.kind], incident.state !== "close" && ", going on"),
        incident.site && h("code", incident.site),
        h("span", period(incident.start, incident.last_seen)),
        h("code", incident.id),
      ),
      h("p", incident.description),
    ),
  );
  // Drawn when it is first opened, so that fifty incidents cost no more than one.
  const draw = () => details.open && details.children.length === 1 && details.append(h("div", incidentBody(view)));
  details.addEventListener("toggle", draw);
  details.open = isOpen;
  draw();
  return details;
}

function incidentBody({ incident, reaches, copies, lapses, plot, signs }) {
  const figure = (value, label) => h("div", h("b", value), h("span.small.muted", label));
  const [sample, ...samples] = incident.samples;
  const shares = incident.terms.map((each) => [term(each.term), meter(each.attack_share, incident.kind), meter(each.people_share, "allow")]);
  return [
    h(
      "div.figures",
      figure(incident.challenged + incident.blocked ? link("search", { query: `incident:${incident.id}` }, number(incident.requests)) : number(incident.requests), "requests"),
      figure(`≈ ${number(incident.addresses)}`, "addresses"),
      figure(`≈ ${number(incident.user_agents)}`, "user agents"),
      figure(...rate(incident.requests_per_second)),
      figure(number(incident.challenged), "challenged"),
      figure(number(incident.blocked), "blocked"),
      incident.passes && figure(percent(incident.passes.passed, incident.passes.challenges), `of ${counted(incident.passes.challenges, "challenge")} passed`),
    ),
    h(
      "div.columns.part",
      h(
        "div",
        signs.length > 0 && signsView(signs),
        h("h3", "Evidence"),
        h("p.small.muted", "The share of page views that have each term."),
        shares.length ? table(["Term", `#In the ${incident.kind}`, "#Among people"], shares) : h("p", "No term marks it out."),
        sample && [h("h3.above", "One of its requests"), request(sample)],
        samples.length > 0 && h("details", h("summary.small", `${number(samples.length)} more`), h("div.above", samples.map(request))),
      ),
      plot && plotView(plot, "its busiest window"),
    ),
    incident.rules.map((rule, at) => h("div.columns.part", ruleView(rule, incident.kind), impactView(rule, reaches[at]))),
    incident.kind !== "crowd" && incident.no_rule && h("div.part", h("h3", "No rule"), h("p", `There is no rule, because ${incident.no_rule}.`)),
    copies.length > 0 && exportsView(copies, lapses),
  ];
}

// Uses the shortest unit with at least one request in it, because an incident may be spread over weeks.
function rate(perSecond) {
  const units = [[1, "a second"], [60, "a minute"], [3600, "an hour"], [86400, "a day"]];
  const [seconds, unit] = units.find(([each]) => perSecond * each >= 1) ?? units.at(-1);
  return [number(perSecond * seconds, perSecond * seconds < 1 ? 3 : 1), `requests ${unit}`];
}

function signsView(signs) {
  const rows = signs.map(([name, said, score]) => [`It ${said}`, h("code", name), score.toFixed(1)]);
  return h(
    "div.signs",
    h("h3", "Signs"),
    h("p.small.muted", "What gave it away. A tail of 3 means that people would do as much once in 1,000 times."),
    table(["Behaviour", "Sign", "#Tail"], rows),
  );
}

function plotView(plot, which) {
  return h(
    "div",
    h("div.row.apart", h("h3", `Terms in ${which}`), legend({ block: "Mostly stopped", allow: "Mostly allowed" })),
    h("p.small.muted", `The ${duration(plot.seconds)} from ${stamp(plot.start)} UTC.`),
    plotChart(plot),
  );
}

function ruleView(rule, kind) {
  const condition = ({ field, op, values, not }) => {
    const shown = values.slice(0, VALUES_SHOWN).map((value, at) => [at > 0 && " or ", value ? h("code", cut(value, 120)) : "empty"]);
    const rest = values.length - shown.length;
    return h("li", h("b", field), ` ${OPERATORS[op][+not]} `, shown, rest > 0 && ` or ${counted(rest, "other")}`);
  };
  return h(
    "div",
    h("h3", `Rule: ${rule.action} a request if`),
    h("ul", rule.site && h("li", h("b", "site"), " is ", h("code", rule.site)), rule.match.map(condition)),
    h("p.small.muted", `By the judge's estimate it matches ${percent(rule.coverage)} of the ${kind}, and hits ${percent(rule.collateral)} of people's visits.`),
    rule.passes && h("p.small.muted", `As measured in the log, ${number(rule.passes.passed)} of its ${counted(rule.passes.challenges, "challenge")} passed (${percent(rule.passes.passed, rule.passes.challenges)}).`),
  );
}

function impactView(rule, reach) {
  if (!reach) return h("div", h("h3", "Whom it would hit"), h("p.muted", "Its requests are no longer in the index."));
  const within = `rule:${rule.id} action:allow`;
  const rows = [
    ["Flagged in this incident", `${number(reach.stopped)} of ${number(reach.of_stopped)}`, meter(reach.stopped / reach.of_stopped, "block")],
    [link("search", { query: within }, "Allowed"), `${number(reach.allowed)} of ${number(reach.of_allowed)}`, meter(reach.allowed / (reach.of_allowed || 1), "allow")],
  ];
  return h(
    "div",
    h("h3", "Whom it would hit"),
    h("p.small.muted", `Tried on the requests from ${period(reach.start, reach.end)}.`),
    table(["Requests", "#Matched", "#Share"], rows),
    reach.allowed > 0 &&
      h(
        "details.above",
        h("summary.small", `The allowed ones came from ${counted(reach.commonest[0].distinct, "address", "addresses")}`),
        h("p.small.muted.above", "They include what it sent before it was recognised."),
        reach.commonest.map((each) => topValues(each, within)),
      ),
  );
}

function exportsView(copies, lapses) {
  const [text, remark, copy] = [h("pre", { tabindex: 0 }), h("p.small.muted.above"), h("button.copy", "Copy")];
  const tabs = copies.map((each, at) => h("button", { click: () => choose(at) }, each.target));
  function choose(chosen) {
    const { target, text: written, left_out } = copies[chosen];
    tabs.forEach((tab, at) => tab.setAttribute("aria-pressed", at === chosen));
    text.textContent = written;
    text.hidden = copy.hidden = !written;
    copy.textContent = "Copy";
    const ending = lapses ? "It ends by itself, when the rule does." : "The rule's own time is past, so this copy has no end: remove it when the incident is over.";
    const remarks = [...left_out.map((why) => `A rule is left out: ${why}.`), written && target !== "JSON" ? ending : ""];
    remark.textContent = visible(remarks.join(" "));
  }
  copy.addEventListener("click", async () => {
    getSelection().selectAllChildren(text);
    // Over plain HTTP there is no clipboard, and the selection is the next best thing.
    const done = await navigator.clipboard?.writeText(text.textContent).then(() => true, () => false);
    copy.textContent = done ? "Copied" : "Selected";
  });
  choose(0);
  return h("div.part", h("h3", "Ready to copy"), h("div.row.tabs", tabs, copy), text, remark);
}

function rejectedView({ total, causes, latest }) {
  const place = (each) => (each.file ? `${each.file}, line ${each.line}` : `partition ${each.partition}, offset ${each.offset}`);
  const example = (each) => h("div.request", h("div.small.muted", `${place(each)}: ${each.cause}`), h("code", each.excerpt));
  return card(
    "Rejected",
    total
      ? [
          table([`${counted(total, "line")} could not be read`, "#Lines"], causes.map(([cause, count]) => [cause, number(count)])),
          h("details.above", h("summary.small", "The latest"), h("div.above", latest.map(example))),
        ]
      : h("p.muted", "Every line was read."),
  );
}

// A report carries its overview in the page. The console has none there, and fetches it.
const embedded = JSON.parse(document.getElementById("data").textContent);
if (embedded) fill(document.querySelector("main"), [], overviewView(embedded));
