// One incident's card: its figures, its evidence, its rules and whom they would hit.

const SHARES = {
  flagged: "Flagged in this incident",
  own: "Allowed, from its own addresses",
  before: "Others, before it began",
  during: "Others, while it ran",
};

// A replayed log may have 403s and 429s of its own, so only a pass shows that challenges were served.
const wasChallenged = ({ passes }) => Boolean(passes && (!embedded || passes.passed));

function badge({ kind, is_open }) {
  return h(`span.badge.${kind}`, KINDS[kind], is_open && (embedded ? ", open at the log's end" : ", going on"));
}

function incidentView(view, row, isOpen) {
  const { id, site, start, last_seen, description } = view.incident;
  const summary = h(
    "summary",
    h("div.row.small.muted", badge(row), site && h("code", site), h("span", period(start, last_seen)), h("code", id)),
    h("p", description),
  );
  return foldable("details.card.case", `incident-${id}`, summary, () => incidentBody(view), isOpen);
}

function incidentBody(view) {
  const { incident, reaches, conditions, plot, signs } = view;
  return [
    figuresView(view),
    links.to && incident.kind !== "crowd" && h("p.above", buttons.correcting("Dismiss this incident", { kind: "dismiss", incident: incident.id })),
    h("div.columns.part", h("div", signs.length > 0 && signsView(signs), evidenceView(view)), plot && plotView(plot, "its busiest window")),
    incident.rules.map((rule, at) => h("div.columns.part", ruleView(rule, conditions[at], incident.kind, reaches[at]), impactView(rule, reaches[at]))),
    incident.kind !== "crowd" && incident.no_rule && h("div.part", h("h3", "No rule"), h("p", `There is no rule, because ${incident.no_rule}.`)),
  ];
}

function figuresView({ incident, held, senders }) {
  const figure = (value, label) => h("div", h("b", value), h("span.small.muted", label));
  const [query, flagged] = [`incident:${incident.id}`, incident.challenged + incident.blocked];
  // The index may hold fewer than the engine has counted, and then the figure leads nowhere.
  const exact = (requests, inIndex, found) => count(requests, requests === inIndex && found);
  const ofAction = (action, ...counts) => figure(exact(...counts, `${query} action:${action}`), ACTIONS[action].toLowerCase());
  const listed = (by, text) => (sum(held) ? link("search", { query, by, ...links.counting }, text) : text);
  const early = flagged > 0 ? incident.requests - flagged : 0;
  return [
    h(
      "div.figures",
      figure([early > 0 && "≈ ", exact(incident.requests, sum(held), query)], "requests"),
      figure(listed("ip", `≈ ${number(incident.addresses)}`), "addresses"),
      figure(listed("user_agent", `≈ ${number(incident.user_agents)}`), "user agents"),
      figure(...rate(incident.requests_per_second)),
      ofAction("challenge", incident.challenged, held[0]),
      ofAction("block", incident.blocked, held[1]),
      wasChallenged(incident) && figure(percent(incident.passes.passed, incident.passes.challenges), `of ${counted(incident.passes.challenges, "challenge")} passed`),
    ),
    aside(
      early > 0 && `An estimated ${number(early)} of its requests were allowed, as when it was not yet recognised. `,
      senders && flagged > 0 && [
        ["The index holds ", count(sum(held), query, counted(sum(held), "flagged request")), " of it, from "],
        [listed("ip", counted(senders.addresses, "address", "addresses")), " with ", listed("user_agent", counted(senders.user_agents, "user agent"))],
        [", and ", count(senders.allowed.requests, senders.allowed.query, counted(senders.allowed.requests, "allowed request")), " from the same addresses."],
      ],
    ),
  ];
}

function evidenceView({ incident, terms, sample_ids }) {
  const rows = incident.terms.map((each, at) => {
    const [query, meaning] = terms[at];
    const name = [term(each.term), links.to && [" ", h("span.small", link("search", { query }, "Search"))], meaning && aside(capital(meaning))];
    return [name, meter(each.attack_share, incident.kind), meter(each.people_share, "allow")];
  });
  const [sample, ...samples] = incident.samples.map((each, at) => request({ ...each, id: sample_ids[at] }));
  return [
    h("h3", "Evidence"),
    aside("A term is one fact about a request. These are the shares of page views that have each."),
    rows.length ? table(["Term", `#In the ${incident.kind}`, "#Among people"], rows) : h("p", "No term marks it out."),
    sample && [h("h3.above", "One of its requests"), sample],
    samples.length > 0 && foldable("details", `samples-${incident.id}`, h("summary.small", `${number(samples.length)} more`), () => samples),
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
    h("div.row.apart", h("h3", `Terms in ${which}`), legend({ block: "Mostly flagged", allow: "Mostly allowed" })),
    aside(`The ${duration(plot.seconds)} from ${stamp(plot.start)} UTC. A term at the top left is a spike: frequent now, and rare before.`),
    plotChart(plot),
  );
}

function ruleView(rule, conditions, kind, reach) {
  return h(
    "div",
    h("h3", `Rule: ${rule.action} a request if`),
    h("ul", rule.site && h("li", `the site is ${rule.site}`), conditions.map((words) => h("li", words))),
    // A count of the requests themselves is better than the estimate, which is of one moment's sample.
    !reach && aside(`By the judge's estimate it matches ${percent(rule.coverage)} of the ${kind}, and hits ${percent(rule.collateral)} of people's visits.`),
    wasChallenged(rule) && aside(`As measured in the log, ${number(rule.passes.passed)} of its ${counted(rule.passes.challenges, "challenge")} passed (${percent(rule.passes.passed, rule.passes.challenges)}).`),
    ruleChoice(rule),
  );
}

function impactView(rule, reach) {
  if (!reach) return h("div", h("h3", "Whom it would hit"), h("p.muted", "Its requests are no longer in the index."));
  const linked = ({ requests, query }) => count(requests, query);
  const rows = Object.entries(reach.shares)
    .filter(([, { of }]) => of.requests)
    .map(([kind, { matched, of }]) => [SHARES[kind], [linked(matched), " of ", linked(of)], meter(matched.requests / of.requests, kind === "flagged" ? "block" : "allow")]);
  const others = () => reach.commonest.map((each) => topValues(each, reach.others.query));
  return h(
    "div",
    h("h3", "Whom it would hit"),
    aside(`Tried on the requests from ${period(reach.start, reach.end)}.`),
    table(["Requests", "#Matched", "#Share"], rows),
    reach.shares.during.matched.requests > 0 && aside("Matches while it ran may be its own, from addresses that were never flagged."),
    reach.others.requests > 0 &&
      foldable("details.above", `others-${rule.id}`, h("summary.small", `The others came from ${counted(reach.commonest[0].distinct, "address", "addresses")}`), others),
  );
}
