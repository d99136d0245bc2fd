// The console: the address after # names a view and its parameters, which go to the API unchanged.

const QUERY = 'user_agent:"Chrome/120" AND NOT status:2xx';
const FORMS = {
  search: { name: "query", example: QUERY, choices: { rank: ["tfidf", "cosine", "jaccard", "tail", "newest"] } },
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
const capital = (word) => word[0].toUpperCase() + word.slice(1);
let latestRequest = 0;

links.to = (view, question) => `#${view}?${new URLSearchParams(question)}`;

function go(view, question) {
  const address = links.to(view, question);
  if (location.hash === address) show();
  else location.hash = address;
}

function form(controls, label, submit) {
  const handle = (event) => {
    event.preventDefault();
    submit(Object.fromEntries(new FormData(event.target)));
  };
  return h("form", { submit: handle }, controls, h("button", label));
}

function questionForm(view, question) {
  const { name, example, choices = {} } = FORMS[view];
  const input = h("input", { name, placeholder: example, value: question[name] ?? "", required: "", "aria-label": name, spellcheck: "false", autocapitalize: "none" });
  const selects = Object.entries(choices).map(([key, options]) =>
    h("select", { name: key, "aria-label": key }, options.map((option) => h("option", option === question[key] && { selected: "" }, option))),
  );
  return [form([input, selects], capital(view), (given) => go(view, given)), name === "query" && h("p.small.muted.above", SYNTAX)];
}

function tokenForm() {
  const input = h("input", { name: "token", type: "password", required: "", pattern: "[!-~]+", "aria-label": "Token" });
  const keep = ({ token }) => {
    sessionStorage.token = token;
    show();
  };
  const said = sessionStorage.token ? "That token was refused. Unless console.token is set, each start logs a link with a new one." : "Open the link that tailsift logged at its start, or give the setting console.token.";
  return card("This console needs its token", h("p.muted", said), h("div.above", form(input, "Open", keep)));
}

function errorView({ error, position }, query = "") {
  const pointer = position && h("pre", `${query}\n${" ".repeat(position - 1)}^`);
  return h("div.note.fault", { role: "alert" }, position ? `At character ${position}: ${error}` : capital(error), pointer);
}

async function contentOf(view, question) {
  const headers = sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {};
  let response, answer;
  try {
    response = await fetch(`api/${view}?${new URLSearchParams(question)}`, { headers });
    answer = await response.json();
  } catch {
    return errorView({ error: "the worker does not answer." });
  }
  if (response.status === 401) return tokenForm();
  if (!response.ok) return errorView(answer, question.query);
  if (view === "overview") return overviewView(answer);
  const corrections = (answer.corrections ?? []).map(({ typed, corrected }) => note(`No request has “${typed}”; searched for “${corrected}” instead.`));
  return [corrections, ANSWERS[view](answer, question), answer.coverage.shortfall && h("p.small.muted.above", answer.coverage.shortfall)];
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
  takeToken();
  const [[view, question], thisRequest] = [route(), ++latestRequest];
  const fields = FORMS[view];
  if (fields?.initial) question[fields.name] ??= fields.initial;
  const tab = (name) => h("a", { href: `#${name}` }, name === view && { "aria-current": "page" }, capital(name));
  document.querySelector("nav").replaceChildren(...["overview", ...Object.keys(FORMS)].map(tab));
  main.setAttribute("aria-busy", true);
  const content = (!fields || question[fields.name]) && (await contentOf(view, question));
  if (thisRequest !== latestRequest) return;
  main.replaceChildren(h("div", fields && questionForm(view, question), content));
  main.setAttribute("aria-busy", false);
}

addEventListener("hashchange", () => show().then(() => scrollTo(0, 0)));
setInterval(() => {
  // Do not refresh while someone is reading further down, or typing.
  const isInUse = document.hidden || scrollY > 0 || main.querySelector("form") || main.getAttribute("aria-busy") === "true";
  if (route()[0] === "overview" && !isInUse) show();
}, REFRESH_MS);
show();
