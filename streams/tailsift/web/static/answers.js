// The console's answers to its five questions.

const MORE_AT_ONCE = 40;
const MOST_LISTED = 10_000;
const TERM_COLUMNS =
  "TF is the window's requests with the term, DF the past windows that had it, and the streak those in a row. " +
  "tf-idf is high for a term that is frequent now and was rare before, whose place is a spike. Expected is the usual TF. " +
  "A tail of 3 means that chance would give such a TF once in 1,000 times, and an intensity of 3 that it is 2³ times the usual.";
const MEASURES = {
  summin: "summin adds up how rare the shared terms are. A score of 3 means that one request in 1,000 would share them by chance.",
  tail: "tail says how surprising the shared terms are. A score of 2 means once in 100 times by chance.",
  jaccard: "jaccard is the share of two requests' terms that both have.",
  cosine: "cosine runs from 0 to 1, for a copy. It weighs rare terms most, and so misses scrapers that rotate values.",
};

function summaryView(title, { total, timeline, commonest, query }) {
  if (!total) return card(title);
  const values = h("div.columns.above", commonest.map((each) => topValues(each, query)));
  // The bars at the ends also count any requests with far-off dates.
  const first = Date.parse(timeline.start);
  const last = first + 1000 * timeline.step_seconds * timeline.allow.length;
  const openPeriod = (start, end) => {
    const [from, to] = [start > first ? stamp(start) : "", end < last ? stamp(end) : ""];
    go("search", { query: from || to ? narrowed(query, `time:${from}..${to}`.replaceAll(" ", "T")) : query, ...links.counting });
  };
  return chartCard(title, ACTIONS, timelineChart(timeline, { height: 150, openPeriod, opens: "requests" }), values);
}

function moreLink(view, question, listed, total) {
  const limit = Math.min(listed + Math.max(listed, MORE_AT_ONCE), MOST_LISTED);
  const pinned = view === "search" ? links.counting : {};
  return listed < total && h("p.above", `${number(listed)} of ${number(total)}. `, limit > listed && link(view, { ...question, ...pinned, limit }, "Show more"));
}

function groupingView({ field, distinct, groups }, question) {
  const row = ({ value, requests, bytes, duration_ms }) => [
    shownValue(value),
    count(requests, narrowed(question.query, exactly(field, value))),
    bytes ? number(bytes) : "–",
    duration_ms ? `${number(duration_ms / 1000, 3)} s` : "–",
  ];
  return card(`By ${field}`, table([field, "#Requests", "#Bytes", "#Server time"], groups.map(row)), moreLink("search", question, groups.length, distinct));
}

// `unsent` is 1 if the TF counts a request that has not been sent.
function tfView({ tf, held }, unsent) {
  if (held?.requests + unsent === tf) return [count(held.requests, held.query), unsent > 0 && " + 1"];
  return [number(tf), held?.requests > 0 && aside(count(held.requests, held.query), " in the index")];
}

function termsView(title, terms, unsent) {
  const headings = ["Term", "Place", "#TF", "#DF", "#Streak", "#tf-idf", "#Expected", "#Tail", "#Intensity"];
  const row = (each) => [
    term(each.term),
    each.place,
    tfView(each, unsent),
    number(each.df),
    number(each.streak),
    ...[each.tfidf, each.expected, each.tail, each.intensity].map((value) => value.toFixed(2)),
  ];
  return terms.length > 0 && card(title, table(headings, terms.map(row)), h("p.small.muted.above", TERM_COLUMNS, unsent > 0 && " The + 1 is this request."));
}

function surpriseLinks({ before, window_requests, in_window }) {
  const linked = ({ requests, query }, which) => count(requests, query, `${number(requests)} ${which}`);
  return aside("Open the ", linked(before, "similar ones before it"), ", the ", linked(window_requests, "in its window"), ", or the ", linked(in_window, "that are both"), ".");
}

function clusterView(cluster) {
  const marks = cluster.marks.map((mark) => [term(mark.term), percent(mark.share), percent(mark.share_elsewhere)]);
  return h(
    "div.part",
    h("h3", count(cluster.requests, cluster.query, counted(cluster.requests, "request")), ` from ${counted(cluster.clients, "client")}`),
    h(
      "p.small.muted",
      count(cluster.stopped, narrowed(cluster.query, "NOT action:allow")),
      ` flagged · community score ${number(cluster.community)} · `,
      link("explain", { subject: cluster.example.id }, "an example"),
    ),
    marks.length > 0 && table(["Term", "#Here", "#Elsewhere"], marks),
  );
}

const ANSWERS = {
  search: ({ coverage, matches, requests, grouping }, question) => [
    summaryView(`${number(matches.total)} of ${counted(coverage.requests, "request")} match`, matches),
    grouping?.distinct > 0 && groupingView(grouping, question),
    requests.length > 0 &&
      card(requests[0].relevance == null ? "The newest" : "The best matches", requests.map(request), moreLink("search", question, requests.length, matches.total)),
  ],
  similar: ({ request: subject, in_words, counts, measure, least, matches, requests }, question) => [
    card("The request", request(subject), h("p.above", in_words), surpriseLinks(counts), aside(MEASURES[measure])),
    summaryView([count(matches.total, matches.query, counted(matches.total, "similar request")), `, with a ${measure} score of ${least} or more`], matches),
    requests.length > 0 && card("The nearest", requests.map(request), moreLink("similar", question, requests.length, matches.total)),
  ],
  explain: (answer, { subject }) => [
    answer.term && card("The term", h("p", answer.why[0])),
    answer.holders && summaryView(["It is in ", count(answer.holders.total, answer.holders.query, counted(answer.holders.total, "request"))], answer.holders),
    card(
      answer.term || answer.holders ? `A request with ${cut(subject, 80)}` : "The request",
      request(answer.request),
      h("ul", answer.why.slice(answer.term ? 1 : 0).map((sentence) => h("li", sentence))),
    ),
    termsView("Its reasons, as they stood then", answer.reasons, 0),
    termsView("Its terms, as they would be if it were sent now", answer.terms, 1),
  ],
  clusters: (answer) => [
    h("div.columns", [["Requests, by similarity", answer.of_requests], ["Clients, by community score", answer.of_clients]].map(
      ([title, clusters]) => card(title, clusters.length ? clusters.map(clusterView) : h("p.muted", "None are alike.")),
    )),
    h("p.small.muted.above", "A community score is high when a cluster's members are much more like each other than like the rest. Here and Elsewhere are the shares of requests with a term."),
    answer.sampled_requests < answer.total &&
      h("p.small.muted.above", `The clusters and their scores come from a sample of ${counted(answer.sampled_requests, "request")} and ${counted(answer.sampled_clients, "client")}. The counts and shares are of all requests.`),
  ],
  phrases: ({ field, phrases, requests }, { query }) =>
    card(
      "Phrases",
      aside("Count is how often the two words occur together, and Expected how often they would by chance. The score grows with the surprise."),
      table(["Phrase", "#Requests", "#Count", "#Expected", "#Score"], phrases.map((each, at) => [
        h("code", each.text),
        count(requests[at], narrowed(query, `${field}:"${each.text}"`)),
        number(each.count),
        number(each.expected, 1),
        number(each.score, 1),
      ])),
    ),
};
