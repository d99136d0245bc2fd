// The chosen rules as one text for a shell. `tailsift export` translates them, so the page need not.

const LIFETIMES = { "1 hour": 3600, "1 day": 86400, "1 week": 7 * 86400, "30 days": 30 * 86400 };

// This challenge needs no running tailsift: a browser passes it by setting a cookie.
const NGINX_SERVER = String.raw`if ($tailsift_action = block) { return 403; }
set $tailsift_seen "$tailsift_action $remote_addr $cookie_tailsift";
if ($tailsift_seen ~ "^challenge (\S+) (?!\1$)") { rewrite ^ /.tailsift/cookie last; }
location = /.tailsift/cookie {
    internal;
    default_type text/html;
    add_header Cache-Control no-store always;
    return 429 '<body onload="const pass = \'tailsift=$remote_addr\', held = () => document.cookie.split(\'; \').includes(pass); if (!held()) { document.cookie = pass + \'; path=/; max-age=86400\'; if (held()) location.reload() }">This site needs JavaScript and cookies.</body>';
}`;

const hereDocument = (command, text) => `${command} <<'END'\n${text}\nEND`;

// Each takes a function that gives the export command for a target and its options.
const RECIPES = {
  nginx: (exported) => [
    "# 1. Paste this into a root shell on the web server. It replaces any earlier copy.",
    exported("nginx", "--output /etc/nginx/conf.d/tailsift.conf --check 'nginx -t' --reload 'nginx -s reload'"),
    "mkdir -p /etc/nginx/snippets",
    hereDocument("cat > /etc/nginx/snippets/tailsift.conf", NGINX_SERVER),
    "# 2. The first time only, add this line to each server block, and run nginx -s reload:",
    "#    include snippets/tailsift.conf;",
  ],
  HAProxy: (exported) => [
    "# 1. Paste this into a root shell on the proxy. It replaces any earlier copy.",
    exported("haproxy", "--output /etc/haproxy/tailsift.cfg"),
    "# 2. The first time only, set up your frontend as in deploy/edge/haproxy.cfg.",
    "# 3. Reload HAProxy.",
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
    text.textContent = `${RECIPES[target]?.(exported).join("\n") ?? lines}\n`;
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
