// The chosen rules as one text for a shell. `tailsift export` translates them, so the page need not.

const LIFETIMES = { "1 hour": 3600, "1 day": 86400, "1 week": 7 * 86400, "30 days": 30 * 86400 };

const hereDocument = (command, text) => `${command} <<'END'\n${text}\nEND`;

const toAdd = (...lines) => lines.map((line) => `#      ${line}`);
const refusal = (kind, type) =>
  `http-request return status 429 content-type "${type}" hdr Cache-Control no-store hdr Retry-After 60 lf-string %[var(txn.tailsift_${kind})] if { var(txn.tailsift_${kind}) -m found }`;

const challenge = (settings) => [
  "# This serves the challenge, and without it challenged requests are let in. Start it at each boot too.",
  `nohup tailsift challenge ${settings} >> /var/log/tailsift-challenge.log 2>&1 &`.replace("  ", " "),
];

// Each takes a function that gives the export command for a target and its options, and the settings' options.
const RECIPES = {
  nginx: (exported, settings) => [
    "# 1. Paste this into a root shell on the web server. It replaces any earlier copy.",
    exported("nginx", "--output /etc/nginx/conf.d/tailsift.conf --snippets /etc/nginx/snippets --check 'nginx -t' --reload 'nginx -s reload'"),
    ...challenge(settings),
    "# 2. The first time only, add these lines, and run nginx -s reload.",
    "#    In the http block:",
    ...toAdd("include snippets/nginx-http.conf;"),
    "#    At the top of each server block (if it relies on the error_page lines of the http block, repeat them there):",
    ...toAdd("include snippets/nginx-server.conf;"),
    "#    At the top of each of its locations, unless satisfy any, auth_request or limit_except applies there:",
    ...toAdd("include snippets/nginx-location.conf;"),
    "#    But in a location inside one of those (or auth_request off; if it has satisfy any or limit_except):",
    ...toAdd("include snippets/nginx-nested.conf;"),
    "#    Also in each of those locations that has an error_page of its own:",
    ...toAdd("error_page 401 = @tailsift_401;"),
  ],
  HAProxy: (exported, settings) => [
    "# 1. Paste this into a root shell on the proxy. It replaces any earlier copy.",
    exported("haproxy", "--output /etc/haproxy/tailsift.cfg --snippets /etc/haproxy"),
    ...challenge(settings),
    "# 2. The first time only, start HAProxy with -f /etc/haproxy/tailsift.cfg before your own file, and add these",
    "#    lines to yours. The frontend then inherits nothing from your defaults, so repeat there what it needs.",
    ...toAdd(
      "global",
      "  lua-load-per-thread /etc/haproxy/haproxy.lua",
      "backend tailsift_pass",
      "  mode http",
      "  timeout connect 1s",
      "  timeout server 2s",
      "  http-request add-header X-Forwarded-For %[src]",
      "  http-request set-header X-Forwarded-Host %[req.fhdr(host)]",
      "  http-request set-uri %[pathq]",
      "  server tailsift 127.0.0.1:9465",
      "frontend YOURS from tailsift",
      "  http-request deny if { var(txn.tailsift_action) -m str block }",
      "  http-request lua.tailsift 127.0.0.1 9465 if { var(txn.tailsift_action) -m str challenge }",
      `  ${refusal("page", "text/html; charset=utf-8")}`,
      `  ${refusal("text", "text/plain")}`,
      "  use_backend tailsift_pass if { path /.tailsift/pass }",
    ),
    "# 3. Reload HAProxy, or restart it the first time.",
  ],
  Anubis: (exported) => [
    "# 1. Paste this into a root shell. Anubis does not end rules, so remove them yourself.",
    exported("anubis", "--output /etc/anubis/tailsift.yaml"),
    "# 2. Import that file in your policy, as in deploy/edge/anubis.yaml, and restart Anubis.",
  ],
  Cloudflare: (exported) => [
    "# Set ZONE to the id of your zone and export CLOUDFLARE_API_TOKEN. Then paste this into a shell.",
    exported("cloudflare", '--zone "$ZONE" --owner copied-rules'),
  ],
};

function ruleChoice({ id }) {
  const change = (event) => {
    choices.set(`rule-${id}`, event.target.checked);
    dispatchEvent(new Event("ruleschosen"));
  };
  return h("label.small", h("input", { type: "checkbox", change }, choices.get(`rule-${id}`) && { checked: "" }), " Include it in “Enforce the rules”, below");
}

// Only printable ASCII is left, so that no text from a log can act on the terminal or end the here-document.
function ruleLine({ id, site, action, match }, until) {
  const escaped = (each) => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify({ id, site, action, until, match }).replace(/[^ -~]/g, escaped);
}

let redrawRecipe = () => {};
addEventListener("ruleschosen", () => redrawRecipe());

function enforcingView({ cases, export_options }) {
  const rules = cases.flatMap((each) => each.incident.rules);
  if (!rules.length) return null;
  // Only rules that the user can see are chosen for them, and the first card is the one that is open.
  for (const { id } of cases[0].incident.rules) choices.set(`rule-${id}`, choices.get(`rule-${id}`) ?? true);

  const [text, remark, copy] = [h("pre", { tabindex: 0 }), h("p.small.muted"), h("button.copy", "Copy")];
  const choose = (name, value) => {
    choices.set(name, value);
    draw();
  };
  const tabs = [...Object.keys(RECIPES), "JSON"].map((name) => h("button", { click: () => choose("target", name) }, name));
  const lifetime = h("select", { "aria-label": "For how long", change: () => choose("lifetime", lifetime.value) }, Object.keys(LIFETIMES).map((name) => h("option", name)));
  lifetime.value = choices.get("lifetime") ?? "1 day";
  function draw() {
    const [target, chosen] = [choices.get("target") ?? "nginx", rules.filter(({ id }) => choices.get(`rule-${id}`))];
    const until = new Date(Date.now() + 1000 * LIFETIMES[lifetime.value]);
    const lines = chosen.map((rule) => ruleLine(rule, until)).join("\n");
    const exported = (name, options) => hereDocument(`tailsift export ${name} - ${options} ${export_options}`.trim(), lines);
    for (const tab of tabs) tab.setAttribute("aria-pressed", tab.textContent === target);
    text.textContent = `${RECIPES[target]?.(exported, export_options).join("\n") ?? lines}\n`;
    text.hidden = copy.hidden = !chosen.length;
    copy.textContent = "Copy";
    const ending = chosen.length ? `, until ${stamp(until)} UTC` : "";
    remark.textContent = `${number(chosen.length)} of ${counted(rules.length, "rule")} chosen${ending}. Choose them in each incident, after reading whom they would hit.`;
  }
  copy.addEventListener("click", async () => {
    draw(); // The time counts from now, however long the page has been open.
    getSelection().selectAllChildren(text);
    // Over plain HTTP there is no clipboard, and the selection is the next best thing.
    const done = await navigator.clipboard?.writeText(text.textContent).then(() => true, () => false);
    copy.textContent = done ? "Copied" : "Selected";
  });
  redrawRecipe = draw;
  draw();
  return h("section.card", { id: "enforce" }, h("h2", "Enforce the rules"), remark, h("div.row.tabs.above", tabs, lifetime, copy), text);
}
