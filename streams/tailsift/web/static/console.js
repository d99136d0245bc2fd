// The console: the address after # names a view and its parameters, which go to the API unchanged.

const QUERY = 'user_agent:"Chrome/120" AND NOT status:2xx';
const GROUPINGS = ["", "robot", "group", "user_agent", "browser", "ip", "network", "path", "section", "template", "referer_host", "status", "site"];
const FORMS = {
  search: { name: "query", example: QUERY, choices: { rank: ["tfidf", "cosine", "jaccard", "tail", "newest"], by: GROUPINGS, order: ["requests", "bytes", "time"] } },
  similar: { name: "request", example: "A request's id, or a log line", choices: { measure: ["summin", "cosine", "jaccard", "tail"] } },
  explain: { name: "subject", example: "A request's id, a log line, or a term such as section:shop" },
  clusters: { name: "query", initial: "*", example: QUERY },
  phrases: { name: "query", initial: "*", example: QUERY, choices: { field: ["url", "referer", "user_agent"], rank: ["tail", "pmi", "pmi2", "pmi3"] } },
};
const SYNTAX =
  'Words, "exact phrases" and prefix*, joined by AND, OR, NOT and brackets. Fields include user_agent:, path:, ' +
  "referer:, ip:192.0.2.0/24, status:4xx, action:block and time:15m; field=value asks for the whole value.";
const REFRESH_MS = 30_000;

const main = document.querySelector("main");
const scrolls = new Map(); // by the name of an entry in the history
let latestRequest = 0;
let drawn = {}; // the view, the question and the entry in the history that are on the page

links.to = (view, question) => `#${view}?${new URLSearchParams(question)}`;

function go(view, question) {
  const address = links.to(view, question);
  if (location.hash === address) show();
  else location.hash = address;
}

function form(controls, label, submit) {
  const handle = (event) => {
    event.preventDefault();
    submit(Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value)));
  };
  return h("form", { submit: handle }, controls, h("button", label));
}

function questionForm(view, question) {
  const { name, example, choices: lists = {} } = FORMS[view];
  const input = h("input", { name, placeholder: example, value: question[name] ?? "", required: "", "aria-label": name, spellcheck: "false", autocapitalize: "none" });
  const selects = Object.entries(lists).map(([key, options]) =>
    h("select", { name: key, "aria-label": key }, options.map((value) => h("option", { value }, value === question[key] && { selected: "" }, `${key}: ${value || "none"}`))),
  );
  return [form([input, selects], capital(view), (given) => go(view, given)), name === "query" && h("p.small.muted.above", SYNTAX)];
}

function tokenForm() {
  const input = h("input", { name: "token", type: "password", required: "", pattern: "[!-~]+", "aria-label": "Token" });
  const keep = ({ token }) => {
    sessionStorage.token = token;
    askPulse();
    show();
  };
  const said = sessionStorage.token ? "That token was refused. Unless console.token is set, each start logs a link with a new one." : "Open the link that tailsift logged at its start, or give the setting console.token.";
  return card("This console needs its token", h("p.muted", said), h("div.above", form(input, "Open", keep)));
}

function errorView({ error, position }, query = "") {
  const pointer = position && h("pre", `${query}\n${" ".repeat(position - 1)}^`);
  return h("div.note.fault", { role: "alert" }, position ? `At character ${position}: ${error}` : capital(error), pointer);
}

async function answerTo(view, question) {
  let response, answer;
  try {
    response = await ask(view, question);
    answer = await response.json();
  } catch {
    return { draw: () => errorView({ error: "the worker does not answer." }) };
  }
  if (response.status === 401) return { draw: tokenForm };
  if (!response.ok) return { draw: () => errorView(answer, question.query) };
  return { isAnswer: true, draw: () => answerView(view, question, answer) };
}

function answerView(view, question, answer) {
  const { coverage, corrections = [], unmatched = [] } = answer;
  const { upto, ...unpinned } = question;
  links.counting = { ...(coverage.upto && { upto: upto ?? coverage.upto }), ...(question.correct && { correct: question.correct }) };
  const updated = `Answered at ${stamp(Date.now()).slice(11)} UTC.`;
  if (view === "overview") return [overviewView(answer), h("p.small.muted.above", updated)];
  return [
    h(
      "p.small.muted.above",
      coverage.start && `The index holds the requests from ${period(coverage.start, coverage.end)}. `,
      `${coverage.shortfall ?? ""} ${updated} `,
      upto < coverage.upto && ["Requests that came after the count that led here are left out. ", link(view, unpinned, "Include them")],
    ),
    corrections.map(({ typed, corrected }) => note(`No request has “${typed}”; searched for “${corrected}” instead.`)),
    unmatched.map(({ part, hint }) => note(["No request matches ", h("code", part), `. ${hint}`])),
    ANSWERS[view](answer, question),
  ];
}

function route() {
  const [name, parameters] = location.hash.slice(1).split(/\?(.*)/s);
  return [Object.hasOwn(FORMS, name) ? name : "overview", Object.fromEntries(new URLSearchParams(parameters))];
}

// The token leaves the address at once, so that it is in no link that is copied from there.
function takeToken() {
  if (!location.hash.startsWith("#token=")) return;
  sessionStorage.token = location.hash.slice("#token=".length);
  history.replaceState(null, "", "#overview");
}

async function show() {
  scrolls.set(drawn.entry, scrollY); // The last view is still on the page, though the address has changed.
  takeToken();
  if (!history.state) history.replaceState(String(Math.random()), "");
  const [[view, question], thisRequest] = [route(), ++latestRequest];
  const fields = FORMS[view];
  if (fields?.initial) question[fields.name] ??= fields.initial;
  const tab = (name) => h("a", { href: `#${name}` }, name === view && { "aria-current": "page" }, capital(name));
  document.querySelector("nav").replaceChildren(...["overview", ...Object.keys(FORMS)].map(tab));
  main.setAttribute("aria-busy", true);
  const { draw } = !fields || question[fields.name] ? await answerTo(view, question) : {};
  if (thisRequest !== latestRequest) return;
  // A longer list of the same answer stays where it was.
  const subject = JSON.stringify([view, { ...question, limit: null, upto: null }]);
  const place = scrolls.get(history.state) ?? (question.limit && subject === drawn.subject ? scrollY : 0);
  main.replaceChildren(h("div", fields && questionForm(view, question), draw?.()));
  scrollTo(0, place);
  drawn = { view, subject, entry: history.state };
  main.setAttribute("aria-busy", false);
}

const isBusy = () => main.getAttribute("aria-busy") === "true";

// If it fails, the page stays as it is, and the line under the tabs says why.
async function refresh() {
  if (drawn.view !== "overview" || isBusy() || document.hidden) return;
  const thisRequest = ++latestRequest;
  const { draw, isAnswer } = await answerTo("overview", {});
  await clickEnded;
  if (isAnswer && thisRequest === latestRequest) keepingPlace(() => main.replaceChildren(h("div", draw())));
}

history.scrollRestoration = "manual";
addEventListener("hashchange", show);
document.addEventListener("visibilitychange", refresh);
setInterval(refresh, REFRESH_MS);
show();
const askPulse = followPulse(refresh);
