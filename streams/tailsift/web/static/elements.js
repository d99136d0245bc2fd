// Builds elements. Text only ever becomes a text node, because attackers write the logs.

// A report carries its overview in the page. The console has none there, and fetches it.
const embedded = JSON.parse(document.getElementById("data").textContent);

const ACTIONS = embedded
  ? { allow: "Allowed", challenge: "Would be challenged", block: "Would be blocked" }
  : { allow: "Allowed", challenge: "Challenged", block: "Blocked" };
const KINDS = { attack: "Attack", scan: "Scan", crowd: "Crowd" };

// The console sets `to`, which makes a link's address, and `counting`, the parameters that keep a search to
// the requests that an answer counted. In a report, links are plain text.
const links = { to: null, counting: {} };

// The console sets this to a function that makes a button for a correction. A report has none.
const buttons = { correcting: () => null };

// What the user has opened, chosen or typed, by name. It outlasts the elements, which a refresh replaces.
const choices = new Map();

function fill(element, classes, children) {
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const child of children.flat(Infinity)) {
    if (child?.constructor === Object) {
      for (const [name, value] of Object.entries(child)) {
        if (typeof value === "function") element.addEventListener(name, value);
        else element.setAttribute(name, value);
      }
    } else if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(visible(String(child)));
  }
  return element;
}

// h("p.muted", { title: "an attribute" }, "text", anotherElement)
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, children);
}

function s(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, children);
}

// Spells out what would be invisible, or would reorder the text around it.
function visible(text) {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (each) => `\\u{${each.codePointAt(0).toString(16)}}`);
}

const number = (value, digits = 0) => value.toLocaleString("en-US", { maximumFractionDigits: digits });
const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const cut = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const capital = (text) => text[0].toUpperCase() + text.slice(1);

function percent(part, whole = 1) {
  if (!part || part === whole) return part ? "100%" : "0%";
  const value = (100 * part) / whole;
  return value < 0.1 ? "<0.1%" : value > 99.9 ? ">99.9%" : `${value.toFixed(1)}%`;
}

const stamp = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");

function period(start, end) {
  const [from, to] = [stamp(start), stamp(end)];
  return `${from} to ${from.slice(0, 10) === to.slice(0, 10) ? to.slice(11) : to} UTC`;
}

function duration(seconds) {
  const units = [[86400, "day"], [3600, "hour"], [60, "minute"], [1, "second"]];
  const [size, unit] = units.find(([each]) => seconds % each === 0);
  return seconds === size ? unit : `${seconds / size} ${unit}s`;
}

function roughly(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([each]) => seconds >= 2 * each) ?? [1, "s"];
  return `${number(seconds / size)} ${unit}`;
}

// A click is lost if its target is replaced between the press and the release. So a redraw waits for this.
let clickEnded = Promise.resolve();
const LONGEST_CLICK_MS = 5000; // A menu may take the release.
addEventListener("pointerdown", () => {
  clickEnded = new Promise((resolve) => {
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => setTimeout(resolve), { once: true });
    setTimeout(resolve, LONGEST_CLICK_MS);
  });
});

// Runs `redraw`, and then puts the scroll positions, the focus and the caret back where they were.
function keepingPlace(redraw) {
  const placeOf = (element) => {
    const home = element.parentElement.closest("[id]");
    return home ? [home.id, element.tagName, [...home.querySelectorAll(element.tagName)].indexOf(element)] : [];
  };
  const find = ([id, tag, at]) => document.getElementById(id)?.querySelectorAll(tag)[at];
  const topOf = (element) => element.getBoundingClientRect().top;
  const [active, focus] = [document.activeElement, placeOf(document.activeElement)];
  const scrolls = [...document.querySelectorAll("pre, .scroll")].map((each) => [placeOf(each), each.scrollLeft, each.scrollTop]);
  // The card that is being read stays where it is, even if another appears above it.
  const isRead = (each) => topOf(each) < innerHeight / 3 && each.getBoundingClientRect().bottom > innerHeight / 3;
  const anchor = scrollY > 0 && [...document.querySelectorAll("main .card[id]")].find(isRead);
  const [scrolled, top] = [scrollY, anchor && topOf(anchor)];
  redraw();
  for (const [place, ...offsets] of scrolls) find(place)?.scrollTo(...offsets);
  if (!active.isConnected) {
    find(focus)?.focus({ preventScroll: true });
    if (active.selectionStart != null) find(focus)?.setSelectionRange(active.selectionStart, active.selectionEnd);
  }
  const again = anchor && document.getElementById(anchor.id);
  scrollTo(scrollX, again ? scrollY + topOf(again) - top : scrolled);
}

