// The console's answers to its five questions.

function summaryView(title, { total, timeline, commonest }, query) {
  if (!total) return card(title);
  const values = h("div.columns.above", commonest.map((each) => topValues(each, query)));
  return chartCard(title, ACTIONS, timelineChart(timeline, [], 150), values);
}

function termsView(title, terms) {
  const headings = ["Term", "Place", "#TF", "#DF", "#Streak", "#tf-idf", "#Expected", "#Tail", "#Intensity"];
  const row = (each) => [
    term(each.term),
    each.place,
    ...[each.tf, each.df, each.streak].map((count) => number(count)),
    ...[each.tfidf, each.expected, each.tail, each.intensity].map((value) => value.toFixed(2)),
  ];
  return terms.length > 0 && card(title, table(headings, terms.map(row)));
}

function clusterView(cluster) {
  const marks = cluster.marks.map((mark) => [term(mark.term), percent(mark.share), percent(mark.share_elsewhere)]);
  return h(
    "div.part",
    h("h3", `${counted(cluster.requests, "request")} from ${counted(cluster.clients, "client")}`),
    h(
      "p.small.muted",
      `${percent(cluster.stopped, cluster.requests)} stopped · community score ${number(cluster.community)} · `,
      link("explain", { subject: cluster.example.id }, "an example"),
    ),
    marks.length > 0 && table(["Term", "#Here", "#Elsewhere"], marks),
  );
}

const ANSWERS = {
  search: ({ coverage, matches, requests }, { query }) => [
    summaryView(`${number(matches.total)} of ${counted(coverage.requests, "request")} match`, matches, query),
    requests.length > 0 && card(requests[0].relevance == null ? "The newest" : "The best matches", requests.map(request)),
  ],
  similar: (answer) => [
    card("The request", request(answer.request), h("p.above", answer.in_words)),
    summaryView(`${counted(answer.matches.total, "similar request")}, with a ${answer.measure} score of ${answer.least} or more`, answer.matches, "*"),
    answer.requests.length > 0 && card("The nearest", answer.requests.map(request)),
  ],
  explain: (answer, { subject }) => [
    answer.term && card("The term", h("p", answer.why[0])),
    answer.holders && summaryView(`It is in ${counted(answer.holders.total, "request")}`, answer.holders, "*"),
    card(
      answer.term || answer.holders ? `A request with ${cut(subject, 80)}` : "The request",
      request(answer.request),
      h("ul", answer.why.slice(answer.term ? 1 : 0).map((sentence) => h("li", sentence))),
    ),
    termsView("Its reasons, as they stood then", answer.reasons),
    termsView("Its terms, as they would be if it were sent now", answer.terms),
  ],
  clusters: (answer) => [
    h("div.columns", [["Requests, by similarity", answer.of_requests], ["Clients, by community score", answer.of_clients]].map(
      ([title, clusters]) => card(title, clusters.length ? clusters.map(clusterView) : h("p.muted", "None are alike.")),
    )),
    answer.sampled_requests < answer.total &&
      h("p.small.muted.above", `The clusters and their scores come from a sample of ${counted(answer.sampled_requests, "request")} and ${counted(answer.sampled_clients, "client")}. The counts and shares are of all requests.`),
  ],
  phrases: ({ field, phrases }) =>
    card("Phrases", table(["Phrase", "#Count", "#Expected", "#Score"], phrases.map((each) => [
      link("search", { query: `${field}:"${each.text}"` }, h("code", each.text)),
      number(each.count),
      number(each.expected, 1),
      number(each.score, 1),
    ]))),
};