function link(view, question, ...children) {
  return links.to ? h("a", { href: links.to(view, question) }, children) : h("span", children);
}

// A number of requests, which leads to exactly those that `query` finds.
function count(requests, query, text = number(requests)) {
  if (!(links.to && query && requests)) return h("span", text);
  return h("a.count", { href: links.to("search", { query, ...links.counting }) }, text);
}

// Its content is drawn when it is first opened, so that fifty of them cost no more than one.
function foldable(selector, id, summary, content, isOpen = false) {
  const details = h(selector, { id }, summary);
  const draw = () => details.open && details.children.length === 1 && details.append(h("div", content()));
  details.addEventListener("toggle", () => {
    choices.set(id, details.open);
    draw();
  });
  details.open = choices.get(id) ?? isOpen;
  draw();
  return details;
}

const legend = (keys) => h("div.row.small.muted", Object.entries(keys).map(([kind, text]) => h(`span.key.${kind}`, text)));
const note = (text) => text && h("p.note", text);
const aside = (...children) => h("p.small.muted", children);
const card = (title, ...children) => h("section.card", h("h2", title), children);
const chartCard = (title, keys, ...children) => h("section.card", h("div.row.apart", h("h2", title), legend(keys)), children);

const term = (text) => link("explain", { subject: text }, h("code", cut(text, 200)));
const exactly = (field, value) => `${field}="${value.replace(/["\\]/g, "\\$&")}"`;

function meter(share, kind) {
  const bar = h("i");
  bar.style.width = `${100 * share}%`;
  return [percent(share), h(`span.meter.${kind}`, bar)];
}

// A heading that starts with # is over a column of numbers.
function table(headings, rows) {
  const cell = (tag, at, content) => h(headings[at].startsWith("#") ? `${tag}.number` : tag, content);
  const head = h("tr", headings.map((text, at) => cell("th", at, text.replace("#", ""))));
  const body = rows.map((row) => h("tr", row.map((content, at) => cell("td", at, content))));
  return h("div.scroll", h("table", h("thead", head), h("tbody", body)));
}

const narrowed = (query, more) => query && (query === "*" ? more : `(${query}) ${more}`);
const shownValue = (value) => h("code", cut(value, 160) || "(none)");

function topValues({ field, distinct, values }, within) {
  const rows = values.map(([value, requests]) => [shownValue(value), count(requests, narrowed(within, exactly(field, value)))]);
  return table([`${field}: ${counted(distinct, "value")}`, "#Requests"], rows);
}

function request(each) {
  return h(
    "div.request",
    h(
      "div.row.small",
      each.action && h(`span.badge.${each.action}`, ACTIONS[each.action]),
      h("span.muted", stamp(each.time)),
      h("code", each.ip),
      each.relevance != null && h("span.muted", `score ${number(each.relevance, 2)}`),
      each.action !== null && each.id && link("explain", { subject: each.id }, "Explain"),
      each.action !== null && each.id && link("similar", { request: each.id }, "Similar"),
      each.action !== "allow" && buttons.correcting(`Allow ${each.ip}`, { kind: "allow", match: [{ field: "ip", op: "cidr", values: [each.ip] }] }),
    ),
    h("code", `${each.method} ${each.site ?? ""}${cut(each.url, 400)} ${each.status ?? ""}`),
    each.referer && h("code.muted", `from ${cut(each.referer, 300)}`),
    h("code.muted", cut(each.user_agent || "(no user agent)", 300)),
  );
}
